#include "tc/specialise/values.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/lang/promotion.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"
#include "tc/specialise/operations.h"

namespace tc::specialise {
namespace {

using lang::Dependence;
using lang::Node;
using lang::NodeId;
using lang::Promotion;
using lang::Typing;

/// Converts the literals in `c ? 1.0 : 0.0` themselves, so that no `double` is left for run time.
Expr cast_literal(const Expr& expr, Type type) {
  if (expr->op != Op::Select || expr->type == type) return fold_cast(expr, type);
  return make_operation(Op::Select, {expr[0], cast_literal(expr[1], type), cast_literal(expr[2], type)});
}

Type computed_in(Typing typing) {
  return typing.literal && is_floating(typing.type) ? Type::Double : arithmetic_type(typing.type);
}

/// Whether the type holds the value of a bounded `Index`.
Expr fits(const Expr& value, Type type) {
  const Interval held = type == Type::UInt64 ? Interval{0, Interval::kUnbounded} : make_variable(0, {}, type)->range;
  return both(simplified(Op::LessEqual, {make_index(std::max(held.low, value->range.low)), value}),
              simplified(Op::LessEqual, {value, make_index(std::min(held.high, value->range.high))}));
}

Value integer_constant(lang::Wide value, Typing typing) {
  return {make_constant({typing.type, static_cast<std::int64_t>(value)}), typing};
}

}  // namespace

Expr converted(const Value& value, Type type) {
  return value.typing.literal ? cast_literal(value.expr, type) : fold_cast(value.expr, type);
}

void require_fitting(ExactBuilder& exact, NodeId id, const lang::Name& argument, std::string_view parameter,
                     Type type) {
  const lang::Wide value = exact.constant(id);
  if (lang::fits(value, type)) {
    if (exact.is_parametric(id)) exact.frame().guard.assume(fits(exact.build_index(id), type));
    return;
  }
  exact.frame().source.fail(argument.span,
                            fmt::format("parameter '{}' is {}, which cannot hold {}", parameter, name_of(type), value));
}

Value ValueBuilder::build(NodeId id, Promotion promotion) {
  if (const auto known = built_.find({id, promotion}); known != built_.end()) return known->second;
  return built_[{id, promotion}] = build_afresh(id, promotion);
}

Value ValueBuilder::build_afresh(NodeId id, Promotion promotion) {
  const Node& node = exact_.nodes()[id];
  if (node.dependence != Dependence::Data && node.typing.type == Type::Bool) return {exact_.build(id), node.typing};
  promotion = node.promotion_below(promotion);
  switch (node.kind) {
    case Node::Kind::Real: return {make_constant({Type::Double, 0, node.real}), node.typing};
    case Node::Kind::Scalar:
      if (is_floating(node.typing.type)) return {exact_.frame().tensors[node.id].real, node.typing};
      [[fallthrough]];
    case Node::Kind::Integer:
    case Node::Kind::Dimension:
    case Node::Kind::Size: return build_constant(id, node.typing);
    case Node::Kind::Index: return {fold_cast(exact_.build(id), Type::Int32), node.typing};
    case Node::Kind::Read: {
      const Binding& tensor = exact_.frame().tensors[node.id];
      Access access = build_access(node.term->token, tensor, node.operands, promotion, bounds_.reach_of(id));
      return {make_read(tensor.tensor, tensor.type, std::move(access.subscripts), access.checked), {tensor.type}};
    }
    case Node::Kind::Cast: return {converted(build(node.operands[0], promotion), node.typing.type), node.typing};
    case Node::Kind::Bitcast: return build_bitcast(node, promotion);
    case Node::Kind::Store: return build_store(node);
    case Node::Kind::Function: return build(node.operands.back(), promotion);
    case Node::Kind::Builtin:
      if (node.builtin == Builtin::Random) return build_random(node, promotion);
      [[fallthrough]];
    case Node::Kind::Operator: return build_operation(node, promotion);
  }
  internal_error("a node has no kind");
}

Value ValueBuilder::build_constant(NodeId id, Typing typing) {
  if (!exact_.is_parametric(id)) return integer_constant(exact_.constant(id), typing);
  return {fold_cast(exact_.build(id), typing.type), typing};
}

Expr ValueBuilder::build_index(NodeId id, Promotion promotion) {
  return exact_.nodes()[id].dependence != Dependence::Data ? exact_.build_index(id)
                                                           : converted(build(id, promotion), Type::Index);
}

Value ValueBuilder::build_store(const Node& node) {
  const NodeId operand = node.operands[0];
  const Type type = node.typing.type;
  if (is_floating(type) || exact_.nodes()[operand].dependence != Dependence::Constant) {
    const Value value = build(operand, node.promotion);
    lang::require_storable(exact_.frame().source, node, value.typing);
    return {converted(value, type), node.typing};
  }
  require_fitting(exact_, operand, node.term->token, node.place, type);
  return build_constant(operand, node.typing);
}

Value ValueBuilder::build_bitcast(const Node& node, Promotion promotion) {
  const Value value = build(node.operands[0], promotion);
  const Type type = node.typing.type;
  // A large constant, or a `double` elsewhere in the statement, may have widened it since it was checked.
  if (size_of(value.typing.type) != size_of(type)) {
    exact_.frame().source.fail(node.term->token.span, fmt::format("'bitcast' needs equal widths, but is from {} to {}",
                                                                  name_of(value.typing.type), name_of(type)));
  }
  return {make_bitcast(type, converted(value, value.typing.type)), node.typing};
}

Value ValueBuilder::build_random(const Node& node, Promotion promotion) {
  std::vector<Expr> operands;
  for (const NodeId operand : node.operands) {
    const bool is_constant =
        exact_.nodes()[operand].dependence == Dependence::Constant && !exact_.is_parametric(operand);
    operands.push_back(is_constant ? make_index(static_cast<std::int64_t>(exact_.constant(operand)))
                                   : build_index(operand, promotion));
  }
  std::reverse(operands.begin() + 1, operands.end());
  operands.resize(operand_count(Builtin::Random), make_index(0));
  return {fold_call(Builtin::Random, std::move(operands)), node.typing};
}

Value ValueBuilder::build_operation(const Node& node, Promotion promotion) {
  std::vector<Value> values;
  std::vector<Typing> typings;
  for (const NodeId operand : node.operands) typings.push_back(values.emplace_back(build(operand, promotion)).typing);
  const bool builtin = node.kind == Node::Kind::Builtin;
  const Typing common =
      builtin ? lang::builtin_typing(typings, promotion) : lang::operand_typing(node.op, typings, promotion);
  if (node.dependence == Dependence::Constant && (common.type == Type::Int32 || common.type == Type::Int64)) {
    return fold_integers(node, values, common);
  }
  std::vector<Expr> operands;
  for (const Value& value : values) {
    const bool keeps_type = operands.empty() ? node.op == Op::Select : is_shift(node.op);
    operands.push_back(keeps_type ? value.expr : converted(value, computed_in(common)));
  }
  if (builtin) return {fold_call(node.builtin, std::move(operands)), common};
  return {fold_operation(node.op, std::move(operands)), lang::result_typing(node.op, typings, promotion)};
}

/// A constant that is too large for `int32` becomes an `int64` instead of wrapping.
Value ValueBuilder::fold_integers(const Node& node, const std::vector<Value>& operands, Typing typing) const {
  if (std::ranges::any_of(operands, [](const Value& operand) { return operand.expr->has_parameters; })) {
    std::vector<Expr> indices;
    for (const Value& operand : operands)
      indices.push_back(node.op == Op::Select && indices.empty() ? operand.expr : cast(Type::Index, operand.expr));
    const auto is_exact = [](const Expr& index) { return index->range.bounded() && is_affine(index); };
    const Expr result =
        is_on_bits(node.op) || !std::ranges::all_of(indices, is_exact) ? Expr() : simplified(node.op, indices);
    if (!result || !is_exact(result))
      throw MustBeFixed(*std::ranges::find(indices, true, [](const Expr& index) { return index->has_parameters; }),
                        "it decides whether a constant is too large for int32");
    if (!exact_.frame().guard.decide(fits(result, typing.type))) typing.type = Type::Int64;
    return {fold_cast(result, typing.type), typing};
  }
  std::vector<lang::Wide> integers;
  integers.reserve(operands.size());
  for (const Value& operand : operands) integers.push_back(lang::wide_value(operand.expr->value));
  const std::optional<lang::Wide> result = lang::apply_exactly(node.op, integers);
  if (!result || !lang::fits(*result, Type::Int64)) exact_.fail_too_large(node);
  if (!lang::fits(*result, typing.type)) typing.type = Type::Int64;
  return integer_constant(*result, typing);
}

Access ValueBuilder::build_access(const lang::Name& name, const Binding& tensor, const std::vector<NodeId>& subscripts,
                                  Promotion promotion, const Reach& reach, std::uint32_t fitted) {
  Access access;
  for (std::size_t d = 0; d < subscripts.size(); ++d) {
    const Node& node = exact_.nodes()[subscripts[d]];
    const Bounds valid = tensor.ranges[d].value().actual();
    const bool affine = node.dependence != Dependence::Data;
    Expr subscript = build_index(subscripts[d], promotion.without_widening());
    if (!affine && valid.low != 0 && !subscript->range.bounded()) {
      // Just outside the range is as wrong as far outside, and the shift then cannot overflow.
      subscript = make_operation(Op::Max, {subscript, (valid.low - 1).expr()});
      subscript = make_operation(Op::Min, {subscript, valid.high.expr()});
    }
    const Expr& position = access.subscripts.emplace_back(shifted(subscript, 0 - valid.low));
    if (affine && !position->range.bounded()) exact_.fail_too_large(node);
    if ((fitted >> d & 1) == 0 && bounds_.needs_check(name, d, valid, node, position, reach)) access.checked |= 1U << d;
  }
  return access;
}

}  // namespace tc::specialise
