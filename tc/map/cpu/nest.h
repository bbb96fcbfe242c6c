#pragma once

#include <map>
#include <optional>

#include "tc/group/mask.h"
#include "tc/map/emit/emitter.h"

// On a CPU every stage is one kind of loop nest:
//
//   for each tile of the parallel loops              a block, unless the group has several stages
//     for each K tile of the reduced loops
//       pack operands into scratch memory
//       for each register tile in the tile           one loop runs across the lanes of vectors
//         for each step in the K tile: accumulate
//         after the last K tile: the pointwise definitions
namespace tc::map {

/// A bit for each loop of a nest.
using LoopSet = std::uint64_t;

constexpr bool has(LoopSet set, std::size_t loop) { return (set >> loop & 1) != 0; }

/// A stage, with what the cost model asks about it.
struct CpuNest {
  /// Where something is evaluated: in the reductions' terms or after them, and as part of which operand, if any.
  struct Use {
    LoopSet loops = 0;
    bool in_terms = false;
    int operand = -1;
  };

  struct Work : Use {
    double instructions = 0;
  };

  /// A read or a write.
  struct Site : Use {
    int tensor = 0, bytes = 4;
    bool writes = false;
    /// The loops in which the address is linear.
    LoopSet linear = 0;
    /// The loops along which vectors would straddle cache lines, because another loop moves by part of a vector.
    LoopSet unaligned = 0;
    /// For each loop: about how many elements an iteration moves on; and how many lie between lanes, if that is fixed.
    std::vector<double> steps;
    std::vector<std::optional<std::int64_t>> lane_strides;
    /// For each dimension, its size and the loops in its subscript.
    std::vector<std::pair<std::int64_t, LoopSet>> dimensions;
  };

  /// A part of the terms that lacks a parallel loop, and so may be worth computing once and keeping.
  struct Operand {
    Expr value;
    LoopSet loops = 0;
  };

  Stage stage;
  /// The parallel loops, and then the reduced ones. A shared loop of a group of several stages has only its tile here.
  std::vector<Expr> axes;
  std::vector<Extent> exact_extents;
  /// The likely ones, for which it is tiled.
  std::vector<std::int64_t> extents;
  std::size_t parallel = 0;
  LiveLoops live;
  /// The parallel loops whose points read long ranges from memory, so that each is a tile of its own.
  LoopSet with_own_ranges = 0;
  std::vector<Work> work;
  std::vector<Site> sites;
  std::vector<Operand> operands;
  /// Whether no point may be computed twice, as in `CpuSetting`.
  bool exact = false;
  /// The loops that may be cut into tiles: of a scatter, those whose tiles write different elements.
  LoopSet divisible = 0;
  bool is_flattened = false, is_product = false;

  std::size_t size() const { return axes.size(); }
  LoopSet parallel_loops() const { return (LoopSet{1} << parallel) - 1; }
  double instructions(bool in_terms) const;
};

/// What a stage's nest depends on beside the stage.
struct CpuSetting {
  const Group& group;
  const Context& context;
  std::int64_t lanes = 1;
  /// Whether no point may be computed twice. Otherwise the last tile of a loop moves back until it fits.
  bool exact = false;
  /// In a group of several stages: the tile of each shared axis, and the layouts of the tiles in scratch memory.
  ExprMap<std::int64_t> tiles;
  std::map<int, Layout> kept;
};

/// The nest of the stage's own loops.
CpuNest plain_nest(const Stage& stage, const CpuSetting& setting);
/// Returns the nest with its last parallel loops merged, and its last reduced ones, as far as memory is contiguous
/// across them; or nothing if no loops merge.
std::optional<CpuNest> flattened_nest(const CpuNest& plain, const CpuSetting& setting);
/// Returns the nest of the batch, M, N and K loops of `as_product`, if the group is a product.
std::optional<CpuNest> product_nest(const CpuSetting& setting);

/// How the loops of a nest are cut.
struct CpuTiling {
  struct Cut {
    std::int64_t lanes = 1;
    /// The vectors or scalars in a register tile; for a reduced loop, the iterations that are unrolled.
    std::int64_t points = 1;
    /// How many runs of `span()` elements make a tile or a K tile, and how many make the whole loop.
    std::int64_t per_tile = 1, count = 1;

    std::int64_t span() const { return lanes * points; }
    std::int64_t tiles() const { return ceil_div(count, per_tile); }
  };

  std::vector<Cut> cuts;
  /// The loop that runs across the lanes; none in scalar code.
  std::optional<std::size_t> vector_loop;
  /// The parallel loops, outermost first.
  std::vector<std::size_t> order;
  /// A bit for each operand that is packed.
  std::uint64_t packed = 0;

  bool packs(int operand) const { return operand >= 0 && has(packed, operand); }
  double tiles(std::size_t begin, std::size_t end) const;
  /// The elements of a tile or a K tile of these loops.
  double elements(LoopSet loops) const;
};

/// Returns the type in which a reduction's result is kept from one K tile to the next: a long `float` sum is carried in
/// a `double`.
Type carried_type(const Definition& reduction, double k_tiles);

struct CpuStage {
  CpuNest nest;
  CpuTiling tiling;
  /// The cycles on one core, apart from the first touch of each tensor.
  double cycles = 0;
  /// The fraction of the cycles that falls to the busiest core.
  double share = 1;
};

/// Returns the best tiling that agrees with the settings, for so many cores. Throws `OptionsError`.
CpuStage tile_for_cpu(CpuNest nest, const CpuSetting& setting, const KernelSettings& settings, int cores);

struct CpuSchedule {
  Group group;
  std::vector<CpuStage> stages;
  std::int64_t lanes = 1;
  ExprMap<std::int64_t> tiles;
  std::map<int, Layout> kept;
  /// Whether the work is too short to start threads for.
  bool serial = false;
};

kernel::Kernel emit_for_cpu(std::string name, const CpuSchedule& schedule, const Context& context);

}  // namespace tc::map
