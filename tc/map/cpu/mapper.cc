#include "tc/map/cpu/mapper.h"

#include <fmt/format.h>

#include "tc/base/error.h"
#include "tc/map/common/search.h"
#include "tc/map/cpu/nest.h"

namespace tc::map {
namespace {

/// Work of fewer microseconds is not worth threads.
constexpr double kShortestParallel = 8;
constexpr double kCyclesForStage = 30;

/// The lanes of a vector of the widest type that the group computes in.
std::int64_t lanes_for(const Group& group, const Target& target) {
  bool is_wide = false;
  for (const Definition& definition : group.definitions()) is_wide = is_wide || size_of(definition.value->type) == 8;
  return std::max(4, target.max_threads_per_block / (is_wide ? 2 : 1));
}

/// Whether the kernel may read what it writes, as do a scatter, an update in place, and a pointwise kernel whose output
/// is given the array of an input.
bool may_read_what_it_writes(const Group& group, const Tensors& tensors) {
  const bool is_pointwise = group.stages.size() == 1 && group.stages[0].reductions.empty() && group.stored.size() == 1;
  const auto may_be_written = [&](const Expr& read) {
    const Tensor& tensor = tensors[read->id];
    return is_pointwise && tensor.role == Role::Input && tensor.layout == tensors[*group.stored.begin()].layout;
  };
  return reads_what_it_writes(group, tensors) ||
         std::ranges::any_of(group.definitions(), [&](const Definition& definition) {
           return definition.scatter || std::ranges::any_of(definition.reads(), may_be_written);
         });
}

/// The bytes of the first touch of each tensor. They count less if the cache holds them all.
double memory_bytes(const CpuSchedule& schedule, const Context& context) {
  std::map<int, double> moved;
  const std::set<int> passed = schedule.group.passed_between_stages();
  for (const Definition& definition : schedule.group.definitions()) {
    const int tensor = definition.tensor;
    const double points = points_of(definition.axes);
    for (const Expr& read : definition.reads()) {
      const double elements = std::min(elements_of(context.tensors[read->id]), points * points_of(definition.reduced));
      if (!passed.contains(read->id)) moved[read->id] = std::max(moved[read->id], elements * size_of(read->type));
    }
    // A line is read before it is written.
    if (schedule.group.stored.contains(tensor) || (passed.contains(tensor) && !schedule.kept.contains(tensor)))
      moved[tensor] = 2 * points * size_of(definition.value->type);
  }
  double bytes = 0;
  for (const auto& [tensor, own] : moved) bytes += own;
  return bytes > real(context.target.last_level_cache) ? bytes : bytes / 4;
}

class CpuMapping final : public Mapping {
 public:
  CpuMapping(CpuSchedule schedule, const Context& context) : schedule_(std::move(schedule)), context_(context) {
    double blocks = 1, cycles = 0, kept = 0;
    for (const auto& [axis, tile] : schedule_.tiles)
      blocks *= static_cast<double>(ceil_div(extent_of(axis).likely(), tile));
    for (const auto& [tensor, layout] : schedule_.kept)
      kept += static_cast<double>(layout.elements()) * size_of(layout.type);
    const Target& target = context.target;
    if (kept > static_cast<double>(target.shared_per_processor)) cycles += 0.15 * kept * blocks;
    for (const CpuStage& stage : schedule_.stages) cycles += (stage.cycles + kCyclesForStage) * blocks;
    const double share = has_stages() ? std::ceil(blocks / target.processors) / blocks : schedule_.stages[0].share;
    // One core gets only its share of the memory's rate, which eight can use up.
    const double bytes = memory_bytes(schedule_, context) * std::min(target.processors, 8);
    demand_ = {.memory_bytes = bytes, .serial = cycles};
    schedule_.serial = microseconds() < kShortestParallel + target.costs.launch_microseconds;
    if (!schedule_.serial)
      demand_ = {.memory_bytes = bytes * std::max(share, 0.125), .cluster = 2, .serial = cycles * share};
    if (schedule_.group.only_if) demand_ = {.cluster = 2};
    if (std::ranges::none_of(schedule_.stages,
                             [](const CpuStage& stage) { return stage.tiling.vector_loop.has_value(); }))
      schedule_.lanes = 1;
  }

  Demand demand() const override { return demand_; }
  double microseconds() const override { return map::microseconds(demand_, context_.target); }

  KernelSettings settings() const override {
    KernelSettings settings{.mapper = MapperKind::Affine};
    if (has_stages()) {
      for (const Expr& axis : schedule_.group.shared) settings.tile.push_back(schedule_.tiles.at(axis));
      return settings;
    }
    const auto& [nest, tiling, cycles, share] = schedule_.stages[0];
    if (tiling.vector_loop >= nest.parallel) settings.mapper = MapperKind::Reduction;
    if (nest.is_product) settings.mapper = MapperKind::Contraction;
    settings.flatten = nest.is_flattened;
    for (const CpuTiling::Cut& cut : tiling.cuts) {
      settings.tile.push_back(cut.tiles() == 1 ? 0 : cut.per_tile * cut.span());
      settings.threads.push_back(cut.lanes);
      settings.thread_tile.push_back(cut.points);
    }
    return settings;
  }

  KernelSettings mutated(Random& random) const override {
    return first_change(settings(), 16, [&]() -> std::optional<KernelSettings> {
      try {
        const KernelSettings asked = changed(random);
        const std::unique_ptr<Mapping> other = map_for_cpu(schedule_.group, context_, asked);
        KernelSettings found = other->settings();
        found.pack_operands = asked.pack_operands;
        return other->microseconds() < 1.6 * microseconds() ? std::optional(found) : std::nullopt;
      } catch (const OptionsError&) {
        return std::nullopt;
      }
    });
  }

  std::string describe() const override {
    std::string text =
        fmt::format("mapper {}{}\n",
                    std::array{"affine", "reduction",
                               "contraction"}[static_cast<int>(settings().mapper.value_or(MapperKind::Affine)) - 1],
                    schedule_.serial ? ", on one thread" : "");
    for (const auto& [nest, tiling, cycles, share] : schedule_.stages) {
      text +=
          fmt::format("stage {}, {} of {} operands packed\n", context_.tensors[nest.stage.definitions()[0].tensor].name,
                      std::popcount(tiling.packed), nest.operands.size());
      for (std::size_t loop = 0; loop < nest.size(); ++loop) {
        const CpuTiling::Cut& cut = tiling.cuts[loop];
        text += fmt::format("  {} in 0:{}: {} {} = {} passes x {} points x {} lanes\n", nest.axes[loop]->name,
                            nest.extents[loop], loop < nest.parallel ? "tile" : "reduced in K tiles of",
                            cut.per_tile * cut.span(), cut.per_tile, cut.points, cut.lanes);
      }
    }
    return text;
  }

  kernel::Kernel emit(std::string name) const override { return emit_for_cpu(std::move(name), schedule_, context_); }

 private:
  bool has_stages() const { return schedule_.stages.size() > 1; }

  KernelSettings changed(Random& random) const {
    KernelSettings next = settings();
    if (next.tile.empty()) return next;
    const std::size_t loop = random() % next.tile.size();
    const std::int64_t tile = next.tile[loop] > 0 ? next.tile[loop] : schedule_.stages[0].nest.extents[loop];
    switch (has_stages() ? 0 : random() % 6) {
      case 0:
      case 1:
        next.tile[loop] = std::clamp<std::int64_t>(tile * pick(random, {1, 2, 3, 6, 8, 16}) / 4, 1, 1 << 20);
        break;
      case 2:
      case 3: next.thread_tile[loop] = pick(random, {1, 2, 3, 4, 5, 6, 8, 12}); break;
      case 4: next.pack_operands = random() % 2 == 0; break;
      default:
        next.threads.assign(next.threads.size(), 1);
        next.threads[loop] = context_.target.max_threads_per_block;
        next.tile = next.thread_tile = {};
        if (next.mapper != MapperKind::Contraction) next.mapper.reset();
    }
    return next;
  }

  CpuSchedule schedule_;
  Context context_;
  Demand demand_;
};

/// Returns the best of the stage's nests that the settings allow.
CpuStage map_stage(const Stage& stage, const CpuSetting& setting, const KernelSettings& settings, int cores) {
  std::optional<CpuStage> best;
  const auto consider = [&](std::optional<CpuNest> nest) {
    if (!nest) return;
    CpuStage next = tile_for_cpu(std::move(*nest), setting, settings, cores);
    if (!best || next.cycles * next.share < 0.99 * best->cycles * best->share) best = std::move(next);
  };
  const bool is_open = !states_tiling(settings);
  if (settings.mapper == MapperKind::Contraction ||
      (!settings.mapper && settings.match_library_calls.value_or(is_open) && is_open))
    consider(product_nest(setting));
  if (settings.mapper != MapperKind::Contraction) {
    CpuNest plain = plain_nest(stage, setting);
    std::optional<CpuNest> flat = settings.flatten.value_or(is_open) ? flattened_nest(plain, setting) : std::nullopt;
    if (!flat || settings.flatten != true) consider(std::move(plain));
    consider(std::move(flat));
  }
  if (best) return std::move(*best);
  throw OptionsError(
      "the contraction mapper does not apply: it needs one stage of reductions whose reads each lack the rows or lack "
      "the columns");
}

/// The tiles of the results that later stages read, as far as they fit. With `rows_last`, the last shared axis is
/// contiguous in them.
std::map<int, Layout> keep_in_scratch(const CpuSetting& setting, bool rows_last) {
  std::map<int, Layout> kept;
  double room = static_cast<double>(setting.context.target.max_shared_per_block) / 2;
  const std::set<int> passed = setting.group.passed_between_stages();
  for (const Definition& definition : setting.group.definitions()) {
    if (!passed.contains(definition.tensor)) continue;
    std::vector<std::int64_t> shape;
    double bytes = size_of(definition.value->type);
    for (const Expr& axis : definition.subscripts)
      bytes *= static_cast<double>(
          shape.emplace_back(setting.tiles.contains(axis) ? setting.tiles.at(axis) : extent_of(axis).bound()));
    if (bytes > room) continue;
    room -= bytes;
    Layout& layout = kept[definition.tensor] = Layout::dense(definition.value->type, shape);
    if (!rows_last) continue;
    const std::size_t rows =
        std::ranges::find(definition.subscripts, setting.group.shared.back()) - definition.subscripts.begin();
    for (std::size_t d = rows + 1; d < shape.size(); ++d) layout.strides[d] *= shape[rows];
    layout.strides[rows] = 1;
  }
  return kept;
}

/// A block takes a tile of the shared axes through all stages, so that what they pass on stays in its core's cache.
std::unique_ptr<Mapping> map_stages(CpuSetting setting, const KernelSettings& settings) {
  const Group& group = setting.group;
  std::unique_ptr<Mapping> best;
  std::set<std::int64_t> row_counts{1};
  for (const std::int64_t rows : {2 * setting.lanes, std::int64_t{48}, std::int64_t{192}}) {
    if (settings.tile.empty() && !group.shared.empty())
      row_counts.insert(std::min(rows, extent_of(group.shared.back()).likely()));
  }
  for (const std::int64_t rows : row_counts) {
    for (std::size_t i = 0; i < group.shared.size(); ++i) {
      // The last tile moves back, so none may be longer than the loop.
      const std::int64_t extent = std::max<std::int64_t>(1, extent_of(group.shared[i]).least());
      const std::int64_t stated = i < settings.tile.size() && settings.tile[i] > 0 ? settings.tile[i] : extent;
      const std::int64_t usual = i + 1 == group.shared.size() ? rows : 1;
      const std::int64_t tile = std::min(extent, settings.tile.empty() ? usual : stated);
      setting.tiles[group.shared[i]] =
          setting.exact ? largest_divisor(extent_of(group.shared[i]).divisor(), tile) : tile;
    }
    for (const bool rows_last : {false, true}) {
      if (rows_last && (group.shared.empty() || setting.tiles[group.shared.back()] < setting.lanes)) continue;
      std::map<int, Layout> kept = keep_in_scratch(setting, rows_last);
      if (rows_last && kept == setting.kept) continue;
      setting.kept = std::move(kept);
      CpuSchedule schedule{group, {}, setting.lanes, setting.tiles, setting.kept};
      for (const Stage& stage : group.stages) schedule.stages.push_back(map_stage(stage, setting, {}, 1));
      auto mapping = std::make_unique<CpuMapping>(std::move(schedule), setting.context);
      // More rows have to win clearly, since the first cache holds them less well.
      if (!best || mapping->microseconds() < 0.9 * best->microseconds()) best = std::move(mapping);
    }
  }
  return best;
}

}  // namespace

std::unique_ptr<Mapping> map_for_cpu(const Group& fused, const Context& context, const KernelSettings& settings) {
  const bool distribute = context.settings.intra_tile_schedule.fusion_strategy == FusionStrategy::Min &&
                          settings.mapper.value_or(MapperKind::Affine) == MapperKind::Affine;
  const Group group = distribute && !reads_what_it_writes(fused, context.tensors)
                          ? make_group(fused.definitions(), fused.stored, true)
                          : fused;
  const CpuSetting setting{group, context, lanes_for(group, context.target),
                           may_read_what_it_writes(fused, context.tensors)};
  if (settings.mapper == MapperKind::Reduction && std::ranges::none_of(group.definitions(), &Definition::is_reduction))
    throw OptionsError("the reduction mapper does not apply: the group has no reduction");
  if (settings.mapper == MapperKind::Chain && group.stages.size() == 1)
    throw OptionsError("the chain mapper does not apply: the group has one stage");
  if (group.stages.size() > 1 && settings.mapper != MapperKind::Contraction) return map_stages(setting, settings);
  CpuStage stage = map_stage(group.stages[0], setting, settings, context.target.processors);
  return std::make_unique<CpuMapping>(CpuSchedule{group, {std::move(stage)}, setting.lanes}, context);
}

}  // namespace tc::map
