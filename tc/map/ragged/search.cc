#include "tc/map/ragged/search.h"

#include "tc/group/expressions.h"
#include "tc/group/mask.h"

namespace tc::map {
namespace {

/// Less work than this is done sooner than its ranges are found.
constexpr double kFewestPoints = 1 << 16;
/// Along an axis of up to so many values, all are tried, which needs no order.
constexpr std::int64_t kMostTried = 128;
constexpr double kLeastPointsPerTrial = 4;
/// With so few points a GPU waits for its loads, and so makes several at each step of a search.
constexpr double kFewSearches = 1 << 16;

/// The conditions of a mask that compare something which varies along an axis with something that does not.
struct Comparisons {
  /// If the former is sorted, each of `early` holds before the range, and each of `in_time` up to its end.
  std::vector<Expr> early, in_time, data;
  Expr all = make_bool(true);

  void add(const Expr& condition, const Expr& axis, std::span<const Expr> axes) {
    const Op op = condition->op;
    if ((op != Op::Less && op != Op::LessEqual && op != Op::Equal) || condition[0]->type == Type::Bool) return;
    const bool is_first = mentions(condition[0], axis);
    const Expr &own = condition[is_first ? 0 : 1], &other = condition[is_first ? 1 : 0];
    const auto is_only_in_other = [&](const Expr& one) { return mentions(other, one) && !mentions(own, one); };
    const auto is_along_axis = [&](const Expr& read) { return mentions(read, axis); };
    if (mentions(other, axis) || std::ranges::none_of(reads_in(own), is_along_axis) ||
        std::ranges::none_of(axes, is_only_in_other))
      return;
    if (op == Op::Equal || !is_first) early.push_back(op == Op::Equal ? less(own, other) : negation(condition));
    if (op == Op::Equal || is_first) in_time.push_back(op == Op::Equal ? negation(less(other, own)) : condition);
    if (!contains(data, own)) data.push_back(own);
    all = both(all, condition);
  }
};

/// Appends the groups that find the range of `axis` at each point of `others`. Returns nothing if that is not worth it.
std::optional<VariableRange> find_range(std::span<const Expr> mask, const Expr& axis, const std::vector<Expr>& others,
                                        double points, Tensors& tensors, const Target& target,
                                        std::vector<Group>& groups) {
  Comparisons comparisons;
  for (const Expr& condition : mask) comparisons.add(condition, axis, others);
  if (comparisons.early.empty() || comparisons.in_time.empty() || points < kFewestPoints) return std::nullopt;
  const std::vector<Expr> keys = axes_in(comparisons.all, others);
  const Extent extent = extent_of(axis);
  std::vector<Definition> ends;
  const auto add_end = [&](const Expr& value, ReduceOp reducer = ReduceOp::None, std::vector<Expr> reduced = {}) {
    ends.push_back(
        define(tensors, axis->name + (ends.empty() ? "_begin" : "_end"), keys, value, reducer, std::move(reduced)));
  };
  if (extent.bound() <= kMostTried) {
    if (points < kLeastPointsPerTrial * points_of(keys) * real(extent.likely())) return std::nullopt;
    add_end(select(comparisons.all, as_int32(axis), identity_for(ReduceOp::Min, Type::Int32)), ReduceOp::Min, {axis});
    add_end(select(comparisons.all, as_int32(axis + 1), identity_for(ReduceOp::Max, Type::Int32)), ReduceOp::Max,
            {axis});
  } else {
    Expr falls = make_bool(false);
    for (const Expr& data : comparisons.data) falls = either(falls, less(at(data, axis, axis + 1), data));
    const Definition unsorted = define(tensors, "unsorted", {}, both(less(axis + 1, extent), falls), ReduceOp::Max,
                                       joined(axes_in(falls, others), {&axis, 1}));
    groups.push_back(group_of(unsorted));
    Expr begin = make_index(0), end = extent.expr();
    for (const Expr& early : comparisons.early)
      begin = higher(begin, count_while(early, axis, points_of(keys), target));
    for (const Expr& in_time : comparisons.in_time)
      end = lower(end, count_while(in_time, axis, points_of(keys), target));
    add_end(as_int32(select(unsorted.element(), make_index(0), begin)));
    add_end(as_int32(select(unsorted.element(), extent.expr(), end)));
  }
  groups.push_back(group_of(ends));
  return VariableRange{cast(Type::Index, ends[0].element()), cast(Type::Index, ends[1].element())};
}

std::optional<Replacement> for_scatter(const Group& group, Tensors& tensors, const Target& target) {
  const Definition& scatter = group.stages[0].pointwise[0];
  std::vector<Expr> mask = conjuncts_of(scatter.condition);
  mask.erase(std::ranges::find_if(mask, has_checks), mask.end());
  std::erase_if(mask, [&](const Expr& condition) { return !can_mask(condition) || reads_from(group, condition); });
  for (const Expr& axis : scatter.axes) {
    std::vector<Expr> others = scatter.axes;
    std::erase(others, axis);
    Replacement groups;
    const std::optional<VariableRange> range =
        find_range(mask, axis, others, points_of(scatter.axes), tensors, target, groups.before);
    if (!range) continue;
    Definition first = scatter, rest = scatter;
    first.axes = others;
    first = first.rewritten(
        [&](const Expr& expr) { return at(expr, axis, stored_index(range->begin, 0, extent_of(axis) - 1)); });
    first.condition = both(less(range->begin, range->end), first.condition);
    groups.main = group_of(first);
    const Expr has_several = less(range->begin + 1, range->end);
    const Definition overlaps =
        define(tensors, "overlaps", {}, has_several, ReduceOp::Max, axes_in(has_several, others));
    groups.before.push_back(group_of(overlaps));
    rest.condition = both(less(range->begin, axis), rest.condition);
    groups.after.emplace_back(group_of(rest)).only_if = overlaps.element();
    return groups;
  }
  return std::nullopt;
}

}  // namespace

Expr count_while(const Expr& condition, const Expr& axis, double points, const Target& target) {
  const Extent extent = extent_of(axis);
  const std::int64_t ways = target.is_gpu() && points <= kFewSearches ? 8 : 2;
  // The simplifier leaves sums of this type as they are, so each step builds on the one before.
  const Type type = extent.bound() < INT32_MAX / 16 ? Type::Int32 : Type::Int64;
  const auto number = [&](std::int64_t value) { return cast(type, make_index(value)); };
  std::int64_t step = 1;
  while (step * ways <= extent.bound()) step *= ways;
  Expr count = number(0);
  for (; step > 0; step /= ways) {
    Expr passed = number(0);
    for (std::int64_t way = 1; way < ways && way * step <= extent.bound(); ++way) {
      const Expr place = cast(Type::Index, count) + (way * step - 1);
      passed = passed + cast(type, both(less(place, extent), at(condition, axis, place)));
    }
    count = count + passed * number(step);
  }
  return stored_index(count, 0, extent);
}

std::optional<Replacement> with_searched_ranges(const Group& group, Tensors& tensors, const Target& target) {
  if (!group.stages[0].pointwise.empty() && group.stages[0].pointwise[0].scatter)
    return for_scatter(group, tensors, target);
  Replacement groups{.main = group};
  for (Stage& stage : groups.main.stages) {
    const std::vector<Expr> parallel = joined(group.shared, stage.free);
    for (const Expr& axis : std::vector(stage.reduced)) {
      std::vector<Expr> mask = mask_of(group, stage);
      std::erase_if(mask, [&](const Expr& condition) {
        return reads_from(group, condition) || axes_in(condition, stage.reduced) != std::vector{axis};
      });
      const std::optional<VariableRange> range = find_range(
          mask, axis, parallel, points_of(parallel) * points_of(stage.reduced), tensors, target, groups.before);
      if (!range) continue;
      for (Definition& reduction : stage.reductions) {
        reduction.value = select(both(negation(less(axis, range->begin)), less(axis, range->end)), reduction.value,
                                 identity_for(reduction.reducer, reduction.value->type));
      }
    }
  }
  return groups.before.empty() ? std::nullopt : std::optional(std::move(groups));
}

}  // namespace tc::map
