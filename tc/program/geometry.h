#pragma once

#include <array>
#include <span>
#include <vector>

#include "tc/base/layout.h"
#include "tc/program/extent.h"

namespace tc {

/// The shape and strides of an array, which may vary with the parameters. A stride keeps its sign, and a size that
/// varies is never 0.
struct Geometry {
  std::vector<Extent> shape, strides;

  static Geometry of(const Layout& layout);
  static Geometry dense(std::vector<Extent> shape);

  bool is_fixed() const;
  /// The offset from element 0 of the first element in memory, and of the last.
  std::array<Extent, 2> ends() const;

  bool operator==(const Geometry&) const = default;
};

/// The offset of an element from element 0, in elements.
Expr flat_index(std::span<const Expr> subscripts, std::span<const Extent> strides);
Expr flat_index(std::span<const Expr> subscripts, std::span<const std::int64_t> strides);

}  // namespace tc
