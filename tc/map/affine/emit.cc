#include <fmt/core.h>

#include <numeric>

#include "tc/base/error.h"
#include "tc/map/affine/scatter_copy.h"
#include "tc/map/affine/schedule.h"
#include "tc/map/affine/staging.h"
#include "tc/map/emit/accumulators.h"
#include "tc/map/emit/variable_ranges.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

constexpr kernel::Extents kMostBlocks{0x7fffffff, 65535, 65535};
constexpr std::int64_t kMostThreadsInZ = 64;

using Body = std::function<void(std::span<const Expr>)>;

/// Each of `points` with `axis` at `base` plus each of `offsets`, which run fastest.
std::vector<Point> extended(std::span<const Point> points, const Expr& axis, const Expr& base,
                            std::span<const std::int64_t> offsets, bool may_overhang) {
  std::vector<Point> result;
  for (const Point& point : points) {
    for (const std::int64_t offset : offsets) {
      Point& next = result.emplace_back(point);
      const Expr value = base + offset;
      next.axes.emplace(axis, value);
      if (may_overhang) next.valid = both(next.valid, less(value, extent_of(axis)));
    }
  }
  return result;
}

std::vector<std::int64_t> offsets_of(std::int64_t run, std::int64_t repeats = 1, std::int64_t pitch = 0) {
  std::vector<std::int64_t> offsets;
  for (std::int64_t i = 0; i < run * repeats; ++i) offsets.push_back(i / run * pitch + i % run);
  return offsets;
}

/// Emits one stage for one tile of the shared loops.
class StageEmitter {
 public:
  StageEmitter(Emitter& emitter, const Context& context, const AffineSchedule& schedule, std::size_t stage,
               const std::map<int, Array>& passed)
      : emitter_(emitter),
        builder_(emitter.builder()),
        context_(context),
        schedule_(schedule),
        stage_(schedule.group.stages[stage]),
        model_(schedule.models[stage]),
        tiling_(schedule.tilings[stage]),
        passed_(passed),
        active_(less(builder_.thread_number(), tiling_.threads())) {}

  /// Returns whether it leaves staged operands that threads may still be reading.
  bool emit(const ExprMap<Expr>& tile_origins) {
    emitter_.comment(stage_);
    std::vector<Extent> passes;
    std::int64_t count = 1;
    for (const Tiling::Parallel& cut : tiling_.parallel) {
      const std::size_t loop = passes.size();
      const bool is_tiled = tile_origins.contains(model_.band.loops[loop]);
      count *=
          passes.emplace_back(is_tiled ? cut.passes : min(ceil_div(model_.extent(loop), cut.pass_extent()), cut.passes))
              .bound();
    }
    const std::int64_t top = builder_.shared_top();
    for_each_pass(passes, {}, [&](std::span<const Expr> pass) {
      std::vector<Expr> origins;
      for (std::size_t loop = 0; loop < pass.size(); ++loop) {
        const auto shared = tile_origins.find(model_.band.loops[loop]);
        origins.push_back(pass[loop] * tiling_.parallel[loop].pass_extent() +
                          (shared == tile_origins.end() ? make_index(0) : shared->second));
      }
      emit_pass(origins);
      if (count > 1 && builder_.shared_top() > top) builder_.barrier();
    });
    const bool staged = builder_.shared_top() > top;
    builder_.set_shared_top(top);
    return staged && count == 1;
  }

 private:
  void for_each_pass(std::span<const Extent> passes, const std::vector<Expr>& outer, const Body& body) {
    if (outer.size() == passes.size()) return body(outer);
    builder_.loop(model_.band.loops[outer.size()]->name, passes[outer.size()], [&](const Expr& pass) {
      for_each_pass(passes, joined(outer, {&pass, 1}), body);
    });
  }

  std::vector<Point> points_from(std::span<const Expr> origins) const {
    std::vector<std::int64_t> threads;
    for (const Tiling::Parallel& cut : tiling_.parallel) threads.push_back(cut.threads);
    const std::vector<Expr> thread = coordinates_of(builder_.thread_number() % tiling_.threads(), threads);
    std::vector<Point> points{{{}, make_bool(true)}};
    for (std::size_t loop = 0; loop < origins.size(); ++loop) {
      const Tiling::Parallel& cut = tiling_.parallel[loop];
      points = extended(points, model_.band.loops[loop], origins[loop] + thread[loop] * cut.run,
                        offsets_of(cut.run, cut.repeats, cut.threads * cut.run), true);
    }
    return points;
  }

  void emit_pass(std::span<const Expr> origins) {
    const std::vector<Point> points = points_from(origins);
    Stager stager(emitter_, context_, model_, tiling_, origins, schedule_.settings.unroll_copy_shared.value_or(true));
    if (stage_.reductions.empty()) {
      const std::vector<Definition> pointwise = stager.redirected(stage_.pointwise);
      return stager.for_each_k_tile(
          [&](std::span<const Expr>) { builder_.when(active_, [&] { finish(pointwise, points); }); });
    }
    Accumulators accumulators(emitter_, stager.redirected(stage_.reductions), points, most_points_of(stage_.reduced));
    stager.for_each_k_tile([&](std::span<const Expr> k_tile) {
      builder_.when(active_, [&] { reduce(accumulators, points, k_tile, 0, {{{}, make_bool(true)}}); });
    });
    builder_.when(active_, [&] {
      const std::vector<std::vector<Expr>> totals = accumulators.finish();
      for (std::size_t r = 0; r < totals.size(); ++r) emitter_.remember(stage_.reductions[r], points, totals[r]);
      finish(stage_.pointwise, points);
    });
  }

  /// The reduced loops from number `depth` on. No step is masked: a short last K tile makes fewer iterations.
  void reduce(Accumulators& accumulators, std::span<const Point> points, std::span<const Expr> k_tile,
              std::size_t depth, const std::vector<Point>& steps) {
    if (depth == k_tile.size()) {
      accumulators.add(steps);
      return accumulators.carry_if_due(std::ssize(steps));
    }
    const Expr& axis = model_.band.loops[model_.parallel() + depth];
    const auto [length, unrolled] = tiling_.reduced[depth];
    const Expr origin = k_tile[depth] * length;
    const auto iteration = [&](const Expr& start, std::int64_t count) {
      reduce(accumulators, points, k_tile, depth + 1, extended(steps, axis, origin + start, offsets_of(count), false));
    };
    if (const LiveLoops::Loop* live = model_.live.find(axis)) {
      return for_each_range(emitter_, live->ranges, axis, all_pairs(steps, points), [&](const VariableRange& range) {
        const std::int64_t run = tiling_.reduced[depth].unrolled;
        const Expr rest = builder_.let("rest", range.begin + higher(range.end - range.begin, make_index(0)) / run * run,
                                       {0, extent_of(axis).bound()});
        builder_.loop(axis->name, range.begin, rest - (run - 1), run, [&](const Expr& i) { iteration(i, run); });
        if (run > 1) builder_.loop(axis->name, rest, range.end, 1, [&](const Expr& i) { iteration(i, 1); });
      });
    }
    const Extent extent = extent_of(axis);
    if (!extent.is_fixed()) {
      const Expr count =
          tiling_.staged ? simplified(Op::Min, {extent.expr() - origin, make_index(length)}) : extent.expr();
      const Expr iterations = count / unrolled;
      builder_.loop(axis->name, make_index(0), iterations, 1,
                    [&](const Expr& i) { iteration(i * unrolled, unrolled); });
      if (std::gcd(extent.divisor(), tiling_.staged ? length : 0) % unrolled == 0) return;
      const Expr done = simplified(Op::Max, {iterations, make_index(0)}) * unrolled;
      return builder_.loop(axis->name, done, count, 1, [&](const Expr& i) { iteration(i, 1); });
    }
    const std::int64_t last_length = (extent.fixed() - 1) % length + 1;
    const Expr is_last = negation(less(k_tile[depth], (extent.fixed() - 1) / length));
    const Expr iterations = select(is_last, make_index(last_length / unrolled), make_index(length / unrolled));
    builder_.loop(axis->name, make_index(0), iterations, 1, [&](const Expr& i) { iteration(i * unrolled, unrolled); });
    if (const std::int64_t rest = last_length % unrolled; rest > 0) {
      builder_.when(is_last, [&] { iteration(make_index(last_length - rest), rest); });
    }
  }

  void finish(std::span<const Definition> pointwise, std::span<const Point> points) {
    if (!pointwise.empty() && pointwise[0].scatter) {
      const auto copy = passed_.find(pointwise[0].tensor);
      return emitter_.scatter(pointwise[0], points, copy == passed_.end() ? nullptr : &copy->second);
    }
    emitter_.compute(pointwise, points);
    for (const Definition& definition : stage_.definitions()) write(definition, points);
  }

  void write(const Definition& definition, std::span<const Point> points) {
    const bool on_chip = schedule_.on_chip.contains(definition.tensor);
    if (schedule_.group.stored.contains(definition.tensor) || (passed_.contains(definition.tensor) && !on_chip)) {
      emitter_.write(definition, points, emitter_.memory().global(definition.tensor));
    }
    if (!on_chip) return;
    // Rows beyond the tensor's end are written too, because the next stage computes on them.
    const Array& array = passed_.at(definition.tensor);
    std::vector<Point> held(points.begin(), points.end());
    for (Point& point : held) point.valid = array.holds(Rewriter(point.axes)(definition.subscripts));
    emitter_.write(definition, held, array);
  }

  Emitter& emitter_;
  kernel::Builder& builder_;
  const Context& context_;
  const AffineSchedule& schedule_;
  const Stage& stage_;
  const StageModel& model_;
  const Tiling& tiling_;
  const std::map<int, Array>& passed_;
  /// False for the threads that only other stages need.
  Expr active_;
};

class GroupEmitter {
 public:
  GroupEmitter(std::string name, const AffineSchedule& schedule, const Context& context)
      : schedule_(schedule),
        context_(context),
        counts_(tile_counts(schedule)),
        by_dimension_(!schedule.settings.grid.empty()),
        grid_(grid()),
        builder_(std::move(name), grid_, block()),
        emitter_(builder_, schedule.group, context, schedule.settings) {}

  kernel::Kernel emit() && {
    builder_.when(emitter_.holds(schedule_.group.only_if), [&] {
      if (!schedule_.copies_scatter) return emit_tiles();
      with_scatter_copy(emitter_, scatter(), context_.tensors[scatter().tensor], [&](const Array& copy) {
        copies_[scatter().tensor] = copy;
        emit_tiles();
      });
    });
    return std::move(builder_).finish(schedule_.min_blocks);
  }

 private:
  const Definition& scatter() const { return schedule_.group.stages[0].pointwise[0]; }

  void emit_tiles() {
    if (by_dimension_) return for_each_tile({});
    const Extent total = product_of(counts_);
    if (total == grid_[0]) return emit_tile(coordinates_of(builder_.block_index(), counts_), false);
    builder_.loop("tile", builder_.block_index(), total.expr(), grid_[0].fixed(),
                  [&](const Expr& tile) { emit_tile(coordinates_of(tile, counts_), true); });
  }

  static std::vector<Extent> tile_counts(const AffineSchedule& schedule) {
    std::vector<Extent> counts = extents_of(schedule.loops);
    std::int64_t total = 1;
    for (std::size_t loop = 0; loop < counts.size(); ++loop) {
      counts[loop] = ceil_div(counts[loop], schedule.tiles[loop]);
      if (__builtin_mul_overflow(total, counts[loop].bound(), &total))
        throw Error("a statement has more than 2^63 points");
    }
    return counts;
  }

  /// A grid that varies has a block for each tile.
  kernel::Grid grid() const {
    const Extent total = product_of(counts_);
    if (schedule_.copies_scatter)
      return {std::min(total.bound(), blocks_for_scatter_copy(scatter(), schedule_.tilings[0].threads(), context_)), 1,
              1};
    if (!by_dimension_)
      return {total.bound() <= kMostBlocks[0] ? total : std::min(total.likely(), kMostBlocks[0]), 1, 1};
    kernel::Grid grid{1, 1, 1};
    for (std::size_t d = 0; d < std::min(schedule_.settings.grid.size(), counts_.size()); ++d) {
      grid[d] = std::min(schedule_.settings.grid[d], counts_[d].bound());
      if (grid[d].fixed() > kMostBlocks[d]) {
        throw OptionsError(fmt::format("the options ask for {} blocks along {}, but the limit is {}", grid[d].fixed(),
                                       "xyz"[d], kMostBlocks[d]));
      }
    }
    return grid;
  }

  kernel::Extents block() const {
    std::int64_t threads = 1;
    for (const Tiling& tiling : schedule_.tilings) threads = std::max(threads, tiling.threads());
    kernel::Extents block{1, 1, 1};
    const std::vector<Tiling::Parallel>& cuts = schedule_.tilings[0].parallel;
    for (std::size_t d = 0; d < std::min(schedule_.settings.block.size(), cuts.size()); ++d)
      block[d] = cuts[cuts.size() - 1 - d].threads;
    const bool as_asked = block[0] * block[1] * block[2] == threads && block[2] <= kMostThreadsInZ;
    return as_asked ? block : kernel::Extents{threads, 1, 1};
  }

  /// The outermost tile loops are dealt out to the grid's dimensions in turn; each block runs all of the others.
  void for_each_tile(const std::vector<Expr>& outer) {
    const int loop = static_cast<int>(outer.size());
    if (outer.size() == counts_.size())
      return emit_tile(outer, product_of(counts_).bound() > product_of(grid_).fixed());
    builder_.loop(schedule_.loops[loop]->name + "_tile", loop < 3 ? builder_.block_index(loop) : make_index(0),
                  counts_[loop].expr(), loop < 3 ? grid_[loop].fixed() : 1, [&](const Expr& tile) {
                    for_each_tile(joined(outer, {&tile, 1}));
                  });
  }

  void emit_tile(std::span<const Expr> tile, bool more_follow) {
    ExprMap<Expr> origins;
    for (std::size_t loop = 0; loop < tile.size(); ++loop)
      origins.emplace(schedule_.loops[loop], tile[loop] * schedule_.tiles[loop]);
    std::map<int, Array> passed = copies_;
    const std::set<int> crossing = schedule_.group.passed_between_stages();
    for (const Definition& definition : schedule_.group.definitions()) {
      const int tensor = definition.tensor;
      if (crossing.contains(tensor))
        passed[tensor] = schedule_.on_chip.contains(tensor)
                             ? emitter_.keep_tile(definition, tile_layout(definition, schedule_), origins)
                             : Array{};
    }
    // A barrier goes before a stage that depends on what was written since the last one, or that may reuse its space.
    std::set<int> unpublished;
    bool staged = false;
    for (std::size_t stage = 0; stage < schedule_.models.size(); ++stage) {
      const std::vector<Definition> definitions = schedule_.group.stages[stage].definitions();
      const auto depends = [&](const Definition& definition) {
        return std::ranges::any_of(definition.reads(),
                                   [&](const Expr& read) { return unpublished.contains(read->id); });
      };
      if (staged || std::ranges::any_of(definitions, depends)) {
        builder_.barrier();
        unpublished.clear();
      }
      staged = StageEmitter(emitter_, context_, schedule_, stage, passed).emit(origins);
      for (const Definition& definition : definitions) unpublished.insert(definition.tensor);
    }
    if (more_follow && (staged || !schedule_.on_chip.empty())) builder_.barrier();
  }

  const AffineSchedule& schedule_;
  const Context& context_;
  std::vector<Extent> counts_;
  /// Whether the settings state a grid. Otherwise all tiles are numbered along x.
  bool by_dimension_;
  kernel::Grid grid_;
  kernel::Builder builder_;
  Emitter emitter_;
  /// The block's own copy of what it scatters into, if it has one.
  std::map<int, Array> copies_;
};

}  // namespace

kernel::Kernel emit_affine(std::string name, const AffineSchedule& schedule, const Context& context) {
  return GroupEmitter(std::move(name), schedule, context).emit();
}

}  // namespace tc::map
