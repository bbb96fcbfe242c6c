#pragma once

#include "tc/map/chain/cost.h"

// A chain by `mma.sync`, as in FlashAttention-2. Each work tile gets a block, each warp has rows of its own, and the
// scores become the second product's operand without leaving their registers.
namespace tc::map {

/// Whether the tiling suits this form: 16-bit products by `mma.sync`, of which one K tile covers the first.
bool runs_in_warps(const ChainModel& model, const ChainTiling& tiling, const Target& target);

/// The second product takes a tile of keys as one K tile.
ProductTiling output_tiling_in_warps(const Chain& chain, const ChainTiling& tiling);

/// The first product's operands with keys have two stages, unless they take turns with those of the second.
std::int64_t key_stages_in_warps(const ChainModel& model);

Demand demand_in_warps(const ChainModel& model, const ChainTiling& tiling, const Target& target);

kernel::Kernel emit_chain_in_warps(const ChainKernel& kernel, const ChainModel& model, int min_blocks);

}  // namespace tc::map
