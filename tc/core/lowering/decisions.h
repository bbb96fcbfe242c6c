#pragma once

#include <string>
#include <vector>

#include "tc/map/selection.h"
#include "tc/plan/plan.h"

namespace tc {

/// What the planner and the mappers decided while a program was lowered, and why.
struct Decisions {
  /// A kernel as a mapper made it. Several may then share a launch, which has the name of the first.
  struct Step {
    std::string name, mapper, description;
    double microseconds = 0;
  };

  struct MappedGroup {
    std::vector<Step> steps;
    /// Those before it prepare for it, and those after it complete its results.
    std::size_t main = 0;
    /// Lines about the loops around the group and in it.
    std::string loops;
    std::int64_t split = 1;
    std::vector<map::PassedOver> passed_over;
    /// Where the rows that its mapper added to the table of tensors begin.
    int first_row = 0;
  };

  Plan plan;
  std::vector<Separation> separations;
  /// One for each of the plan's groups.
  std::vector<MappedGroup> groups;
};

}  // namespace tc
