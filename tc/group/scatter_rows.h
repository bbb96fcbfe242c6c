#pragma once

#include "tc/group/group.h"

namespace tc {

/// A scatter as one of rows: at each point of `picking`, the row at `place` gets a term for each point of `along`.
struct ScatterRows {
  /// `element` is what a point of `axes` writes, as a read.
  ScatterRows(std::vector<Expr> axes, const Expr& element, const Expr& condition, const Tensor& target);

  /// It can count the points of `picking`.
  Type counting_type() const { return most_points_of(picking) < 0x1p31 ? Type::Int32 : Type::Int64; }

  std::vector<Expr> picking, along, place;
  /// Of the dimensions of `place`.
  std::vector<Extent> shape;
  std::uint32_t checked = 0;
};

}  // namespace tc
