#pragma once

#include <string>
#include <vector>

#include "tc/kernel/kernel.h"
#include "tc/options/settings.h"
#include "tc/options/target.h"
#include "tc/program/program.h"
#include "tc/runtime/launch_list.h"

namespace tc {

struct Lowered {
  LaunchList list;
  /// One for each launch.
  std::vector<kernel::Kernel> kernels;
  /// The cost model's estimate for all of them.
  double microseconds = 0;
};

struct Decisions;

/// The stages between a program and its kernels, as text.
struct Trace {
  std::string plan;
  std::string schedule;
  /// Filled in too, if the caller sets it.
  Decisions* decisions = nullptr;
};

/// It has no place in the workspace yet.
BufferSlot slot_of(const Tensor& tensor);

/// From a program to its kernels. Throws `OptionsError` for settings that cannot work.
/// It recurses as deep as the program's expressions go, and may run on many threads at once.
Lowered lower(const Program& program, const Settings& settings, const Target& target, Trace* trace = nullptr);

struct Plan;
/// The part of `lower` that follows `make_plan`.
Lowered lower_plan(Plan plan, const Settings& settings, const Target& target, Trace* trace = nullptr);

}  // namespace tc
