#include "tc/specialise/formulas.h"

#include "tc/program/simplify.h"

namespace tc::specialise {
namespace {

using lang::Node;
using lang::NodeId;

/// Formulas would otherwise grow with every statement of a long def.
constexpr int kMostNodes = 32;

Extent confirmed(const Extent& formula, std::int64_t value) {
  int nodes = 0;
  if (!formula.is_fixed()) for_each_node(formula.expr(), [&](const Expr&) { ++nodes; });
  return formula.likely() == value && nodes <= kMostNodes ? formula : value;
}

Bounds confirmed(const Bounds& formulas, Range values) {
  return {confirmed(formulas.low, values.low), confirmed(formulas.high, values.high)};
}

}  // namespace

Extent Formulas::constant(NodeId id) {
  return exact_.is_parametric(id) ? extreme(id, true) : confirmed(extreme(id, true), exact_.small_constant(id));
}

Bounds Formulas::range_of(NodeId subscript, Range found) {
  return confirmed({extreme(subscript, false), extreme(subscript, true) + 1}, found);
}

Bounds Formulas::values_that_fit(NodeId subscript, int index, const Bounds& valid, Range found) {
  return confirmed(solve(subscript, index, valid.low, valid.high - 1), found);
}

Extent Formulas::solution(NodeId size, int symbol, Extent given) {
  const lang::Nodes& nodes = exact_.nodes();
  const std::function<bool(NodeId)> has_it = [&](NodeId id) {
    return nodes[id].kind == Node::Kind::Size ? nodes[id].id == symbol
                                              : std::ranges::any_of(nodes[id].operands, has_it);
  };
  for (const Node* node = &nodes[size]; node->operands.size() == 2;) {
    const int inner = has_it(node->operands[0]) ? 0 : 1;
    const Extent other = extreme(node->operands[1 - inner], true);
    if (node->op == Op::Subtract) given = inner == 0 ? given + other : other - given;
    if (node->op != Op::Subtract) given = node->op == Op::Add ? given - other : given / other;
    node = &nodes[node->operands[inner]];
  }
  return confirmed(given, exact_.frame().sizes[symbol].likely());
}

Extent Formulas::extreme(NodeId id, bool highest) {
  const Node& node = exact_.nodes()[id];
  if (node.indices == 0 && exact_.is_parametric(id))
    return Extent(Rewriter({})(ExactBuilder(exact_.frame(), exact_.nodes()).build_index(id)));
  switch (node.kind) {
    case Node::Kind::Integer: return node.integer;
    case Node::Kind::Size: return exact_.frame().sizes[node.id];
    case Node::Kind::Dimension: return exact_.frame().size_of(node);
    case Node::Kind::Scalar: return static_cast<std::int64_t>(exact_.frame().tensors[node.id].integer);
    case Node::Kind::Index: return highest ? indices_[node.id].high - 1 : indices_[node.id].low;
    default: break;
  }
  if (node.op == Op::Negate) return 0 - extreme(node.operands[0], !highest);
  if (node.op < Op::Add || node.op > Op::Max) return 0;
  const Extent second = extreme(node.operands[1], highest != (node.op == Op::Subtract));
  if (node.op == Op::Modulo && node.indices != 0) return highest ? second - 1 : 0;
  return apply(node.op, extreme(node.operands[0], highest), second);
}

Bounds Formulas::solve(NodeId id, int index, const Extent& first, const Extent& last) {
  const Node& node = exact_.nodes()[id];
  if (node.kind == Node::Kind::Index) return {first, last + 1};
  if (node.op == Op::Negate) return solve(node.operands[0], index, 0 - last, 0 - first);
  if (node.op < Op::Add || node.op > Op::Divide) return {};
  const int varying = (exact_.nodes()[node.operands[0]].indices >> index & 1) != 0 ? 0 : 1;
  const NodeId inner = node.operands[varying];
  const Extent low = extreme(node.operands[1 - varying], false), high = extreme(node.operands[1 - varying], true);
  switch (node.op) {
    case Op::Add: return solve(inner, index, first - low, last - high);
    case Op::Multiply: return solve(inner, index, first == 0 ? first : ceil_div(first, low), last / low);
    case Op::Divide: return solve(inner, index, first * low, (last + 1) * low - 1);
    default:
      return varying == 0 ? solve(inner, index, first + high, last + low)
                          : solve(inner, index, high - last, low - first);
  }
}

}  // namespace tc::specialise
