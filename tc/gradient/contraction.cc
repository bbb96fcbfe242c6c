#include "tc/gradient/contraction.h"

#include <algorithm>

namespace tc::gradient {
namespace {

bool has_indices_of(const Formula& outer, const Formula& inner) {
  return std::ranges::includes(outer->indices, inner->indices);
}

/// Whether it is a read, perhaps converted or padded.
bool is_read(const Formula& factor) {
  if (factor->op == Op::Select && (number_in(factor[1]) == 0 || number_in(factor[2]) == 0))
    return factor[0]->affine && is_read(factor[number_in(factor[2]) == 0 ? 1 : 2]);
  return factor->kind == Kind::Cast ? is_read(factor[0]) : factor->kind == Kind::Read;
}

/// Whether a tensor with the formula's indices would repeat elements of what it reads, as one of windows would.
bool repeats_elements(const Formula& formula) {
  bool is_covered = false, has_window = false;
  for_each_read({formula}, [&](const Formula& read, bool) {
    const bool is_bare =
        std::ranges::all_of(read->operands, [](const Formula& subscript) { return subscript->kind == Kind::Index; });
    const auto joins_indices = [](const Formula& subscript) { return subscript->indices.size() > 1; };
    is_covered = is_covered || (is_bare && has_indices_of(read, formula));
    has_window = has_window ||
                 (!is_bare && (has_indices_of(read, formula) || std::ranges::any_of(read->operands, joins_indices)));
  });
  return has_window && !is_covered;
}

/// The indices over which the gradient of a factor is no sum. That of `K(h / 4, j, d)` is one over `h`.
std::set<std::string> kept_indices(const Formula& factor) {
  if (!repeats_elements(factor)) return factor->indices;
  std::set<std::string> bare;
  for_each_read({factor}, [&](const Formula& read, bool) {
    for (const Formula& subscript : read->operands) {
      if (subscript->kind == Kind::Index) bare.insert(subscript->name);
    }
  });
  return bare;
}

}  // namespace

ReversedContraction::ReversedContraction(const Statement& statement, std::array<Factors, 2> sides,
                                         std::optional<Type> narrow, const Weights& weights, const Sources& sources)
    : statement_(statement),
      sides_(std::move(sides)),
      narrow_(narrow),
      weights_(weights),
      sources_(sources),
      type_(arithmetic_type(statement.value->type())) {}

bool ReversedContraction::is_varied(const Factor& factor) const {
  return !pull_back(factor.value, real(1), sources_).empty();
}

bool ReversedContraction::is_named(const Factors& side, bool is_scaled) const {
  const Formula whole = product_of(side, type_);
  const auto is_its_own = [&](const Formula& condition) { return has_indices_of(whole, condition); };
  const bool has_slope = (is_varied(side[0]) && !is_read(side[0].value)) ||
                         std::any_of(side.begin() + 1, side.end(), [&](const Factor& one) { return is_varied(one); });
  return (has_slope || is_scaled) && !repeats_elements(whole) && std::ranges::all_of(statement_.conditions, is_its_own);
}

bool ReversedContraction::is_plain() const {
  return std::ranges::all_of(sides_, [&](const Factors& side) {
    return side.size() == 1 && !is_named(side, false) && !weights_.are_in(side[0].value);
  });
}

Factors ReversedContraction::factors_of_seed(const Formula& seed) const {
  Factors factors = factors_of(seed);
  std::ranges::stable_partition(factors, [&](const Factor& factor) { return has_indices_of(factor.value, seed); });
  const Formula& first = factors[0].value;
  const auto takes_on_others = [&](const Factors& side) {
    return weights_.are_in(product_of(side, type_)) &&
           std::all_of(factors.begin() + 1, factors.end(),
                       [&](const Factor& factor) { return has_indices_of(side[0].value, factor.value); });
  };
  const bool suits = factors.size() > 1 && !factors[0].divides && first->kind == Kind::Read &&
                     first->operands == statement_.subscripts && arithmetic_type(seed->type()) == type_ &&
                     first->type() == narrow_.value_or(first->type()) && std::ranges::any_of(sides_, takes_on_others);
  return suits ? factors : Factors{};
}

Formula ReversedContraction::operand_of(Factors factors) const {
  const Formula mask = weights_.mask_of(product_of(factors, type_));
  if (!narrow_ || factors.size() == 1) return only_if(mask, product_of(factors, type_));
  // One rounding takes the place of two.
  for (Formula& first = factors[0].value; first->kind == Kind::Cast && arithmetic_type(first[0]->type()) == type_;)
    first = Formula(first[0]);
  return only_if(mask, cast(*narrow_, product_of(factors, type_)));
}

SideGradient ReversedContraction::gradient_of(const Factors& side, const Factors& other, const Factors& seed) const {
  Factors rest(seed.begin() + 1, seed.end());
  rest.insert(rest.end(), other.begin() + 1, other.end());
  const std::set<std::string> kept = kept_indices(side[0].value);
  const auto is_common = [&](const Factor& factor) { return std::ranges::includes(kept, factor.value->indices); };
  // The planner moves common factors out of a sum of 16-bit products by itself.
  const auto needs_moving = [&](const Factor& factor) { return is_common(factor) && !factor.value->indices.empty(); };
  SideGradient gradient{.side = product_of(side, type_),
                        .is_named = is_named(side, std::ranges::any_of(rest, needs_moving))};
  if (!gradient.is_named &&
      std::none_of(side.begin() + 1, side.end(), [&](const Factor& one) { return is_varied(one); })) {
    gradient.side = side[0].value;
    rest.insert(rest.end(), side.begin() + 1, side.end());
  }
  // Weights are computed in any case, and so is their gradient, so they take the other factors at no cost.
  std::array operands{Factors{seed[0]}, Factors{other[0]}};
  const bool other_first = !weights_.contains(statement_.target);
  for (const Factor& factor : rest) {
    const auto fits = [&](bool second) { return has_indices_of(operands[second ? 1 : 0][0].value, factor.value); };
    const bool stays_out = !(fits(false) || fits(true)) || (is_common(factor) && (gradient.is_named || narrow_));
    (stays_out ? gradient.scales : operands[fits(other_first) == other_first ? 1 : 0]).push_back(factor);
  }
  const Formula first = operand_of(operands[0]), second = operand_of(operands[1]);
  const bool widens = arithmetic_type(first->type()) != type_ || (gradient.is_named && first->type() != type_);
  gradient.term = (widens && size_of(first->type()) < size_of(type_) ? cast(type_, first) : first) * second;
  return gradient;
}

std::vector<SideGradient> ReversedContraction::gradients(const Factors& seed) const {
  std::vector<SideGradient> all;
  for (const int side : {0, 1}) {
    if (std::ranges::any_of(sides_[side], [&](const Factor& factor) { return is_varied(factor); }))
      all.push_back(gradient_of(sides_[side], sides_[1 - side], seed));
  }
  return all;
}

}  // namespace tc::gradient
