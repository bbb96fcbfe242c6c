#include "tc/map/affine/cost.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "tc/map/affine/staging.h"
#include "tc/map/emit/accumulators.h"

namespace tc::map {
namespace {

constexpr double kSharedLatency = 30;
/// An atomic occupies the second-level cache for as long as so many stores.
constexpr double kStoresInAtomic = 3;

/// One thread's accesses of one class, in one iteration.
struct Requests {
  double count = 0, elements = 0;
  WarpRequest warp;
};

class Estimator {
 public:
  Estimator(const StageModel& model, const Tiling& tiling, const Target& target)
      : model_(model), tiling_(tiling), in_thread_(thread_iterations(tiling)), in_k_tile_(k_tile_iterations(tiling)) {
    in_pass_ = in_k_tile_;
    for (std::size_t loop = 0; loop < model.extents.size(); ++loop) {
      const std::int64_t extent = model.extents[loop];
      if (loop < model.parallel()) {
        passes_ *= static_cast<double>(tiling.parallel[loop].passes);
        demand_.blocks *= static_cast<double>(ceil_div(extent, tiling.parallel[loop].tile()));
      } else {
        in_pass_[loop] = extent;
        steps_ *= static_cast<double>(extent);
        unrolled_ *= static_cast<double>(in_thread_[loop]);
        k_tiles_ *= static_cast<double>(ceil_div(extent, in_k_tile_[loop]));
        if (extent % in_thread_[loop] != 0) copies_of_body_ = 1.5;
      }
    }
    demand_.threads = static_cast<double>(tiling.threads());
    warps_ = std::ceil(demand_.threads / kWarpSize);
    depth_ = target.copies_asynchronously() ? std::min(static_cast<double>(tiling.depth), k_tiles_) : 1;
  }

  Demand run() && {
    const auto points = static_cast<double>(tiling_.points_per_thread());
    const double iterations = steps_ / unrolled_;
    Part body{.instructions = work_in_iteration() + (iterations > 1 ? 3 : 0)};
    Part rest{.instructions =
                  10 + 4 * static_cast<double>(model_.parallel()) + points * (model_.outer_work + model_.accumulators)};
    Part copy;
    for (const Access& access : model_.inner) {
      if (is_worth_staging(access, model_, tiling_)) {
        add_staged(access, body, copy);
      } else {
        add_direct(access, body, iterations);
      }
    }
    for (const Access& access : model_.outer) add_direct(access, rest, 1);

    const double k_tile_cycles = 1.5 * body.instructions * iterations / k_tiles_;
    const double exposed =
        depth_ == 1 ? kMemoryLatency + kBarrierLatency : std::max(0.0, kMemoryLatency / (depth_ - 1) - k_tile_cycles);
    if (copy.instructions > 0) {
      copy.instructions += 12;
      copy.waiting = kBarrierLatency + exposed + (depth_ == 1 ? 0 : kMemoryLatency / k_tiles_);
    }
    for (const auto& [part, times] : {std::pair(body, iterations), std::pair(copy, k_tiles_), std::pair(rest, 1.0)}) {
      demand_.instructions += passes_ * times * part.instructions;
      demand_.wavefronts += passes_ * times * part.wavefronts;
      demand_.waiting += passes_ * times * part.waiting;
    }
    demand_.code = body.instructions * copies_of_body_ + std::min(copy.instructions, 200.0) + rest.instructions;
    const double running = points * model_.accumulators * (steps_ > kLongestFloatSum ? 3 : 1);
    // The compiler keeps loads in flight as far as it has registers, and needs at least one step's.
    const double live = std::max(body.words / unrolled_ * 2, std::min(body.words, running + 32));
    demand_.registers = 16 + running + std::min(live, body.words) + std::min(copy.words, 24.0);
    // A block keeps its place until its requests have drained.
    demand_.waiting += 4 * demand_.written_lines + 0.5 * demand_.wavefronts;
    demand_.cache_bytes *= passes_;
    demand_.stalls = 0.12;
    demand_.rounds = passes_ * (copy.instructions > 0 ? k_tiles_ : iterations);
    return demand_;
  }

 private:
  /// One run of a piece of the kernel by one thread.
  struct Part {
    double instructions = 0, wavefronts = 0, waiting = 0, words = 0;
  };

  double work_in_iteration() const {
    const double instances = static_cast<double>(tiling_.points_per_thread()) * unrolled_;
    double work = instances * model_.inner_work;
    for (const auto& [mask, instructions] : model_.shared_work) {
      double distinct = 1;
      for (std::size_t loop = 0; loop < in_thread_.size(); ++loop) {
        const std::int64_t repeats = loop < model_.parallel() ? tiling_.parallel[loop].repeats : 1;
        if ((mask >> loop & 1) != 0) distinct *= static_cast<double>(in_thread_[loop] * repeats);
      }
      work -= (instances - distinct) * instructions;
    }
    return work;
  }

  /// Whether the loop takes more than one value across threads, blocks or iterations.
  bool varies(std::size_t loop) const { return in_thread_[loop] < model_.extents[loop]; }

  Requests requests_of(const Access& access, std::span<const double> steps, std::int64_t most_lanes,
                       bool shared) const {
    std::int64_t lanes = most_lanes;
    double repeats = 1;
    for (std::size_t loop = 0; loop < steps.size(); ++loop) {
      if (varies(loop))
        lanes = std::gcd(lanes, static_cast<std::int64_t>(steps[loop] * static_cast<double>(in_thread_[loop])));
      if (loop < model_.parallel() && access.uses[loop]) repeats *= static_cast<double>(tiling_.parallel[loop].repeats);
    }
    const Footprint own = footprint_of(access, in_thread_);
    while (lanes > 1 && static_cast<double>(lanes) >= 2 * own.stretch) lanes /= 2;
    const auto width = static_cast<double>(lanes);
    const auto lead = static_cast<double>(access.offset % lanes);
    double per_stretch = std::ceil((own.stretch + lead) / width);
    if ((shared || access.is_write) && lanes > 2 && std::fmod(own.stretch, width) + lead != 0) per_stretch += 0.5;
    Requests requests{repeats * own.elements / own.per_stretch * std::min(per_stretch, own.per_stretch),
                      repeats * own.elements};
    add_warp_effects(requests, access.bytes, steps, lanes * access.bytes, shared);
    return requests;
  }

  void add_warp_effects(Requests& requests, int bytes, std::span<const double> steps, std::int64_t vector_bytes,
                        bool shared) const {
    LaneOffsets offsets{};
    std::int64_t period = 1;
    for (std::size_t loop = model_.parallel(); loop-- > 0 && period < kWarpSize;) {
      const Tiling::Parallel& cut = tiling_.parallel[loop];
      if (cut.threads == 1) continue;
      const double step = std::abs(steps[loop]) * static_cast<double>(cut.run * bytes);
      for (int lane = 0; lane < kWarpSize && step != 0; ++lane) {
        offsets[lane] +=
            static_cast<std::int64_t>(step * (lane / static_cast<int>(period) % static_cast<int>(cut.threads)));
      }
      period *= cut.threads;
    }
    requests.warp = cost_of_request(offsets, vector_bytes, shared);
  }

  void add_traffic(const Access& access, std::span<const std::int64_t> iterations, double times) {
    const Footprint in_block = footprint_of(access, iterations);
    if (!access.is_write) demand_.cache_bytes += times * in_block.sector_bytes(access);
    demand_.memory_bytes += compulsory_bytes(access, model_.extents) * locality_penalty(access, in_block);
  }

  void add_direct(const Access& access, Part& part, double times) {
    const bool on_chip = !access.is_write && model_.internal.contains(access.tensor());
    Requests requests = requests_of(access, access.steps, access.most_lanes, on_chip);
    // Points whose subscripts are computed share no load, even where those turn out equal.
    const auto is_computed = [](const Expr& subscript) { return !subscript->has_reads && !is_affine(subscript); };
    if (std::ranges::any_of(access.sites[0]->operands, is_computed)) {
      requests.count = real(std::ssize(access.sites) * tiling_.points_per_thread()) * unrolled_;
      requests.elements = 2 * requests.count;
    }
    part.instructions += requests.count * (access.is_regular ? 1.5 : 5) + 2;
    part.wavefronts += requests.count * requests.warp.wavefronts;
    const double fresh =
        access.is_write ? 1 : footprint_of(access, in_pass_).elements / (times * demand_.threads * requests.elements);
    // Only along a row can the lanes share the sectors of their atomics.
    const bool has_rows = std::ranges::count(access.steps, 1.0) > 0;
    const double weight = access.is_scalar_atomic && has_rows ? kStoresInAtomic : std::min(1.0, fresh);
    if (!on_chip)
      add_requests(demand_, requests.warp, passes_ * times * warps_ * requests.count * weight, access.is_write);
    if (!access.is_write) {
      part.words += std::max(requests.count, requests.elements * access.bytes / 4);
      const double latency = on_chip ? kSharedLatency : access.is_regular ? kMemoryLatency : 2 * kMemoryLatency;
      part.waiting = std::max(part.waiting, latency * std::max(1.0, part.words / 96));
    }
    if (!on_chip) add_traffic(access, in_pass_, 1);
  }

  void add_staged(const Access& access, Part& body, Part& copy) {
    std::vector<BoxSide> sides;
    for (const Access::Dimension& dimension : access.dimensions) {
      sides.push_back({dimension.size, dimension.stride, static_cast<std::int64_t>(span_of(dimension, in_k_tile_))});
    }
    const BoxLayout layout = lay_out_box(sides, access.bytes);
    std::vector<double> steps(in_k_tile_.size());
    std::int64_t lanes = sides[0].stride == 1 ? std::gcd(access.most_lanes, access.offset) : 1;
    for (std::size_t side = 0; side < sides.size(); ++side) {
      if (side + 1 >= layout.row_sides)
        lanes = std::gcd(lanes, sides[side].stride * (side < layout.row_sides ? sides[side].size : 1));
      for (std::size_t loop = 0; loop < steps.size(); ++loop) {
        const double slope = access.dimensions[side].slopes[loop];
        if (in_thread_[loop] < in_k_tile_[loop]) steps[loop] += slope * static_cast<double>(layout.strides[side]);
        if (side < layout.row_sides && in_k_tile_[loop] < model_.extents[loop]) {
          lanes = std::gcd(
              lanes, static_cast<std::int64_t>(slope * static_cast<double>(in_k_tile_[loop] * sides[side].stride)));
        }
      }
    }
    const Requests requests = requests_of(access, steps, kVectorBytes / access.bytes, true);
    body.instructions += requests.count;
    body.wavefronts += requests.count * requests.warp.wavefronts;
    body.words += std::max(requests.count, requests.elements * access.bytes / 4);
    body.waiting = std::max(body.waiting, kSharedLatency);

    const double rounds =
        std::ceil(static_cast<double>(layout.rows * ceil_div(layout.row_length, lanes)) / demand_.threads);
    const double warp_bytes = static_cast<double>(kWarpSize * lanes * access.bytes);
    const double lines = warp_bytes / static_cast<double>(std::min(kLineBytes, layout.row_length * access.bytes));
    copy.instructions +=
        rounds * (rounds > 16 ? 24 : 8) +
        (std::has_single_bit(static_cast<std::uint64_t>(layout.row_length)) ? 0 : rounds * 12 / std::sqrt(k_tiles_));
    copy.wavefronts += rounds * (std::max(1.0, warp_bytes / kLineBytes) + lines);
    copy.words += 2 * rounds;
    demand_.shared_bytes += depth_ * static_cast<double>(layout.elements * access.bytes);
    add_traffic(access, in_k_tile_, k_tiles_);
  }

  const StageModel& model_;
  const Tiling& tiling_;
  /// For each loop, its iterations in a thread's iteration, in a block's K tile, and in a block's pass.
  std::vector<std::int64_t> in_thread_, in_k_tile_, in_pass_;
  double passes_ = 1, steps_ = 1, unrolled_ = 1, k_tiles_ = 1, copies_of_body_ = 1, warps_ = 1, depth_ = 1;
  Demand demand_;
};

}  // namespace

Demand demand_of(const StageModel& model, const Tiling& tiling, const Target& target) {
  return Estimator(model, tiling, target).run();
}

}  // namespace tc::map
