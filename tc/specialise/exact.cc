#include "tc/specialise/exact.h"

#include <algorithm>

#include "tc/program/parameters.h"

namespace tc::specialise {

using lang::Node;
using lang::NodeId;
using lang::Wide;

ExactBuilder::ExactBuilder(const Frame& frame, const lang::Nodes& nodes, std::vector<Expr> indices,
                           Parameters parameters)
    : frame_(frame), nodes_(nodes), indices_(std::move(indices)), parameters_(parameters) {
  for (std::size_t i = 0; i < indices_.size(); ++i) {
    if (indices_[i] && !indices_[i]->range.bounded()) unbounded_ |= 1U << i;
  }
}

void ExactBuilder::fail_too_large(const Node& node) const {
  frame_.source.fail(node.term->token.span, node.dependence == lang::Dependence::Constant
                                                ? "this constant is too large for int64"
                                                : "this subscript or condition can grow too large for int64");
}

Expr ExactBuilder::parametric_leaf(const Node& node) const {
  if (node.kind == Node::Kind::Scalar) return frame_.tensors[node.id].parametric;
  const Extent size = node.kind == Node::Kind::Size        ? frame_.sizes[node.id]
                      : node.kind == Node::Kind::Dimension ? frame_.size_of(node)
                                                           : 0;
  return size.actual().is_fixed() ? Expr() : size.expr();
}

bool ExactBuilder::is_parametric(NodeId id) {
  if (const auto known = parametric_.find(id); known != parametric_.end()) return known->second;
  const bool found = parametric_leaf(nodes_[id]) ||
                     std::ranges::any_of(nodes_[id].operands, [&](NodeId operand) { return is_parametric(operand); });
  return parametric_[id] = found;
}

Wide ExactBuilder::constant(NodeId id) {
  if (const auto known = constants_.find(id); known != constants_.end()) return known->second;
  const Wide value = compute_constant(nodes_[id]);
  constants_.emplace(id, value);
  return value;
}

Wide ExactBuilder::compute_constant(const Node& node) {
  if (node.kind == Node::Kind::Integer) return node.integer;
  if (node.kind == Node::Kind::Size) return frame_.sizes[node.id].likely();
  if (node.kind == Node::Kind::Dimension) return frame_.size_of(node).likely();
  if (node.kind == Node::Kind::Scalar) return frame_.tensors[node.id].integer;
  if (node.op == Op::Select) return constant(node.operands[constant(node.operands[0]) != 0 ? 1 : 2]);
  std::vector<Wide> operands;
  for (const NodeId operand : node.operands) operands.push_back(constant(operand));
  const std::optional<Wide> value = lang::apply_exactly(node.op, operands);
  if (!value) fail_too_large(node);
  return *value;
}

std::int64_t ExactBuilder::small_constant(NodeId id) {
  const Wide value = constant(id);
  if (!lang::fits(value, Type::Int64)) fail_too_large(nodes_[id]);
  return static_cast<std::int64_t>(value);
}

Expr ExactBuilder::build(NodeId id) {
  const Node& node = nodes_[id];
  if (node.kind == Node::Kind::Index) return indices_[node.id];
  if (node.dependence == lang::Dependence::Constant && (parameters_ != Parameters::Kept || !is_parametric(id))) {
    return node.typing.type == Type::Bool ? make_bool(constant(id) != 0) : make_index(small_constant(id));
  }
  if (node.operands.empty()) return parametric_leaf(node);
  if (const auto known = built_.find(id); known != built_.end()) return known->second;
  Expr expr = build_operator(node);
  if (!expr->range.bounded() && (node.indices & unbounded_) == 0) fail_too_large(node);
  built_.emplace(id, expr);
  return expr;
}

Expr ExactBuilder::build_index(NodeId id) {
  Expr expr = build(id);
  if (expr->type == Type::Index) return expr;
  return expr->op == Op::Constant ? make_index(expr->value.integer) : make_cast(Type::Index, expr);
}

Expr ExactBuilder::build_operator(const Node& node) {
  std::vector<lang::Typing> typings;
  for (const NodeId operand : node.operands) typings.push_back(nodes_[operand].typing);
  const bool on_bools = lang::operand_typing(node.op, typings).type == Type::Bool;
  std::vector<Expr> operands;
  for (const NodeId operand : node.operands) {
    const bool condition = node.op == Op::Select && operands.empty();
    operands.push_back(on_bools || condition ? build(operand) : build_index(operand));
  }
  if (is_on_bits(node.op))
    throw MustBeFixed(operands[operands[0]->has_parameters ? 0 : 1], "it is shifted, or is the count of a shift");
  if (node.op >= Op::Multiply && node.op <= Op::Modulo && !poly::is_affine(make_operation(node.op, operands))) {
    throw MustBeFixed(operands[operands[1]->newest < 0 ? 1 : 0], "an index is multiplied or divided by it");
  }
  const std::optional<std::int64_t> last = integer_value(operands.back());
  if (last && operands.back()->range.bounded() && (node.op == Op::Add || node.op == Op::Subtract)) {
    return shifted(operands[0], node.op == Op::Add ? *last : -*last);
  }
  return make_decided(node.op, std::move(operands));
}

Expr shifted(const Expr& index, const Extent& by) {
  if (!by.actual().is_fixed()) return make_operation(Op::Add, {index, by.expr()});
  const std::int64_t offset = by.likely();
  if (offset == 0) return index;
  std::int64_t sum = 0;
  const std::optional<std::int64_t> added = integer_value(index->op == Op::Add ? index[1] : index);
  if (added && !__builtin_add_overflow(*added, offset, &sum)) {
    return index->op == Op::Add ? shifted(index[0], sum) : make_index(sum);
  }
  return make_operation(Op::Add, {index, make_index(offset)});
}

Expr make_decided(Op op, std::vector<Expr> operands) {
  const Expr& first = operands[0];
  if (first->op == Op::Constant) {
    if (op == Op::Select) return operands[is_true(first) ? 1 : 2];
    if (op == Op::And) return operands[is_true(first) ? 1 : 0];
    if (op == Op::Or) return operands[is_true(first) ? 0 : 1];
    if (op == Op::Not) return make_bool(is_false(first));
  }
  return make_operation(op, std::move(operands));
}

}  // namespace tc::specialise
