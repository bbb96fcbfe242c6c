#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tc/base/error.h"
#include "tc/map/cpu/cost.h"

namespace tc::map {
namespace {

using Cut = CpuTiling::Cut;
using Site = CpuNest::Site;

constexpr std::int64_t kMostPoints = 256;
/// These bound the instructions in a kernel's code, and so the time to compile it.
constexpr double kMostInKLoop = 340, kMostInEpilogue = 500;
/// For the same reason, a stated register tile may access at most this many elements lane by lane.
constexpr std::int64_t kMostSingleAccesses = 4096;
constexpr double kAssumedReuse = 32;
/// A K tile has the first length if operands are used again, the second if each K step starts a stream of its own, and
/// for accuracy's sake never more than the third.
constexpr std::int64_t kReusedTileK = 384, kStreams = 8, kLargestTileK = 4096;
/// The cycles to start a tile, and the fraction of a tile for which the other cores wait when one falls behind.
constexpr double kCyclesForTile = 400, kStraggling = 0.08;
constexpr std::int64_t kSideOfTransposedTile = 128;

/// Sets the iterations in a tile to at most that many, and as evenly as so many tiles allow.
void set_tile(Cut& cut, std::int64_t iterations) {
  cut.per_tile = ceil_div(cut.count, ceil_div(cut.count, std::clamp<std::int64_t>(iterations, 1, cut.count)));
}

class Tiler {
 public:
  Tiler(const CpuNest& nest, const CpuSetting& setting, const KernelSettings& settings, int cores)
      : nest_(nest), target_(setting.context.target), lanes_(setting.lanes), settings_(settings), cores_(cores) {}

  /// The loops that may run across the lanes.
  std::vector<std::optional<std::size_t>> vector_loops() const {
    std::vector<std::optional<std::size_t>> loops{std::nullopt};
    for (std::size_t loop = 0; loop < nest_.size(); ++loop) {
      const bool is_reduced = loop >= nest_.parallel;
      if (nest_.extents[loop] == 1 || has(nest_.with_own_ranges, loop) ||
          settings_.mapper == (is_reduced ? MapperKind::Affine : MapperKind::Reduction))
        continue;
      if (settings_.threads.empty()) loops.emplace_back(loop);
      if (loop < settings_.threads.size() && settings_.threads[loop] > 1) loops = {loop};
    }
    if (settings_.mapper == MapperKind::Reduction && loops.size() > 1) loops.erase(loops.begin());
    return loops;
  }

  CpuStage tile(std::optional<std::size_t> vector_loop) {
    tiling_ = {.cuts = std::vector<Cut>(nest_.size()), .vector_loop = vector_loop};
    if (vector_loop) tiling_.cuts[*vector_loop].lanes = lanes_;
    order_loops();
    choose_register_tile();
    choose_k_tiles();
    for (const std::size_t loop : tiling_.order) {
      if (has(nest_.with_own_ranges, loop)) tiling_.cuts[loop].per_tile = 1;
    }
    if (settings_.tile.empty()) {
      fit_caches();
      share_among_cores();
    } else {
      take_stated_tiles();
    }
    return {{}, tiling_, cycles(), share()};
  }

 private:
  double cycles() const { return instruction_cycles(nest_, tiling_, target_) + refetch_cycles(nest_, tiling_); }

  double share() const {
    double part = std::ceil(tiling_.tiles(0, nest_.parallel) / cores_);
    for (const std::size_t loop : tiling_.order)
      part *= static_cast<double>(tiling_.cuts[loop].per_tile) / static_cast<double>(tiling_.cuts[loop].count);
    return std::min(part, 1.0);
  }

  /// Whether a large tensor is contiguous along a loop that does not run across the lanes.
  bool is_transposed(std::size_t loop) const {
    return nest_.stage.reductions.empty() && loop != tiling_.vector_loop &&
           std::ranges::any_of(nest_.sites, [&](const Site& site) {
             return site.steps[loop] == 1 && (~site.loops & nest_.parallel_loops()) == 0;
           });
  }

  void order_loops() {
    tiling_.order.resize(nest_.parallel);
    std::iota(tiling_.order.begin(), tiling_.order.end(), 0);
    std::ranges::stable_sort(tiling_.order, {}, [&](std::size_t loop) {
      return loop == tiling_.vector_loop ? 2 : is_transposed(loop) ? 1 : 0;
    });
  }

  void set_points(std::size_t loop, std::int64_t points) {
    Cut& cut = tiling_.cuts[loop];
    cut.points = std::clamp<std::int64_t>(points, 1, ceil_div(nest_.extents[loop], cut.lanes));
    if (loop >= nest_.parallel && cut.lanes == 1 && nest_.exact_extents[loop].is_fixed())
      cut.points = largest_divisor(nest_.exact_extents[loop].fixed(), cut.points);
    cut.per_tile = cut.count = ceil_div(nest_.extents[loop], cut.span());
  }

  /// Unrolls short loops whole and a long innermost loop a little, for a register tile of so many points. Of the loops
  /// over a window whose loads that tile would share, it unrolls only the one that `slides`.
  void unroll_k_loops(std::int64_t points, std::optional<std::size_t> slides) {
    const double work = static_cast<double>(points) * std::max(nest_.instructions(true), 1.0);
    std::int64_t left = settings_.unroll.value_or(static_cast<std::int64_t>(kMostInKLoop / work));
    left = std::min({left, 4 * kMostPoints / points, static_cast<std::int64_t>(4 * kMostInKLoop / work)});
    const auto unroll = [&](std::size_t loop, bool may) {
      if (loop == tiling_.vector_loop || loop < settings_.thread_tile.size()) return;
      const bool is_short = nest_.extents[loop] <= 9;
      const std::int64_t partly = settings_.unroll ? left : loop + 1 == nest_.size() && !is_short ? 2 : 1;
      set_points(loop, !may ? 1 : is_short && nest_.extents[loop] <= left ? left : std::min(left, partly));
      left /= tiling_.cuts[loop].points;
    };
    if (slides) unroll(*slides, true);
    for (std::size_t loop = nest_.size(); loop-- > nest_.parallel;) {
      if (loop != slides) unroll(loop, !window_of(nest_, tiling_, loop));
    }
  }

  /// Packs each operand for which that pays, and returns the cycles.
  double choose_packing() {
    tiling_.packed = 0;
    double least = instruction_cycles(nest_, tiling_, target_, kAssumedReuse);
    if (tiling_.vector_loop >= nest_.parallel || settings_.pack_operands == false) return least;
    for (std::size_t operand = 0; operand < nest_.operands.size(); ++operand) {
      tiling_.packed ^= 1U << operand;
      const double with = instruction_cycles(nest_, tiling_, target_, kAssumedReuse);
      if (with < least || settings_.pack_operands == true) {
        least = with;
      } else {
        tiling_.packed ^= 1U << operand;
      }
    }
    return least;
  }

  /// The parallel loops that double the text with code for what their register tiles leave.
  std::int64_t tails() const {
    return std::ranges::count_if(tiling_.order, [&](std::size_t loop) {
      return nest_.exact && nest_.extents[loop] % tiling_.cuts[loop].span() != 0;
    });
  }

  /// Returns how many elements one point accesses lane by lane, because they lie apart along the lanes.
  std::int64_t single_accesses() const {
    const std::optional<std::size_t> loop = tiling_.vector_loop;
    return lanes_ * std::ranges::count_if(nest_.sites, [&](const Site& site) {
             return loop && has(site.loops, *loop) && site.lane_strides[*loop] != 1;
           });
  }

  void choose_register_tile() {
    std::int64_t points = 1;
    for (std::size_t loop = 0; loop < nest_.size(); ++loop) {
      const bool is_stated = loop < settings_.thread_tile.size();
      set_points(loop, is_stated ? std::min(settings_.thread_tile[loop], 4 * kMostPoints) : 1);
      points *= tiling_.cuts[loop].points;
      if (points > (loop < nest_.parallel ? 1 : 4) * kMostPoints) {
        throw OptionsError(
            fmt::format("the thread tile has more than the {} points that a thread can hold", kMostPoints));
      }
    }
    if (points > 1 && !settings_.threads.empty() && points * single_accesses() > kMostSingleAccesses) {
      throw OptionsError(
          fmt::format("the thread tile accesses more than {} elements lane by lane, which would take "
                      "too long to compile",
                      kMostSingleAccesses));
    }
    // Of the others, only the innermost loops of a reduction are worth a search.
    std::vector<std::size_t> open;
    if (settings_.thread_tile.empty() && tiling_.vector_loop) open.push_back(*tiling_.vector_loop);
    for (std::size_t loop = nest_.parallel; loop-- > 0 && settings_.thread_tile.empty() && open.size() < 4;) {
      if (!nest_.stage.reductions.empty() && loop != tiling_.vector_loop && nest_.extents[loop] > 1 &&
          !has(nest_.with_own_ranges, loop))
        open.push_back(loop);
    }
    CpuTiling best;
    double least = INFINITY;
    search(open, points, [&](std::int64_t count) {
      const auto consider = [&](std::optional<std::size_t> slides) {
        unroll_k_loops(count, slides);
        const double time = choose_packing() * (1 + 0.002 * static_cast<double>(count << tails()));
        if (time < least) std::tie(best, least) = std::tie(tiling_, time);
      };
      consider(std::nullopt);
      for (std::size_t loop = nest_.parallel; loop < nest_.size(); ++loop) {
        if (window_of(nest_, tiling_, loop)) consider(loop);
      }
    });
    tiling_ = std::move(best);
  }

  void search(std::span<const std::size_t> open, std::int64_t points, const std::function<void(std::int64_t)>& visit) {
    if (open.empty()) return visit(points);
    const std::size_t loop = open[0];
    const double most = std::min(
        {nest_.stage.reductions.empty() ? 4.0 : target_.vector_registers - 2.0,
         kMostInKLoop / std::max(1.0, nest_.instructions(true)),
         (nest_.stage.reductions.empty() ? 0.2 : 1) * kMostInEpilogue / std::max(1.0, nest_.instructions(false))});
    std::int64_t extent = nest_.extents[loop];
    if (loop < settings_.tile.size() && settings_.tile[loop] > 0) extent = std::min(extent, settings_.tile[loop]);
    for (const std::int64_t own : {1, 2, 3, 4, 5, 6, 7, 8, 12}) {
      if (own > 1 && (static_cast<double>(own * points) > most || own > ceil_div(extent, tiling_.cuts[loop].lanes)))
        break;
      set_points(loop, own);
      search(open.subspan(1), own * points, visit);
    }
  }

  /// Whether a loop with several register tiles goes over the same elements of a term again.
  bool is_reused(LoopSet loops) const {
    return std::ranges::any_of(tiling_.order,
                               [&](std::size_t loop) { return !has(loops, loop) && tiling_.cuts[loop].count > 1; });
  }

  std::int64_t k_tile_length() const {
    const std::optional<std::size_t> vector = tiling_.vector_loop;
    if (vector >= nest_.parallel) return kLargestTileK;
    bool reuses = tiling_.packed != 0;
    for (const Site& site : nest_.sites) {
      if (!site.in_terms || !vector || !has(site.loops, *vector) || (site.loops & ~nest_.parallel_loops()) == 0)
        continue;
      if (is_reused(site.loops)) {
        reuses = true;
      } else if (!tiling_.packs(site.operand) && tiling_.cuts[*vector].count > 1 &&
                 has(site.linear, nest_.size() - 1) && site.steps.back() * site.bytes >= 512) {
        return kStreams;
      }
    }
    return reuses ? kReusedTileK : kLargestTileK;
  }

  void choose_k_tiles() {
    std::int64_t left = k_tile_length(), most = kLargestTileK;
    for (std::size_t loop = nest_.size(); loop-- > nest_.parallel;) {
      Cut& cut = tiling_.cuts[loop];
      // Along the vectors, each point has a sum of its own.
      const std::int64_t steps = cut.lanes > 1 ? 1 : cut.points;
      const bool is_stated = loop < settings_.tile.size() && settings_.tile[loop] > 0;
      const std::int64_t iterations =
          std::min(most / steps, is_stated ? ceil_div(settings_.tile[loop], cut.span()) : left / steps);
      set_tile(cut, iterations);
      // A variable range may lie anywhere in its loop.
      if (nest_.live.find(nest_.axes[loop]))
        cut.per_tile = std::clamp<std::int64_t>(iterations, 1, ceil_div(nest_.exact_extents[loop].bound(), cut.span()));
      left /= cut.per_tile * steps;
      most /= cut.per_tile * steps;
    }
  }

  bool can_halve(std::size_t loop) const { return has(nest_.divisible, loop) && tiling_.cuts[loop].per_tile > 1; }
  void halve(std::size_t loop) { set_tile(tiling_.cuts[loop], ceil_div(tiling_.cuts[loop].per_tile, 2)); }

  /// Halves the outermost of `loops` until `bytes` are within the limit.
  void shrink(LoopSet loops, double limit, const std::function<double()>& bytes) {
    for (const std::size_t loop : tiling_.order) {
      while (has(loops, loop) && can_halve(loop) && bytes() > limit) halve(loop);
    }
  }

  void fit_caches() {
    const auto cache = static_cast<double>(target_.shared_per_processor);
    const auto limit_for = [&](LoopSet loops) {
      // What the innermost loop lacks is used again at once, and only has to have room somewhere.
      return !tiling_.order.empty() && has(loops, tiling_.order.back()) ? cache * 0.55 : cache * 1.5;
    };
    LoopSet batch = tiling_.packed == 0 ? 0 : ~LoopSet{0};
    for (const CpuNest::Operand& operand : nest_.operands) batch &= operand.loops;
    if (nest_.operands.size() > 1) shrink(batch, 0, [] { return 1; });
    for (int i = 0; i < std::ssize(nest_.operands); ++i) {
      const CpuNest::Operand& operand = nest_.operands[i];
      if (tiling_.packs(i))
        shrink(operand.loops, limit_for(operand.loops), [&] { return packed_bytes(operand, tiling_); });
    }
    for (const Site& site : nest_.sites) {
      if (site.in_terms && !tiling_.packs(site.operand) && is_reused(site.loops) &&
          has(site.loops, tiling_.order.back()))
        shrink(site.loops, limit_for(site.loops), [&] { return footprint(site, tiling_); });
    }
    shrink(~LoopSet{0}, cache * 2, [&] { return carried_bytes(nest_, tiling_); });
    if (std::ranges::none_of(tiling_.order, [&](std::size_t loop) { return is_transposed(loop); })) return;
    for (const std::size_t loop : tiling_.order) {
      if (has(nest_.divisible, loop) && (is_transposed(loop) || loop == tiling_.vector_loop))
        set_tile(tiling_.cuts[loop], kSideOfTransposedTile / tiling_.cuts[loop].span());
    }
  }

  /// Halves tiles where that costs least, until the cores have nearly equal work, in pieces that others can take over.
  void share_among_cores() {
    if (cores_ == 1) return;
    const auto part = [&] { return share() + kStraggling / tiling_.tiles(0, nest_.parallel); };
    const auto time = [&] { return (cycles() + kCyclesForTile * tiling_.tiles(0, nest_.parallel)) * part(); };
    CpuTiling best = tiling_;
    double least = time();
    while (part() * cores_ > 1.02 && tiling_.tiles(0, nest_.parallel) < 64.0 * cores_) {
      std::optional<std::size_t> chosen;
      double least_work = INFINITY;

      for (const std::size_t loop : tiling_.order) {
        if (!can_halve(loop)) continue;
        const Cut before = tiling_.cuts[loop];
        halve(loop);
        if (const double work = cycles(); work < 0.98 * least_work) std::tie(chosen, least_work) = std::tie(loop, work);
        tiling_.cuts[loop] = before;
      }
      if (!chosen) break;
      halve(*chosen);
      if (const double now = time(); now < least) std::tie(best, least) = std::tie(tiling_, now);
    }
    tiling_ = std::move(best);
  }

  void take_stated_tiles() {
    for (std::size_t loop = 0; loop < std::min(nest_.parallel, settings_.tile.size()); ++loop) {
      Cut& cut = tiling_.cuts[loop];
      if (has(nest_.divisible, loop) && settings_.tile[loop] > 0)
        cut.per_tile = std::min(cut.count, ceil_div(settings_.tile[loop], cut.span()));
    }
    // Half of the scratch memory is for the results of other stages.
    const double room = static_cast<double>(target_.max_shared_per_block) / 2;
    shrink(~LoopSet{0}, room / 2, [&] { return carried_bytes(nest_, tiling_); });
    double left = room / 2;
    for (int i = 0; i < std::ssize(nest_.operands); ++i) {
      if (!tiling_.packs(i)) continue;
      left -= packed_bytes(nest_.operands[i], tiling_);
      if (left < 0) tiling_.packed ^= 1U << i;
    }
  }

  const CpuNest& nest_;
  const Target& target_;
  std::int64_t lanes_;
  const KernelSettings& settings_;
  int cores_;
  CpuTiling tiling_;
};

}  // namespace

CpuStage tile_for_cpu(CpuNest nest, const CpuSetting& setting, const KernelSettings& settings, int cores) {
  Tiler tiler(nest, setting, settings, cores);
  std::optional<CpuStage> best;
  for (const std::optional<std::size_t> loop : tiler.vector_loops()) {
    CpuStage stage = tiler.tile(loop);
    if (!best || stage.cycles * stage.share <= best->cycles * best->share) best = std::move(stage);
  }
  ensure(best.has_value(), "a nest has no tiling");
  best->nest = std::move(nest);
  return std::move(*best);
}

}  // namespace tc::map
