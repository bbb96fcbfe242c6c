#pragma once

#include "tc/kernel/kernel.h"
#include "tc/map/common/context.h"
#include "tc/map/common/cost.h"
#include "tc/map/common/search.h"
#include "tc/map/recurrence/linear.h"

namespace tc::map {

/// Thread `((set * segments + segment) * columns + column) * team() + member` of a block. Sets and columns have
/// different points of the shared axes, segments have different steps of a scan, and members have different boxes of
/// the states.
struct RecurrenceLayout {
  std::int64_t sets = 1, segments = 1, columns = 1;
  /// The members along each axis of the states.
  std::vector<std::int64_t> members;
  /// A thread has `width` neighbouring points, and in each tile of steps, `repeats` runs of `run` steps.
  std::int64_t width = 1, repeats = 1, run = 1;
  /// The blocks that share a scan's tiles.
  std::int64_t cooperative_blocks = 1;
  /// Whether a tile's loads are issued while the tile before it is worked on.
  bool prefetches = false;

  std::int64_t team() const;
  std::int64_t threads() const { return sets * segments * columns * team(); }
  bool scans() const { return segments > 1; }
  std::int64_t segments_in_warp() const {
    return std::clamp<std::int64_t>(kWarpSize / (columns * team()), 1, segments);
  }
  std::int64_t tile() const { return segments * repeats * run; }
  /// A thread's points along each axis of the states, and in all.
  std::vector<std::int64_t> box(const Recurrence& recurrence) const;
  std::int64_t box_points(const Recurrence& recurrence) const;
  /// The sizes along the shared axes, with `width` points counted as one.
  std::vector<Extent> counts(const Recurrence& recurrence) const;
  Extent blocks(const Recurrence& recurrence) const;
  /// Whether each member runs a step behind the one before it, which makes a wavefront.
  bool lags(const Recurrence& recurrence) const { return recurrence.is_ordered() && team() > 1; }
};

/// A recurrence, with what every layout needs to know about it.
struct RecurrenceModel {
  RecurrenceModel(Recurrence own, const Context& context);

  /// An access to memory in the body: how many bytes it moves along the loop, the last shared axis and the states'
  /// axes.
  struct Stream {
    double along_time = 0, along_points = 0;
    std::vector<double> along_axes;
    int bytes = 4;
    bool writes = false;
  };

  Recurrence recurrence;
  std::optional<LinearRecurrence> linear;
  std::vector<Stream> streams;
  double trips = 1, memory_bytes = 0, map_values = 0;
  /// The instructions of a step: for each point of the states' axes, and apart from those. Also those of the first that
  /// are special functions, and those that reduce along the axes.
  double work_per_point = 0, work_once = 0, special_functions = 0, reductions = 0;
  /// How far any read reaches along each axis, backwards and forwards.
  std::vector<std::array<std::int64_t, 2>> reach;

  Fault fault_of(const RecurrenceLayout& layout, const Context& context) const;
  Demand demand_of(const RecurrenceLayout& layout, const Target& target) const;
};

/// The global memory through which cooperative blocks exchange their maps: a tensor for each row, and the counters.
struct ScanExchange {
  std::vector<int> rows;
  int counters = -1;
  /// The counters for each set of blocks.
  Extent rounds;
};

kernel::Kernel emit_recurrence(std::string name, const RecurrenceModel& model, const RecurrenceLayout& layout,
                               const ScanExchange& exchange, const Context& context, const KernelSettings& settings);

}  // namespace tc::map
