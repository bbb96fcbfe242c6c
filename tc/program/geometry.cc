#include "tc/program/geometry.h"

#include <algorithm>

#include "tc/program/simplify.h"

namespace tc {

Geometry Geometry::of(const Layout& layout) {
  return {{layout.shape.begin(), layout.shape.end()}, {layout.strides.begin(), layout.strides.end()}};
}

Geometry Geometry::dense(std::vector<Extent> shape) {
  std::vector<Extent> strides(shape.size());
  Extent stride = std::ranges::count(shape, Extent(0)) > 0 ? 0 : 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1) strides[d] = stride;
    stride = stride * shape[d];
  }
  return {std::move(shape), std::move(strides)};
}

bool Geometry::is_fixed() const {
  return std::ranges::all_of(shape, &Extent::is_fixed) && std::ranges::all_of(strides, &Extent::is_fixed);
}

std::array<Extent, 2> Geometry::ends() const {
  if (std::ranges::count(shape, Extent(0)) > 0) return {0, -1};
  std::array<Extent, 2> ends;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    Extent& end = ends[strides[d].likely() < 0 ? 0 : 1];
    end = end + (shape[d] - 1) * strides[d];
  }
  return ends;
}

Expr flat_index(std::span<const Expr> subscripts, std::span<const Extent> strides) {
  Linear sum;
  for (std::size_t d = 0; d < subscripts.size(); ++d)
    strides[d].is_fixed() ? sum.add(subscripts[d], strides[d].fixed()) : sum.add(subscripts[d] * strides[d], 1);
  return simplified(std::move(sum));
}

Expr flat_index(std::span<const Expr> subscripts, std::span<const std::int64_t> strides) {
  return flat_index(subscripts, std::vector<Extent>(strides.begin(), strides.end()));
}

}  // namespace tc
