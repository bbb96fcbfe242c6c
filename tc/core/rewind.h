#pragma once

#include "tc/core/executable.h"

namespace tc {

/// Lets a def be timed over and over, though it advances integers that serve as subscripts, such as the length of a
/// cache. Before each call it sets them back, if that takes only a few fills.
class Rewinder {
 public:
  Rewinder() = default;
  /// Notes the present values of the inouts among `inputs`.
  Rewinder(const Executable& executable, std::span<const void* const> inputs);

  /// It does not wait, and can be captured in a graph.
  void rewind(const Device& device, std::span<const void* const> inputs, Stream stream) const;

 private:
  /// Equal elements, side by side in memory.
  struct Run {
    std::size_t input = 0;
    std::int64_t offset = 0, elements = 0;
    Scalar value;
  };

  std::vector<Run> runs_;
};

}  // namespace tc
