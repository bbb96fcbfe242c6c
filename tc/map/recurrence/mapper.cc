#include "tc/map/recurrence/mapper.h"

#include <fmt/format.h>

#include <bit>

#include "tc/base/error.h"
#include "tc/group/expressions.h"
#include "tc/map/common/replacement.h"
#include "tc/map/recurrence/layout.h"

namespace tc::map {
namespace {

constexpr double kMostCode = 1900;

using Layouts = Search<RecurrenceLayout>;

double time_of(const RecurrenceModel& model, const RecurrenceLayout& layout, const Target& target) {
  const Demand demand = model.demand_of(layout, target);
  return microseconds(demand, target) * penalty_for_code(demand, kMostCode);
}

/// The ways to divide the states' axes among a team.
std::vector<std::vector<std::int64_t>> teams_for(const Recurrence& recurrence, const Target& target) {
  std::vector<std::vector<std::int64_t>> teams{{}};
  const std::int64_t least = recurrence.group.shared.empty() ? kWarpSize : 1;
  for (const Expr& axis : recurrence.axes) {
    for (const std::vector<std::int64_t>& outer : std::exchange(teams, {})) {
      for (std::int64_t members = 1;
           members < 2 * std::max(extent_of(axis).bound(), least) && members <= (target.is_gpu() ? 1024 : 1);
           members *= 2)
        if (ceil_div(extent_of(axis).bound(), members) <= 64) teams.emplace_back(outer).push_back(members);
    }
  }
  std::erase_if(teams, [&](const std::vector<std::int64_t>& members) {
    const RecurrenceLayout layout{.members = members};
    return layout.team() > 1024 || layout.box_points(recurrence) > 64;
  });
  return teams;
}

void consider(Layouts& search, RecurrenceLayout layout, const RecurrenceModel& model, const Target& target) {
  search.consider(layout);
  layout.prefetches = true;
  if (target.is_gpu() && !model.streams.empty() && real(layout.tile() * layout.cooperative_blocks) < model.trips / 2)
    search.consider(layout);
}

void consider_scans(Layouts& search, RecurrenceLayout layout, const RecurrenceModel& model, const Target& target) {
  const std::int64_t across = layout.columns * layout.team();
  for (layout.segments = 2; layout.segments * across <= 512 && real(layout.segments * layout.run) < 2 * model.trips;
       layout.segments *= 2) {
    layout.sets =
        model.recurrence.group.shared.empty() ? 1 : std::max<std::int64_t>(1, 128 / (layout.segments * across));
    for (layout.repeats = 1; layout.repeats <= (across < 4 ? 8 : 1) && real(layout.tile()) < 2 * model.trips;
         layout.repeats *= 2) {
      layout.cooperative_blocks = 1;
      consider(search, layout, model, target);
      const std::int64_t alone = layout.blocks(model.recurrence).bound();
      for (const std::int64_t resident : {1, 2, 3, 4}) {
        layout.cooperative_blocks = std::min({layout.segments, resident * target.processors / alone,
                                              static_cast<std::int64_t>(model.trips) / layout.tile()});
        if (layout.cooperative_blocks > 2 && layout.sets == 1) consider(search, layout, model, target);
      }
    }
    layout.repeats = 1;
  }
}

Layouts all_layouts(const RecurrenceModel& model, const Context& context) {
  const Target& target = context.target;
  Layouts search([&](const RecurrenceLayout& layout) { return model.fault_of(layout, context); },
                 [&](const RecurrenceLayout& layout) { return time_of(model, layout, target); },
                 "a thread's states do not fit its registers");
  const std::vector<Expr>& shared = model.recurrence.group.shared;
  const auto has_stream = [&](double RecurrenceModel::Stream::*along) {
    return std::ranges::any_of(
        model.streams, [&](const RecurrenceModel::Stream& stream) { return std::abs(stream.*along) == stream.bytes; });
  };
  const bool runs_along_points = has_stream(&RecurrenceModel::Stream::along_points);
  for (const std::vector<std::int64_t>& members : teams_for(model.recurrence, target)) {
    RecurrenceLayout layout{.members = members};
    const std::int64_t most_width = shared.empty() || (target.is_gpu() && !runs_along_points)
                                        ? 1
                                        : std::min<std::int64_t>(8, extent_of(shared.back()).likely());
    for (layout.width = 1; layout.width <= most_width && layout.width * layout.box_points(model.recurrence) <= 64;
         layout.width *= 2) {
      for (layout.run = 1; layout.run <= (model.streams.empty() ? 2
                                          : target.is_gpu()     ? 16
                                                                : 4) &&
                           real(layout.run) <= model.trips;
           layout.run *= 2) {
        for (const std::int64_t threads :
             target.is_gpu() ? std::array{32, 128} : std::array{1, target.max_threads_per_block}) {
          layout.columns = shared.empty() ? 1 : std::max<std::int64_t>(1, threads / layout.team());
          consider(search, layout, model, target);
        }
        for (layout.columns = 1;
             model.linear && target.is_gpu() && layout.run > 1 && layout.columns <= (runs_along_points ? 32 : 1);
             layout.columns *= 2)
          consider_scans(search, layout, model, target);
      }
    }
  }
  return search;
}

KernelSettings settings_of(const RecurrenceLayout& layout) {
  KernelSettings settings{.mapper = MapperKind::Recurrence,
                          .threads = {layout.sets, layout.segments, layout.columns},
                          .thread_tile = {layout.width, layout.repeats, layout.run}};
  settings.threads.insert(settings.threads.end(), layout.members.begin(), layout.members.end());
  if (layout.cooperative_blocks > 1) settings.grid = {layout.cooperative_blocks};
  settings.pipeline_depth = layout.prefetches ? 2 : 1;
  return settings;
}

RecurrenceLayout layout_from(const KernelSettings& settings, const RecurrenceModel& model, const Context& context) {
  const std::size_t axes = model.recurrence.axes.size();
  check_size_lists({.tile = settings.tile, .block = settings.block}, "recurrence", 0);
  const auto& [threads, points] = std::tie(settings.threads, settings.thread_tile);
  if (threads.empty() && points.empty() && settings.grid.empty()) {
    const Layouts search = all_layouts(model, context);
    if (!search.best()) throw OptionsError("the recurrence mapper does not apply: " + search.fault());
    return search.best().value();
  }
  if (threads.size() != 3 + axes || points.size() != 3 || settings.grid.size() > 1)
    throw OptionsError(fmt::format(
        "the recurrence mapper takes {} sizes in 'threads' together with 3 in 'thread_tile', and at most 1 in 'grid'",
        3 + axes));
  RecurrenceLayout layout{threads[0],
                          threads[1],
                          threads[2],
                          {threads.begin() + 3, threads.end()},
                          points[0],
                          points[1],
                          points[2],
                          settings.grid.empty() ? 1 : settings.grid[0],
                          settings.pipeline_depth > 1};
  if (const Fault fault = model.fault_of(layout, context))
    throw OptionsError("the recurrence mapper cannot work with these options: " + *fault);
  return layout;
}

class RecurrenceMapping final : public Mapping {
 public:
  RecurrenceMapping(Recurrence recurrence, const Context& context, const KernelSettings& settings)
      : context_(context),
        settings_(settings),
        model_(std::move(recurrence), context_),
        layout_(layout_from(settings, model_, context_)) {
    if (layout_.cooperative_blocks == 1) return;
    const Extent blocks = layout_.blocks(model_.recurrence);
    exchange_.rounds = ceil_div(extent_of(model_.recurrence.loop.index), layout_.tile() * layout_.cooperative_blocks);
    exchange_.counters = add_temporary(context.tensors, "arrivals", Type::Int32,
                                       {blocks / layout_.cooperative_blocks * exchange_.rounds + 1});
    const std::int64_t slots =
        2 * (std::ssize(model_.linear->rows) + 1) * layout_.width * layout_.box_points(model_.recurrence);
    for (const LinearRecurrence::Row& row : model_.linear->rows)
      exchange_.rows.push_back(add_temporary(context.tensors, model_.recurrence.states[row.state].name, row.type,
                                             {2, slots, blocks * layout_.columns * layout_.team()}));
  }

  std::vector<Group> preparation() const override {
    return layout_.cooperative_blocks == 1 ? std::vector<Group>{}
                                           : std::vector{clearing(exchange_.counters, context_.tensors)};
  }

  Demand demand() const override { return model_.demand_of(layout_, context_.target); }
  double microseconds() const override { return time_of(model_, layout_, context_.target); }
  KernelSettings settings() const override { return settings_of(layout_); }

  KernelSettings mutated(Random& random) const override {
    const std::vector<RecurrenceLayout> near = all_layouts(model_, context_).finalists(96, 2 * microseconds());
    return near.empty() ? settings() : settings_of(near[random() % near.size()]);
  }

  std::string describe() const override {
    const Recurrence& recurrence = model_.recurrence;
    std::string text = fmt::format(
        "mapper recurrence{}\n{}  a block has {} sets x {} columns x {} neighbours, of {} independent points\n",
        layout_.scans()            ? ", as a scan"
        : layout_.lags(recurrence) ? ", as a wavefront"
                                   : "",
        recurrence.group.schedule, layout_.sets, layout_.columns, layout_.width, points_of(recurrence.group.shared));
    if (!recurrence.axes.empty())
      text += fmt::format("  {} threads each hold {} points of the states\n", fmt::join(layout_.members, " x "),
                          fmt::join(layout_.box(recurrence), " x "));
    if (layout_.prefetches) text += "  a tile's inputs are loaded during the tile before\n";
    return text + (layout_.scans()
                       ? fmt::format("  {} blocks x {} segments share the steps, each with {} runs of {}\n",
                                     layout_.cooperative_blocks, layout_.segments, layout_.repeats, layout_.run)
                       : fmt::format("  a thread loads for {} steps at a time\n", layout_.run));
  }

  kernel::Kernel emit(std::string name) const override {
    return emit_recurrence(std::move(name), model_, layout_, exchange_, context_, settings_);
  }

 private:
  Context context_;
  KernelSettings settings_;
  RecurrenceModel model_;
  RecurrenceLayout layout_;
  ScanExchange exchange_;
};

}  // namespace

std::unique_ptr<Mapping> map_recurrence(const Group& group, const Context& context, const KernelSettings& settings) {
  std::optional<Recurrence> recurrence = as_recurrence(group, context.tensors);
  return recurrence ? std::make_unique<RecurrenceMapping>(std::move(*recurrence), context, settings) : nullptr;
}

}  // namespace tc::map
