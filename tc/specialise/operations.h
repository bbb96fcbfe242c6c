#pragma once

#include <vector>

#include "tc/program/expr.h"

namespace tc::specialise {

// The language's operations in terms of those of `Expr`. Constants are folded, and nothing else is simplified.

Expr fold_cast(const Expr& expr, Type type);

/// The operands have the type in which it is computed, except a condition and the count of a shift.
Expr fold_operation(Op op, std::vector<Expr> operands);

Expr fold_call(Builtin builtin, std::vector<Expr> operands);

}  // namespace tc::specialise
