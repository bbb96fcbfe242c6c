#pragma once

#include "tc/group/mask.h"
#include "tc/map/common/access.h"
#include "tc/map/emit/emitter.h"

namespace tc::map {

/// How the `affine` mapper cuts one stage's loops.
struct Tiling {
  /// A block's tile is `passes` passes in turn. In a pass, thread t has the `run` points from
  /// `(repeat * threads + t) * run` on, for each repeat, and keeps them all in registers.
  struct Parallel {
    std::int64_t threads = 1, run = 1, repeats = 1, passes = 1;

    std::int64_t pass_extent() const { return threads * run * repeats; }
    std::int64_t tile() const { return pass_extent() * passes; }
  };

  /// Operands are staged for `k_tile` steps of the loop at a time, and `unrolled` steps make one iteration.
  struct Reduced {
    std::int64_t k_tile = 1, unrolled = 1;
  };

  std::vector<Parallel> parallel;
  std::vector<Reduced> reduced;
  /// The most steps in an iteration.
  std::int64_t unroll = 1;
  /// Whether operands may be staged in shared memory, and the number of pipeline stages if they are.
  bool staged = false;
  std::int64_t depth = 1;

  std::int64_t threads() const;
  std::int64_t points_per_thread() const;
};

/// A stage as the `affine` mapper sees it.
struct StageModel {
  poly::Nest nest;
  /// The loops in isl's order.
  poly::Band band;
  /// The likely ones, of which a mask may leave a part.
  std::vector<std::int64_t> extents;
  LiveLoops live;
  /// For each parallel loop, whether its points read their ranges from memory, so that each needs a thread of its own.
  std::vector<bool> has_own_ranges;
  /// The reads of the reductions' terms or, without reductions, all reads; then every other access.
  std::vector<Access> inner, outer;
  /// Instructions for one step of one point, and for the rest of one point.
  double inner_work = 0, outer_work = 0;
  /// The part of `inner_work` that mentions only some loops, by the bits of those: a thread's points share it.
  std::map<std::uint64_t, double> shared_work;
  /// Registers for one point's running results.
  double accumulators = 0;
  /// The tensors that the group itself computes.
  std::set<int> internal;
  /// For each parallel loop, the tile that the group imposes, or 0.
  std::vector<std::int64_t> fixed_tiles;
  std::int64_t most_threads = 1;
  std::int64_t shared_budget = 0;

  std::size_t parallel() const { return band.parallel; }
  Extent extent(std::size_t loop) const { return extent_of(band.loops[loop]); }
};

StageModel model_stage(const Group& group, const Stage& stage, const Context& context);

/// Derives the passes of fixed tiles and the unrolled steps, and trims what exceeds an extent.
/// False if a fixed tile is not a whole number of passes.
bool normalise(Tiling& tiling, const StageModel& model);

/// The tiling that settings with a tile, a block, threads or a thread tile ask for. Throws `OptionsError`.
Tiling tiling_from(const KernelSettings& settings, const StageModel& model, const Target& target);

/// The settings from which `tiling_from` makes this tiling.
KernelSettings settings_for(const Tiling& tiling);

}  // namespace tc::map
