#include "tc/map/recast.h"
#include "tc/plan/axis_ids.h"
#include "tc/plan/expressions.h"

namespace tc::map {
namespace {

/// An axis as `base * high + low`.
struct Digits {
  Expr high, low;

  Expr value() const { return high * extent_of(low) + low; }
};

/// An index that depends on nothing but a digit of two values, as a linear function of that.
Expr straightened(const Expr& node) {
  if ((node->op != Op::Divide && node->op != Op::Modulo) || !is_affine(node)) return node;
  std::vector<Expr> variables;
  for_each_node(node, [&](const Expr& part) {
    if (part->op == Op::Variable) variables.push_back(part);
  });
  if (variables.size() != 1 || extent_of(variables[0]) != 2) return node;
  const auto at = [&](int value) { return Rewriter(ExprMap<Expr>{{variables[0], make_index(value)}})(node); };
  return at(0) + (at(1) - at(0)) * variables[0];
}

/// The first of the subscripts' divisors that lets some operand do without one of the digits.
std::optional<Digits> digits_of(const Expr& axis, int id, const Stage& stage) {
  std::vector<Expr> reads;
  for (const Definition& reduction : stage.reductions) reads = joined(std::move(reads), reduction.reads());
  std::erase_if(reads, [&](const Expr& read) { return !mentions(read, axis) || !mentions_any(read, stage.reduced); });
  std::set<std::int64_t> bases;
  for_each_node(reads, [&](const Expr& node) {
    if ((node->op == Op::Divide || node->op == Op::Modulo) && is_affine(node) && mentions(node, axis))
      bases.insert(integer_value(node[1]).value_or(0));
  });
  for (const std::int64_t base : bases) {
    if (base < 2 || base >= extent_of(axis)) continue;
    Digits digits{make_axis(id, axis->name + "_high", ceil_div(extent_of(axis), base)),
                  make_axis(id + 1, axis->name + "_low", base)};
    for (const Expr& read : Rewriter(ExprMap<Expr>{{axis, digits.value()}})(reads)) {
      if (!mentions(read, digits.high) || !mentions(read, digits.low)) return digits;
    }
  }
  return std::nullopt;
}

/// For digits that overshoot their axis: the reductions go to temporaries, and the returned group goes on from those.
Group set_epilogue_apart(const Group& whole, Group& cut, const ExprMap<Expr>& digits, Tensors& tensors) {
  const Stage& stage = whole.stages[0];
  const std::vector<Expr> place = Rewriter(digits)(cut.shared);
  std::vector<Definition> rest;
  cut.stored.clear();
  cut.stages[0].pointwise.clear();
  for (std::size_t r = 0; r < stage.reductions.size(); ++r) {
    Definition& sum = cut.stages[0].reductions[r];
    sum.tensor = add_temporary(tensors, tensors[sum.tensor].name, sum.value->type, extents_of(cut.shared));
    sum.subscripts = cut.shared;
    cut.stored.insert(sum.tensor);
    Definition& copy = rest.emplace_back(stage.reductions[r]);
    copy.reduced.clear();
    copy.reducer = Reducer::None;
    copy.value = make_read(sum.tensor, sum.value->type, place);
  }
  rest.insert(rest.end(), stage.pointwise.begin(), stage.pointwise.end());
  return make_group(rest, whole.stored);
}

}  // namespace

double reuse_of(const Product& product) { return 1 / (1 / real(product.extent(0)) + 1 / real(product.extent(1))); }

bool cut_into_digits(Recast& recast, Tensors& tensors) {
  constexpr double kLeastGain = 1.1;
  const Group& whole = recast.product;
  Group cut{.stored = whole.stored};
  ExprMap<Expr> values, parts;
  for (const Expr& axis : whole.shared) {
    const auto digits = digits_of(axis, axis_ids::kRecast + static_cast<int>(cut.shared.size()), whole.stages[0]);
    cut.shared = joined(std::move(cut.shared), digits ? std::vector{digits->high, digits->low} : std::vector{axis});
    if (!digits) continue;
    values.emplace(axis, digits->value());
    parts.insert({{digits->high, axis / extent_of(digits->low)}, {digits->low, axis % extent_of(digits->low)}});
  }
  if (values.empty()) return false;
  Stage& stage = cut.stages.emplace_back(
      whole.stages[0].rewritten(Rewriter(std::move(values))).rewritten(Rewriter({}, straightened)));
  for (Definition& definition : stage.reductions) definition.axes = cut.shared;
  for (Definition& definition : stage.pointwise) definition.axes = cut.shared;
  const std::optional<Product> old = as_product(whole, tensors), now = as_product(cut, tensors);
  if (!now || reuse_of(*now) < kLeastGain * (old ? reuse_of(*old) : 0)) return false;
  if (points_of(cut.shared) > points_of(whole.shared))
    recast.after.insert(recast.after.begin(), set_epilogue_apart(whole, cut, parts, tensors));
  recast.product = std::move(cut);
  return true;
}

}  // namespace tc::map
