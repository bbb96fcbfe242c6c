#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "tc/base/type.h"

// These write the helper functions that wrap one instruction, where that has too many shapes to list in helpers.cuh.
namespace tc::cuda {

constexpr std::string_view kQualifiers = "static __device__ __forceinline__";

/// The registers that one access to memory fills. Elements of less than 4 bytes are packed into 32-bit words.
struct AccessType {
  AccessType(Type element, std::size_t lanes) : bytes(size_of(element) * static_cast<int>(lanes)) {
    if (element == Type::Float || element == Type::Double) word = element;
    if (is_integer(element) && size_of(element) == 8) word = Type::UInt64;
    words = std::max(bytes / size_of(word), 1);
  }

  /// The name of the CUDA type that is loaded or stored, such as `uint4`.
  std::string name() const;
  std::string register_name() const { return bytes < 4 ? "uint32" : name(); }
  std::string member(const std::string& whole, int i) const { return words == 1 ? whole : whole + '.' + "xyzw"[i]; }

  int bytes;
  Type word = Type::UInt32;
  int words = 1;
};

/// The body of a function that converts a floating `x` to an integer type as a cast does, without a branch.
std::string saturating_conversion(Type from, Type to);

/// Loads into `value` under a predicate. Written as an `if`, the load could get a branch of its own, and with it a wait
/// for the result. It is volatile, so that it does not sink to its first use.
std::string predicated_load(const std::string& name, const AccessType& access, bool read_only);

/// Loads matrices whose rows start at `buffer[index + kOffset]`.
std::string matrix_load(const std::string& name, const AccessType& access, bool transposed);

/// Wraps a TMA load, which takes the destination, the mbarrier, the map and `rank` coordinates. The tile goes to all
/// `blocks` of the cluster.
std::string tma_load(const std::string& name, int rank, std::int64_t blocks);

/// Wraps a TMA store, which takes the source, the map and `rank` coordinates.
std::string tma_store(const std::string& name, int rank);

/// Formats `pattern` for each of `count` numbers from `first` on, with commas between.
std::string numbered(std::string_view pattern, int count, int first = 0);

}  // namespace tc::cuda
