#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tc {

/// A size symbol or an integer scalar that kernels take at run time.
struct DynamicSize {
  std::string name;
  /// One kernel serves all values from `least` to `most`, both included. Without them the compiler chooses intervals.
  std::optional<std::int64_t> least, most;
  /// Kernels may assume that the value is a multiple of this.
  std::int64_t divisor = 1;
};

/// Which sizes and integer scalars become parameters of the kernels.
struct Dynamic {
  std::vector<DynamicSize> named;
  bool all = false;
  /// Whether the others, and strides, do so too once they have had many values.
  bool automatic = false;
  /// Whether kernels are chosen for the very values of a call, in place of typical ones of their intervals.
  bool for_given_values = false;

  bool names_any() const { return all || !named.empty(); }
};

/// Reads "all", "none", or a list such as "M,N:1:4096,K:8:64:8". "none" also turns `automatic` off. Throws `Error`.
Dynamic parse_dynamic(std::string_view text, bool automatic = false);

/// Throws `Error` for an interval without values, or a name that comes twice.
void check(const Dynamic& dynamic);

}  // namespace tc
