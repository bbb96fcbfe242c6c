#pragma once

#include <span>

#include "tc/program/program.h"

namespace tc {

/// Runs a program as the language defines it, point by point. It is the oracle for the back ends, and slow.
///
/// `inputs` and `outputs` have the host address of element 0 of each input and output tensor, laid out as the program
/// says. What nothing reads (an integer scalar, an empty array) may be null. An accumulator holds its start, and
/// an inout is updated.
/// Floating sums and products are accumulated in a wider type. An access out of bounds throws an `Error` that names
/// the tensor, whether or not an output depends on it, and leaves the outputs undefined.
void evaluate(const Program& program, std::span<const void* const> inputs, std::span<void* const> outputs);

}  // namespace tc
