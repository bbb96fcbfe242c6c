#pragma once

#include "tc/group/group.h"

namespace tc {

/// A loop that the host runs around some groups.
struct PlanLoop {
  /// The groups from `first` to before `end`.
  int first = 0, end = 0;
  /// The groups have its index as the parameter `kFirstLaunchIndex` plus its id, and so have the bounds of inner loops.
  Loop loop;
  /// Temporaries that exchange their memory after each iteration.
  std::vector<std::pair<int, int>> swaps;
  /// For people: why it is a loop.
  std::string schedule;
};

struct Plan {
  std::string name;
  Tensors tensors;
  std::vector<Group> groups;
  /// As in the program.
  std::vector<Parameter> parameters;
  std::vector<Expr> guard;
  /// Each before those inside it.
  std::vector<PlanLoop> loops;

  /// About how often a call runs the group.
  double runs_of(int group) const;
};

/// Why the planner left two groups apart, of which the later one reads the other or comes right after it.
struct Separation {
  int earlier = 0, later = 0;
  std::string reason;
};

/// Returns the plan whose fusions the mappers' estimates favour. It does not depend on the settings of single kernels,
/// so overrides can name its groups by position. Asking for the `separations` changes nothing in it.
Plan make_plan(const Program& program, const Settings& settings, const Target& target,
               std::vector<Separation>* separations = nullptr);

}  // namespace tc
