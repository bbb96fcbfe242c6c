#pragma once

#include "tc/map/product/tile_mask.h"
#include "tc/map/warp/product_tiling.h"

namespace tc::map {

kernel::Kernel emit_product(std::string name, const Product& product, const ProductTiling& tiling,
                            const std::optional<TileMask>& mask, const Context& context, const KernelSettings& settings,
                            int min_blocks);

}  // namespace tc::map
