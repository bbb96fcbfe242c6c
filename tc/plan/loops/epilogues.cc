#include "tc/group/expressions.h"
#include "tc/plan/loops/passes.h"

namespace tc::loops {
namespace {

/// A smaller history costs little to store, and a smaller slice would leave most of the device idle for the statements.
constexpr double kLeastElements = 1 << 20, kLeastSlice = 1024;

/// A temporary of which each iteration writes one whole slice, and then reads no other.
struct History {
  int tensor = 0;
  std::size_t dimension = 0;
  /// The slice's subscript.
  Expr slice;
};

std::optional<History> as_history(const Node& loop, std::size_t position, const Planning& planning) {
  const Statement& write = loop.body[position].statement;
  const Tensor& tensor = planning.tensors[write.target];
  const Expr& index = loop.loop.index;
  const auto slice = std::ranges::find_if(write.subscripts, [&](const Expr& one) { return mentions(one, index); });
  const auto has_target = [&](const Node& node) { return node.statement.target == write.target; };
  if (tensor.role != Role::Temporary || slice == write.subscripts.end() || write.reducer != ReduceOp::None ||
      write.resets || !is_true(write.condition) ||
      read_by(std::span(loop.body).first(position + 1)).contains(write.target) ||
      std::ranges::count_if(loop.body, has_target) > 1 ||
      (*slice != index && *slice + index != (extent_of(index) - 1).expr()))
    return std::nullopt;
  const History history{write.target, static_cast<std::size_t>(slice - write.subscripts.begin()), *slice};
  const auto is_elsewhere = [&](const Expr& access) {
    return access[history.dimension] != *slice || access->checked != 0;
  };
  if (std::ranges::any_of(accesses_to(write.target, loop.body, planning.tensors), is_elsewhere)) return std::nullopt;
  Statement whole = write;
  whole.axes.push_back(whole.subscripts[history.dimension] = index);
  const bool pays = planning.settings->outer_schedule.fusion_strategy == FusionStrategy::Max ||
                    (elements_of(tensor) >= kLeastElements && points_of(write.axes) >= kLeastSlice);
  return pays && is_whole(whole, tensor.geometry().shape) ? std::optional(history) : std::nullopt;
}

/// Returns a statement that reads the history element by element, as it is for one iteration of the loop.
std::optional<Statement> in_iteration(Statement statement, const History& history, const Node& loop,
                                      const Tensors& tensors) {
  const Node own = node_of(statement);
  const std::vector<Expr> reads = accesses_to(history.tensor, {&own, 1}, tensors);
  std::set<int> others = read_by({&own, 1});
  others.erase(history.tensor);
  const std::set<int> written = written_by(loop.body);
  const auto is_written = [&](int tensor) { return written.contains(tensor) || tensor == statement.target; };
  if (reads.size() != 1 || statement.reducer != ReduceOp::None || !is_true(statement.condition) ||
      has_checks(statement.value) || !is_whole(statement, tensors[statement.target].geometry().shape) ||
      written.contains(statement.target) || read_by(loop.body).contains(statement.target) ||
      std::ranges::any_of(others, is_written))
    return std::nullopt;
  Statement reading = statement;
  reading.subscripts = reads[0]->operands;
  const Expr time = reads[0][history.dimension];
  if (!is_whole(reading, tensors[history.tensor].geometry().shape) || !contains(statement.axes, time) ||
      !std::ranges::all_of(statement.axes, [&](const Expr& axis) {
        return contains(statement.subscripts, axis) && contains(reading.subscripts, axis);
      }))
    return std::nullopt;
  std::erase(statement.axes, time);
  statement.resets = false;
  Rewriter at_slice(ExprMap<Expr>{{time, history.slice}});
  rewrite(statement, at_slice);
  return statement;
}

/// Moves the statements after the loop at `position` into it, if they are all that reads the history.
void take_readers(Block& block, std::size_t position, const History& history, Planning& planning) {
  Node loop = block[position];
  auto end = block.begin() + static_cast<std::ptrdiff_t>(position) + 1;
  const auto first = end;
  for (; end != block.end() && end->is_statement(); ++end) {
    const std::optional<Statement> moved = in_iteration(end->statement, history, loop, planning.tensors);
    if (!moved) break;
    loop.body.push_back(node_of(*moved));
  }
  if (end == first || read_by({end, block.end()}).contains(history.tensor)) return;
  std::vector<Extent> shape = planning.tensors[history.tensor].geometry().shape;
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(history.dimension));
  const int slice = planning.new_tensor(history.tensor, std::move(shape));
  redirect(loop, history.tensor, planning.tensors, [&](const Expr& access) {
    std::vector<Expr> subscripts = access->operands;
    subscripts.erase(subscripts.begin() + static_cast<std::ptrdiff_t>(history.dimension));
    return planning.read(slice, std::move(subscripts));
  });
  block.erase(first, end);
  block[position] = std::move(loop);
}

}  // namespace

void fuse_epilogues(Block& block, Planning& planning) {
  for (std::size_t position = 0; position < block.size(); ++position) {
    if (!block[position].is_loop() || !block[position].loop.is_rectangular() ||
        !std::ranges::all_of(block[position].body, &Node::is_statement))
      continue;
    for (std::size_t i = 0; i < block[position].body.size(); ++i) {
      const std::optional<History> history = as_history(block[position], i, planning);
      if (history) take_readers(block, position, *history, planning);
    }
  }
}

}  // namespace tc::loops
