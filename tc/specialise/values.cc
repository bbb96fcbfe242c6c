#include "tc/specialise/values.h"

#include <algorithm>

#include "tc/base/arithmetic.h"

namespace tc::specialise {
namespace {

using lang::Dependence;
using lang::Node;
using lang::NodeId;
using lang::Typing;

Expr cast(const Expr& expr, Type type) {
  if (expr->type == type) return expr;
  if (expr->op == Op::Constant) return make_constant(convert(expr->value, type));
  const bool through_float = is_16_bit_float(type) || is_16_bit_float(expr->type);
  return make_cast(type, through_float && type != Type::Float ? cast(expr, Type::Float) : expr);
}

/// Converts the literals in `c ? 1.0 : 0.0` themselves, so that no `double` is left for run time.
Expr cast_literal(const Expr& expr, Type type) {
  if (expr->op != Op::Select || expr->type == type) return cast(expr, type);
  return make_operation(Op::Select, {expr[0], cast_literal(expr[1], type), cast_literal(expr[2], type)});
}

Type computed_in(Typing typing) {
  return typing.literal && is_floating(typing.type) ? Type::Double : arithmetic_type(typing.type);
}

Value integer_constant(lang::Wide value, Typing typing) {
  return {make_constant({typing.type, static_cast<std::int64_t>(value)}), typing};
}

Expr make_folded(const Node& node, std::vector<Expr> operands) {
  std::vector<Scalar> constants;
  for (const Expr& operand : operands) {
    if (operand->op == Op::Constant) constants.push_back(operand->value);
  }
  const bool known = constants.size() == operands.size();
  if (node.kind == Node::Kind::Builtin) {
    return known ? make_constant(tc::apply(node.builtin, constants)) : make_call(node.builtin, std::move(operands));
  }
  if (!known || node.op == Op::Select) return make_decided(node.op, std::move(operands));
  return make_constant(constants.size() == 1 ? apply(node.op, constants[0])
                                             : apply(node.op, constants[0], constants[1]));
}

}  // namespace

Expr converted(const Value& value, Type type) {
  return value.typing.literal ? cast_literal(value.expr, type) : cast(value.expr, type);
}

lang::Wide wide_value(const Scalar& scalar) {
  return scalar.type == Type::UInt64 ? lang::Wide{static_cast<std::uint64_t>(scalar.integer)} : scalar.integer;
}

Value ValueBuilder::build(NodeId id, bool in_subscript) {
  auto& built = built_[in_subscript ? 1 : 0];
  if (const auto known = built.find(id); known != built.end()) return known->second;
  Value value = build_afresh(id, in_subscript);
  built.emplace(id, value);
  return value;
}

Value ValueBuilder::build_afresh(NodeId id, bool in_subscript) {
  const Node& node = exact_.nodes()[id];
  if (node.dependence != Dependence::Data && node.typing.type == Type::Bool) return {exact_.build(id), node.typing};
  switch (node.kind) {
    case Node::Kind::Real: return {make_constant({Type::Double, 0, node.term->real}), node.typing};
    case Node::Kind::Scalar:
      if (is_floating(node.typing.type)) return {exact_.frame().tensors[node.id].real, node.typing};
      [[fallthrough]];
    case Node::Kind::Integer:
    case Node::Kind::Size: return integer_constant(exact_.constant(id), node.typing);
    case Node::Kind::Index: return {cast(exact_.build(id), Type::Int32), node.typing};
    case Node::Kind::Read: {
      const Binding& tensor = exact_.frame().tensors[node.id];
      Access access = build_access(node.term->token, tensor, node.operands, bounds_.reach_of(id));
      return {make_read(tensor.tensor, tensor.type, std::move(access.subscripts), access.checked), {tensor.type}};
    }
    case Node::Kind::Cast: return {converted(build(node.operands[0], in_subscript), node.typing.type), node.typing};
    case Node::Kind::Operator:
    case Node::Kind::Builtin: return build_operation(node, in_subscript);
  }
  internal_error("a node has no kind");
}

Value ValueBuilder::build_operation(const Node& node, bool in_subscript) {
  std::vector<Value> values;
  std::vector<Typing> typings;
  for (const NodeId operand : node.operands)
    typings.push_back(values.emplace_back(build(operand, in_subscript)).typing);
  const bool builtin = node.kind == Node::Kind::Builtin;
  const lang::Promotion promotion = in_subscript ? promotion_.in_subscripts() : promotion_;
  const Typing common =
      builtin ? lang::builtin_typing(typings, promotion) : lang::operand_typing(node.op, typings, promotion);
  if (node.dependence == Dependence::Constant && (common.type == Type::Int32 || common.type == Type::Int64)) {
    return fold_integers(node, values, common);
  }
  std::vector<Expr> operands;
  for (const Value& value : values) {
    const bool condition = node.op == Op::Select && operands.empty();
    operands.push_back(condition ? value.expr : converted(value, computed_in(common)));
  }
  return {make_folded(node, std::move(operands)), builtin ? common : lang::result_typing(node.op, typings, promotion)};
}

/// A constant that is too large for `int32` becomes an `int64` instead of wrapping.
Value ValueBuilder::fold_integers(const Node& node, const std::vector<Value>& operands, Typing typing) const {
  std::vector<lang::Wide> integers;
  integers.reserve(operands.size());
  for (const Value& operand : operands) integers.push_back(wide_value(operand.expr->value));
  const std::optional<lang::Wide> result = lang::apply_exactly(node.op, integers);
  if (!result || !lang::fits(*result, Type::Int64)) exact_.fail_too_large(node);
  if (!lang::fits(*result, typing.type)) typing.type = Type::Int64;
  return integer_constant(*result, typing);
}

Access ValueBuilder::build_access(const lang::Name& name, const Binding& tensor, const std::vector<NodeId>& subscripts,
                                  const Reach& reach, std::uint32_t fitted) {
  Access access;
  for (std::size_t d = 0; d < subscripts.size(); ++d) {
    const Node& node = exact_.nodes()[subscripts[d]];
    const Range valid = tensor.ranges[d].value().here();
    const bool affine = node.dependence != Dependence::Data;
    Expr subscript = affine ? exact_.build_index(subscripts[d]) : converted(build(subscripts[d], true), Type::Index);
    if (!affine && valid.low != 0 && !subscript->range.bounded()) {
      // Just outside the range is as wrong as far outside, and the shift then cannot overflow.
      subscript = make_operation(Op::Max, {subscript, make_index(valid.low - 1)});
      subscript = make_operation(Op::Min, {subscript, make_index(valid.high)});
    }
    const Expr& position = access.subscripts.emplace_back(shifted(subscript, -valid.low));
    if (affine && !position->range.bounded()) exact_.fail_too_large(node);
    if ((fitted >> d & 1) == 0 && bounds_.needs_check(name, d, valid, node, position, reach)) access.checked |= 1U << d;
  }
  return access;
}

}  // namespace tc::specialise
