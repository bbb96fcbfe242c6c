#pragma once

#include "tc/kernel/kernel.h"

namespace tc::kernel {

/// Replaces the program's parameters, and their products and quotients, by values that the launch computes. No back
/// end takes a kernel that still has one.
void pass_launch_values(Kernel& kernel);

}  // namespace tc::kernel
