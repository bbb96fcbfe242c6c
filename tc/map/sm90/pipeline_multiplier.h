#pragma once

#include <numeric>

#include "tc/map/sm90/steps.h"
#include "tc/map/sm90/transform.h"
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
  /// `step` is the length of its `Steps`. `all_started` is called before the last wait.
  void add_k_tiles(Pipeline& pipeline, const Expr& first_k_tile, const Expr& count, std::int64_t step,
                   const std::function<KTileOrigin(const Expr&)>& origin_of,
                   const std::function<void()>& all_started = {});

 private:
  /// A supplier gives a `wgmma` its A, from the numbers of an operand and an accumulator tile, and an offset along K.
  using Supplier = std::function<void(kernel::WarpgroupProduct&, std::size_t, std::int64_t, std::int64_t)>;

  using Fragments = std::map<std::size_t, std::vector<Expr>>;

  /// A step has `length` values of K, from `k` on in a K tile.
  struct Step {
    KTileOrigin origin;
    std::int64_t k = 0, length = 0;
  };

  const MmaAtom& atom() const { return product_.atom; }
  std::int64_t k_in_tile(const Pipeline& pipeline) const {
    return std::min(pipeline.shape().tile_k, round_up(extent_of(product_.k).bound(), atom().k()));
  }
  void add_products(kernel::StartProducts& batch, const Pipeline& b, const Expr& k_tile, const Supplier& supply) const;

  Expr lane() const { return builder_.thread_number() % kWarpSize; }
  FragmentRange fragment_range(const Step& step, std::int64_t tile) const;
  std::vector<Point> run_points(const Step& step, std::int64_t tile, std::int64_t k) const;
  std::int64_t run_in(const Step& step) const { return std::gcd(product_.run, step.length); }
  std::vector<Expr> reads_of(const Step& step, const Steps& steps) const;
  void load_invariants(const Step& step);
  kernel::WarpgroupProduct product_at(const Pipeline& pipeline, const Expr& k_tile, const Fragments& fragments,
                                      const Step& step, std::int64_t tile, std::size_t reduction, std::int64_t k) const;
  void multiply_step(Pipeline& pipeline, const Expr& k_tile, const Step& step, bool is_last);

  Emitter& emitter_;
  kernel::Builder& builder_;
  const Product& product_;
  Expr first_row_;
  /// The accumulators are indexed by accumulator tile and then by reduction.
  std::vector<std::vector<std::vector<Expr>>> sums_;
};

}  // namespace tc::map
