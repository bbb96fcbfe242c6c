#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tc/cli/npy.h"
#include "tc/lang/check.h"

namespace tc::cli {

/// What the words NAME=VALUE give a def.
struct Arguments {
  Signature signature;
  /// For each input, its elements; nothing if only its shape was given.
  std::vector<std::optional<std::string>> inputs;
  /// For each output, the row-major array from which it starts, if one was given.
  std::vector<std::optional<HostArray>> accumulators;
  /// The paths from which arrays were read.
  std::vector<std::string> files;
};

enum class Shapes { Refused, Accepted };

/// Reads the files, and returns the instance that the arguments ask for. Throws an `Error` that names the parameter
/// unless they suit it.
std::pair<std::shared_ptr<const lang::CheckedDef>, Arguments> read_arguments(const lang::Entry& entry,
                                                                             std::span<const std::string> words,
                                                                             Shapes shapes);

}  // namespace tc::cli
