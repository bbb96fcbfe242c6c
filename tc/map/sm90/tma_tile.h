#pragma once

#include "tc/map/emit/emitter.h"

namespace tc::map {

/// This is an access that TMA can make a tile at a time: a matrix over two loops, which it clips at their ends, at an
/// offset that the other loops decide.
struct TmaTile {
  /// The index of the map's origin, and its extents and strides.
  std::int64_t start = 0;
  Geometry geometry;
  Expr access;
  /// This is the third coordinate, or null if there is none.
  Expr layer;

  /// Returns whether the tile's lines start where cache lines do.
  bool is_aligned_to_lines() const;
  /// Adds the tensor map to the kernel, and returns its number.
  int add_map(Emitter& emitter, std::int64_t lines) const;
  /// `point` binds the other loops.
  std::vector<Expr> coordinates(Emitter& emitter, const Point& point, const Expr& inner, const Expr& outer) const;
};

/// Returns nothing unless the access is contiguous along `inner`, has a constant stride along `outer`, and is aligned
/// to 16 bytes throughout. `index` is its place in memory, if that is in other terms than its subscripts.
std::optional<TmaTile> as_tma_tile(const Expr& access, const Expr& inner, const Expr& outer, const Tensors& tensors,
                                   Expr index = {});

}  // namespace tc::map
