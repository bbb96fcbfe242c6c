#pragma once

#include "tc/map/sm90/pipeline.h"
#include "tc/map/sm90/warpgroups.h"

namespace tc::map {

/// The tile operation of sm_90 holds a warpgroup's accumulators for a product, and multiplies K tiles of pipelines by
/// `wgmma`.
class PipelineMultiplier {
 public:
  /// The warpgroup has `accumulator_tiles` times 64 of a tile's rows, from `first_row` on. Its accumulators start as
  /// zeros.
  PipelineMultiplier(Emitter& emitter, const Product& product, Expr first_row, std::int64_t accumulator_tiles,
                     std::int64_t columns);

  /// Returns the accumulators of each reduction in one accumulator tile.
  const std::vector<std::vector<Expr>>& sums(std::size_t tile = 0) const { return sums_[tile]; }

  /// Starts to multiply K tiles that have been awaited. The result replaces what the accumulators held.
  void start_afresh(const Pipeline& a, const Expr& a_k_tile, const Pipeline& b, const Expr& b_k_tile);
  /// Starts to add the products of A, in registers, with a K tile of B. For each operand, `fragments` has any number of
  /// sets, each of which covers the whole K tile.
  void start_with(const std::map<std::size_t, std::vector<Expr>>& fragments, const Pipeline& b, const Expr& k_tile);
  /// Waits until at most `pending` later batches are incomplete.
  void await(int pending);

  /// Adds `count` K tiles of a pipeline with both sides, and releases them. `origin_of` tells where the nth comes from.
  /// `all_started` is called before the last wait.
  void add_k_tiles(Pipeline& pipeline, const Expr& first_k_tile, const Expr& count,
                   const std::function<KTileOrigin(const Expr&)>& origin_of,
                   const std::function<void()>& all_started = {});

 private:
  /// A supplier gives a `wgmma` its A, from the numbers of an operand and an accumulator tile, and an offset along K.
  using Supplier = std::function<void(kernel::WarpgroupProduct&, std::size_t, std::int64_t, std::int64_t)>;

  MmaAtom atom() const { return {product_.factor_type()}; }
  std::int64_t k_in_tile(const Pipeline& pipeline) const {
    return std::min(pipeline.shape().tile_k, extent_of(product_.k).bound());
  }
  void add_products(kernel::StartProducts& batch, const Pipeline& b, const Expr& k_tile, const Supplier& supply) const;
  std::vector<Point> fragment_points(const Pipeline& pipeline, const KTileOrigin& origin) const;
  std::vector<Expr> transformed(const Pipeline& pipeline, std::size_t operand, const Expr& k_tile,
                                const KTileOrigin& origin);
  void start_k_tile(Pipeline& pipeline, const Expr& k_tile, const KTileOrigin& origin);

  Emitter& emitter_;
  kernel::Builder& builder_;
  const Product& product_;
  Expr first_row_;
  /// The accumulators are indexed by accumulator tile and then by reduction.
  std::vector<std::vector<std::vector<Expr>>> sums_;
};

}  // namespace tc::map
