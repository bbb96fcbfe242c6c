#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace tc {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Rounds down; `b` is not 0.
constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr std::int64_t floor_mod(std::int64_t a, std::int64_t b) { return a - floor_div(a, b) * b; }

/// The integers from `low` to `high`, both included. A bound of magnitude `kUnbounded` stands for no bound.
struct Interval {
  static constexpr std::int64_t kUnbounded = std::numeric_limits<std::int64_t>::max();

  std::int64_t low = -kUnbounded;
  std::int64_t high = kUnbounded;

  constexpr bool bounded() const { return low > -kUnbounded && high < kUnbounded; }
  /// As is the range of an axis with no points, and so of what is computed from it.
  constexpr bool empty() const { return high < low; }
  constexpr std::int64_t size() const { return high - low + 1; }
  constexpr bool contains(const Interval& other) const { return low <= other.low && other.high <= high; }
  constexpr bool fits_32_bits() const { return Interval{-0x7fffffff, 0x7fffffff}.contains(*this); }
  bool operator==(const Interval&) const = default;
};

constexpr Interval hull(const Interval& a, const Interval& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

constexpr Interval operator+(const Interval& a, const Interval& b) {
  Interval sum;
  if (!a.bounded() || !b.bounded() || __builtin_add_overflow(a.low, b.low, &sum.low) ||
      __builtin_add_overflow(a.high, b.high, &sum.high) || !sum.bounded()) {
    return {};
  }
  return sum;
}

constexpr Interval operator-(const Interval& a) { return a.bounded() ? Interval{-a.high, -a.low} : Interval{}; }

constexpr Interval operator*(const Interval& a, const Interval& b) {
  if (!a.bounded() || !b.bounded()) return {};
  Interval product{Interval::kUnbounded, -Interval::kUnbounded};
  for (const std::int64_t x : {a.low, a.high}) {
    for (const std::int64_t y : {b.low, b.high}) {
      std::int64_t corner = 0;
      if (__builtin_mul_overflow(x, y, &corner)) return {};
      product = hull(product, {corner, corner});
    }
  }
  return product.bounded() ? product : Interval{};
}

}  // namespace tc
