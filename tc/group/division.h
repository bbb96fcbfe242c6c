#pragma once

#include "tc/group/group.h"

// In a plan, `/` is IEEE's division. The builtin `fdivide` stands for a *shared division*, by a divisor that many
// elements have in common, which a kernel carries out by multiplying with the divisor's reciprocal.
namespace tc {

bool is_shared_division(const Expr& expr);
/// Whether it is a floating division of either kind.
bool is_division(const Expr& expr);

/// The shared division `a / b`, or a plain product where that is the same.
Expr shared_division(const Expr& a, const Expr& b);

/// A shared division as a kernel computes it. An exact quotient comes out exact, and so do infinities, NaNs and the
/// signs of zeros. Any other is rounded as IEEE 754 says, unless it is within 2^-20 units of a tie.
Expr by_reciprocal(const Expr& a, const Expr& b);

/// Whether the last digit of an operand may change the result by far more, as in a comparison or a rounding.
bool decides(const Expr& node);

/// For each definition, the divisions whose results reach a comparison, a rounding to an integer or a subscript, there
/// or in a later one.
std::vector<ExprSet> deciding_divisions(std::span<const Definition> definitions);

}  // namespace tc
