#pragma once

#include <algorithm>
#include <string>

#include "tc/base/operators.h"
#include "tc/base/type.h"

namespace tc::kernel {

/// The types of A and B in a product on tensor cores, and what its terms are. The order of the additions is the back
/// end's.
///
/// - Two halves, or two bfloat16, give a float.
/// - Two floats do too, but their low 13 bits are ignored (TF32).
/// - Any two 8-bit floats give a float. Terms and sums may lose what lies 13 bits below the largest of them.
/// - Any two 8-bit integers give an int32, which wraps.
/// - Two doubles give a double, by IEEE 754's fused multiplications and additions.
/// - If `op` is `BitAnd`, `BitOr` or `BitXor`, a term is the number of bits that it sets in two integers of one size.
struct Factors {
  Type left = Type::Half, right = left;
  Op op = Op::Multiply;

  bool operator==(const Factors&) const = default;

  bool counts_bits() const { return op == Op::BitAnd || op == Op::BitOr || op == Op::BitXor; }
  /// Whether it is one of the above.
  bool is_valid() const;
  /// Whether `wgmma` has it, with so many columns.
  bool has_wgmma(std::int64_t n = 8) const;

  Type sum() const { return is_integer(left) ? Type::Int32 : left == Type::Double ? left : Type::Float; }
  /// The K of one instruction.
  std::int64_t k() const { return 32 / std::min(4, size_of(left)); }
  /// A fragment has this type. Elements of less than 64 bits share a `uint32`, the first in its lowest bits.
  Type fragment() const { return size_of(left) == 8 ? left : Type::UInt32; }

  /// An identifier, such as `half`, `int8_uint8` or `xor_int32`.
  std::string name() const;
};

}  // namespace tc::kernel
