#include "tc/group/expressions.h"
#include "tc/plan/loops/neighbours.h"
#include "tc/plan/loops/passes.h"

namespace tc::loops {
namespace {

/// A smaller history costs little to store, and a smaller slice would leave most of the device idle for the statements.
constexpr double kLeastElements = 1 << 20, kLeastSlice = 1024;

/// Whether a statement of a loop writes a temporary that is worth not storing.
bool writes_large_history(const Statement& write, const Planning& planning) {
  const Tensor& tensor = planning.tensors[write.target];
  return tensor.role == Role::Temporary && write.reducer == ReduceOp::None &&
         (planning.settings->outer_schedule.fusion_strategy == FusionStrategy::Max ||
          (elements_of(tensor) >= kLeastElements && points_of(write.axes) >= kLeastSlice));
}

/// Whether it is a pointwise statement that reads the history, and has a point for each of its elements.
bool is_epilogue(const Node& node, int history, const Tensors& tensors) {
  return node.is_statement() && node.statement.reducer == ReduceOp::None && read_by({&node, 1}).contains(history) &&
         points_of(node.statement.axes) == elements_of(tensors[history]);
}

/// Moves the statements after the loop at `position` into it, if the history is then no longer stored.
void take_readers(Block& block, std::size_t position, int history, const Live& after, Planning& planning) {
  const auto loop = block.begin() + static_cast<std::ptrdiff_t>(position);
  auto end = loop + 1;
  std::set<std::size_t> readers;
  while (end != block.end() && is_epilogue(*end, history, planning.tensors)) readers.insert(end++ - loop);
  if (readers.empty()) return;
  Planning trial = planning;
  const Live live = live_before({end, block.end()}, after, planning.tensors);
  std::optional<Block> fused = with_neighbours_inside({loop, end}, readers, live, trial);
  if (!fused || fused->size() > 1 || written_by(*fused).contains(history)) return;
  *loop = std::move(fused->front());
  block.erase(loop + 1, end);
  planning = std::move(trial);
}

}  // namespace

void fuse_epilogues(Block& block, const Live& after, Planning& planning) {
  for (std::size_t position = 0; position < block.size(); ++position) {
    if (!block[position].is_flat_loop()) continue;
    for (std::size_t i = 0; i < block[position].body.size(); ++i) {
      const Statement& write = block[position].body[i].statement;
      if (writes_large_history(write, planning)) take_readers(block, position, write.target, after, planning);
    }
  }
}

}  // namespace tc::loops
