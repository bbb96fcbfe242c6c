#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "tc/kernel/kernel.h"
#include "tc/plan/plan.h"

namespace tc::report {

/// How work is counted.
enum class Count : std::uint8_t {
  /// Masked points count, and a gather reads as many elements as it has points.
  AsWritten,
  /// Only what no mask and no values of the inputs can spare.
  Unavoidable
};

/// What a group's definitions ask of any kernel.
struct Work {
  /// A subexpression counts once for each point of the axes that it depends on.
  double flops = 0;
  /// Those of them on doubles.
  double double_flops = 0;
  /// For each tensor, how many of its elements are read, or scattered to.
  std::map<int, double> elements_read, elements_scattered;
};

Work work_of(const Group& group, const Tensors& tensors, Count count);

/// The part of its points at which the mask of a group that is mapped as a chain holds. The kernel skips the rest.
double unmasked_share(const Group& group, Tensors tensors, const Target& target, const Settings& settings);

/// "1-bit", "8-bit", "16-bit", "tf32" or "64-bit" if it uses tensor cores, and else "double" or "float".
std::string_view arithmetic_of(const kernel::Kernel& kernel);

}  // namespace tc::report
