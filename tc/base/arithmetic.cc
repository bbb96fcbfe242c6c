#include "tc/base/arithmetic.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "tc/base/error.h"
#include "tc/base/native_arithmetic.h"
#include "tc/base/special_functions.h"

namespace tc {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is taken to be the low bytes of a word");

Scalar integer_of(Type type, std::uint64_t bits) { return {type, native::wrap(type, bits), 0}; }

/// Rounds once, whatever the type of `value`.
template <class Real>
Real real_value(const Scalar& value) {
  if (is_floating(value.type)) return static_cast<Real>(value.real);
  if (value.type == Type::UInt64) return static_cast<Real>(static_cast<std::uint64_t>(value.integer));
  return static_cast<Real>(value.integer);
}

template <class T>
T compute(Op op, T a, T b) {
  return native::with_operation(op, [&]<Op kOp>() { return native::compute<kOp>(a, b); });
}

/// The number with the fewest digits that rounds to a 16-bit float.
double shortest_decimal(const Scalar& value) {
  for (int digits = 1;; ++digits) {
    const std::string text = fmt::format("{:.{}g}", value.real, digits);
    double parsed = 0;
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    if (convert({Type::Double, 0, parsed}, value.type).real == value.real) return parsed;
  }
}

}  // namespace

Scalar convert(const Scalar& value, Type type) {
  switch (type) {
    case Type::Half: return {type, 0, tc_from_half(tc_to_half(real_value<float>(value)))};
    case Type::BFloat16: return {type, 0, tc_from_bfloat16(tc_to_bfloat16(real_value<float>(value)))};
    case Type::Float: return {type, 0, real_value<float>(value)};
    case Type::Double: return {type, 0, real_value<double>(value)};
    default: return integer_of(type, is_floating(value.type) ? native::truncate(type, value.real) : value.integer);
  }
}

Scalar apply(Op op, const Scalar& operand) { return apply(op, operand, operand); }

Scalar apply(Op op, const Scalar& left, const Scalar& right) {
  ensure(op >= Op::Negate && op <= Op::Or, "not an operator");
  ensure(left.type == right.type, "the operands of an operator differ in type");
  const Type type = op == Op::Not || op >= Op::Less ? Type::Bool : left.type;
  if (left.type == Type::UInt64) return integer_of(type, compute<std::uint64_t>(op, left.integer, right.integer));
  if (!is_floating(left.type)) return integer_of(type, compute(op, left.integer, right.integer));
  const double result = left.type == Type::Double ? compute(op, left.real, right.real)
                                                  : compute(op, real_value<float>(left), real_value<float>(right));
  return convert({Type::Double, 0, result}, type);
}

Scalar apply(Builtin builtin, std::span<const Scalar> operands) {
  ensure(std::ssize(operands) == operand_count(builtin), "a builtin has the wrong number of operands");
  const auto in = [&]<class Real>(Real) {
    std::array<Real, 4> x{};
    for (std::size_t i = 0; i < operands.size(); ++i) x[i] = real_value<Real>(operands[i]);
    return native::call(builtin, x[0], x[1], x[2], x[3]);
  };
  return operands[0].type == Type::Double ? Scalar{Type::Double, 0, in(0.0)} : Scalar{Type::Float, 0, in(0.0F)};
}

Scalar identity_of(ReduceOp reducer, Type type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (reducer == ReduceOp::Min) return convert({Type::Double, 0, kInfinity}, type);
  if (reducer == ReduceOp::Max && type != Type::Bool) return convert({Type::Double, 0, -kInfinity}, type);
  return convert({Type::Int32, reducer == ReduceOp::Product ? 1 : 0, 0}, type);
}

Scalar load_scalar(Type type, const void* address) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(type));
  switch (type) {
    case Type::Half: return {type, 0, tc_from_half(static_cast<std::uint16_t>(bits))};
    case Type::BFloat16: return {type, 0, tc_from_bfloat16(static_cast<std::uint16_t>(bits))};
    case Type::Float: return {type, 0, tc_float_of_bits(static_cast<std::uint32_t>(bits))};
    case Type::Double: return {type, 0, std::bit_cast<double>(bits)};
    default: return integer_of(type, bits);
  }
}

void store_scalar(const Scalar& value, void* address) {
  std::uint64_t bits = value.integer;
  if (value.type == Type::Half) bits = tc_to_half(real_value<float>(value));
  if (value.type == Type::BFloat16) bits = tc_to_bfloat16(real_value<float>(value));
  if (value.type == Type::Float) bits = tc_bits_of_float(real_value<float>(value));
  if (value.type == Type::Double) bits = std::bit_cast<std::uint64_t>(value.real);
  std::memcpy(address, &bits, size_of(value.type));
}

std::string to_string(const Scalar& value) {
  if (value.type == Type::UInt64) return std::to_string(static_cast<std::uint64_t>(value.integer));
  if (!is_floating(value.type)) return std::to_string(value.integer);
  if (std::isnan(value.real)) return "nan";
  const std::string text = value.type == Type::Float
                               ? fmt::format("{}", real_value<float>(value))
                               : fmt::format("{}", value.type == Type::Double ? value.real : shortest_decimal(value));
  // Without a point or an exponent it would read back as an integer.
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

}  // namespace tc
