#pragma once

#include <cstdint>

#include "tc/base/type.h"

namespace tc {

/// One value of one type.
struct Scalar {
  Type type = Type::Index;
  /// For bool and the integer types: the value, but for a `uint64` its bits. For a NaN from memory: its bits.
  std::int64_t integer = 0;
  /// For the floating types: the value, which `type` represents exactly.
  double real = 0;
};

}  // namespace tc
