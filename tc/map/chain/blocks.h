#pragma once

#include "tc/map/chain/cost.h"

// A chain on any GPU, of any types and with scores of any length. Each work tile gets a block, which runs the
// contraction mapper's main loop twice for each tile of keys. The second product's computed operands (P) reach it
// through shared memory.
namespace tc::map {

/// Returns the tiling of the second product.
ProductTiling output_tiling(const Chain& chain, const ChainTiling& tiling);

/// Returns the lines and the pitch of a computed operand's tile in shared memory. It has a line for each row on tensor
/// cores, and else for each key.
std::pair<std::int64_t, std::int64_t> p_tile_shape(const ChainTiling& tiling, Type type);

/// These return the limit that the tiling breaks, or null. Those of the first hold for a chain in warps too.
const char* fault_in_sizes(const ChainModel& model, const ChainTiling& tiling);
const char* fault_in_blocks(const ChainModel& model, const ChainTiling& tiling, const Target& target);

Demand demand_in_blocks(const ChainModel& model, const ChainTiling& tiling);

kernel::Kernel emit_chain_in_blocks(const ChainKernel& kernel, int min_blocks);

}  // namespace tc::map
