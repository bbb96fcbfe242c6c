#pragma once

#include "tc/group/group.h"

namespace tc {

struct Plan {
  std::string name;
  Tensors tensors;
  std::vector<Group> groups;
  /// As in the program.
  std::vector<Parameter> parameters;
  std::vector<Expr> guard;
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
