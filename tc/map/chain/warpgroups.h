#pragma once

#include "tc/map/chain/cost.h"
#include "tc/map/common/cost.h"
#include "tc/map/sm90/pipeline.h"
#include "tc/map/sm90/warpgroups.h"

// A chain on the tensor cores of sm_90. Blocks are persistent, each consumer has 64 rows, and the scores become the
// second product's operand without leaving their registers.
namespace tc::map {

/// The warp roles, the pipelines and the grid that follow from a tiling.
struct WarpgroupChainPlan {
  WarpgroupChainPlan(const ChainModel& model, const ChainTiling& tiling, const Target& target);

  WarpRoles roles;
  /// Whether one K tile covers the first product's K, so that the rows' operands (Q) are loaded once for a work tile.
  bool keeps_rows = false;
  /// Whether the second product reads its operands in the first one's stages.
  bool shares_stages = false;
  /// Whether a tile's first product starts with the second product of the tile before, whose A then takes registers of
  /// its own. Else a warpgroup does one thing at a time, and the others fill its gaps.
  bool is_pipelined = false;
  /// Whether a warpgroup updates its totals under its own second product. If that is short, another one's will do.
  bool overlaps = false;
  /// Null unless the chain has those.
  const KeyValues* key_values = nullptr;
  /// The registers that a thread lacks, if that is positive.
  double missing_registers = 0;
  PipelineShape rows, keys, values;
  std::int64_t shared_bytes = 0;
  /// Whether a block takes a tile of rows with many keys together with one that has few, to balance a causal mask.
  bool pairs = false;
  /// The persistent blocks share out `units`: work tiles, or pairs of them.
  Extent units = 1, blocks = 1;
};

/// Returns the limit that the tiling breaks, or null.
const char* fault_in_warpgroups(const ChainModel& model, const ChainTiling& tiling, const Target& target);

Demand demand_in_warpgroups(const ChainModel& model, const ChainTiling& tiling, const Target& target);

kernel::Kernel emit_chain_in_warpgroups(const ChainKernel& kernel, const WarpgroupChainPlan& plan);

}  // namespace tc::map
