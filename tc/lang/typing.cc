#include "tc/lang/typing.h"

#include <algorithm>
#include <array>

#include "tc/base/error.h"

namespace tc::lang {
namespace {

Type common_floating(Type a, Type b) {
  if (a != b && size_of(a) == size_of(b)) return Type::Float;
  return size_of(a) > size_of(b) ? a : b;
}

/// Whether `type` has every value of the integer type `other`.
bool holds(Type type, Type other) {
  if (is_unsigned(type) == is_unsigned(other)) return size_of(type) >= size_of(other);
  return is_unsigned(other) && size_of(type) > size_of(other);
}

Type common_integer(Type a, Type b) {
  if (a == Type::Bool || b == Type::Bool) return a == Type::Bool ? b : a;
  for (const Type type : {a, b, Type::Int16, Type::Int32}) {
    if (holds(type, a) && holds(type, b)) return type;
  }
  return Type::Int64;
}

bool has_uint64(std::span<const Typing> operands) {
  return std::ranges::count(operands, Type::UInt64, &Typing::type) > 0;
}

std::span<const Typing> converted_operands(Op op, std::span<const Typing> operands) {
  return op == Op::Select ? operands.subspan(1) : is_shift(op) ? operands.first(1) : operands;
}

Wide quotient(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

std::optional<Wide> apply_to_pair(Op op, Wide a, Wide b) {
  Wide product = 0;
  switch (op) {
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return __builtin_mul_overflow(a, b, &product) ? std::nullopt : std::optional(product);
    case Op::Divide: return b == 0 ? 0 : quotient(a, b);
    case Op::Modulo: return b == 0 ? 0 : a - quotient(a, b) * b;
    case Op::Min:
    case Op::And: return std::min(a, b);
    case Op::Max:
    case Op::Or: return std::max(a, b);
    case Op::ShiftLeft:
      return b < 0 || a == 0 ? 0 : b > 64 ? std::nullopt : apply_to_pair(Op::Multiply, a, Wide{1} << b);
    case Op::ShiftRight: return a >> (b < 0 || b > 64 ? 64 : b);
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    default: internal_error("not a binary operator");
  }
}

}  // namespace

Typing common_typing(std::span<const Typing> operands, Promotion promotion) {
  std::optional<Type> floating;
  bool floating_literal = false;
  Typing common{Type::Bool, true, true};
  for (const Typing& operand : operands) {
    common.literal = common.literal && operand.literal;
    common.natural = common.natural && operand.natural;
    if (!is_floating(operand.type)) {
      common.type = common_integer(common.type, operand.natural && has_uint64(operands) ? Type::UInt64 : operand.type);
    } else if (operand.literal) {
      floating_literal = true;
    } else {
      const Type type = is_8_bit_float(operand.type) ? Type::Float : operand.type;
      floating = common_floating(floating.value_or(type), type);
    }
  }
  if (floating || floating_literal) common.type = floating.value_or(common.literal ? Type::Float : promotion.floating);
  return common;
}

Typing typing_of_literal(std::int64_t value) {
  return {fits(value, Type::Int32) ? Type::Int32 : Type::Int64, true, value >= 0};
}

Typing operand_typing(Op op, std::span<const Typing> operands, Promotion promotion) {
  Typing common = common_typing(converted_operands(op, operands), promotion);
  if (op == Op::Negate || op == Op::Subtract || op == Op::BitNot) common.natural = false;
  if (is_shift(op)) {
    const bool is_promoted = op == Op::ShiftLeft && size_of(promotion.integer) >= size_of(Type::Int32) &&
                             holds(promotion.integer, common.type);
    if (size_of(common.type) < size_of(Type::Int32) && !is_promoted) common.type = Type::Int32;
    common.literal = common.literal && operands[1].literal;
    common.natural = common.natural && common.literal;
  }
  if (op != Op::Negate && op != Op::ShiftLeft && (op < Op::Add || op > Op::Modulo)) return common;
  if (common.type == Type::Bool) common.type = Type::Int32;
  if (is_integer(common.type) && is_integer(promotion.integer) && holds(promotion.integer, common.type))
    common.type = promotion.integer;
  return common;
}

Typing result_typing(Op op, std::span<const Typing> operands, Promotion promotion) {
  if (op == Op::Popcount) return {Type::Int32};
  Typing result = operand_typing(op, operands, promotion);
  if (op >= Op::Less && op <= Op::NotEqual) result.type = Type::Bool;
  return result;
}

Typing builtin_typing(std::span<const Typing> operands, Promotion promotion) {
  Typing common = common_typing(operands, promotion);
  if (!is_floating(common.type)) common.type = common.literal ? Type::Float : promotion.floating;
  return {common.type, common.literal};
}

bool mixes_signs(Op op, std::span<const Typing> operands) {
  const std::span<const Typing> converted = converted_operands(op, operands);
  return has_uint64(converted) && common_typing(converted).type == Type::Int64;
}

Type inferred_type(ReduceOp reducer, Typing value) {
  if (is_selection(reducer)) return Type::Int32;
  if (reducer != ReduceOp::None && is_8_bit_float(value.type)) return Type::Float;
  const bool grows = reducer == ReduceOp::Sum || reducer == ReduceOp::Product;
  return grows && !is_floating(value.type) && size_of(value.type) < size_of(Type::Int32) ? Type::Int32 : value.type;
}

Type widened_type(Type tensor, ReduceOp reducer, Typing value) {
  if (is_selection(reducer)) return tensor;
  // If the tensor is given signed values too, those are refused.
  if (!is_floating(tensor) && !is_floating(value.type) && has_uint64(std::array{Typing{tensor}, value}))
    return Type::UInt64;
  return arithmetic_type(combined_type(tensor, reducer, value));
}

Type combined_type(Type tensor, ReduceOp reducer, Typing value) {
  if (is_selection(reducer)) return value.type;
  const std::array operands{Typing{tensor}, value};
  return (reducer == ReduceOp::None ? common_typing(operands) : operand_typing(operation_of(reducer), operands)).type;
}

bool accepts(Type tensor, ReduceOp reducer, Typing value) {
  if (is_selection(reducer)) return tensor == Type::Int32 || tensor == Type::Int64;
  return is_floating(tensor) ||
         (combined_type(tensor, reducer, value) == tensor && !mixes_signs(Op::Add, std::array{Typing{tensor}, value}));
}

Wide wide_value(const Scalar& scalar) {
  return scalar.type == Type::UInt64 ? Wide{static_cast<std::uint64_t>(scalar.integer)} : scalar.integer;
}

bool fits(Wide value, Type type) {
  const Wide count = Wide{1} << (type == Type::Bool ? 1 : 8 * size_of(type));
  return is_signed(type) ? value >= -count / 2 && value < count / 2 : value >= 0 && value < count;
}

std::optional<Wide> apply_exactly(Op op, std::span<const Wide> operands) {
  if (op == Op::Select) return operands[operands[0] != 0 ? 1 : 2];
  if (op == Op::Not) return operands[0] == 0;
  const std::optional<Wide> result = op == Op::Negate ? -operands[0] : apply_to_pair(op, operands[0], operands[1]);
  return result && (fits(*result, Type::Int64) || fits(*result, Type::UInt64)) ? result : std::nullopt;
}

}  // namespace tc::lang
