#pragma once

#include "tc/map/warp/tile_operation.h"

namespace tc::map {

/// Returns a thread's results in a block's tile, in serpentine order, so that consecutive instructions share an
/// operand.
std::vector<Point> results_in(const BlockTile& tile, const Product& product);

/// Emits the mainloop, which reduces all of K into the accumulators of those results. Its pipeline lies at the top of
/// the shared-memory allocation. If only some K tiles are `live`, the last must be whole or be padded with zeros.
void run_product(Emitter& emitter, Multiplier& multiplier, const Product& product, const ProductTiling& tiling,
                 const BlockTile& tile, const Context& context, Accumulators& accumulators,
                 const LiveTiles* live = nullptr);

}  // namespace tc::map
