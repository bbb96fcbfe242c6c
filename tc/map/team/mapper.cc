#include "tc/map/team/mapper.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "tc/base/error.h"
#include "tc/group/expressions.h"
#include "tc/map/common/search.h"
#include "tc/map/team/sort.h"
#include "tc/map/team/teams.h"

namespace tc::map {
namespace {

/// The cycles that a thread waits for a load from shared memory, and on average for one from global memory.
constexpr double kSharedLatency = 35, kGlobalLatency = 300;

double shared_bytes(const Group& group, const Teams& teams, const Context& context) {
  const Tensors& tensors = context.tensors;
  double bytes = 0;
  for (const Stage& stage : group.stages) {
    if (!stage.sorts()) continue;
    const TeamSort sort(stage, teams.threads, context.target);
    bytes += real(teams.count) * real(sort.elements()) * size_of(sort.definition.value->type) + kVectorBytes;
  }
  for (const auto& [tensor, shape] : kept_tensors(group, tensors)) {
    double own = size_of(tensors[tensor].layout.type) * real(teams.count);
    for (const std::int64_t size : shape) own *= real(size);
    bytes += own + kVectorBytes;
  }
  const auto reductions =
      std::ranges::count_if(group.stages, [](const Stage& stage) { return !stage.reductions.empty(); });
  return bytes +
         (teams.threads > kWarpSize ? real(reductions) * (real(teams.count * teams.threads) / 4 + kVectorBytes) : 0);
}

Fault fault_of(const Teams& teams, const Group& group, const Context& context) {
  const Target& target = context.target;
  if (teams.count > target.max_threads_per_block || teams.threads > target.max_threads_per_block / teams.count)
    return fmt::format("a block has at most {} threads", target.max_threads_per_block);
  const std::int64_t threads = teams.count * teams.threads;
  if (!std::has_single_bit(static_cast<std::uint64_t>(teams.threads))) return "a team's threads are a power of two";
  if (target.is_gpu() ? teams.threads > 1 && threads % kWarpSize != 0
                      : threads > 1 && std::max(teams.count, teams.threads) != target.max_threads_per_block)
    return target.is_gpu() ? "the threads must make whole warps of 32"
                           : "either the teams or a team's threads are the lanes of a vector";
  if (group.sorts() && !target.is_gpu() && threads > 1) return "the lanes of a vector cannot sort";
  for (const Stage& stage : group.stages) {
    if (stage.sorts() && (stage.free != std::vector{stage.reductions[0].place()} ||
                          most_points_of(stage.reduced) > real(target.max_shared_per_block)))
      return "a team sorts one short row at a time";
  }
  if (teams.count > 1 && group.shared.empty()) return "there is work for one team only";
  if (shared_bytes(group, teams, context) > real(target.max_shared_per_block))
    return "the teams' tensors do not fit in shared memory";
  return std::nullopt;
}

bool is_on_chip(int tensor, const Group& group) {
  return !group.stored.contains(tensor) && std::ranges::any_of(group.stages, [&](const Stage& stage) {
    return stage.pointwise[0].tensor == tensor || (!stage.reductions.empty() && stage.reductions[0].tensor == tensor);
  });
}

/// What `count` executions of a definition ask of a thread, whose neighbours differ in `lane_axis`.
void add_demand(Demand& demand, const Definition& definition, double count, const Expr& lane_axis, const Group& group,
                const Context& context) {
  const double lanes = std::min<double>(demand.threads, kWarpSize);
  double instructions = 4 + instructions_for(definition), latency = kSharedLatency;
  for (const Expr& access :
       joined(definition.reads(), definition.scatter ? std::vector{definition.element()} : std::vector<Expr>{})) {
    const Layout& layout = context.tensors[access->id].layout;
    const bool is_kept = is_on_chip(access->id, group);
    const double step = lane_axis && !(is_kept && contains(group.shared, lane_axis))
                            ? std::abs(slope_of(flat_index(access->operands, layout.strides), lane_axis))
                            : 0;
    const double lines = std::clamp(step * size_of(layout.type) * lanes / kLineBytes, 1.0, lanes);
    instructions += context.target.is_gpu() || step <= 1 ? 3 : 2 * lanes;
    demand.wavefronts += count * lines;
    if (!is_kept && access != definition.element()) latency = kGlobalLatency;
  }
  demand.instructions += count * instructions;
  demand.code += instructions;
  if (context.target.is_gpu())
    demand.waiting += count * (latency + 4 * instructions) / (definition.is_reduction() ? kTermsAtATime : 1);
}

Demand demand_of(const Teams& teams, const Group& group, const Context& context) {
  Demand demand{.blocks = std::ceil(points_of(group.shared) / real(teams.count)),
                .threads = real(teams.count * teams.threads),
                .registers = 48,
                .shared_bytes = shared_bytes(group, teams, context)};
  std::map<int, double> moved;
  for (const int tensor : group.stored) moved[tensor] = bytes_of(context.tensors[tensor]);
  for (const Stage& stage : group.stages) {
    double runs = 1;
    for (const Loop& loop : stage.loops) runs *= likely_trips(loop);
    const Spread spread(stage, teams.threads, context);
    double passes = runs;
    for (std::size_t d = 0; d < stage.free.size(); ++d)
      passes *= real(ceil_div(extent_of(stage.free[d]).likely(), spread.free[d]));
    Expr lane_axis = teams.threads > 1                          ? (stage.free.empty() ? Expr() : stage.free.back())
                     : teams.count > 1 && !group.shared.empty() ? group.shared.back()
                                                                : Expr();
    if (!keeps_its_list(stage, group)) add_demand(demand, stage.pointwise[0], passes, lane_axis, group, context);
    for (const Definition& reduction : stage.reductions) {
      if (reduction.sorts()) {
        const TeamSort sort(stage, teams.threads, context.target);
        // All of a run's loads are in flight together.
        const double waiting = demand.waiting;
        add_demand(demand, reduction, runs * real(sort.passes() * sort.run),
                   teams.threads > 1 ? stage.reduced.back() : lane_axis, group, context);
        demand.waiting = waiting;
        sort.add_demand(demand, runs, context.target);
        continue;
      }
      add_demand(demand, reduction, passes * std::ceil(points_of(stage.reduced) / real(spread.reduced)),
                 spread.reduced > 1 ? stage.reduced.back() : lane_axis, group, context);
      demand.instructions += passes * 3 * std::log2(real(spread.reduced));
      if (context.target.is_gpu()) demand.waiting += passes * kSharedLatency * std::log2(real(spread.reduced));
    }
    if (teams.threads > 1)
      context.target.is_gpu() ? demand.waiting += runs* kBarrierLatency : demand.instructions += 4 * runs;
    for (const Expr& read :
         reads_in(joined(stage.pointwise[0].reads(),
                         stage.reductions.empty() ? std::vector<Expr>{} : stage.reductions[0].reads()))) {
      // A selection reads only some chunks of a long row again.
      const double terms = stage.sorts() ? stage.reductions[0].terms() * runs : INFINITY;
      if (!is_on_chip(read->id, group))
        moved[read->id] =
            std::max(moved[read->id], std::min(terms * size_of(read->type), bytes_of(context.tensors[read->id])));
    }
    demand.rounds = std::max(demand.rounds, runs);
  }
  if (!context.target.is_gpu()) demand.wavefronts = 0;
  for (const auto& [tensor, bytes] : moved) demand.memory_bytes += bytes;
  return demand;
}

Search<Teams> all_teams(const Group& group, const Context& context) {
  Search<Teams> search(
      [&](const Teams& teams) { return fault_of(teams, group, context); },
      [&](const Teams& teams) { return microseconds(demand_of(teams, group, context), context.target); });
  const std::int64_t most = context.target.max_threads_per_block;
  for (std::int64_t threads = 1; threads <= most; threads *= 2) {
    for (const std::int64_t block :
         {std::int64_t{1}, std::int64_t{32}, std::int64_t{128}, context.target.is_gpu() ? threads : most}) {
      if (block >= threads) search.consider({block / threads, threads});
    }
  }
  return search;
}

class TeamMapping final : public Mapping {
 public:
  TeamMapping(Group group, const Context& context, const KernelSettings& settings)
      : group_(std::move(group)), context_(context), settings_(settings) {
    check_size_lists(settings, name(), 2);
    if (!settings.threads.empty()) teams_ = {settings.threads[0], settings.threads[1]};
    if (settings.threads.empty()) teams_ = all_teams(group_, context_).best().value_or(teams_);
    if (const Fault fault = fault_of(teams_, group_, context_))
      throw OptionsError(fmt::format("the {} mapper cannot work with these options: {}", name(), *fault));
  }

  Demand demand() const override { return demand_of(teams_, group_, context_); }
  double microseconds() const override { return map::microseconds(demand(), context_.target); }
  KernelSettings settings() const override { return settings_of(teams_); }

  KernelSettings mutated(Random& random) const override {
    const std::vector<Teams> best = all_teams(group_, context_).finalists(8);
    return settings_of(best[random() % best.size()]);
  }

  std::string describe() const override {
    std::string text = fmt::format("mapper {}\n{}  a block has {} teams of {} threads, for {} independent points\n",
                                   name(), group_.schedule, teams_.count, teams_.threads, points_of(group_.shared));
    for (const Stage& stage : group_.stages) {
      if (!stage.sorts()) continue;
      const TeamSort sort(stage, teams_.threads, context_.target);
      text += fmt::format("  the {} largest of {} keys: {} runs of {} are sorted, and merged {}\n", sort.places,
                          points_of(stage.reduced), sort.workers, sort.run,
                          sort.in_registers ? "in registers" : "in shared memory");
    }
    return text;
  }

  kernel::Kernel emit(std::string name) const override {
    return emit_teams(std::move(name), group_, teams_, context_, settings_, group_.has_loops() ? 1 : 0);
  }

 private:
  std::string_view name() const { return group_.has_loops() ? "loop" : "selection"; }

  KernelSettings settings_of(const Teams& teams) const {
    return {.mapper = group_.has_loops() ? MapperKind::Loop : MapperKind::Selection,
            .threads = {teams.count, teams.threads}};
  }

  Group group_;
  Context context_;
  KernelSettings settings_;
  Teams teams_;
};

}  // namespace

std::unique_ptr<Mapping> map_loop(const Group& group, const Context& context, const KernelSettings& settings) {
  return std::make_unique<TeamMapping>(group, context, settings);
}

std::unique_ptr<Mapping> map_selection(const Group& group, const Context& context, const KernelSettings& settings) {
  for (const Definition& definition : group.definitions()) {
    for (const Expr& read : definition.reads()) {
      const auto is_later_view = [&](int tensor) {
        return tensor != read->id && context.tensors.owner_of(tensor) == context.tensors.owner_of(read->id);
      };
      if (std::ranges::any_of(group.stored, is_later_view))
        throw OptionsError("the selection mapper updates nothing in place");
    }
  }
  return std::make_unique<TeamMapping>(with_a_stage_each(group, context.tensors), context, settings);
}

}  // namespace tc::map
