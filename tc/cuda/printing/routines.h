#pragma once

#include <set>
#include <string_view>
#include <utility>

#include "tc/kernel/kernel.h"

namespace tc::cuda {

/// The name of a builtin, or "div" or "mod", and the type of its operands.
using Routine = std::pair<std::string_view, Type>;

/// The routines that the kernel should call, since it has too many uses of them to inline.
/// NVRTC's time grows faster than a kernel's branches: a `sin` for each accumulator of a product takes it seconds, and
/// a Bessel function minutes.
std::set<Routine> routines_to_call(const kernel::Kernel& kernel);

}  // namespace tc::cuda
