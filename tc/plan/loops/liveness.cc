#include "tc/plan/loops/liveness.h"

#include <ranges>

#include "tc/group/expressions.h"
#include "tc/plan/writes.h"
#include "tc/program/parameters.h"

namespace tc::loops {
namespace {

/// Whether the loop's iterations together write all of the statement's target.
bool covers(const Statement& statement, std::vector<Expr> axes, const Tensors& tensors) {
  if (statement.reducer != ReduceOp::None || !is_true(statement.condition) || statement.checked != 0) return false;
  axes = joined(std::move(axes), statement.axes);
  for (std::size_t d = 0; d < statement.subscripts.size(); ++d) {
    const Expr& subscript = statement.subscripts[d];
    const Extent size = tensors[statement.target].size(d);
    const auto runs_over_it = [&](const Expr& axis) { return runs_over(subscript, axis, size); };
    if (size != 1 && std::erase_if(axes, runs_over_it) != 1) return false;
  }
  return true;
}

void add_covered(const Node& node, std::vector<Expr> indices, const Tensors& tensors, std::set<int>& covered) {
  if (node.is_statement() && (node.statement.resets || covers(node.statement, indices, tensors)))
    covered.insert(node.statement.target);
  covered.insert(node.tiled.begin(), node.tiled.end());
  if (node.is_loop() && !node.loop.is_rectangular()) return;
  if (node.is_loop()) indices.push_back(node.loop.index);
  for (const Node& inner : node.body) add_covered(inner, indices, tensors, covered);
}

}  // namespace

Live live_before(std::span<const Node> nodes, Live after, const Tensors& tensors) {
  for (const Node& node : nodes | std::views::reverse) {
    std::set<int> covered;
    add_covered(node, {}, tensors, covered);
    for (const int tensor : covered) after.erase(tensor);
    after.merge(node.is_statement() ? read_by({&node, 1}) : live_before(node.body, {}, tensors));
  }
  return after;
}

Live live_at_end_of(const Node& node, Live after, const Tensors& tensors) {
  if (!node.is_loop()) return after;
  after.merge(live_before(node.body, {}, tensors));
  for (const auto& [one, other] : node.swaps) {
    if (after.contains(one)) after.insert(other);
  }
  return after;
}

std::set<int> private_to(const Node& loop, const Live& after, const Tensors& tensors) {
  std::set<int> own = written_by(loop.body);
  for (const int tensor : live_at_end_of(loop, after, tensors)) own.erase(tensor);
  return own;
}

void remove_dead_statements(Block& block, const Live& after, const Tensors& tensors) {
  Live live = after;
  for (auto position = std::ssize(block); position-- > 0;) {
    Node& node = block[position];
    if (!node.is_statement()) remove_dead_statements(node.body, live_at_end_of(node, live, tensors), tensors);
    if (node.is_statement() ? !live.contains(node.statement.target) : node.body.empty()) {
      block.erase(block.begin() + position);
    } else {
      live = live_before({&node, 1}, std::move(live), tensors);
    }
  }
}

void crop_temporaries(Block& program, Planning& planning) {
  std::map<int, std::vector<Expr>> reads;
  std::set<int> kept;
  for_each_statement(program, [&](const Statement& statement) {
    if (statement.reducer != ReduceOp::None || statement.checked != 0) kept.insert(statement.target);
    for (const Expr& read : reads_in(statement.roots())) reads[read->id].push_back(read);
  });
  const std::function<void(const Node&)> keep = [&](const Node& node) {
    kept.insert(node.on_chip.begin(), node.on_chip.end());
    for (const auto& [one, other] : node.swaps) kept.insert({one, other});
    std::ranges::for_each(node.body, keep);
  };
  std::ranges::for_each(program, keep);
  for (const auto& [tensor, own] : reads) {
    const Tensor whole = planning.tensors[tensor];
    if (whole.role != Role::Temporary || kept.contains(tensor) || std::ranges::any_of(own, has_checks)) continue;
    std::vector<Extent> origin, shape;
    for (int d = 0; d < whole.layout.rank(); ++d) {
      Extent low(lowest(own[0][d])), high(highest(own[0][d]));
      for (const Expr& read : own)
        std::tie(low, high) = std::pair(min(low, Extent(lowest(read[d]))), max(high, Extent(highest(read[d]))));
      const bool is_narrow = (high - low).bound() < whole.size(d).likely() / 2 && high.likely() >= 0 &&
                             low.likely() < whole.size(d).likely();
      origin.push_back(is_narrow ? low : 0);
      shape.push_back(is_narrow ? Extent((high - low).bound() + 1) : whole.size(d));
    }
    if (shape == whole.geometry().shape) continue;
    const int part = planning.new_tensor(tensor, shape);
    for (Node& node : program) {
      redirect(node, tensor, planning.tensors, [&](const Expr& access) {
        std::vector<Expr> subscripts = access->operands;
        for (std::size_t d = 0; d < origin.size(); ++d) subscripts[d] = subscripts[d] - origin[d];
        return planning.read(part, std::move(subscripts));
      });
      for_each_statement(node, [&](Statement& statement) {
        if (statement.target != part) return;
        // Where the box reaches beyond the tensor, a guarded read finds the reset's zeros.
        std::vector<Extent> full = whole.geometry().shape;
        Statement before = statement;
        for (std::size_t d = 0; d < origin.size(); ++d) {
          before.subscripts[d] = before.subscripts[d] + origin[d];
          statement.condition = both(statement.condition, within(statement.subscripts[d], shape[d]));
        }
        statement.resets =
            statement.resets || (node.is_statement() && is_true(before.condition) && is_whole(before, full));
      });
    }
  }
}

}  // namespace tc::loops
