#pragma once

#include "tc/group/group.h"

// Sums of products whose factors tensor cores can take.
namespace tc {

/// Whether a 16-bit float type holds every value of a `float` expression.
bool is_exact_in(Type type, const Expr& value);

/// The factors of a sum's term: those that vary along the reduced axes, and those that all terms have in common.
struct Factors {
  std::vector<Expr> varying, common;
  /// The divisions whose divisors are common.
  std::vector<Expr> divisions;

  /// Whether just two factors vary, and a 16-bit type holds both exactly.
  bool are_exact_in(Type type) const;
  bool are_narrow() const { return are_exact_in(Type::BFloat16) || are_exact_in(Type::Half); }
};

/// A term that is no `float` has none.
Factors factors_of(const Expr& term, std::span<const Expr> reduced);

}  // namespace tc
