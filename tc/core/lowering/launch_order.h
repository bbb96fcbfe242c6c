#pragma once

#include <span>
#include <vector>

#include "tc/kernel/kernel.h"
#include "tc/options/target.h"

// What is decided between the kernels of a GPU, once each has been emitted.
namespace tc {

/// Puts neighbouring kernels that are independent, and too short to fill the GPU, into one launch, which has the name
/// of its first kernel. Those that need the same resources may be longer. It returns a line of text for each kernel
/// that has joined another.
std::string share_launches(std::vector<kernel::Kernel>& kernels, std::span<const double> microseconds);

/// Makes a kernel that goes over a tensor too large for the cache start where the last one that did so ended.
void alternate_directions(std::vector<kernel::Kernel>& kernels, const Target& target);

}  // namespace tc
