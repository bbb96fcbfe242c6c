#pragma once

#include "tc/runtime/launch_list.h"

namespace tc {

/// Gives a place in the workspace to each temporary that a launch is passed. Two share space if no launch needs both.
void plan_workspace(LaunchList& list);

/// The temporaries of a planned list from the lowest up, each with those below it that are live at the same time.
std::vector<std::pair<int, std::vector<int>>> workspace_order(const LaunchList& list);

Extent bytes_in_workspace(Type type, const Geometry& geometry);

}  // namespace tc
