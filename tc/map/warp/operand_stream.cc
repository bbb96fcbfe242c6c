#include "tc/map/warp/operand_stream.h"

#include "tc/group/expressions.h"

namespace tc::map {

OperandStream::OperandStream(Emitter& emitter, const Product& product, const ProductTiling& tiling,
                             const BlockTile& tile, const Context& context, const LiveTiles* live)
    : builder_(emitter.builder()),
      tiling_(tiling),
      tile_(tile),
      live_(live),
      k_tiles_(ceil_div(extent_of(product.k), tiling.tile_k)),
      depth_(std::min(tiling.depth, k_tiles_.bound())) {
  for (const Operand& operand : product.operands) {
    copiers_.emplace_back(emitter, product, operand, tiling, depth_, tile.sides[operand.side].is_permuted(), context);
    waits_ = waits_ || copiers_.back().is_asynchronous();
  }
}

Expr OperandStream::first_k(const Expr& number) const {
  if (live_ == nullptr) return number * tiling_.tile_k;
  const Expr k_tile = select(less(number, live_->count), live_->nth(number), k_tiles_.expr());
  return builder_.let("live_tile", k_tile, {0, k_tiles_.bound()}) * tiling_.tile_k;
}

std::function<void()> OperandStream::fetch(const KTile& k_tile) {
  std::vector<std::vector<Write>> writes(copiers_.size());
  for (std::size_t i = 0; i < copiers_.size(); ++i) {
    if (!copiers_[i].is_asynchronous()) writes[i] = copiers_[i].load(tile_, first_k(k_tile.number), k_tile.stage);
  }
  // The loop loads fragments from the stage after the last K tile's, so each stage is filled once, if only with zeros.
  const Extent filled = max(k_tiles_, depth_);
  builder_.when(less(k_tile.number, higher(k_tiles(), make_index(depth_))), [&] {
    // Here the K tile is known to exist, which spares each copy that test.
    const Expr first = first_k(builder_.let("ahead", k_tile.number, {0, filled.bound() - 1}));
    for (const OperandCopier& copier : copiers_) {
      if (copier.is_asynchronous()) copier.copy_async(tile_, first, k_tile.stage);
    }
  });
  if (waits_) builder_.append({kernel::AsyncCommit{}});
  return [this, writes] {
    for (std::size_t i = 0; i < copiers_.size(); ++i) copiers_[i].store(writes[i]);
  };
}

void OperandStream::drain() {
  if (waits_ && k_tiles()->range.low < depth_) builder_.append({kernel::AsyncWait{0}});
}

void OperandStream::await_next_k_tile() {
  if (waits_) builder_.append({kernel::AsyncWait{static_cast<int>(std::max<std::int64_t>(0, depth_ - 2))}});
  builder_.barrier();
}

}  // namespace tc::map
