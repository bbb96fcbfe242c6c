#include <fmt/core.h>

#include "tc/group/expressions.h"
#include "tc/lang/syntax/limits.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/writes.h"
#include "tc/program/parameters.h"

namespace tc::loops {
namespace {

/// A temporary may get a dimension for a loop's index if that leaves it no larger than this, or than eight times any
/// argument.
constexpr double kMostExpandedBytes = 1 << 28;

bool may_expand(double bytes, const Tensors& tensors) {
  double most = kMostExpandedBytes;
  for (std::size_t row = 0; row < tensors.size() && tensors[row].role != Role::Temporary; ++row)
    most = std::max(most, 8 * bytes_of(tensors[row]));
  return bytes <= most;
}

/// Gives the statements an axis, and a condition. Loops whose bounds depend on the axis run over all their values.
/// Returns false if a reset would then happen where it should not.
bool add_axis(Node& node, const Expr& axis, Expr condition, bool is_in_widened_loop, const Tensors& tensors) {
  if (node.is_statement()) {
    Statement& statement = node.statement;
    if (is_in_widened_loop && std::exchange(statement.resets, false) && !replaces_all(statement, tensors)) return false;
    if (extent_of(axis) != 1) statement.axes.insert(statement.axes.begin(), axis);
    statement.condition = both(condition, statement.condition);
    return true;
  }
  Loop& loop = node.loop;
  const bool widens = mentions(loop.begin, axis) || mentions(loop.end, axis);
  if (widens) {
    condition = both(condition, Rewriter({})(loop.has_index()));
    std::tie(loop.begin, loop.end) = std::pair(make_index(0), extent_of(loop.index).expr());
  }
  return std::ranges::all_of(
      node.body, [&](Node& inner) { return add_axis(inner, axis, condition, is_in_widened_loop || widens, tensors); });
}

/// Returns the body of a loop whose iterations share only `own` tensors, for all iterations at once.
std::optional<Block> vectorised(Node node, const std::set<int>& own, Planning& planning) {
  const Expr index = simplified(node.loop.index, {});
  Planning next = planning;
  bool resets_others = false;
  for_each_statement(node, [&](Statement& statement) {
    resets_others = resets_others || (statement.resets && !own.contains(statement.target));
    // A whole write stays one, though it gets a condition.
    statement.resets = own.contains(statement.target) && replaces_all(statement, next.tensors);
  });
  if (resets_others) return std::nullopt;
  // Iterations that do not exist leave their elements to these.
  Block zeros;
  for (const int tensor : own) {
    std::vector<Extent> shape = next.tensors[tensor].geometry().shape;
    shape.insert(shape.begin(), extent_of(node.loop.index));
    if (shape.size() > lang::kMaxRank ||
        !may_expand(bytes_of(next.tensors[tensor]) * real(shape[0].likely()), next.tensors))
      return std::nullopt;
    const int expanded = next.new_tensor(tensor, std::move(shape));
    zeros.push_back(node_of(next.fill(
        expanded, [&](const auto&) { return identity_for(ReduceOp::None, next.tensors[tensor].layout.type); })));
    redirect(node, tensor, next.tensors, [&](const Expr& access) {
      return make_read(expanded, access->type, joined({index}, access->operands), access->checked << 1);
    });
  }
  for (Node& inner : node.body) {
    if (!add_axis(inner, node.loop.index, Rewriter({})(node.loop.has_index()), false, next.tensors))
      return std::nullopt;
  }
  planning = std::move(next);
  node.body.insert(node.body.begin(), zeros.begin(), zeros.end());
  return std::move(node.body);
}

bool is_reduction(const Node& loop) {
  const Statement& only = loop.body[0].statement;
  return loop.body.size() == 1 && loop.body[0].is_statement() && only.reducer != ReduceOp::None && !only.resets &&
         std::ranges::count(reads_in(only.roots()), only.target, [](const Expr& read) { return read->id; }) == 0;
}

/// Returns statements that compute, for all iterations, the reductions that read nothing of what the loop writes.
Block hoist_reductions(Node& node, Planning& planning) {
  Block hoisted;
  const std::set<int> written = written_by(node.body);
  for (Node& inner : node.body) {
    Statement& statement = inner.statement;
    if (!inner.is_statement() || !node.loop.is_rectangular() || axes_where(statement, false).empty() ||
        statement.reducer == ReduceOp::None ||
        !(is_true(statement.condition) || is_whole(statement, planning.tensors[statement.target].geometry().shape)) ||
        std::ranges::any_of(reads_in(statement.roots()), [&](const Expr& read) { return written.contains(read->id); }))
      continue;
    const std::vector<Expr> axes = joined(without_units({node.loop.index}), axes_where(statement, true));
    if (!may_expand(points_of(axes) * size_of(statement.value->type), planning.tensors)) continue;
    Statement all = statement;
    all.axes = joined(axes, axes_where(statement, false));
    all.target = add_temporary(planning.tensors, planning.tensors[statement.target].name, statement.value->type,
                               extents_of(axes));
    std::tie(all.subscripts, all.checked, all.resets) = std::tuple(axes, 0, true);
    statement.axes = axes_where(statement, true);
    statement.value = planning.read(all.target, axes);
    statement.condition = make_bool(true);
    hoisted.push_back(node_of(std::move(all)));
  }
  return hoisted;
}

/// Returns the loop's body with one more axis; or else notes why it stays a loop.
std::optional<Block> in_parallel(Node& node, const Live& after, std::span<const Expr> outer, Planning& planning) {
  if (is_reduction(node)) return vectorised(node, {}, planning);
  const std::set<int> own = private_to(node, after, planning.tensors);
  const auto dependence = poly::carried_dependence(accesses_in(node, own), node.loop.index, outer, *planning.isl_time);
  node.schedule = fmt::format("'{}' is sequential: ", node.loop.text);
  node.schedule +=
      !dependence ? "its temporaries cannot be kept for all iterations at once\n"
      : dependence->relation.empty()
          ? fmt::format("the accesses to '{}' are too complex for isl\n", planning.tensors[dependence->tensor].name)
          : fmt::format("'{}' has the dependence {}\n", planning.tensors[dependence->tensor].name,
                        dependence->relation);
  return dependence ? std::nullopt : vectorised(node, own, planning);
}

}  // namespace

void parallelise(Block& block, const Live& after, Planning& planning, std::vector<Expr> outer) {
  Live live = after;
  for (auto position = std::ssize(block); position-- > 0;) {
    Node& node = block[position];
    Live before = live_before({&node, 1}, live, planning.tensors);
    if (node.is_loop()) {
      parallelise(node.body, live_at_end_of(node, live, planning.tensors), planning,
                  joined(outer, {&node.loop.index, 1}));
      std::optional<Block> parts = in_parallel(node, live, outer, planning);
      if (!parts) (parts = hoist_reductions(node, planning))->push_back(std::move(node));
      block.insert(block.erase(block.begin() + position), parts->begin(), parts->end());
    }
    live = std::move(before);
  }
}

std::optional<Node> as_wavefront(const Node& nest, const Live& after, Planning& planning) {
  constexpr std::size_t kMostLoops = 3;
  std::vector<const Node*> loops{&nest};
  while (loops.size() < kMostLoops && loops.back()->body.size() == 1 && loops.back()->body[0].is_loop())
    loops.push_back(&loops.back()->body[0]);
  std::vector<Expr> indices;
  for (const Node* node : loops) indices.push_back(node->loop.index);
  if (loops.size() < 2 || without_units(indices) != indices ||
      !std::ranges::all_of(loops.back()->body, &Node::is_statement))
    return std::nullopt;
  const std::set<int> own = private_to(*loops.back(), after, planning.tensors);
  const std::optional<poly::Wavefront> found =
      poly::find_wavefront(accesses_in(nest, own), indices, *planning.isl_time);
  if (!found || found->coefficients.back() != 1) return std::nullopt;
  if (planning.settings->outer_schedule.positive_orthant == true && std::ranges::min(found->coefficients) < 0)
    return std::nullopt;

  Expr sum = make_index(0);
  for (std::size_t d = 0; d < indices.size(); ++d) sum = sum + indices[d] * found->coefficients[d];
  const Extent count = Extent(highest(sum)) - Extent(lowest(sum)) + 1;
  if (count.bound() > lang::kMaxSize) return std::nullopt;
  const Expr front = planning.new_axis("wavefront", count);
  const Expr last = front + lowest(sum) - (sum - indices.back());
  Rewriter on_front(ExprMap<Expr>{{indices.back(), last}});
  const Expr exists = both(within(last, extent_of(indices.back())), on_front(loops.back()->loop.has_index()));
  Block body = loops.back()->body;
  for (Node& inner : body) {
    if (inner.statement.resets && !own.contains(inner.statement.target)) return std::nullopt;
    inner.statement.resets = own.contains(inner.statement.target) && replaces_all(inner.statement, planning.tensors);
    rewrite(inner, on_front);
    inner.statement.condition = both(exists, inner.statement.condition);
  }
  for (auto depth = std::ssize(loops) - 1; depth-- > 0;) {
    Node outer{.kind = Node::Kind::Loop, .loop = loops[depth]->loop, .body = std::move(body)};
    std::vector<Expr> around = joined({front}, std::span(indices).first(depth));
    std::optional<Block> parallel = in_parallel(outer, after, around, planning);
    if (!parallel) return std::nullopt;
    body = std::move(*parallel);
  }
  return Node{.kind = Node::Kind::Loop,
              .loop = {front, make_index(0), count.expr(), "the wavefronts"},
              .body = std::move(body),
              .schedule = fmt::format("{}{}, so the points with the same {} run together\n", nest.schedule,
                                      found->description, to_string(Extent(sum, 0)))};
}

}  // namespace tc::loops
