#include "tc/map/common/replacement.h"

#include "tc/group/expressions.h"
#include "tc/group/mask_bounds.h"

namespace tc::map {

Group group_of(std::span<const Definition> definitions) {
  std::set<int> stored;
  for (const Definition& definition : definitions) stored.insert(definition.tensor);
  return make_group(definitions, std::move(stored));
}

Definition define(Tensors& tensors, std::string name, std::vector<Expr> axes, const Expr& value, ReduceOp reducer,
                  std::vector<Expr> reduced) {
  for (std::vector<Expr>* loops : {&axes, &reduced})
    std::erase_if(*loops, [](const Expr& loop) { return extent_of(loop).bound() == 1; });
  return {.tensor = add_temporary(tensors, std::move(name), value->type, extents_of(axes)),
          .axes = axes,
          .subscripts = axes,
          .reduced = reduced,
          .reducer = reduced.empty() ? ReduceOp::None : reducer,
          .value = Rewriter({})(value)};
}

Group clearing(int counters, const Tensors& tensors) {
  const Expr axis = make_axis(0, "counter", tensors[counters].size(0));
  return group_of(
      {.tensor = counters, .axes = {axis}, .subscripts = {axis}, .value = identity_for(ReduceOp::Sum, Type::Int32)});
}

Expr stored_index(const Expr& element, const Extent& low, const Extent& high) {
  return lower(higher(cast(Type::Index, element), low.expr()), high.expr());
}

std::vector<Expr> axes_in(const Expr& expr, std::vector<Expr> axes) {
  std::erase_if(axes, [&](const Expr& axis) { return !mentions(expr, axis); });
  return axes;
}

bool reads_from(const Group& group, const Expr& expr) {
  const std::vector<Definition> definitions = group.definitions();
  return std::ranges::any_of(reads_in(expr), [&](const Expr& read) {
    return std::ranges::count(definitions, read->id, &Definition::tensor) > 0;
  });
}

}  // namespace tc::map
