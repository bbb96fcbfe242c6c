#pragma once

#include <array>
#include <cstdint>

#include "tc/kernel/factors.h"

// The arithmetic of tensor cores.
namespace tc::emulator {

/// One instruction's elements along K, of a row of A or a column of B. They are decoded once for all their products.
class Line {
 public:
  Line() = default;
  /// `elements` are `factors.k()` of `type`, which is one of its two.
  Line(const kernel::Factors& factors, Type type, const char* elements);

  /// Adds the products with the elements of `other` to an accumulator, and returns its bits.
  std::uint64_t dot(const kernel::Factors& factors, const Line& other, std::uint64_t accumulator) const;

 private:
  std::array<double, 32> values_{};
  std::array<std::uint64_t, 8> bits_{};
};

}  // namespace tc::emulator
