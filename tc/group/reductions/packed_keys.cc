#include "tc/group/reductions/packed_keys.h"

#include <bit>

#include "tc/base/arithmetic.h"
#include "tc/program/extent.h"
#include "tc/program/simplify.h"

namespace tc {
namespace {

Expr number(Type type, std::int64_t value) { return cast(type, make_index(value)); }

Expr with(Op op, const Expr& a, std::int64_t b) { return simplified(op, {a, number(a->type, b)}); }

/// How many of the ordered bits, from the highest, can be other than 0.
int significant_bits(const Expr& value) {
  if (value->type != Type::Float) return value->type == Type::Bool ? 2 : 8 * size_of(value->type);
  if (value->op == Op::Negate) return significant_bits(value[0]);
  if (value->op != Op::Cast || !is_narrow_float(value[0]->type)) return 32;
  // A float's sign and exponent, and the narrow type's fraction.
  return value[0]->type == Type::Half ? 9 + 10 : 9 + 7;
}

Expr ordered_bits(const Expr& value, int significant) {
  const Type type = size_of(value->type) == 8 ? Type::Int64 : Type::Int32;
  const std::int64_t highest = identity_of(ReduceOp::Min, type).integer;
  const int spare = 8 * size_of(type) - significant;
  if (!is_floating(value->type)) {
    const Expr bits = spare > 0 ? with(Op::ShiftLeft, cast(type, value), spare) : cast(type, value);
    return is_unsigned(value->type) ? with(Op::BitXor, bits, -highest - 1) : bits;
  }
  const Expr bits = make_bitcast(type, value), magnitude = with(Op::BitAnd, bits, highest);
  return select(simplified(Op::NotEqual, {value, value}), number(type, highest >> spare << spare),
                select(with(Op::Less, bits, 0), simplified(Op::Negate, {magnitude}), magnitude));
}

}  // namespace

Expr ordered_bits(const Expr& value) { return ordered_bits(value, significant_bits(value)); }

Expr reversed(const Expr& value) {
  return simplified(is_floating(value->type) ? Op::Negate : value->type == Type::Bool ? Op::Not : Op::BitNot, {value});
}

KeyPacking::KeyPacking(const Expr& value, std::int64_t length)
    : length_(length),
      high_bits_(significant_bits(value)),
      sign_bits_(is_floating(value->type) ? 1 : 0),
      low_bits_(sign_bits_ + static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length)))),
      type_(high_bits_ + low_bits_ <= 32 ? Type::Int32 : Type::Int64) {}

Expr KeyPacking::key_of(const Expr& value, const Expr& position) const {
  Expr low = cast(Type::UInt32, make_index(length_) - position);
  if (sign_bits_ > 0)
    low = simplified(Op::BitOr,
                     {with(Op::ShiftLeft, low, 1), with(Op::ShiftRight, make_bitcast(Type::UInt32, value), 31)});
  const Expr high = cast(type_, ordered_bits(value, high_bits_));
  return simplified(Op::BitOr, {type_ == Type::Int64 ? with(Op::ShiftLeft, high, 32) : high, cast(type_, low)});
}

Expr KeyPacking::position_in(const Expr& key) const {
  const Expr low = with(Op::BitAnd, cast(Type::UInt32, key), (std::int64_t{1} << low_bits_) - 1);
  return number(Type::Int32, length_) - cast(Type::Int32, with(Op::ShiftRight, low, sign_bits_));
}

Expr KeyPacking::value_in(const Expr& key) const {
  const Expr high = type_ == Type::Int64 ? cast(Type::Int32, with(Op::ShiftRight, key, 32))
                                         : with(Op::BitAnd, key, -(std::int64_t{1} << low_bits_));
  const Expr magnitude = cast(Type::UInt32, select(with(Op::Less, high, 0), simplified(Op::Negate, {high}), high));
  const Expr sign = with(Op::ShiftLeft, cast(Type::UInt32, key), 31);
  return make_bitcast(Type::Float, simplified(Op::BitOr, {with(Op::Min, magnitude, INT32_MAX), sign}));
}

Expr float_behind(const Expr& key, const Expr& axis) {
  Expr value;
  for_each_node(key, [&](const Expr& node) {
    if (node->op == Op::Bitcast && node[0]->type == Type::Float) value = node[0];
  });
  return value && KeyPacking(value, extent_of(axis).bound()).key_of(value, axis) == key ? value : Expr();
}

}  // namespace tc
