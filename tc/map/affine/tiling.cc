#include "tc/map/affine/tiling.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "tc/base/error.h"
#include "tc/group/expressions.h"

namespace tc::map {
namespace {

/// These bound a kernel's text, and so the time that it takes to compile.
constexpr std::int64_t kMostPoints = 128;
constexpr std::int64_t kMostThreadTile = 256;
constexpr double kMostUnrolledWork = 6144;
/// A variable range may be much shorter than its axis.
constexpr std::int64_t kMostUnrolledInRange = 8;
constexpr std::int64_t kUsualThreads = 256;

/// A scatter's points are all independent. The loop that moves its write least goes last.
poly::Band scatter_band(const Definition& scatter, const Tensors& tensors) {
  const Expr index = flat_index(scatter.subscripts, tensors[scatter.tensor].layout.strides);
  poly::Band band{scatter.axes, static_cast<int>(scatter.axes.size())};
  std::ranges::stable_sort(band.loops, {}, [&](const Expr& axis) { return std::abs(slope_of(index, axis)) == 1; });
  return band;
}

void find_shared_work(const Expr& value, StageModel& model) {
  const std::vector<Expr>& loops = model.band.loops;
  if (loops.size() >= 64) return;
  ExprMap<std::uint64_t> masks;
  for (std::size_t loop = 0; loop < loops.size(); ++loop) masks.emplace(loops[loop], std::uint64_t{1} << loop);
  for_each_node(value, [&](const Expr& node) {
    std::uint64_t mask = masks[node];
    for (const Expr& operand : node->operands) mask |= masks[operand];
    masks[node] = mask;
    if (mask + 1 != std::uint64_t{1} << loops.size() && instructions_of(node) > 0)
      model.shared_work[mask] += instructions_of(node);
  });
}

std::vector<std::int64_t> requested_threads(const KernelSettings& settings, const std::vector<std::int64_t>& tiles) {
  const std::size_t loops = tiles.size();
  std::vector<std::int64_t> threads(loops, 1);
  std::int64_t left = kUsualThreads;
  for (std::size_t i = 0; i < loops; ++i) {
    const std::size_t loop = loops - 1 - i;
    if (!settings.threads.empty()) {
      if (loop < settings.threads.size()) threads[loop] = settings.threads[loop];
    } else if (!settings.block.empty()) {
      if (i < settings.block.size()) threads[loop] = settings.block[i];
    } else {
      threads[loop] = std::min(left, tiles[loop]);
      left /= threads[loop];
    }
  }
  return threads;
}

void check_threads(const std::vector<std::int64_t>& sizes, const Target& target) {
  double count = 1;
  for (const std::int64_t size : sizes) count *= static_cast<double>(size);
  if (count > target.max_threads_per_block) {
    throw OptionsError(fmt::format("the options ask for {} threads in a block, but {} allows {}", count, target.name,
                                   target.max_threads_per_block));
  }
}

/// Keeps in registers the repeats of the innermost loops, as far as they fit, and leaves the others as passes.
void promote_to_registers(Tiling& tiling, std::size_t outermost) {
  for (std::size_t loop = tiling.parallel.size(); loop-- > outermost;) {
    Tiling::Parallel& cut = tiling.parallel[loop];
    cut.repeats = largest_divisor(cut.passes, std::max<std::int64_t>(1, kMostPoints / tiling.points_per_thread()));
    cut.passes /= cut.repeats;
  }
}

}  // namespace

std::int64_t Tiling::threads() const {
  std::int64_t count = 1;
  for (const Parallel& cut : parallel) count *= cut.threads;
  return count;
}

std::int64_t Tiling::points_per_thread() const {
  std::int64_t count = 1;
  for (const Parallel& cut : parallel) count *= cut.run * cut.repeats;
  return count;
}

StageModel model_stage(const Group& group, const Stage& stage, const Context& context) {
  StageModel model;
  const std::vector<Definition> definitions = stage.definitions();
  model.nest = nest_of(definitions[0], context.tensors);
  if (definitions[0].scatter) {
    model.band = scatter_band(definitions[0], context.tensors);
  } else if (model.nest.axes.size() < 2 || !std::ranges::all_of(definitions[0].axes, [&](const Expr& axis) {
               return contains(definitions[0].subscripts, axis);
             })) {
    model.band = {model.nest.axes, static_cast<int>(definitions[0].axes.size())};
  } else {
    model.band = poly::schedule(model.nest);
  }
  ensure(model.parallel() == definitions[0].axes.size(), "a reduced loop was scheduled as parallel");
  const std::vector<Expr>& loops = model.band.loops;
  model.live = LiveLoops(group, stage, std::span(loops).subspan(model.parallel()));
  for (const Expr& loop : loops) {
    model.extents.push_back(model.live.likely_steps(loop));
    model.has_own_ranges.push_back(std::ranges::any_of(model.live.loops, [&](const auto& entry) {
      return entry.second.reads_data() && entry.second.depends_on(loop) &&
             entry.second.likely < extent_of(entry.first).likely() / 4;
    }));
  }
  model.fixed_tiles.assign(model.parallel(), 0);
  model.most_threads = context.target.max_threads_per_block;
  model.shared_budget = context.target.max_shared_per_block;
  for (const Definition& definition : group.definitions()) model.internal.insert(definition.tensor);

  const bool reduces = !stage.reductions.empty();
  model.inner = without_results(describe_reads(reduces ? stage.reductions : stage.pointwise, loops, context.tensors),
                                definitions);
  if (reduces) model.outer = without_results(describe_reads(stage.pointwise, loops, context.tensors), definitions);
  for (const Definition& definition : definitions) {
    if (group.stored.contains(definition.tensor))
      model.outer.push_back(describe_write(definition, loops, context.tensors));
    if (definition.is_reduction()) model.accumulators += registers_for(definition.value);
    const bool is_inner = definition.is_reduction() || !reduces;
    (is_inner ? model.inner_work : model.outer_work) += instructions_for(definition);
    if (is_inner) find_shared_work(definition.value, model);
  }
  return model;
}

bool normalise(Tiling& tiling, const StageModel& model) {
  // Each thread runs over its own ranges, which a block could not stage together.
  if (!model.live.loops.empty()) tiling.staged = false;
  for (std::size_t loop = 0; loop < model.parallel(); ++loop) {
    Tiling::Parallel& cut = tiling.parallel[loop];
    if (model.has_own_ranges[loop]) cut.passes *= std::exchange(cut.run, 1) * std::exchange(cut.repeats, 1);
    const std::int64_t fixed = model.fixed_tiles[loop];
    const std::int64_t extent = fixed == 0 ? model.extents[loop] : fixed;
    cut.run = std::min(cut.run, extent);
    cut.threads = std::min(cut.threads, ceil_div(extent, cut.run));
    cut.repeats = std::min(cut.repeats, ceil_div(extent, cut.run * cut.threads));
    const std::int64_t all_passes = ceil_div(extent, cut.pass_extent());
    cut.passes = fixed == 0 ? std::min(cut.passes, all_passes) : all_passes;
    if (fixed != 0 && fixed < model.extent(loop).bound() && cut.tile() != fixed) return false;
  }
  const double work = static_cast<double>(tiling.points_per_thread()) * std::max(1.0, model.inner_work / 2);
  std::int64_t left = std::clamp<std::int64_t>(static_cast<std::int64_t>(kMostUnrolledWork / work), 1, tiling.unroll);
  for (std::size_t i = tiling.reduced.size(); i-- > 0;) {
    Tiling::Reduced& cut = tiling.reduced[i];
    const std::int64_t extent = model.extents[model.parallel() + i];
    cut.k_tile = tiling.staged ? std::min(cut.k_tile, extent) : extent;
    if (!model.live.loops.empty()) left = std::min(left, kMostUnrolledInRange);
    cut.unrolled = cut.k_tile == extent ? std::min(left, extent) : largest_divisor(cut.k_tile, left);
    // Each loop with a remainder doubles the text, so only one may have it.
    left = model.extent(model.parallel() + i).divisor() % cut.unrolled == 0 ? left / cut.unrolled : 1;
  }
  return true;
}

Tiling tiling_from(const KernelSettings& settings, const StageModel& model, const Target& target) {
  check_threads(settings.block, target);
  check_threads(settings.threads, target);
  std::vector<std::int64_t> tiles = model.extents;
  for (std::size_t loop = 0; loop < tiles.size(); ++loop) {
    if (loop < settings.tile.size() && settings.tile[loop] > 0)
      tiles[loop] = std::min(tiles[loop], settings.tile[loop]);
    if (loop < model.parallel() && model.fixed_tiles[loop] != 0) tiles[loop] = model.fixed_tiles[loop];
  }
  Tiling tiling{.unroll = settings.unroll.value_or(1),
                .staged = settings.use_shared_memory.value_or(false),
                .depth = settings.pipeline_depth.value_or(1)};
  for (std::size_t loop = model.parallel(); loop < tiles.size(); ++loop) {
    const bool below_promotion = settings.shared_depth && static_cast<std::int64_t>(loop) >= *settings.shared_depth;
    tiling.reduced.push_back({below_promotion ? model.extents[loop] : tiles[loop]});
  }
  tiles.resize(model.parallel());
  const std::vector<std::int64_t> threads = requested_threads(settings, tiles);
  for (std::size_t loop = 0; loop < tiles.size(); ++loop) {
    Tiling::Parallel& cut = tiling.parallel.emplace_back();
    const std::int64_t fixed = model.fixed_tiles[loop];
    const bool exact = fixed != 0 && fixed < model.extent(loop).bound();
    if (loop < settings.thread_tile.size()) cut.run = std::min(settings.thread_tile[loop], tiles[loop]);
    if (exact) cut.run = largest_divisor(fixed, cut.run);
    cut.threads = std::min(threads[loop], ceil_div(tiles[loop], cut.run));
    if (exact) cut.threads = largest_divisor(fixed / cut.run, cut.threads);
    if (!settings.tile.empty() || fixed != 0) cut.passes = ceil_div(tiles[loop], cut.threads * cut.run);
    if (tiling.points_per_thread() > kMostThreadTile) {
      throw OptionsError(
          fmt::format("the thread tile has more than the {} points that a thread can hold", kMostThreadTile));
    }
  }
  if (settings.use_private_memory.value_or(true) && model.inner_work < 64)
    promote_to_registers(tiling, settings.private_depth.value_or(0));
  ensure(normalise(tiling, model), "a stated tiling does not fit its group's tile");
  return tiling;
}

KernelSettings settings_for(const Tiling& tiling) {
  KernelSettings settings{.mapper = MapperKind::Affine,
                          .unroll = tiling.unroll,
                          .use_shared_memory = tiling.staged,
                          .use_private_memory = true,
                          .pipeline_depth = tiling.depth};
  for (const Tiling::Parallel& cut : tiling.parallel) {
    settings.tile.push_back(cut.tile());
    settings.threads.push_back(cut.threads);
    settings.thread_tile.push_back(cut.run);
    if (cut.passes > 1) settings.use_private_memory = false;
  }
  for (const Tiling::Reduced& cut : tiling.reduced) settings.tile.push_back(cut.k_tile);
  return settings;
}

}  // namespace tc::map
