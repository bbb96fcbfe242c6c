#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "tc/base/interval.h"
#include "tc/base/operators.h"
#include "tc/base/type.h"

// The language's arithmetic on the host's own types, for `arithmetic.h` and for loops too hot to go through `Scalar`.
// An integer of any type is held as in `Scalar`: sign- or zero-extended to 64 bits.
namespace tc::native {

/// The value of the integer or bool `type` that a cast makes of these 64 bits.
constexpr std::int64_t wrap(Type type, std::uint64_t bits) {
  switch (type) {
    case Type::Bool: return bits != 0 ? 1 : 0;
    case Type::Int8: return static_cast<std::int8_t>(bits);
    case Type::Int16: return static_cast<std::int16_t>(bits);
    case Type::Int32: return static_cast<std::int32_t>(bits);
    case Type::UInt8: return static_cast<std::uint8_t>(bits);
    case Type::UInt16: return static_cast<std::uint16_t>(bits);
    case Type::UInt32: return static_cast<std::uint32_t>(bits);
    default: return static_cast<std::int64_t>(bits);
  }
}

template <std::integral To>
std::int64_t saturate(double x) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(x)) return 0;
  if (x <= static_cast<double>(Limits::min())) return Limits::min();
  return static_cast<std::int64_t>(x >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<To>(x));
}

/// The value of the integer or bool `type` that a cast makes of `x`.
inline std::int64_t truncate(Type type, double x) {
  switch (type) {
    case Type::Bool: return x != 0 ? 1 : 0;
    case Type::Int8: return saturate<std::int8_t>(x);
    case Type::Int16: return saturate<std::int16_t>(x);
    case Type::Int32: return saturate<std::int32_t>(x);
    case Type::UInt8: return saturate<std::uint8_t>(x);
    case Type::UInt16: return saturate<std::uint16_t>(x);
    case Type::UInt32: return saturate<std::uint32_t>(x);
    case Type::UInt64: return saturate<std::uint64_t>(x);
    default: return saturate<std::int64_t>(x);
  }
}

/// The count of a shift is taken modulo 64, so that of a narrower type must be reduced first.
template <Op kOp, std::integral T>
T compute_bits(T a, T b) {
  if constexpr (kOp == Op::BitNot) return ~a;
  if constexpr (kOp == Op::Popcount) return std::popcount(static_cast<std::uint64_t>(a));
  if constexpr (kOp == Op::BitAnd) return a & b;
  if constexpr (kOp == Op::BitOr) return a | b;
  if constexpr (kOp == Op::BitXor) return a ^ b;
  return kOp == Op::ShiftLeft ? a << (b & 63) : a >> (b & 63);
}

/// An operation from `Negate` to `Or`, on `int64_t`, `uint64_t`, `float` or `double`. The unary ones ignore `b`, a
/// condition comes out as 0 or 1, and the result for a narrower integer type has yet to be wrapped.
template <Op kOp, class T>
T compute(T a, T b) {
  constexpr bool kInteger = std::integral<T>;
  using Wrapping = std::conditional_t<kInteger, std::uint64_t, T>;
  const auto x = static_cast<Wrapping>(a);
  const auto y = static_cast<Wrapping>(b);
  if constexpr (kOp == Op::Negate) return static_cast<T>(-x);
  if constexpr (is_on_bits(kOp) && kInteger) return compute_bits<kOp>(a, b);
  if constexpr (is_on_bits(kOp) && !kInteger) return 0;
  if constexpr (kOp == Op::Not) return a == 0;
  if constexpr (kOp == Op::Add) return static_cast<T>(x + y);
  if constexpr (kOp == Op::Subtract) return static_cast<T>(x - y);
  if constexpr (kOp == Op::Multiply) return static_cast<T>(x * y);
  if constexpr (kOp == Op::Min) return a < b || (!kInteger && std::isnan(a)) ? a : b;
  if constexpr (kOp == Op::Max) return a > b || (!kInteger && std::isnan(a)) ? a : b;
  if constexpr (kOp == Op::Less) return a < b;
  if constexpr (kOp == Op::LessEqual) return a <= b;
  if constexpr (kOp == Op::Equal) return a == b;
  if constexpr (kOp == Op::NotEqual) return a != b;
  if constexpr (kOp == Op::And) return a != 0 && b != 0;
  if constexpr (kOp == Op::Or) return a != 0 || b != 0;
  if constexpr (kOp == Op::Divide) {
    if (kInteger && b == 0) return 0;
    if constexpr (std::signed_integral<T>) return b == -1 ? static_cast<T>(-x) : floor_div(a, b);
    return a / b;
  }
  if constexpr (kOp == Op::Modulo && kInteger) {
    return b == 0 ? 0 : static_cast<T>(x - y * static_cast<Wrapping>(compute<Op::Divide>(a, b)));
  }
  if constexpr (kOp == Op::Modulo && !kInteger) {
    const T rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(rest, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  }
}

/// Calls `action.operator()<op>()`, for an operation from `Negate` to `Or`.
template <Op kFirst = Op::Negate, class Action>
auto with_operation(Op op, Action&& action) {
  if constexpr (kFirst != Op::Or) {
    if (op != kFirst) return with_operation<static_cast<Op>(static_cast<int>(kFirst) + 1)>(op, action);
  }
  return action.template operator()<kFirst>();
}

/// Operands beyond the builtin's own are ignored.
float call(Builtin builtin, float a, float b, float c, float d);
double call(Builtin builtin, double a, double b, double c, double d);

}  // namespace tc::native
