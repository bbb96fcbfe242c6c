#include <numeric>
#include <utility>

#include "tc/group/expressions.h"
#include "tc/map/cpu/cost.h"
#include "tc/map/emit/variable_ranges.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

constexpr std::int64_t kCacheLine = 64;

Expr smaller(const Expr& a, const Extent& b) { return simplified(Op::Min, {a, b.expr()}); }

/// How many runs of `span()` elements make a loop, and how many of them make a tile.
Extent runs_of(const CpuStage& stage, std::size_t loop) {
  return ceil_div(stage.nest.exact_extents[loop], stage.tiling.cuts[loop].span());
}

std::int64_t runs_in_tile(const CpuStage& stage, std::size_t loop) {
  return has(stage.nest.divisible, loop) ? stage.tiling.cuts[loop].per_tile : runs_of(stage, loop).bound();
}

std::vector<Extent> tiles_along(const CpuStage& stage, std::span<const std::size_t> loops) {
  std::vector<Extent> counts;
  for (const std::size_t loop : loops) counts.push_back(ceil_div(runs_of(stage, loop), runs_in_tile(stage, loop)));
  return counts;
}

/// Whether a term is better added by an FMA with the factor 1, which gives the same bits: cores with ports of their own
/// for additions would else leave those for products idle.
bool adds_by_fma(const Expr& term, const Target& target) {
  if (target.instructions == InstructionSet::Portable || !is_floating(term->type) || term->op == Op::Multiply)
    return false;
  bool adds = false;
  for_each_node(term, [&](const Expr& node) {
    adds = adds || (is_floating(node->type) && (node->op == Op::Add || node->op == Op::Subtract));
  });
  return adds;
}

void start_cache_line(kernel::Builder& builder) { builder.set_shared_top(round_up(builder.shared_top(), kCacheLine)); }

int add_scratch(kernel::Builder& builder, std::string name, Type type, std::int64_t elements) {
  start_cache_line(builder);
  return builder.add_shared(std::move(name), type, elements);
}

/// A point of a register tile, with its number along each loop.
struct TilePoint {
  Point point{{}, make_bool(true)};
  std::vector<std::int64_t> indices;
};

class NestEmitter {
 public:
  /// `origins` are those of the shared axes of a group of several stages, and `arrays` where results go beside memory.
  NestEmitter(Emitter& emitter, const CpuStage& stage, const ExprMap<Expr>& origins,
              const std::multimap<int, Array>& arrays, const Target& target)
      : emitter_(emitter),
        builder_(emitter.builder()),
        stage_(stage),
        nest_(stage.nest),
        tiling_(stage.tiling),
        origins_(origins),
        arrays_(arrays),
        reduced_(nest_.size() - nest_.parallel),
        begins_(nest_.size()),
        iterations_(nest_.size()) {
    std::iota(reduced_.begin(), reduced_.end(), nest_.parallel);
    ExprMap<Expr> placeholders;
    for (int i = 0; i < std::ssize(nest_.operands); ++i) {
      if (!tiling_.packs(i)) continue;
      const auto& [value, loops] = nest_.operands[i];
      packs_.push_back(
          {value, make_read(kFirstAlias + i, value->type, {}), loops,
           add_scratch(builder_, "packed", value->type, static_cast<std::int64_t>(tiling_.elements(loops)))});
      placeholders.emplace(value, packs_.back().placeholder);
    }
    Rewriter rewrite(std::move(placeholders));
    for (const Definition& reduction : nest_.stage.reductions) {
      terms_.push_back(rewrite(reduction.value));
      by_fma_.push_back(reduction.reducer == ReduceOp::Sum && adds_by_fma(terms_.back(), target));
      if (const double k_tiles = real(product_of(tiles_along(stage, reduced_)).bound()); k_tiles > 1) {
        carried_.push_back(add_scratch(builder_, "carried", carried_type(reduction, k_tiles),
                                       static_cast<std::int64_t>(tiling_.elements(nest_.parallel_loops()))));
      }
    }
  }

  void emit_tile(const Expr& tile) {
    emitter_.comment(nest_.stage);
    enter(tiling_.order, tile);
    const Extent k_tiles = product_of(tiles_along(stage_, reduced_));
    bound_tile();
    const VariableRange live = live_k_tiles(k_tiles);
    builder_.loop("k_tile", live.begin, live.end, 1, [&](const Expr& k_tile) {
      enter(reduced_, k_tile);
      for (const Pack& pack : packs_) fill(pack);
      for_each_iteration(tiling_.order, [&](std::span<const TilePoint> places) {
        if (terms_.empty()) return finish(places, {});
        const auto of_tile = std::exchange(ranges_, ranges_at(places));
        std::vector<std::vector<Expr>> totals = accumulate(places);
        ranges_ = of_tile;
        if (k_tiles == 1) return finish(places, totals);
        add_carried(places, totals, less(live.begin, k_tile));
        builder_.when(
            less(k_tile, live.end - 1), [&] { carry(places, totals); }, [&] { finish(places, totals); });
      });
    });
  }

 private:
  using Body = std::function<void(std::span<const TilePoint>)>;

  struct Pack {
    Expr value, placeholder;
    LoopSet loops = 0;
    int buffer = 0;
  };

  /// Returns the range of each reduced loop that has one, for all of a register tile and all lanes.
  std::map<std::size_t, VariableRange> ranges_at(std::span<const TilePoint> places) {
    std::vector<Point> points;
    for (const TilePoint& place : places) points.push_back(place.point);
    std::map<std::size_t, VariableRange> ranges;
    for (const std::size_t loop : reduced_) {
      const Expr& axis = nest_.axes[loop];
      const LiveLoops::Loop* live = nest_.live.find(axis);
      if (live == nullptr ||
          std::ranges::any_of(reduced_, [&](std::size_t other) { return live->depends_on(nest_.axes[other]); }))
        continue;
      VariableRange range = hull_of(emitter_, live->ranges, axis, points);
      const auto for_all_lanes = [&](ReduceOp reducer, const Expr& own) {
        const Type type = extent_of(axis).bound() <= INT32_MAX ? Type::Int32 : Type::Int64;
        return builder_.let("bound", cast(Type::Index, builder_.reduce_lanes(reducer, cast(type, own))),
                            {0, extent_of(axis).bound()});
      };
      if (tiling_.vector_loop && live->depends_on(nest_.axes[*tiling_.vector_loop]))
        range = {for_all_lanes(ReduceOp::Min, range.begin), for_all_lanes(ReduceOp::Max, range.end)};
      ranges.emplace(loop, range);
    }
    return ranges;
  }

  /// Finds the same for the present tile.
  void bound_tile() {
    ranges_.clear();
    std::map<std::size_t, VariableRange> hulls;
    std::vector<std::size_t> loops;
    for (const std::size_t loop : reduced_) {
      const Extent extent = extent_of(nest_.axes[loop]);
      if (nest_.live.find(nest_.axes[loop]))
        hulls[loop] = {builder_.assignable("begin", extent.expr(), {0, extent.bound()}),
                       builder_.assignable("end", make_index(0), {0, extent.bound()})};
    }
    if (hulls.empty()) return;
    std::ranges::copy_if(tiling_.order, std::back_inserter(loops),
                         [&](std::size_t loop) { return mentions(nest_.live.mask, nest_.axes[loop]); });
    std::map<std::size_t, VariableRange> found;
    for_each_iteration(loops, [&](std::span<const TilePoint> places) {
      for (const auto& [loop, range] : ranges_at(places)) {
        const VariableRange& hull = found[loop] = hulls.at(loop);
        builder_.assign(hull.begin, lower(hull.begin, range.begin));
        builder_.assign(hull.end, higher(hull.end, range.end));
      }
    });
    ranges_ = std::move(found);
  }

  /// There is at least one, which finishes the results.
  VariableRange live_k_tiles(const Extent& k_tiles) {
    if (!ranges_.contains(nest_.parallel) || k_tiles == 1) return {make_index(0), k_tiles.expr()};
    const auto& [begin, end] = ranges_.at(nest_.parallel);
    const std::int64_t length = runs_in_tile(stage_, nest_.parallel) * tiling_.cuts[nest_.parallel].span();
    const Extent inner = product_of(tiles_along(stage_, std::span(reduced_).subspan(1)));
    const Expr first = builder_.let("first", select(less(begin, end), begin / length * inner, make_index(0)),
                                    {0, k_tiles.bound() - 1});
    return {first, builder_.let("last", select(less(begin, end), (end + (length - 1)) / length * inner, make_index(1)),
                                {1, k_tiles.bound()})};
  }

  /// Makes the tile or the K tile with that number the present one of these loops.
  void enter(std::span<const std::size_t> loops, const Expr& number) {
    const std::vector<Expr> digits = coordinates_of(number, tiles_along(stage_, loops));
    for (std::size_t i = 0; i < loops.size(); ++i) begins_[loops[i]] = digits[i] * runs_in_tile(stage_, loops[i]);
  }

  /// Whether what is left of the loop after its whole iterations gets code of its own.
  bool has_tail(std::size_t loop) const { return nest_.exact || loop >= nest_.parallel; }

  /// Where a point of an iteration lies along a loop, and whether it counts. A vector that would overhang moves back
  /// if it may, which spares it a mask on its accesses.
  std::pair<Expr, Expr> position(std::size_t loop, const Expr& iteration, std::int64_t index) const {
    const CpuTiling::Cut& cut = tiling_.cuts[loop];
    const Extent& extent = nest_.exact_extents[loop];
    const Expr lane = cut.lanes > 1 ? builder_.thread_number() : make_index(0);
    const Expr plain = iteration * cut.span() + index * cut.lanes;
    if (nest_.exact || extent.least() < cut.lanes) return {plain + lane, less(plain + lane, extent)};
    if (has_tail(loop) || extent.least() < cut.span()) {
      const Expr moved = smaller(plain, extent - cut.lanes) + lane;
      return {moved, has_tail(loop) ? negation(less(moved, plain)) : make_bool(true)};
    }
    const std::int64_t unit = std::gcd(extent.divisor(), cut.span());
    const Expr origin = smaller(iteration * (cut.span() / unit), (extent - cut.span()) / unit) * unit;
    return {origin + index * cut.lanes + lane, make_bool(true)};
  }

  std::vector<TilePoint> extended(std::span<const TilePoint> places, std::size_t loop, const Expr& iteration,
                                  std::int64_t points) {
    iterations_[loop] = iteration - begins_[loop];
    const Expr& axis = nest_.axes[loop];
    std::vector<TilePoint> result(places.size() * points);
    for (std::int64_t index = 0; index < points; ++index) {
      const auto [value, valid] = position(loop, iteration, index);
      for (std::size_t i = 0; i < places.size(); ++i) {
        TilePoint& place = result[i * points + index] = places[i];
        place.point.axes.emplace(axis, origins_.contains(axis) ? origins_.at(axis) + value : value);
        place.point.valid = both(place.point.valid, valid);
        place.indices[loop] = index;
      }
    }
    return result;
  }

  /// Runs these loops over the present tile and K tile.
  void for_each_iteration(std::span<const std::size_t> loops, const Body& body, std::vector<TilePoint> places = {}) {
    if (places.empty()) places.push_back({.indices = std::vector<std::int64_t>(nest_.size())});
    if (loops.empty()) return body(places);
    const std::size_t loop = loops[0];
    const CpuTiling::Cut& cut = tiling_.cuts[loop];
    const auto iterate = [&](const Expr& iteration, std::int64_t points) {
      for_each_iteration(loops.subspan(1), body, extended(places, loop, iteration, points));
    };
    const Extent& extent = nest_.exact_extents[loop];
    const Extent count = runs_of(stage_, loop), whole = has_tail(loop) ? extent / cut.span() : count;
    Expr begin = begins_[loop], end = begin + runs_in_tile(stage_, loop);
    if (ranges_.contains(loop)) {
      begin = higher(begin, ranges_.at(loop).begin / cut.span());
      end = lower(end, (ranges_.at(loop).end + (cut.span() - 1)) / cut.span());
    }
    builder_.loop(nest_.axes[loop]->name, begin, smaller(end, whole), 1,
                  [&](const Expr& iteration) { iterate(iteration, cut.points); });
    if (whole == count) return;
    const Expr has_rest = both(less(whole.expr(), end), less(whole.expr(), count));
    builder_.when(has_rest, [&] { iterate(whole.expr(), ceil_div((extent % cut.span()).bound(), cut.lanes)); });
  }

  /// Returns the index of a point in scratch memory that has these loops. It is laid out in the order in which the nest
  /// goes over them.
  Expr scratch_index(LoopSet loops, const TilePoint& place) const {
    Expr index = make_index(0);
    for (const auto* kind : {&tiling_.order, &reduced_}) {
      for (const std::size_t loop : *kind) {
        if (has(loops, loop)) index = index * tiling_.cuts[loop].per_tile + iterations_[loop];
      }
    }
    for (const auto* kind : {&reduced_, &tiling_.order}) {
      for (const std::size_t loop : *kind) {
        if (has(loops, loop)) index = index * tiling_.cuts[loop].points + place.indices[loop];
      }
    }
    const bool has_lanes = tiling_.vector_loop && has(loops, *tiling_.vector_loop);
    return has_lanes ? index * builder_.thread_count() + builder_.thread_number() : index;
  }

  void fill(const Pack& pack) {
    std::vector<std::size_t> loops;
    for (std::size_t loop = 0; loop < nest_.size(); ++loop) {
      if (has(pack.loops, loop)) loops.push_back(loop);
    }
    // Packing follows the order of the memory that it reads.
    const auto site = std::ranges::find_if(nest_.sites, [&](const CpuNest::Site& site) {
      return site.operand >= 0 && nest_.operands[site.operand].value == pack.value && site.loops == pack.loops;
    });
    if (site != nest_.sites.end())
      std::ranges::stable_sort(loops, std::greater(), [&](std::size_t loop) { return site->steps[loop]; });
    for_each_iteration(loops, [&](std::span<const TilePoint> places) {
      for (const TilePoint& place : places) {
        const Expr value = emitter_.evaluate({&pack.value, 1}, {&place.point, 1})[0][0];
        builder_.store(pack.buffer, scratch_index(pack.loops, place), {value}, make_bool(true));
      }
    });
  }

  /// Returns the terms at one point and one K step. Since this goes point by point, each load comes just before its
  /// first use.
  std::vector<Expr> terms_at(const TilePoint& place, const TilePoint& step, std::vector<ExprMap<Expr>>& loaded) {
    TilePoint at{all_pairs({&place.point, 1}, {&step.point, 1})[0], place.indices};
    for (const std::size_t loop : reduced_) at.indices[loop] = step.indices[loop];
    for (std::size_t i = 0; i < packs_.size(); ++i) {
      const Expr index = scratch_index(packs_[i].loops, at);
      Expr& value = loaded[i][index];
      if (!value) value = builder_.load(packs_[i].buffer, index, 1, make_bool(true))[0];
      at.point.axes.emplace(packs_[i].placeholder, value);
    }
    std::vector<Expr> terms;
    for (const std::vector<Expr>& values : emitter_.evaluate(terms_, {&at.point, 1})) terms.push_back(values[0]);
    return terms;
  }

  /// Returns, for each point, the result of each reduction over the present K tile.
  std::vector<std::vector<Expr>> accumulate(std::span<const TilePoint> places) {
    const std::vector<Definition>& reductions = nest_.stage.reductions;
    // If a K loop runs across the lanes, each of its vectors has running results of its own.
    const std::size_t across = tiling_.vector_loop >= nest_.parallel ? tiling_.vector_loop.value_or(0) : nest_.size();
    const std::size_t copies = across < nest_.size() ? tiling_.cuts[across].points : 1;
    std::vector<std::vector<Expr>> running(places.size() * copies);
    for (std::vector<Expr>& results : running) {
      for (const Definition& reduction : reductions)
        results.push_back(builder_.assignable("running", identity_for(reduction.reducer, reduction.value->type)));
    }
    for_each_iteration(reduced_, [&](std::span<const TilePoint> steps) {
      std::vector<ExprMap<Expr>> loaded(packs_.size());
      for (const TilePoint& step : with_windows_innermost(steps)) {
        for (std::size_t i = 0; i < places.size(); ++i) {
          const std::vector<Expr>& results = running[i * copies + (copies > 1 ? step.indices[across] : 0)];
          const std::vector<Expr> terms = terms_at(places[i], step, loaded);
          for (std::size_t r = 0; r < terms.size(); ++r) {
            const Expr next = by_fma_[r] ? make_call(Builtin::Fma, {terms[r], floating(terms[r]->type, 1), results[r]})
                                         : with_term(reductions[r].reducer, results[r], terms[r]);
            builder_.assign(results[r], select(step.point.valid, next, results[r]));
          }
        }
      }
    });
    std::vector<std::vector<Expr>> totals(places.size());
    for (std::size_t i = 0; i < places.size(); ++i) {
      for (std::size_t r = 0; r < reductions.size(); ++r) {
        Expr total = running[i * copies][r];
        const ReduceOp reducer = reducer_on(total->type, reductions[r].reducer);
        for (std::size_t copy = 1; copy < copies; ++copy)
          total = combine(reducer, total, running[i * copies + copy][r]);
        totals[i].push_back(across < nest_.size() ? builder_.reduce_lanes(reducer, total)
                                                  : builder_.let("total", total));
      }
    }
    return totals;
  }

  /// Orders the K steps so that those which share loads come one after another.
  std::vector<TilePoint> with_windows_innermost(std::span<const TilePoint> steps) const {
    std::vector<TilePoint> sorted(steps.begin(), steps.end());
    for (auto loop = reduced_.rbegin(); loop != reduced_.rend(); ++loop) {
      if (!window_of(nest_, tiling_, *loop))
        std::ranges::stable_sort(sorted, {}, [&](const TilePoint& step) { return step.indices[*loop]; });
    }
    return sorted;
  }

  void add_carried(std::span<const TilePoint> places, std::vector<std::vector<Expr>>& totals, const Expr& is_there) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      for (std::size_t r = 0; r < carried_.size(); ++r) {
        const Type type = builder_.buffer(carried_[r]).type;
        const ReduceOp reducer = nest_.stage.reductions[r].reducer;
        std::vector<Expr> start;
        if (reducer != ReduceOp::Sum) start.push_back(identity_for(reducer, type));
        const Expr before =
            builder_.load(carried_[r], scratch_index(nest_.parallel_loops(), places[i]), 1, is_there, start)[0];
        totals[i][r] = builder_.let("total", combine(reducer, before, cast(type, totals[i][r])));
      }
    }
  }

  void carry(std::span<const TilePoint> places, const std::vector<std::vector<Expr>>& totals) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      for (std::size_t r = 0; r < carried_.size(); ++r)
        builder_.store(carried_[r], scratch_index(nest_.parallel_loops(), places[i]), {totals[i][r]}, make_bool(true));
    }
  }

  void finish(std::span<const TilePoint> places, const std::vector<std::vector<Expr>>& totals) {
    const Stage& stage = nest_.stage;
    for (std::size_t i = 0; i < places.size(); ++i) {
      const std::span point(&places[i].point, 1);
      if (!stage.pointwise.empty() && stage.pointwise[0].scatter) {
        emitter_.scatter(stage.pointwise[0], point);
        continue;
      }
      for (std::size_t r = 0; r < terms_.size(); ++r)
        emitter_.remember(stage.reductions[r], point, std::array{cast(terms_[r]->type, totals[i][r])});
      emitter_.compute(stage.pointwise, point);
      for (const Definition& definition : stage.definitions()) {
        for (auto [array, end] = arrays_.equal_range(definition.tensor); array != end; ++array)
          emitter_.write(definition, point, array->second);
      }
    }
  }

  Emitter& emitter_;
  kernel::Builder& builder_;
  const CpuStage& stage_;
  const CpuNest& nest_;
  const CpuTiling& tiling_;
  const ExprMap<Expr>& origins_;
  const std::multimap<int, Array>& arrays_;
  std::vector<std::size_t> reduced_;
  /// For each loop: the first iteration of the present tile, and how many have passed since.
  std::vector<Expr> begins_, iterations_;
  /// The variable ranges of reduced loops, for the present tile or register tile.
  std::map<std::size_t, VariableRange> ranges_;
  std::vector<Pack> packs_;
  /// For each reduction: its term, with placeholders for what is packed; and its buffer, if there are several K tiles.
  std::vector<Expr> terms_;
  std::vector<int> carried_;
  std::vector<bool> by_fma_;
};

/// Where each tensor is written: to memory, to scratch memory, or both.
std::multimap<int, Array> place_results(Emitter& emitter, const CpuSchedule& schedule, const ExprMap<Expr>& origins) {
  std::multimap<int, Array> arrays;
  const std::set<int> passed = schedule.group.passed_between_stages();
  for (const Definition& definition : schedule.group.definitions()) {
    const int tensor = definition.tensor;
    const auto kept = schedule.kept.find(tensor);
    if (schedule.group.stored.contains(tensor) || (passed.contains(tensor) && kept == schedule.kept.end()))
      arrays.emplace(tensor, emitter.memory().global(tensor));
    if (kept == schedule.kept.end()) continue;
    start_cache_line(emitter.builder());
    arrays.emplace(tensor, emitter.keep_tile(definition, kept->second, origins));
  }
  return arrays;
}

}  // namespace

kernel::Kernel emit_for_cpu(std::string name, const CpuSchedule& schedule, const Context& context) {
  const auto tiles_of = [](const CpuStage& stage) { return product_of(tiles_along(stage, stage.tiling.order)); };
  const bool is_alone = schedule.stages.size() == 1;
  const std::span shared = std::span(schedule.group.shared).first(schedule.tiles.size());
  std::vector<Extent> counts;
  Extent blocks = is_alone ? tiles_of(schedule.stages[0]) : 1;
  for (const Expr& axis : shared)
    blocks = blocks * counts.emplace_back(ceil_div(extent_of(axis), schedule.tiles.at(axis)));
  const Extent grid = schedule.serial ? 1 : blocks;
  kernel::Builder builder(std::move(name), {grid, 1, 1}, {schedule.lanes, 1, 1});
  Emitter emitter(builder, schedule.group, context, {});
  const auto emit_block = [&](const Expr& block) {
    ExprMap<Expr> origins;
    const std::vector<Expr> digits = coordinates_of(block, counts);
    for (std::size_t i = 0; i < shared.size(); ++i) {
      const std::int64_t tile = schedule.tiles.at(shared[i]);
      origins.emplace(shared[i], smaller(digits[i] * tile, extent_of(shared[i]) - tile));
    }
    const std::multimap<int, Array> arrays = place_results(emitter, schedule, origins);
    const std::int64_t top = builder.shared_top();
    for (const CpuStage& stage : schedule.stages) {
      builder.set_shared_top(top);
      NestEmitter nest(emitter, stage, origins, arrays, context.target);
      if (is_alone) return nest.emit_tile(block);
      builder.loop("stage_tile", tiles_of(stage), [&](const Expr& tile) { nest.emit_tile(tile); });
    }
  };
  builder.when(emitter.holds(schedule.group.only_if),
               [&] { schedule.serial ? builder.loop("tile", blocks, emit_block) : emit_block(builder.block_index()); });
  kernel::Kernel kernel = std::move(builder).finish();
  // Blocks do overlap, but not in what they scatter to.
  for (kernel::Buffer& buffer : kernel.buffers) buffer.exclusive = buffer.written && schedule.stages[0].nest.exact;
  return kernel;
}

}  // namespace tc::map
