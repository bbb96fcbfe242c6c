#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace tc {

enum class FusionStrategy { Max = 1, Preserve3Coincident = 2, Min = 3 };

enum class MapperKind {
  Affine = 1,
  Reduction = 2,
  Contraction = 3,
  Chain = 4,
  Loop = 5,
  Recurrence = 6,
  Selection = 7
};

enum class TileOperation { Registers = 1, Mma = 2, Wgmma = 3 };

struct SchedulerSettings {
  std::optional<FusionStrategy> fusion_strategy;
  std::optional<bool> allow_skewing;
  std::optional<bool> positive_orthant;

  bool operator==(const SchedulerSettings&) const = default;
};

/// How one group becomes a kernel. What is unset or empty is chosen by the mapper. `docs/options.md` has the meanings.
struct KernelSettings {
  std::optional<MapperKind> mapper;
  std::vector<std::int64_t> tile;
  std::vector<std::int64_t> block;
  std::vector<std::int64_t> grid;
  std::optional<std::int64_t> unroll;
  std::optional<bool> tile_imperfectly_nested;
  std::optional<bool> match_library_calls;
  std::optional<bool> use_shared_memory;
  std::optional<bool> use_private_memory;
  std::optional<bool> unroll_copy_shared;
  std::optional<std::int64_t> max_shared_memory;
  std::optional<bool> use_readonly_cache;
  std::optional<std::int64_t> private_depth;
  std::optional<std::int64_t> shared_depth;
  std::vector<std::int64_t> threads;
  std::vector<std::int64_t> thread_tile;
  std::optional<std::int64_t> split;
  std::optional<std::int64_t> pipeline_depth;
  std::optional<bool> flatten;
  std::optional<TileOperation> tile_operation;
  std::optional<std::int64_t> cluster_size;
  std::optional<bool> ping_pong;
  std::optional<bool> pack_operands;
  std::optional<std::int64_t> tile_band;

  bool operator==(const KernelSettings&) const = default;
};

/// Whether the settings give sizes of tiles or of threads.
inline bool states_tiling(const KernelSettings& settings) {
  return !settings.tile.empty() || !settings.block.empty() || !settings.threads.empty() ||
         !settings.thread_tile.empty();
}

/// Whether settings that name no mapper leave the choice to the cost model, or ask for `affine` by their sizes.
inline bool leaves_mapper_open(const KernelSettings& settings) {
  return settings.match_library_calls.value_or(!states_tiling(settings) && settings.grid.empty());
}

/// The content of `MappingOptions`, as plain data.
struct Settings {
  SchedulerSettings outer_schedule;
  SchedulerSettings intra_tile_schedule;
  std::optional<bool> fix_parameters_before_scheduling;
  std::optional<bool> exact_math;
  std::optional<bool> allow_tf32;
  /// For every group of the plan that has no override.
  KernelSettings kernel;
  /// By the group's position in the plan. An override takes the place of `kernel` as a whole.
  std::map<int, KernelSettings> overrides;

  const KernelSettings& for_group(int group) const {
    const auto found = overrides.find(group);
    return found == overrides.end() ? kernel : found->second;
  }
  bool operator==(const Settings&) const = default;
};

}  // namespace tc
