#pragma once

#include "tc/program/linear.h"

namespace tc::index_rules {

// The algebra of indices whose factors and divisors are parametric. A product is kept as a sum of monomials, each of
// which is one atom with variables at most, times parametric atoms in a fixed order. Null means that no rule applies.

/// `b` is parametric.
Expr product(const Expr& a, const Expr& b);

/// `Divide` or `Modulo`, by a parametric divisor.
Expr division(Op op, const Expr& dividend, const Expr& divisor);

/// Puts `n * (x / n) + x % n` together again, for a parametric `n`. Returns whether it found that.
bool recombine_parametric(Linear& sum);

/// Turns `x / n + c < 0` into `x < -c * n`.
Expr is_negative_without_division(const Linear& sum);

}  // namespace tc::index_rules
