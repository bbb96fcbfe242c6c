#pragma once

#include "tc/plan/plan.h"

namespace tc::loops {

/// Whether the program has a loop, or a statement that is better as one.
bool has_loops(const Program& program);

/// A loop becomes axes of its statements, a kernel, or a loop of the host. The statements between those are planned as
/// programs of their own.
Plan plan_with_loops(const Program& program, const Settings& settings, const Target& target,
                     std::vector<Separation>* separations);

}  // namespace tc::loops
