#include "tc/map/reduction/mapper.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "tc/base/error.h"
#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/reductions/split_k.h"
#include "tc/map/common/cost.h"
#include "tc/map/common/replacement.h"
#include "tc/map/common/search.h"
#include "tc/map/reduction/rows.h"

namespace tc::map {
namespace {

/// The most elements that a thread handles at a time.
constexpr std::int64_t kMostElements = 256;
constexpr std::int64_t kMostHeld = 96;
constexpr std::int64_t kMostRowsPerThread = 32;
constexpr std::int64_t kMostCooperativeBlocks = 512;
constexpr double kMostCode = 1900;

bool is_power_of_two(std::int64_t value) { return std::has_single_bit(static_cast<std::uint64_t>(value)); }

Fault fault_of(const RowLayout& layout, const Rows& rows, const Target& target) {
  for (const std::int64_t size :
       {layout.outer, layout.across, layout.columns, layout.repeats, layout.lanes, layout.run}) {
    if (size > target.max_threads_per_block)
      return fmt::format("no size may be above {}", target.max_threads_per_block);
  }
  const std::int64_t sharers = layout.across * layout.columns;
  if (layout.threads() > target.max_threads_per_block)
    return fmt::format("a block has at most {} threads", target.max_threads_per_block);
  if (layout.threads() % kWarpSize != 0) return "the threads must make whole warps of 32";
  if (!is_power_of_two(layout.columns) || (sharers % kWarpSize != 0 && !is_power_of_two(sharers))) {
    return "the threads that share rows must be a power of two, or whole warps";
  }
  if (layout.repeats * layout.run > kMostRowsPerThread)
    return fmt::format("a thread has at most {} rows", kMostRowsPerThread);
  if (layout.repeats * layout.run * layout.lanes * std::min(layout.unroll, layout.steps(rows, rows.longest())) >
      kMostElements) {
    return fmt::format("a thread handles at most {} elements at a time", kMostElements);
  }
  if (!rows.crossing().empty()) {
    if (layout.columns * layout.run * layout.cooperative_blocks > 1 ||
        layout.steps(rows, rows.longest()) > layout.unroll || rows.likely_range() > 0)
      return "to reduce across rows, a block holds each of them whole, with its lanes along it";
    if (demand_of(rows, layout, target).registers > std::min(255.0, kRegisters / real(layout.threads())))
      return "a thread's results across the rows do not fit its registers";
  }
  if (layout.cooperative_blocks > 1) {
    if (rows.likely_range() > 0) return "blocks cannot share a row that has a variable range";
    if (layout.rows_per_block() > 1) return "blocks that share a row can have no other";
    if (layout.cooperative_blocks > kMostCooperativeBlocks ||
        layout.cooperative_blocks >
            std::int64_t{target.processors} * blocks_to_compile_for(demand_of(rows, layout, target), target)) {
      return "the blocks that share a row must all be resident at once";
    }
  }
  double shared = 0;
  for (const RowStage& stage : rows.stages) {
    for (const Definition& reduction : stage.stage.reductions) shared += size_of(reduction.value->type);
  }
  shared *= static_cast<double>(
      sharers > kWarpSize ? layout.rows_per_block() * std::min(layout.across, sharers / kWarpSize) : 0);
  if (shared > static_cast<double>(target.max_shared_per_block) / 2)
    return "the partial results do not fit in shared memory";
  return std::nullopt;
}

bool has_fixed_lengths(const Rows& rows) {
  return std::ranges::all_of(rows.stages, &Extent::is_fixed, &RowStage::length);
}

double time_of(const Rows& rows, const RowLayout& layout, const Target& target) {
  const Demand demand = demand_of(rows, layout, target);
  // Where memory is the limit the estimates tie, and wide accesses are then the safer choice. Where lengths vary,
  // narrow ones would win by fitting the longest row closely, though they reach much less of the bandwidth.
  const double narrowness =
      1 + (has_fixed_lengths(rows) ? 0.01 : 0.08) *
              std::log2(static_cast<double>(rows.most_lanes) /
                        static_cast<double>(std::min(rows.most_lanes, layout.lanes * layout.run)));
  return microseconds(demand, target) * narrowness * penalty_for_code(demand, kMostCode);
}

/// Fills in the rest of a layout: a block has at least four warps, and holds a row whole if several stages run along
/// it.
RowLayout completed(RowLayout layout, const Rows& rows) {
  const std::int64_t sharers = layout.across * layout.columns;
  layout.outer =
      std::min(std::max<std::int64_t>(1, (rows.likely_range() > 0 ? 64 : 128) / sharers),
               round_up(ceil_div(rows.count().likely(), layout.columns * layout.run), ceil_div(kWarpSize, sharers)));
  const std::int64_t steps = layout.steps(rows, rows.longest());
  const std::int64_t width = layout.repeats * layout.run * layout.lanes;
  const std::int64_t in_flight = std::clamp<std::int64_t>(8 * rows.most_lanes / width, 1, 16);
  const std::int64_t most_held = std::min(kMostHeld, kRegisters / layout.threads() - 24);
  layout.unroll =
      steps * width <= (rows.passes() > 1 ? most_held : std::min<std::int64_t>(most_held, 32)) ? steps : in_flight;
  // The last batch of a variable range is partly empty, which matters less in a long one.
  if (const std::int64_t range = rows.likely_range(); range > 0)
    layout.unroll =
        std::clamp<std::int64_t>(layout.steps(rows, range), 1, std::min<std::int64_t>(range < 128 ? 4 : 8, in_flight));
  return layout;
}

/// Whether anything is accessed in vectors of `width` neighbouring rows.
bool has_vectors_across(const Rows& rows, std::int64_t width) {
  return width == 1 || std::ranges::any_of(rows.stages, [&](const RowStage& stage) {
           return std::ranges::any_of(stage.accesses, [&](const Access& access) {
             return access.steps[0] == 1 && access.most_lanes % width == 0 &&
                    std::fmod(access.steps[1], static_cast<double>(width)) == 0;
           });
         });
}

/// Returns layouts in which a cooperative group holds a long row whole, with a few numbers of elements for each thread.
std::vector<RowLayout> cooperative_layouts(const Rows& rows) {
  std::vector<RowLayout> layouts;
  for (const std::int64_t across : {128, 256, 512}) {
    for (const std::int64_t elements : {16, 24, 32, 40, 48, 64}) {
      for (const std::int64_t lanes : {rows.most_lanes, std::int64_t{1}}) {
        const std::int64_t blocks =
            ceil_div(rows.longest() + (rows.misalignment ? lanes - 1 : 0), across * round_up(elements, lanes));
        if (rows.passes() > 1 && rows.longest() > kLongRow && blocks > 1)
          layouts.push_back({.across = across, .lanes = lanes, .cooperative_blocks = blocks});
      }
    }
  }
  return layouts;
}

RowLayout best_layout(const Rows& rows, const Target& target) {
  Search<RowLayout> search([&](const RowLayout& layout) { return fault_of(layout, rows, target); },
                           [&](const RowLayout& layout) { return time_of(rows, layout, target); });
  const auto consider = [&](const RowLayout& partial) { search.consider(completed(partial, rows)); };
  std::vector<std::int64_t> sharers{1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024};
  // Intervals end at round lengths, and such a row takes a warp more once it is shifted.
  if (!has_fixed_lengths(rows)) sharers.insert(sharers.end(), {160, 224, 288, 320, 352, 416, 544, 800});
  for (const std::int64_t across : sharers) {
    for (std::int64_t width = rows.most_lanes; width > 0 && across < 2 * rows.longest(); width /= 2) {
      for (std::int64_t repeats = 1; repeats <= 8 && across * width < 2 * rows.longest(); repeats *= 2) {
        if (repeats == 1 || (across <= 256 && rows.likely_range() == 0 && repeats * 32 < rows.count().likely()))
          consider({.across = across, .repeats = repeats, .lanes = width});
      }
      for (std::int64_t columns = 2; columns <= 128 && columns * width < 2 * rows.count().likely(); columns *= 2) {
        if (across * columns <= 1024 && has_vectors_across(rows, width) && is_power_of_two(across) &&
            columns * width >= std::min<std::int64_t>(4, rows.count().likely())) {
          consider({.across = across, .columns = columns, .run = width});
          // Two columns for each thread make up for the vectors that an odd pitch rules out.
          if (columns == kWarpSize && across > 1 && !has_vectors_across(rows, 2) && rows.likely_range() == 0)
            consider({.across = across, .columns = columns, .repeats = 2});
        }
      }
    }
  }
  for (const RowLayout& layout : cooperative_layouts(rows)) consider(layout);
  return search.best().value_or(completed({}, rows));
}

RowLayout layout_from(const KernelSettings& settings, const Rows& rows, const Target& target) {
  check_size_lists(settings, "reduction", 3);
  RowLayout layout = settings.threads.empty() || settings.thread_tile.empty() || !settings.unroll
                         ? best_layout(rows, target)
                         : RowLayout{};
  if (const auto& sizes = settings.threads; !sizes.empty())
    std::tie(layout.outer, layout.across, layout.columns) = std::tie(sizes[0], sizes[1], sizes[2]);
  if (const auto& sizes = settings.thread_tile; !sizes.empty())
    std::tie(layout.repeats, layout.lanes, layout.run) = std::tie(sizes[0], sizes[1], sizes[2]);
  if (settings.grid.size() > 1)
    throw OptionsError("the reduction mapper takes one size in 'grid': the blocks that share a row");
  if (!settings.grid.empty() || !settings.threads.empty())
    layout.cooperative_blocks = settings.grid.empty() ? 1 : settings.grid[0];
  layout.unroll = std::min(settings.unroll.value_or(layout.unroll), rows.longest() + 1);
  if (const auto fault = fault_of(layout, rows, target))
    throw OptionsError("the reduction mapper cannot work with these options: " + *fault);
  return layout;
}

KernelSettings settings_of(const RowLayout& layout) {
  return {.mapper = MapperKind::Reduction,
          .grid = layout.cooperative_blocks > 1 ? std::vector{layout.cooperative_blocks} : std::vector<std::int64_t>{},
          .unroll = layout.unroll,
          .threads = {layout.outer, layout.across, layout.columns},
          .thread_tile = {layout.repeats, layout.lanes, layout.run}};
}

class ReductionMapping final : public Mapping {
 public:
  ReductionMapping(const Group& group, const Context& context, const KernelSettings& settings)
      : context_(context),
        settings_(settings),
        rows_(as_rows(group, context.tensors)),
        layout_(layout_from(settings, rows_, context.target)) {
    if (!rows_.crossing().empty()) add_slices(group);
    if (layout_.cooperative_blocks == 1) return;
    exchange_.counters =
        add_temporary(context.tensors, "arrivals", Type::Int32, {rows_.count() * std::ssize(rows_.stages) + 1});
    for (const RowStage& stage : rows_.stages) {
      std::vector<int>& partials = exchange_.partials.emplace_back();
      for (const Definition& reduction : stage.stage.reductions) {
        for (const Expr& value : reducer_of(reduction).identity) {
          partials.push_back(add_temporary(context.tensors, context.tensors[reduction.tensor].name, value->type,
                                           {rows_.count() * layout_.cooperative_blocks}));
        }
      }
    }
  }

  std::vector<Group> preparation() const override {
    if (layout_.cooperative_blocks == 1) return {};
    return {clearing(exchange_.counters, context_.tensors)};
  }

  std::vector<Group> completion() const override { return completion_; }

  Demand demand() const override { return demand_of(rows_, layout_, context_.target); }

  double microseconds() const override { return time_of(rows_, layout_, context_.target); }

  KernelSettings settings() const override { return settings_of(layout_); }

  KernelSettings mutated(Random& random) const override {
    return first_change(settings(), 64, [&]() -> std::optional<KernelSettings> {
      RowLayout next = layout_;
      if (const std::vector<RowLayout> layouts = cooperative_layouts(rows_);
          !layouts.empty() && (next.cooperative_blocks > 1 || random() % 4 == 0)) {
        next = completed(layouts[random() % layouts.size()], rows_);
        return fault_of(next, rows_, context_.target) ? std::nullopt : std::optional(settings_of(next));
      }
      const auto scale = [&](std::int64_t& size) { size = random() % 2 == 0 ? size * 2 : ceil_div(size, 2); };
      const bool by_columns = next.columns > 1;
      do {
        scale(*pick(random, {&next.across, &next.across, &next.repeats, by_columns ? &next.run : &next.lanes,
                             by_columns ? &next.columns : &next.across}));
      } while (random() % 3 == 0);
      next = completed(next, rows_);
      if (random() % 2 == 0) scale(random() % 2 == 0 ? next.outer : next.unroll);
      if (fault_of(next, rows_, context_.target) || time_of(rows_, next, context_.target) >= 1.5 * microseconds())
        return std::nullopt;
      return settings_of(next);
    });
  }

  std::string describe() const override {
    const std::int64_t steps = layout_.steps(rows_, rows_.longest());
    return fmt::format(
        "mapper reduction\n{} rows of {}\n  a block has {} rows = {} repeats x {} sets x {} columns x {} neighbours\n"
        "  {} blocks x {} threads share a row, each with {} vectors of {}{}, {}\n{}",
        rows_.count().likely(), rows_.longest(), layout_.rows_per_block(), layout_.repeats, layout_.outer,
        layout_.columns, layout_.run, layout_.cooperative_blocks, layout_.across, steps, layout_.lanes,
        layout_.shifts(rows_) ? " shifted to alignment" : "",
        rows_.likely_range() > 0
            ? fmt::format("read {} at a time within a variable range of about {}", layout_.unroll, rows_.likely_range())
        : steps <= layout_.unroll ? "held in registers"
                                  : fmt::format("read {} at a time", layout_.unroll),
        exchange_.slice ? fmt::format("  it reduces across the rows too, in {} split-K slices\n",
                                      extent_of(exchange_.slice).fixed())
                        : "");
  }

  kernel::Kernel emit(std::string name) const override {
    return emit_rows(std::move(name), rows_, layout_, exchange_, context_, settings_,
                     blocks_to_compile_for(demand(), context_.target));
  }

 private:
  void add_slices(const Group& group) {
    const std::int64_t blocks =
        persistent_blocks_of(rows_, layout_, context_.target, blocks_to_compile_for(demand(), context_.target));
    exchange_.slice = make_axis(axis_ids::kSlice, "slice", blocks * layout_.outer);
    const Stage& stage = group.stages.back();
    Rewriter in_rows(rows_.stages.back().coordinates);
    std::vector<Definition> combining;
    for (const Definition& reduction : stage.reductions) {
      const auto [partial, total] = slice_reduction(reduction, {exchange_.slice}, stage.free, context_.tensors);
      exchange_.slices.push_back(partial.rewritten(std::ref(in_rows)));
      combining.push_back(total);
    }
    combining.insert(combining.end(), stage.pointwise.begin(), stage.pointwise.end());
    std::set<int> stored = group.stored;
    std::erase_if(stored, [&](int tensor) { return std::ranges::count(combining, tensor, &Definition::tensor) == 0; });
    completion_.push_back(make_group(combining, std::move(stored)));
  }

  Context context_;
  KernelSettings settings_;
  Rows rows_;
  RowLayout layout_;
  Exchange exchange_;
  std::vector<Group> completion_;
};

}  // namespace

std::unique_ptr<Mapping> map_reduction(const Group& group, const Context& context, const KernelSettings& settings) {
  return std::make_unique<ReductionMapping>(group, context, settings);
}

}  // namespace tc::map
