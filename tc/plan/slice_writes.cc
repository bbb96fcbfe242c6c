#include "tc/group/expressions.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

/// Returns the write at the group's own points, or nothing if it needs others, or is no plain slice.
std::optional<Definition> at_points_of(const Group& group, const Definition& write, const Tensors& tensors) {
  const std::vector<Definition> definitions = group.definitions();
  const auto has_line = [&](const Expr& axis) {
    return std::ranges::any_of(write.subscripts, [&](const Expr& subscript) { return (subscript - axis)->newest < 0; });
  };
  if (group.stages.size() > 1 || group.is_chain || group.sorts() || definitions[0].scatter || definitions[0].pinned ||
      write.reducer != ReduceOp::None || !is_true(write.condition) || write.checked != 0 ||
      write.value->op != Op::Read || !std::ranges::all_of(write.subscripts, is_affine) ||
      !std::ranges::all_of(write.axes, has_line) || reads_memory_of(definitions, write.tensor, tensors) ||
      std::ranges::count(definitions, write.tensor, &Definition::tensor) > 0)
    return std::nullopt;
  const auto producer = std::ranges::find(definitions, write.value->id, &Definition::tensor);
  if (producer == definitions.end() || write.axes.size() != producer->axes.size()) return std::nullopt;
  ExprMap<Expr> renaming;
  for (std::size_t d = 0; d < producer->subscripts.size(); ++d) {
    const Expr &own = write.value[d], &theirs = producer->subscripts[d];
    if (own != theirs &&
        (!contains(write.axes, own) || extent_of(own) != extent_of(theirs) || !renaming.emplace(own, theirs).second))
      return std::nullopt;
  }
  Rewriter rename(std::move(renaming));
  Definition moved = write.rewritten(std::ref(rename));
  moved.scatter = false;
  return moved;
}

}  // namespace

void fuse_slice_writes(std::vector<Group>& groups, const Tensors& tensors, std::vector<Separation>* separations) {
  for (int later = static_cast<int>(groups.size()) - 1; later > 0; --later) {
    const Definition write = groups[later].definitions()[0];
    const std::optional<Definition> moved =
        write.scatter ? at_points_of(groups[later - 1], write, tensors) : std::nullopt;
    if (!moved) continue;
    groups[later - 1].stages[0].pointwise.push_back(*moved);
    groups[later - 1].stored.insert(write.tensor);
    remove_group(groups, later, separations);
  }
}

}  // namespace tc
