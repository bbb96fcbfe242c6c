#include "tc/emulator/dot_product.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>

#include "tc/base/special_functions.h"

namespace tc::emulator {
namespace {

/// TF32 drops so many bits of a float, and a sum of 8-bit floats keeps so many below its first.
constexpr int kDroppedByTf32 = 13, kShortFraction = 13;

/// The last place that is kept beside `largest`.
double unit_beside(double largest) {
  return largest == 0 || !std::isfinite(largest) ? 1 : std::ldexp(1.0, std::ilogb(largest) - kShortFraction);
}

double short_sum(double start, std::span<const double> a, std::span<const double> b) {
  double largest = std::abs(start);
  for (std::size_t k = 0; k < a.size(); ++k) largest = std::max(largest, std::abs(a[k] * b[k]));
  const double unit = unit_beside(largest);
  double sum = std::trunc(start / unit) * unit;
  for (std::size_t k = 0; k < a.size(); ++k) sum += std::trunc(a[k] * b[k] / unit) * unit;
  return std::trunc(sum / unit_beside(sum)) * unit_beside(sum);
}

}  // namespace

Line::Line(const kernel::Factors& factors, Type type, const char* elements) {
  if (factors.counts_bits()) {
    std::memcpy(bits_.data(), elements, factors.k() * size_of(type));
    return;
  }
  const auto decode = [&](auto bits, auto value_of) {
    for (std::int64_t k = 0, count = factors.k(); k < count; ++k) {
      std::memcpy(&bits, elements + k * sizeof bits, sizeof bits);
      values_[k] = value_of(bits);
    }
  };
  switch (type) {
    case Type::Int8: decode(std::int8_t{}, std::identity()); break;
    case Type::UInt8: decode(std::uint8_t{}, std::identity()); break;
    case Type::Float8E4M3: decode(std::uint8_t{}, tc_from_float8_e4m3); break;
    case Type::Float8E5M2: decode(std::uint8_t{}, tc_from_float8_e5m2); break;
    case Type::Half: decode(std::uint16_t{}, tc_from_half); break;
    case Type::BFloat16: decode(std::uint16_t{}, tc_from_bfloat16); break;
    case Type::Double: decode(0.0, std::identity()); break;
    default:
      decode(std::uint32_t{},
             [](std::uint32_t bits) { return std::bit_cast<float>(bits >> kDroppedByTf32 << kDroppedByTf32); });
  }
}

std::uint64_t Line::dot(const kernel::Factors& factors, const Line& other, std::uint64_t accumulator) const {
  const std::span a = std::span(values_).first(factors.k()), b = std::span(other.values_).first(a.size());
  auto low_word = static_cast<std::uint32_t>(accumulator);
  if (factors.sum() == Type::Int32) {
    for (std::size_t i = 0; factors.counts_bits() && i < bits_.size(); ++i) {
      const std::uint64_t x = bits_[i], y = other.bits_[i];
      low_word += std::popcount(factors.op == Op::BitAnd ? x & y : factors.op == Op::BitOr ? x | y : x ^ y);
    }
    for (std::size_t k = 0; k < a.size(); ++k) low_word += static_cast<std::int32_t>(a[k] * b[k]);
    return static_cast<std::int32_t>(low_word);
  }
  if (factors.sum() == Type::Double) {
    auto sum = std::bit_cast<double>(accumulator);
    for (std::size_t k = 0; k < a.size(); ++k) sum = std::fma(a[k], b[k], sum);
    return std::bit_cast<std::uint64_t>(sum);
  }
  auto sum = std::bit_cast<float>(low_word);
  if (is_8_bit_float(factors.left)) return std::bit_cast<std::uint32_t>(static_cast<float>(short_sum(sum, a, b)));
  return std::bit_cast<std::uint32_t>(
      static_cast<float>(std::transform_reduce(a.begin(), a.end(), b.begin(), double{sum})));
}

}  // namespace tc::emulator
