#include "tc/map/long_scatter.h"

#include <fmt/core.h>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/scatter_rows.h"
#include "tc/map/emit/accumulators.h"

namespace tc::map {
namespace {

/// Adds a temporary, and returns the definition that sets all of it to the reducer's identity.
Definition start_of(Tensors& tensors, const std::string& name, Type type, const std::vector<Extent>& shape,
                    ReduceOp reducer = ReduceOp::Sum) {
  Definition start{.tensor = add_temporary(tensors, name, type, shape), .value = identity_for(reducer, type)};
  for (int d = 0; d < std::ssize(shape); ++d) {
    const Expr axis = simplified(make_axis(axis_ids::kPacking + d, fmt::format("i{}", d), shape[d]), {});
    start.subscripts.push_back(axis);
    if (axis->op == Op::Variable) start.axes.push_back(axis);
  }
  return start;
}

Definition scatter_of(const Expr& element, std::vector<Expr> axes, ReduceOp reducer, const Expr& value,
                      const Expr& condition = make_bool(true)) {
  return {.tensor = element->id,
          .axes = std::move(axes),
          .subscripts = element->operands,
          .reducer = reducer,
          .value = value,
          .scatter = true,
          .checked = element->checked,
          .condition = condition};
}

/// Adds the terms in a temporary of the target's shape.
Replacement in_double(const Definition& scatter, Tensors& tensors) {
  const Tensor target = tensors[scatter.tensor];
  const Definition zeros = start_of(tensors, target.name, Type::Double, target.geometry().shape);
  Definition adding = scatter;
  adding.tensor = zeros.tensor;
  adding.value = cast(Type::Double, scatter.value);
  const Definition handing_on = scatter_of(make_read(scatter.tensor, Type::Float, zeros.subscripts), zeros.axes,
                                           ReduceOp::Sum, cast(Type::Float, zeros.element()));
  return {{group_of(zeros)}, group_of(adding), {group_of(handing_on)}};
}

/// Adds the terms in a temporary that has a row for each point, and so is smaller than a target that is hit sparsely.
/// All the terms of a row go to the first point that picks it.
Replacement in_double_by_point(const Definition& scatter, const ScatterRows& rows, Tensors& tensors) {
  const std::string name = tensors[scatter.tensor].name;
  const Layout points = Layout::dense(rows.counting_type(), bounds_of(rows.picking));
  const Expr point = flat_index(rows.picking, points.strides);
  const Definition none = start_of(tensors, name, points.type, rows.shape, ReduceOp::Min);
  const Expr first = make_read(none.tensor, points.type, rows.place, rows.checked);
  const Definition finding =
      scatter_of(first, rows.picking, ReduceOp::Min, cast(points.type, point), scatter.condition);

  std::vector<Extent> shape = extents_of(rows.along);
  shape.insert(shape.begin(), points.elements());
  const Definition zeros = start_of(tensors, name, Type::Double, shape);
  const auto row_of = [&](const Expr& index) {
    return make_read(zeros.tensor, Type::Double, joined({index}, rows.along));
  };
  // The remainder changes no value, but shows that the subscript is in bounds.
  const Definition adding = scatter_of(row_of(cast(Type::Index, first) % points.elements()), scatter.axes,
                                       ReduceOp::Sum, cast(Type::Double, scatter.value), scatter.condition);
  const Definition handing_on =
      scatter_of(scatter.element(), scatter.axes, ReduceOp::Sum, cast(Type::Float, row_of(point)), scatter.condition);
  return {{group_of(none), group_of(finding), group_of(zeros)}, group_of(adding), {group_of(handing_on)}};
}

/// Appends the groups that count the terms of each row, and returns whether some row may have too many. Rows share
/// their counters, which at worst raises a false alarm.
Expr count_terms(const ScatterRows& rows, const Expr& condition, const std::string& name, Tensors& tensors,
                 std::vector<Group>& groups) {
  // Atomics on one line of the cache take turns, so the counters cover many.
  constexpr std::int64_t kFewestCounters = 4000, kHashFactor = 40'503;
  const std::int64_t counters =
      (kFewestCounters + static_cast<std::int64_t>(8 * points_of(rows.picking) / kLongestFloatSum)) | 1;
  Expr counter = make_index(0);
  for (const Expr& subscript : rows.place) counter = (counter * kHashFactor + subscript % counters) % counters;
  const Type type = rows.counting_type();
  const Definition zeros = start_of(tensors, name, type, {counters});
  const Definition counting = scatter_of(make_read(zeros.tensor, type, {counter}), rows.picking, ReduceOp::Sum,
                                         identity_for(ReduceOp::Product, type), condition);
  const Definition most{.tensor = add_temporary(tensors, name, type, {}),
                        .reduced = zeros.axes,
                        .reducer = ReduceOp::Max,
                        .value = zeros.element()};
  groups.insert(groups.end(), {group_of(zeros), group_of(counting), group_of(most)});
  return less(cast(type, floating(Type::Double, kLongestFloatSum)), most.element());
}

}  // namespace

std::vector<Replacement> accurate_scatters(const Group& group, Tensors& tensors) {
  if (group.stages[0].pointwise.empty()) return {};
  Definition scatter = group.stages[0].pointwise[0];
  if (!scatter.scatter || scatter.reducer != ReduceOp::Sum || scatter.value->type != Type::Float) return {};
  // Points that differ along an axis which is a whole subscript go to different elements.
  std::vector<Expr> colliding = scatter.axes;
  for (const Expr& subscript : scatter.subscripts) std::erase(colliding, subscript);
  const Tensor target = tensors[scatter.tensor];
  if (most_points_of(colliding) <= kLongestFloatSum || target.layout.elements() == 0) return {};
  const ScatterRows rows(scatter.axes, scatter.element(), scatter.condition, target);
  const Replacement wide = points_of(scatter.axes) * 2 < elements_of(target)
                               ? in_double_by_point(scatter, rows, tensors)
                               : in_double(scatter, tensors);
  // With so many terms for the average row, a long one would be no rare case.
  if (points_of(scatter.axes) / elements_of(target) > kLongestFloatSum / 16) return {wide};

  Replacement counting{.after = wide.before};
  counting.after.insert(counting.after.end(), {wide.main, wide.after[0]});
  const Expr is_long = count_terms(rows, scatter.condition, target.name + "_terms", tensors, counting.before);
  for (Group& fallback : counting.after) fallback.only_if = is_long;
  scatter.value = select(is_long, identity_for(ReduceOp::Sum, Type::Float), scatter.value);
  counting.main = group_of(scatter);
  return {wide, counting};
}

}  // namespace tc::map
