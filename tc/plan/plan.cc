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

void remove_group(std::vector<Group>& groups, int group, std::vector<Separation>* separations) {
  groups.erase(groups.begin() + group);
  if (separations == nullptr) return;
  std::erase_if(*separations,
                [&](const Separation& separation) { return separation.earlier == group || separation.later == group; });
  for (Separation& separation : *separations) {
    for (int* const other : {&separation.earlier, &separation.later}) *other -= *other > group ? 1 : 0;
  }
}

Plan plan_statements(const Program& program, const Settings& settings, const Target& target,
                     std::vector<Separation>* separations, const std::set<int>* extremes) {
  const bool exact = settings.exact_math.value_or(false);
  Dataflow flow = to_single_assignment(with_updates_in_place(program), extremes != nullptr);
  if (extremes != nullptr) std::tie(flow.is_part, flow.extremes) = std::pair(true, *extremes);
  remove_dead_definitions(flow);
  prove_computed_subscripts(flow);
  if (target.is_gpu()) {
    expose_grouped_products(flow);
    copy_gathered_operands(flow);
  }
  compact_sparse_scatters(flow, target);
  hoist_conditions(flow);
  // Before inlining, so that every copy of a definition rounds in the same way.
  choose_arithmetic(flow, target, exact);
  cut_long_definitions(flow, target);
  if (settings.outer_schedule.fusion_strategy != FusionStrategy::Min) {
    inline_pointwise(flow, target);
    remove_dead_definitions(flow);
    if (target.is_gpu() && unroll_along_gathers(flow)) inline_pointwise(flow, target);
  }
  remove_dead_definitions(flow);
  crop_reductions(flow, target);
  if (target.has_mma()) {
    if (!exact && settings.outer_schedule.fusion_strategy != FusionStrategy::Min) merge_nested_sums(flow);
    hoist_common_factors(flow, exact);
    expand_zero_points(flow);
  }
  order_reduced_axes(flow);
  if (target.is_gpu()) pack_operands(flow, settings.allow_tf32.value_or(false));
  std::vector<Group> groups = fuse(flow, settings, target, separations);
  if (flow.is_part && target.is_gpu()) fuse_slice_writes(groups, flow.tensors, separations);
  reorder_in_chains(groups, flow.tensors, settings, target, separations);
  Plan plan{program.name, std::move(flow.tensors), std::move(groups)};
  std::tie(plan.parameters, plan.guard) = std::tie(program.parameters, program.guard);
  place_inouts(plan);
  return plan;
}

}  // namespace tc
