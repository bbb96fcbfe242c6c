#include "tc/specialise/loops.h"

#include <fmt/core.h>

#include "tc/base/arithmetic.h"
#include "tc/lang/syntax/printer.h"
#include "tc/program/simplify.h"
#include "tc/specialise/bounds.h"
#include "tc/specialise/formulas.h"
#include "tc/specialise/ranges.h"

namespace tc::specialise {
namespace {

std::vector<Expr> axes_in(const Expr& expr, std::vector<Expr> axes) {
  ExprSet nodes;
  for_each_node(expr, [&](const Expr& node) { nodes.insert(node); });
  std::erase_if(axes, [&](const Expr& axis) { return !nodes.contains(axis); });
  return axes;
}

/// Whether subscript d names each of its elements once: it has no axis, or is a line in one that no other has.
bool is_slice(const Statement& statement, std::size_t d) {
  const Expr& subscript = statement.subscripts[d];
  if (!poly::is_affine(subscript) || (statement.checked >> d & 1) != 0) return false;
  const std::vector<Expr> own = axes_in(subscript, statement.axes);
  const auto shares = [&](const Expr& other) { return !axes_in(other, own).empty(); };
  if (own.size() != 1) return own.empty();
  const Linear sum = Linear::of(Rewriter({})(subscript));
  return std::ranges::count_if(statement.subscripts, shares) == 1 && sum.coefficient_of(own[0]) != 0 &&
         std::ranges::count_if(sum.terms, shares, &Linear::Term::atom) == 1;
}

}  // namespace

Loop enter_loop(Frame& frame, const lang::LoopBounds& bounds, int number, Solver& solver) {
  const lang::Loop& source = *bounds.loop;
  std::vector<Bounds> outer(frame.loops.size());
  std::ranges::transform(frame.loops, outer.begin(), &LoopIndex::range);
  ExactBuilder exact(frame, bounds.nodes, frame.loop_values());
  const auto varies = [&](lang::NodeId id) { return bounds.nodes[id].indices != 0; };
  const auto values_of = [&](lang::NodeId id) {
    if (varies(id)) return range_of_values(exact, solver, outer, id);
    const Extent value = Formulas(exact).constant(id);
    return Bounds{value, value + 1};
  };
  const Bounds range =
      range_of_index(frame, source.index, {values_of(bounds.low).low, values_of(bounds.high).high - 1});
  const Expr low = range.low.actual().expr(), high = range.high.actual().expr();
  const Expr index = make_axis(kFirstLoopIndex + number, std::string(source.index.text), range.size().actual());
  const Expr count = extent_of(index).expr();
  // How many values a run leaves out at either end.
  const Expr below =
      varies(bounds.low) ? make_operation(Op::Subtract, {exact.build_index(bounds.low), low}) : make_index(0);
  const Expr above =
      varies(bounds.high) ? make_operation(Op::Subtract, {high, exact.build_index(bounds.high)}) : make_index(0);
  const Expr& at_end = source.reversed ? below : above;
  frame.loops.push_back({range, source.reversed
                                    ? make_operation(Op::Subtract, {(range.high - 1).actual().expr(), index})
                                    : shifted(index, range.low)});
  return {.index = index,
          .begin = source.reversed ? above : below,
          .end = at_end->op == Op::Constant ? count - at_end : make_operation(Op::Subtract, {count, at_end}),
          .text = to_string(source),
          .origin = source.reversed ? range.high.likely() - 1 : range.low.likely(),
          .step = source.reversed ? -1 : 1};
}

Statement zeros_for(const Program& program, int tensor) {
  const Tensor& target = program.tensors[tensor];
  Statement zeros{.target = tensor,
                  .resets = true,
                  .value = make_constant(identity_of(ReduceOp::None, target.layout.type)),
                  .text = fmt::format("{} = 0", target.name)};
  for (int d = 0; d < target.layout.rank(); ++d)
    zeros.axes.push_back(make_axis(d, fmt::format("x{}", d), target.size(d)));
  zeros.subscripts = zeros.axes;
  return zeros;
}

std::vector<Statement> resetting_what_it_names(Statement statement, Program& program, Guard& guard, Solver& solver) {
  const Tensor target = program.tensors[statement.target];
  const auto is_whole = [&](const Expr& subscript, const Extent& size) {
    return std::ranges::count(statement.axes, subscript) == 1 &&
           std::ranges::count(statement.subscripts, subscript) == 1 && extent_of(subscript) == size;
  };
  if (std::ranges::equal(statement.subscripts, target.geometry().shape, is_whole)) return {std::move(statement)};

  // The reduction goes to a temporary, and the named elements are copied from there.
  Statement copy{.target = statement.target, .text = statement.text, .loops = statement.loops};
  std::vector<Expr> subscripts, kept;
  Expr is_named = make_bool(true);
  std::uint32_t checked = 0;
  for (std::size_t d = 0; d < statement.subscripts.size(); ++d) {
    const Expr& subscript = statement.subscripts[d];
    if (is_slice(statement, d)) {
      for (const Expr& axis : axes_in(subscript, statement.axes)) subscripts.push_back(copy.axes.emplace_back(axis));
      copy.condition = both(copy.condition, within(copy.subscripts.emplace_back(subscript), target.size(d)));
      continue;
    }
    const Expr element = make_axis(static_cast<int>(statement.axes.size() + d), fmt::format("x{}", d), target.size(d));
    checked |= (statement.checked >> d & 1) << subscripts.size();
    subscripts.push_back(subscript);
    copy.subscripts.push_back(copy.axes.emplace_back(element));
    if (poly::is_affine(subscript))
      is_named = make_decided(Op::And, {is_named, make_operation(Op::Equal, {subscript, element})});
  }
  kept = copy.axes;
  for (const Loop& loop : statement.loops) kept.push_back(loop.index);
  if (!has_points(Statement{.axes = axes_in(is_named, statement.axes)}) || !has_points(copy))
    is_named = make_bool(false);
  if (is_named->op != Op::Constant)
    is_named = is_named->has_parameters ? guard.exists(is_named, kept) : solver.exists(is_named, kept);
  copy.condition = both(copy.condition, is_named);

  statement.target = static_cast<int>(program.tensors.size());
  statement.subscripts = std::move(subscripts);
  statement.checked = checked;
  Tensor& total = program.tensors.emplace_back(make_temporary(target.name, target.layout.type, extents_of(copy.axes)));
  total.sizes = extents_of(copy.axes);
  copy.value = make_read(statement.target, target.layout.type, copy.axes);
  return {std::move(statement), std::move(copy)};
}

}  // namespace tc::specialise
