#include "tc/plan/plan.h"

#include <fmt/format.h>

#include "tc/base/error.h"
#include "tc/base/system/log.h"
#include "tc/group/expressions.h"
#include "tc/plan/passes.h"

namespace tc {

Plan make_plan(const Program& program, const Settings& settings, const Target& target,
               std::vector<Separation>* separations) {
  const LoggedStage logged("plan", program.name);
  const Program plain = with_selections_by_keys(program, target);
  return loops::has_loops(plain) ? loops::plan_with_loops(plain, settings, target, separations)
                                 : plan_statements(plain, settings, target, separations);
}

double Plan::runs_of(int group) const {
  double runs = 1;
  for (const PlanLoop& around : loops)
    runs *= around.first <= group && group < around.end ? likely_trips(around.loop) : 1;
  return runs;
}

Plan plan_statements(const Program& program, const Settings& settings, const Target& target,
                     std::vector<Separation>* separations, const std::set<int>* extremes) {
  const bool exact = settings.exact_math.value_or(false);
  Dataflow flow = to_single_assignment(with_updates_in_place(program), extremes != nullptr);
  if (extremes != nullptr) std::tie(flow.is_part, flow.extremes) = std::pair(true, *extremes);
  remove_dead_definitions(flow);
  hoist_conditions(flow);
  // Before inlining, so that every copy of a definition rounds in the same way.
  choose_arithmetic(flow, target, exact);
  cut_long_definitions(flow, target);
  if (settings.outer_schedule.fusion_strategy != FusionStrategy::Min) inline_pointwise(flow, target);
  remove_dead_definitions(flow);
  crop_reductions(flow);
  if (flow.is_part && target.is_gpu()) slice_reductions(flow);
  if (target.has_mma()) {
    if (!exact && settings.outer_schedule.fusion_strategy != FusionStrategy::Min) merge_nested_sums(flow);
    hoist_common_factors(flow, exact);
    expand_zero_points(flow);
  }
  order_reduced_axes(flow);
  if (target.is_gpu()) pack_operands(flow);
  std::vector<Group> groups = fuse(flow, settings, target, separations);
  if (flow.is_part && target.is_gpu()) fuse_slice_writes(groups, flow.tensors, separations);
  Plan plan{program.name, std::move(flow.tensors), std::move(groups)};
  std::tie(plan.parameters, plan.guard) = std::tie(program.parameters, program.guard);
  place_inouts(plan);
  return plan;
}

}  // namespace tc
