#pragma once

#include <span>
#include <vector>

#include "tc/cache/cuda_cache.h"

namespace tc::autotuner {

/// Values of a def's parameters at which candidates are timed. The first has the largest arrays.
using Samples = std::vector<std::vector<std::int64_t>>;

/// A few across the intervals. `list` is at the values of the user's arrays.
Samples samples_across(const LaunchList& list);

/// A def without parameters that runs the kernels at each sample in turn, all on the arrays of the first.
CompiledDef at_samples(const CompiledDef& def, const Samples& samples);

/// The inputs of `large`, filled by repeating those of `given` once the work on `stream` is done. Each is null where
/// the given one serves.
std::vector<Memory> enlarged_inputs(const LaunchList& given, std::span<const void* const> inputs,
                                    const LaunchList& large, const Device& device, Stream stream);

}  // namespace tc::autotuner
