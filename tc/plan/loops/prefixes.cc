#include <fmt/core.h>

#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/map/emit/accumulators.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/writes.h"
#include "tc/program/parameters.h"

namespace tc::loops {
namespace {

/// A shorter one is not worth parting from its neighbours.
constexpr std::int64_t kShortest = 32;

/// The result for `result` has the terms whose `term` is at most `result + shift`, or at least that if it `falls`.
struct Prefix {
  Expr result, term, shift;
  bool falls = false;
  Expr core;
  /// The other conditions: those on the terms, and those on the results.
  std::vector<Expr> on_terms, on_results;
};

std::optional<Prefix> prefix_by(const Expr& bound, const Statement& statement) {
  if (bound->has_reads || (bound->op != Op::Less && bound->op != Op::LessEqual) || bound[0]->type != Type::Index)
    return std::nullopt;
  const Expr slack = bound[1] - bound[0] - (bound->op == Op::Less ? 1 : 0);
  for (const Expr& result : axes_where(statement, true)) {
    for (const Expr& term : axes_where(statement, false)) {
      for (const bool falls : {false, true}) {
        const Expr shift = falls ? term - result - slack : slack - result + term;
        if (shift->newest < 0 && std::min(extent_of(result).likely(), extent_of(term).likely()) >= kShortest)
          return Prefix{result, term, shift, falls};
      }
    }
  }
  return std::nullopt;
}

std::optional<Prefix> prefix_of(const Statement& statement) {
  if (statement.reducer == ReduceOp::None || statement.reducer == ReduceOp::Largest || statement.checked != 0 ||
      points_of(statement.axes) < kShortest * kShortest)
    return std::nullopt;
  Rewriter simplify({});
  const Guarded guarded(simplify(statement.value), statement.reducer);
  const std::vector<Expr> conditions = joined(conjuncts_of(simplify(statement.condition)), guarded.conditions);
  for (const Expr& bound : conditions) {
    std::optional<Prefix> prefix = prefix_by(bound, statement);
    if (!prefix || mentions(prefix->core = guarded.core, prefix->result)) continue;
    for (const Expr& other : conditions) {
      if (other != bound) (mentions(other, prefix->result) ? prefix->on_results : prefix->on_terms).push_back(other);
    }
    const bool may_fail = has_checks(guarded.core) || std::ranges::any_of(conditions, has_checks);
    const bool needs_bound =
        std::ranges::any_of(statement.subscripts, [](const Expr& subscript) { return !subscript->operands.empty(); });
    if (!needs_bound && (prefix->on_results.empty() ||
                         (!may_fail && !mentions_any(all_of(prefix->on_results), axes_where(statement, false)))))
      return prefix;
  }
  return std::nullopt;
}

Expr in_order(std::span<const Expr> conditions, Expr first) {
  for (const Expr& condition : conditions) first = both(first, condition);
  return first;
}

/// Whether the reads need neither a check nor a guard.
bool are_in_bounds(std::span<const Expr> reads, const Tensors& tensors) {
  return std::ranges::all_of(reads, [&](const Expr& read) {
    return read->checked == 0 && is_true(in_bounds(read->operands, tensors[read->id]));
  });
}

Block as_loop(Statement statement, const Prefix& prefix, Planning& planning) {
  std::vector<Expr> others = axes_where(statement, true), reduced = axes_where(statement, false);
  std::erase(others, prefix.result);
  std::erase(reduced, prefix.term);
  const Extent count = extent_of(prefix.result);
  const Type type = statement.value->type;
  const bool is_in_order =
      !planning.target->is_gpu() || planning.settings->outer_schedule.fusion_strategy == FusionStrategy::Min;
  const Type wide =
      is_in_order && type == Type::Float && real(count.bound()) > map::kLongestFloatSum ? Type::Double : type;
  const std::string name = planning.tensors[statement.target].name;
  const Expr running = planning.read(add_temporary(planning.tensors, name, wide, extents_of(others)), others);

  const Expr step = planning.new_axis(prefix.result->name, count);
  const Expr result = prefix.falls ? (count - 1).expr() - step : step;
  // An exclusive prefix gives its result before it takes the term at the same index, and so takes one term too many.
  const bool is_exclusive = integer_value(prefix.shift) == (prefix.falls ? 1 : -1) &&
                            are_in_bounds(reads_in(joined({prefix.core}, prefix.on_terms)), planning.tensors);
  const Expr shift = is_exclusive ? make_index(0) : prefix.shift;
  const Expr first = (prefix.falls ? (count - 1).expr() : make_index(0)) + shift;
  Statement start{
      .axes = joined(others, axes_where(statement, false)),
      .target = running->id,
      .subscripts = others,
      .reducer = statement.reducer,
      .resets = true,
      .value = cast(wide, prefix.core),
      .text = statement.text,
      .condition = in_order(prefix.on_terms, prefix.falls ? less(first, prefix.term) : less(prefix.term, first))};
  Statement next = start;
  next.axes = joined(others, reduced);
  next.resets = false;
  next.condition = in_order(prefix.on_terms, make_bool(true));
  Rewriter at_step(ExprMap<Expr>{{prefix.term, result + shift}, {prefix.result, result}});
  rewrite(next, at_step);
  next.condition = both(within(result + shift, extent_of(prefix.term)), next.condition);
  if (is_false(start.condition))
    start = planning.fill(running->id, [&](const auto&) { return identity_for(statement.reducer, wide); });

  Node loop{.kind = Node::Kind::Loop,
            .loop = {step, make_index(0), count.expr(), fmt::format("the prefixes along {}", step->name)},
            .body = {node_of(next)}};
  const std::vector<Expr> free = axes_where(statement, true);
  const Node original = node_of(statement);
  const bool is_direct = statement.resets && prefix.on_results.empty() &&
                         !read_by({&original, 1}).contains(statement.target) &&
                         is_whole(statement, planning.tensors[statement.target].geometry().shape);
  const Expr total = is_direct ? element_of(statement, planning.tensors)
                               : planning.read(add_temporary(planning.tensors, name, type, extents_of(free)), free);
  loop.body.insert(is_exclusive ? loop.body.begin() : loop.body.end(), node_of({.axes = others,
                                                                                .target = total->id,
                                                                                .subscripts = at_step(total->operands),
                                                                                .value = cast(total->type, running),
                                                                                .text = statement.text}));
  Block block{node_of(std::move(start)), std::move(loop)};
  if (is_direct) return block;
  statement.axes = free;
  statement.value = total;
  statement.condition = in_order(prefix.on_results, make_bool(true));
  block.push_back(node_of(std::move(statement)));
  return block;
}

}  // namespace

bool is_prefix_reduction(const Statement& statement) { return prefix_of(statement).has_value(); }

void loop_over_prefixes(Block& block, Planning& planning) {
  for (Node& node : std::exchange(block, {})) {
    loop_over_prefixes(node.body, planning);
    const std::optional<Prefix> prefix = node.is_statement() ? prefix_of(node.statement) : std::nullopt;
    std::ranges::move(prefix ? as_loop(node.statement, *prefix, planning) : Block{std::move(node)},
                      std::back_inserter(block));
  }
}

}  // namespace tc::loops
