#pragma once

#include "tc/map/sm90/pipeline.h"

// An A operand that is computed from a TMA tile, as when dequantising, is staged as it is stored. The consumers then
// *transform* it on its way into their fragments.
namespace tc::map {

/// Returns the operand as its largest read and a transform, if TMA can load that read.
std::optional<Operand> as_transform(const Operand& operand, const Product& product, const Tensors& tensors);

std::optional<TmaTile> tma_tile_for_transform(const Operand& operand, const Product& product, const Tensors& tensors);

/// The transform with a placeholder for the staged read.
Expr transform_of(const Operand& operand, const Product& product);

/// A warp's 16 rows of A in a K tile, for `length` values of K. They start `row` and `k` into the tile.
struct FragmentRange {
  KTileOrigin origin;
  Expr row;
  std::int64_t k = 0, length = 0;

  /// The points that a thread's fragments hold, in their order.
  std::vector<Point> points(const Product& product, const Expr& lane) const;
};

/// Returns the fragments of an operand with a transform.
std::vector<Expr> transformed(Emitter& emitter, const Product& product, std::size_t operand, const Pipeline& pipeline,
                              const Expr& k_tile, const FragmentRange& range);

}  // namespace tc::map
