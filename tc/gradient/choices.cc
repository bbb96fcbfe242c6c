#include "tc/gradient/choices.h"

#include <algorithm>

#include "tc/gradient/analysis/invariance.h"

namespace tc::gradient {
namespace {

constexpr std::int64_t kMostTerms = 31;

/// Whether it has the bits of an element or of a literal, so that it has the same wherever it is evaluated.
bool only_chooses(const Formula& value) {
  if (value->op == Op::Select) return value[0]->affine && only_chooses(value[1]) && only_chooses(value[2]);
  return value->kind == Kind::Read || number_in(value).has_value();
}

/// The position of a term within its window, and the window's size; 0 unless that is the same at all sizes.
std::pair<Formula, std::int64_t> window_of(const Listing& listing, const Statement& statement) {
  Formula position;
  std::int64_t size = 1;
  for (const auto& [name, range] : statement.indices) {
    if (std::ranges::count(statement.subscripts, index_named(name)) > 0) continue;
    const Bound& bound = listing.bounds[*range.begin()];
    if (!bound.start || !bound.high || bound.high->kind != Kind::Integer || *bound.start < -kMostTerms ||
        *bound.start > kMostTerms || bound.high->integer <= *bound.start || bound.high->integer > 2 * kMostTerms)
      return {{}, 0};
    const std::int64_t length = bound.high->integer - *bound.start;
    const Formula offset = *bound.start == 0 ? index_named(name) : index_named(name) - integer(*bound.start);
    position = position ? integer(length) * position + offset : offset;
    size = std::min(size * length, kMostTerms + 1);
  }
  return {position, size};
}

}  // namespace

Formula bit_of_term(const Listing& listing, const Statement& extreme) {
  return operation(Op::ShiftLeft, {integer(1), window_of(listing, extreme).first});
}

void record_choices(Forward& forward) {
  Listing& listing = forward.listing;
  std::optional<std::set<int>> stabilisers;
  for (const Step& step : std::vector(forward.steps)) {
    const Statement& extreme = step.line.statement;
    if (!step.is_statement() || !step.is_extreme() || step.previous >= 0 || !listing.covers(extreme)) continue;
    const Tensor target = listing.tensors[extreme.target];
    const std::int64_t size = window_of(listing, extreme).second;
    if (size < 2 || size > kMostTerms || !is_floating(target.type) || extreme.value->type() != target.type ||
        !only_chooses(extreme.value))
      continue;
    if (!stabilisers) stabilisers = stabilisers_of(forward, forward.outputs);
    if (stabilisers->contains(extreme.target)) continue;
    const Type type = size <= 8 ? Type::UInt8 : size < 16 ? Type::Int16 : Type::Int32;
    Statement choices = extreme;
    choices.target = listing.add_like(extreme.target, target.name + "Chosen", type);
    choices.reducer = ReduceOp::Sum;
    choices.value = cast(type, only_if(equal(extreme.value, listing.read(extreme.target, extreme.subscripts)),
                                       bit_of_term(listing, extreme)));
    listing.start(choices);
    forward.steps.push_back({listing.lines.back()});
    forward.choices.emplace(extreme.target, choices.target);
  }
}

}  // namespace tc::gradient
