#pragma once

#include "tc/program/expr.h"

namespace tc {

// A selection compares signed integers, its *keys*, and takes the largest first. Those of one row all differ, since
// each has its position in its low bits. So no mapper has to know about ties, NaNs or zeros.

/// A value of the same type that is the larger, the smaller this one is. NaN stays NaN.
Expr reversed(const Expr& value);

/// An `int64` for a value of 64 bits, and else an `int32`, that is ordered as the values are. NaN is the largest, and
/// the zeros are equal.
Expr ordered_bits(const Expr& value);

/// The layout of a key: the ordered bits of a value of up to 32 bits; its position, counted down; and the sign of a
/// float, which tells the zeros apart. No key is the lowest of its type.
class KeyPacking {
 public:
  /// For values like this one, in a row of at most `length`.
  KeyPacking(const Expr& value, std::int64_t length);

  Expr key_of(const Expr& value, const Expr& position) const;
  /// An `int32`.
  Expr position_in(const Expr& key) const;
  /// Only for floats. Of the lowest key, it is NaN.
  Expr value_in(const Expr& key) const;

 private:
  std::int64_t length_;
  int high_bits_, sign_bits_, low_bits_;
  Type type_;
};

/// The float of which `key` is the key at the positions of `axis`, or null.
Expr float_behind(const Expr& key, const Expr& axis);

}  // namespace tc
