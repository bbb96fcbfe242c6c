#include "tc/base/arithmetic.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "tc/base/error.h"
#include "tc/base/native_arithmetic.h"
#include "tc/base/philox.h"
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

double decoded(Type type, std::uint64_t bits) {
  switch (type) {
    case Type::Float8E4M3: return tc_from_float8_e4m3(static_cast<std::uint8_t>(bits));
    case Type::Float8E5M2: return tc_from_float8_e5m2(static_cast<std::uint8_t>(bits));
    case Type::Half: return tc_from_half(static_cast<std::uint16_t>(bits));
    case Type::BFloat16: return tc_from_bfloat16(static_cast<std::uint16_t>(bits));
    case Type::Float: return tc_float_of_bits(static_cast<std::uint32_t>(bits));
    default: return std::bit_cast<double>(bits);
  }
}

/// The bits of a value that the floating type represents exactly.
std::uint64_t encoded(Type type, double value) {
  const auto narrow = static_cast<float>(value);
  switch (type) {
    case Type::Float8E4M3: return tc_to_float8_e4m3(narrow);
    case Type::Float8E5M2: return tc_to_half(narrow) >> 8;
    case Type::Half: return tc_to_half(narrow);
    case Type::BFloat16: return tc_to_bfloat16(narrow);
    case Type::Float: return tc_bits_of_float(narrow);
    default: return std::bit_cast<std::uint64_t>(value);
  }
}

/// The number with the fewest digits that rounds to a narrow float.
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
  if (value.type == type && is_floating(type)) return value;
  switch (type) {
    case Type::Float8E4M3: return {type, 0, tc_from_float8_e4m3(tc_to_float8_e4m3(real_value<float>(value)))};
    case Type::Float8E5M2: return {type, 0, tc_from_float8_e5m2(tc_to_float8_e5m2(real_value<float>(value)))};
    case Type::Half: return {type, 0, tc_from_half(tc_to_half(real_value<float>(value)))};
    case Type::BFloat16: return {type, 0, tc_from_bfloat16(tc_to_bfloat16(real_value<float>(value)))};
    case Type::Float: return {type, 0, real_value<float>(value)};
    case Type::Double: return {type, 0, real_value<double>(value)};
    default: return integer_of(type, is_floating(value.type) ? native::truncate(type, value.real) : value.integer);
  }
}

Scalar bitcast(const Scalar& value, Type type) {
  std::uint64_t bits = 0;
  store_scalar(value, &bits);
  return load_scalar(type, &bits);
}

Scalar apply(Op op, const Scalar& operand) { return apply(op, operand, operand); }

Scalar apply(Op op, const Scalar& left, const Scalar& right) {
  ensure(op >= Op::Negate && op <= Op::Or, "not an operator");
  ensure(left.type == right.type, "the operands of an operator differ in type");
  const Type type = op == Op::Not || op >= Op::Less ? Type::Bool : left.type;
  const std::int64_t second = is_shift(op) ? right.integer & (8 * size_of(type) - 1) : right.integer;
  if (left.type == Type::UInt64) return integer_of(type, compute<std::uint64_t>(op, left.integer, second));
  if (!is_floating(left.type)) return integer_of(type, compute(op, left.integer, second));
  const double result = left.type == Type::Double ? compute(op, left.real, right.real)
                                                  : compute(op, real_value<float>(left), real_value<float>(right));
  return convert({Type::Double, 0, result}, type);
}

Scalar apply(Builtin builtin, std::span<const Scalar> operands) {
  ensure(std::ssize(operands) == operand_count(builtin), "a builtin has the wrong number of operands");
  if (builtin == Builtin::Random) {
    std::array<std::uint64_t, 4> coordinates{};
    std::ranges::transform(operands.subspan(1), coordinates.begin(), &Scalar::integer);
    return {Type::Float, 0, philox::draw(operands[0].integer, coordinates)};
  }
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
  if (is_selection(reducer)) return convert({Type::Int32, -1, 0}, type);
  if (reducer >= ReduceOp::Max && type != Type::Bool) return convert({Type::Double, 0, -kInfinity}, type);
  return convert({Type::Int32, reducer == ReduceOp::Product ? 1 : 0, 0}, type);
}

Scalar load_scalar(Type type, const void* address) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(type));
  if (!is_floating(type)) return integer_of(type, bits);
  const double value = decoded(type, bits);
  return {type, std::isnan(value) ? static_cast<std::int64_t>(bits) : 0, value};
}

void store_scalar(const Scalar& value, void* address) {
  const bool has_bits = !is_floating(value.type) || (std::isnan(value.real) && value.integer != 0);
  const std::uint64_t bits = has_bits ? value.integer : encoded(value.type, value.real);
  std::memcpy(address, &bits, size_of(value.type));
}

std::string to_string(const Scalar& value) {
  if (value.type == Type::UInt64) return std::to_string(static_cast<std::uint64_t>(value.integer));
  if (!is_floating(value.type)) return std::to_string(value.integer);
  if (!std::isfinite(value.real)) return std::isnan(value.real) ? "nan" : value.real > 0 ? "inf" : "-inf";
  const std::string text = value.type == Type::Float
                               ? fmt::format("{}", real_value<float>(value))
                               : fmt::format("{}", value.type == Type::Double ? value.real : shortest_decimal(value));
  // Without a point or an exponent it would read back as an integer.
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace tc
