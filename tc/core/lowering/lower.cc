#include "tc/core/lowering/lower.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <utility>

#include "tc/base/error.h"
#include "tc/base/system/log.h"
#include "tc/core/lowering/host_loops.h"
#include "tc/core/lowering/launch_order.h"
#include "tc/core/lowering/list_formulas.h"
#include "tc/core/lowering/recorder.h"
#include "tc/core/lowering/workspace.h"
#include "tc/kernel/launch_values.h"
#include "tc/map/selection.h"
#include "tc/plan/plan.h"
#include "tc/runtime/device.h"

namespace tc {
namespace {

constexpr std::size_t kLongestName = 48;

/// An output may be an input's array if it is the only thing stored, and each point reads that input where it writes.
std::vector<std::pair<int, int>> in_place_pairs(const Plan& plan) {
  if (plan.groups.size() != 1 || !plan.loops.empty() || plan.groups[0].has_loops() ||
      plan.groups[0].stages.size() != 1 || plan.groups[0].stored.size() != 1)
    return {};
  const Stage& stage = plan.groups[0].stages[0];
  const int output = *plan.groups[0].stored.begin();
  if (!stage.reductions.empty() || stage.pointwise.back().tensor != output || stage.pointwise.back().scatter ||
      plan.tensors[output].role != Role::Output)
    return {};
  std::vector<std::pair<int, int>> pairs;
  for (int input = 0; plan.tensors[input].role == Role::Input; ++input) {
    const Tensor &from = plan.tensors[input], &to = plan.tensors[output];
    bool only_there = !from.inout && from.layout == to.layout && from.parametric == to.parametric;
    for (const Definition& definition : stage.pointwise) {
      for (const Expr& read : definition.reads()) {
        only_there = only_there && (read->id != input || read->operands == stage.pointwise.back().subscripts);
      }
    }
    if (only_there) pairs.emplace_back(input, output);
  }
  return pairs;
}

/// `starts` has the first launch of each group at which a loop begins or ends.
LaunchList launch_list_of(const Plan& plan, std::span<const kernel::Kernel> kernels, const std::map<int, int>& starts) {
  LaunchList list{.name = plan.name, .in_place = in_place_pairs(plan)};
  for (const kernel::Kernel& kernel : kernels) list.launches.push_back(launch_of(kernel));
  for (std::size_t row = 0; row < plan.tensors.size(); ++row) list.buffers.push_back(slot_of(plan.tensors[row]));
  const std::vector<std::vector<Expr>> loop_values = add_loops(list, plan.loops, starts, kernels);
  plan_workspace(list);
  if (!plan.parameters.empty()) add_formulas(list, {plan.parameters, plan.guard}, plan.tensors, kernels, loop_values);
  return list;
}

}  // namespace

BufferSlot slot_of(const Tensor& tensor) {
  return {tensor.name,
          tensor.role,
          tensor.layout,
          tensor.by_value,
          tensor.accumulator,
          -1,
          tensor.inout && tensor.role == Role::Input};
}

Lowered lower(const Program& program, const Settings& settings, const Target& target, Trace* trace) {
  return lower_plan(make_plan(program, settings, target, Recorder(trace).separations()), settings, target, trace);
}

Lowered lower_plan(Plan plan, const Settings& settings, const Target& target, Trace* trace) {
  const std::string name = plan.name.substr(0, kLongestName);
  const LoggedStage logged("map", name);
  Recorder recorder(trace);
  std::vector<kernel::Kernel> kernels, stretch;
  std::vector<double> times;
  double total = 0;
  std::map<int, int> starts{{0, 0}};
  for (int group = 0, count = 0; group < std::ssize(plan.groups); ++group) {
    map::Candidate chosen = map::map_group(plan.groups[group], plan.tensors, target, settings,
                                           settings.for_group(group), {}, recorder.passed_over());
    for (const auto& mapping : chosen.kernels) {
      stretch.push_back(mapping->emit(fmt::format("tc_{}_{}", name, count++)));
      total += plan.runs_of(group) * times.emplace_back(mapping->microseconds());
    }
    recorder.add_group(plan, group, chosen, std::span(stretch).last(chosen.kernels.size()));
    plan.tensors = std::move(chosen.tensors);
    const auto ends_here = [&](const PlanLoop& loop) { return loop.first == group + 1 || loop.end == group + 1; };
    if (group + 1 < std::ssize(plan.groups) && std::ranges::none_of(plan.loops, ends_here)) continue;
    if (target.is_gpu() && settings.outer_schedule.fusion_strategy != FusionStrategy::Min)
      recorder.add_to_schedule(share_launches(stretch, times));
    std::ranges::move(std::exchange(stretch, {}), std::back_inserter(kernels));
    times.clear();
    starts[group + 1] = static_cast<int>(kernels.size());
  }
  if (target.is_gpu()) {
    alternate_directions(kernels, target);
    for (const kernel::Kernel& kernel : kernels)
      ensure(std::ranges::equal(kernel.grid, kLargestGrid, std::less_equal{}, &Extent::bound),
             "a grid is beyond CUDA's limits");
  }
  std::ranges::for_each(kernels, kernel::pass_launch_values);
  LaunchList list = launch_list_of(plan, kernels, starts);
  recorder.finish(std::move(plan), list);
  return {std::move(list), std::move(kernels), total};
}

}  // namespace tc
