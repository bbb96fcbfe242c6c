#pragma once

#include "tc/map/product/tile_mask.h"
#include "tc/map/warp/operand_copier.h"

namespace tc::map {

/// A K tile has a number among the live ones, and lies in pipeline stage `stage`.
struct KTile {
  Expr number, stage;
};

/// Brings a product's operands from global memory into a multistage pipeline of K tiles in shared memory.
class OperandStream {
 public:
  OperandStream(Emitter& emitter, const Product& product, const ProductTiling& tiling, const BlockTile& tile,
                const Context& context, const LiveTiles* live);

  Expr k_tiles() const { return live_ != nullptr ? live_->count : k_tiles_.expr(); }
  /// Returns where a K tile starts, which is beyond the end of K if there is no such tile.
  Expr first_k(const Expr& number) const;
  /// Returns the number of pipeline stages, which is 1 only if there is only one K tile.
  std::int64_t depth() const { return depth_; }

  /// Starts to fill a K tile's stage, if there is such a K tile. Calling the result finishes what went through
  /// registers.
  std::function<void()> fetch(const KTile& k_tile);
  /// Waits until the oldest K tile that was fetched is there for all threads.
  void await_next_k_tile();
  /// Waits for what was fetched beyond the last K tile, where there may be fewer of them than stages.
  void drain();

  const OperandStages& stages(std::size_t operand) const { return copiers_[operand].stages(); }

 private:
  kernel::Builder& builder_;
  const ProductTiling& tiling_;
  const BlockTile& tile_;
  /// Null if all K tiles are live.
  const LiveTiles* live_;
  Extent k_tiles_;
  std::int64_t depth_;
  std::vector<OperandCopier> copiers_;
  bool waits_ = false;
};

}  // namespace tc::map
