#pragma once

#include <span>
#include <string>
#include <vector>

#include "tc/program/expr.h"

namespace tc {

/// A count that may depend on sizes, such as a loop's trip count. Whoever uses one says which of its aspects is meant:
/// a mask compares with `expr()`, an array or an index is as wide as `bound()`, and an estimate is made for `likely()`.
/// For `(N + 3) / 4 * 4` with `N` in 1:4097 and likely 1000, the bound is 4096, the likely value 1000 and the
/// divisor 4.
class Extent {
 public:
  Extent(std::int64_t count = 0) : likely_(count) {}  // NOLINT(google-explicit-constructor): a number is an extent
  /// `expr` is of type `Index`, in variables that stand for sizes.
  Extent(const Expr& expr, std::int64_t likely);
  /// `expr` is a constant or parametric.
  explicit Extent(const Expr& expr);

  Expr expr() const { return expr_ ? expr_ : make_index(likely_); }
  std::int64_t bound() const { return expr_ ? expr_->range.high : likely_; }
  std::int64_t least() const { return expr_ ? expr_->range.low : likely_; }
  std::int64_t likely() const { return likely_; }
  /// Every value is a multiple of this.
  std::int64_t divisor() const;

  bool is_fixed() const { return !expr_; }
  /// The one value, for code that is unrolled or laid out by it. Throws `MustBeFixed` if there are others.
  std::int64_t fixed() const;

  /// The same without the formula, unless that is in terms of parameters.
  Extent actual() const { return expr_ && expr_->has_parameters ? *this : likely_; }

  /// Whether the two are the same expression, and so equal at all sizes.
  bool operator==(const Extent&) const = default;

  /// An operation from `Add` to `Max`.
  friend Extent apply(Op op, const Extent& a, const Extent& b);
  friend Extent operator+(const Extent& a, const Extent& b) { return apply(Op::Add, a, b); }
  friend Extent operator-(const Extent& a, const Extent& b) { return apply(Op::Subtract, a, b); }
  friend Extent operator*(const Extent& a, const Extent& b) { return apply(Op::Multiply, a, b); }
  friend Extent operator/(const Extent& a, const Extent& b) { return apply(Op::Divide, a, b); }
  friend Extent operator%(const Extent& a, const Extent& b) { return apply(Op::Modulo, a, b); }
  friend Extent min(const Extent& a, const Extent& b) { return apply(Op::Min, a, b); }
  friend Extent max(const Extent& a, const Extent& b) { return apply(Op::Max, a, b); }
  friend Extent ceil_div(const Extent& a, const Extent& b) { return (a + b - 1) / b; }
  friend Extent round_up(const Extent& a, const Extent& b) { return ceil_div(a, b) * b; }

 private:
  /// Null if the extent is a constant.
  Expr expr_;
  std::int64_t likely_;
};

/// The expression as people write it: `2 * N - K`, where the simplifier has `K * -1 + N * 2`.
std::string to_string(const Extent& extent);

/// A variable of type `Index` that runs over `0:extent`.
Expr make_axis(int id, std::string name, const Extent& extent);
inline Extent extent_of(const Expr& axis) {
  return axis->extent ? Extent(axis->extent, axis->value.integer) : Extent(axis->range.high + 1);
}

std::vector<Extent> extents_of(std::span<const Expr> axes);
/// The shape of an array that has an element for each point.
std::vector<std::int64_t> bounds_of(std::span<const Expr> axes);
std::vector<std::int64_t> likely_values_of(std::span<const Extent> extents);
Extent product_of(std::span<const Extent> extents);

/// The likely number of points, and the most that there can be. Either may be beyond any integer.
double points_of(std::span<const Expr> axes);
double most_points_of(std::span<const Expr> axes);

}  // namespace tc
