#include "tc/specialise/ranges.h"

#include <fmt/core.h>

#include "tc/lang/syntax/limits.h"
#include "tc/program/parameters.h"
#include "tc/specialise/formulas.h"

namespace tc::specialise {
namespace {

std::vector<Expr> likely_indices(const std::vector<Bounds>& ranges) {
  std::vector<Expr> indices;
  for (const Bounds& range : ranges)
    indices.push_back(
        shifted(make_axis(static_cast<int>(indices.size()), {}, range.here().size()), range.low.likely()));
  return indices;
}

/// Assumes that `range` is the smallest that holds every value of `subscript`.
void assume_tight(Guard& guard, const Bounds& range, const Expr& subscript) {
  guard.assume_within(range.high - range.low, {1, lang::kMaxSize}, "a dimension is empty");
  if (subscript->op == Op::Variable && range.low.actual() == 0 && range.high.actual() == extent_of(subscript)) return;
  guard.assume_never(range.excludes(subscript));
  for (const Extent& end : {range.low, range.high - 1})
    guard.assume_somewhere(make_operation(Op::Equal, {subscript, end.actual().expr()}));
}

}  // namespace

Bounds range_of_index(const Frame& frame, const lang::Name& name, const Bounds& bounds) {
  const Range range = bounds.here();
  if (range.low < -lang::kMaxSize || range.low > lang::kMaxSize || range.high > lang::kMaxSize + 1) {
    frame.source.fail(name.span, fmt::format("index '{}' has the range {}:{}, but its magnitude must stay below 2^31",
                                             name.text, range.low, range.high));
  }
  frame.guard.assume_within(bounds.low, {-lang::kMaxSize, lang::kMaxSize});
  frame.guard.assume_within(bounds.high, {-lang::kMaxSize, lang::kMaxSize + 1});
  frame.guard.assume_within(bounds.high - bounds.low, {1, 2 * lang::kMaxSize + 1}, "a range is empty");
  return {bounds.low, range.empty() ? bounds.low : bounds.high};
}

Bounds range_of_values(ExactBuilder& exact, Solver& solver, const std::vector<Bounds>& ranges, lang::NodeId id,
                       const std::function<void(Range)>& require) {
  const lang::Node& node = exact.nodes()[id];
  bool is_empty = false;
  for (std::size_t i = 0; i < ranges.size(); ++i) is_empty |= (node.indices >> i & 1) != 0 && ranges[i].here().empty();
  const Expr likely =
      ExactBuilder(exact.frame(), exact.nodes(), likely_indices(ranges), ExactBuilder::Parameters::AtLikelyValues)
          .build_index(id);
  if (!likely->range.bounded()) exact.fail_too_large(node);
  const Range found = is_empty ? Range{likely->range.low, likely->range.low} : solver.range_of(likely);
  if (require) require(found);
  const Bounds range = Formulas(exact, ranges).range_of(id, found);
  if (const Expr everywhere = exact.build_index(id); everywhere->has_parameters) {
    if (is_empty) throw MustBeFixed(everywhere, "a range is empty");
    assume_tight(exact.frame().guard, range, everywhere);
  }
  return range;
}

}  // namespace tc::specialise
