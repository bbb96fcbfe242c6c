#pragma once

#include <span>
#include <string>
#include <vector>

#include "tc/cli/arguments.h"
#include "tc/core/executable.h"

// A command's arrays, on their way into and out of a device's memory.
namespace tc::cli {

/// Addresses, as `Executable::run` takes them, and what keeps them valid.
template <class Pointer>
struct Placed {
  std::vector<Pointer> addresses;
  std::vector<Memory> memory;
};

/// An input that has only a shape gets random values, the same every time. Scalars stay in `arguments`.
Placed<const void*> place_inputs(const lang::CheckedDef& def, const Arguments& arguments, const Device& device);

/// An accumulator starts from the array that was given, or else from its identity.
Placed<void*> place_outputs(const Arguments& arguments, const Executable& executable);

/// Writes each inout and then each output to its path as a .npy file, or if that fails, none.
void save_results(const Executable& executable, const Placed<const void*>& inputs, const Placed<void*>& outputs,
                  std::span<const std::string> paths);

}  // namespace tc::cli
