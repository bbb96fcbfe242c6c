#pragma once

#include <map>

#include "tc/kernel/kernel.h"
#include "tc/plan/plan.h"
#include "tc/runtime/launch_list.h"

namespace tc {

/// Gives the list the plan's loops. `starts` has the first launch of each group at which one begins or ends. Returns
/// the formulas of each loop's values.
std::vector<std::vector<Expr>> add_loops(LaunchList& list, std::span<const PlanLoop> loops,
                                         const std::map<int, int>& starts, std::span<const kernel::Kernel> kernels);

}  // namespace tc
