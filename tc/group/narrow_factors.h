#pragma once

#include "tc/group/group.h"

// Sums of products whose factors tensor cores can take.
namespace tc {

/// Whether a type of 8 or 16 bits holds every value of a `float` or integer expression.
bool is_exact_in(Type type, const Expr& value);

/// The integers that a value is one of. They are unbounded if it need not be an integer that a float holds.
Interval integers_of(const Expr& value);
/// Such a value in `int32` arithmetic.
Expr as_integer(const Expr& value);

/// The factors of a sum's term: those that vary along the reduced axes, and those that all terms have in common.
struct Factors {
  std::vector<Expr> varying, common;
  /// The divisions whose divisors are common.
  std::vector<Expr> divisions;

  /// Whether just two factors vary, and a 16-bit type holds both exactly.
  bool are_exact_in(Type type) const;
  bool are_narrow() const { return are_exact_in(Type::BFloat16) || are_exact_in(Type::Half); }
  bool has_common() const { return !common.empty() || !divisions.empty(); }
  /// The sum of the whole terms, from that of the varying factors' products.
  Expr scaled(Expr sum) const;
};

/// A term that is neither a `float` nor an integer has none.
Factors factors_of(const Expr& term, std::span<const Expr> reduced);

// A *run* is so many consecutive values of an axis, from a multiple of that on. A scale for a group of weights is the
// same throughout a run.

/// Tensor cores add runs of these lengths, and of the powers of 2 between them.
constexpr std::int64_t kShortestRun = 16, kLongestRun = 256;

/// Here a factor is common if the terms of each run have it in common.
Factors factors_in_runs(const Expr& term, const Expr& axis, std::int64_t run);
/// The longest of those runs throughout which the value is the same, or 1.
std::int64_t longest_run(const Expr& value, const Expr& axis);

}  // namespace tc
