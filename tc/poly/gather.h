#pragma once

#include <vector>

#include "tc/poly/time_budget.h"
#include "tc/program/program.h"

namespace tc::poly {

/// A statement's write seen from the element that is written: which points of the statement go to it.
///
/// For `Y(i + k) += ...`, element x has `candidates` {k'} and `point` (i, k) = (x - k', k').
/// For `Y(i / 4) += ...` it has {r in 0:4} and i = 4 * x + r. For `Y(2 * i + 1) = ...` it has none, and i = x / 2.
struct Gather {
  /// New axes, none of extent 1, and as few points as can be found.
  std::vector<Expr> candidates;
  /// For each axis of the statement, an affine expression of the element's axes and the candidates.
  /// Among an element's candidates, each point that writes it occurs exactly once. Other points may occur too, inside
  /// the statement's box or not, so the user must test both the box and the subscripts.
  std::vector<Expr> point;
};

/// Inverts the write of a statement that has points and only affine subscripts. `element` has an axis for each
/// dimension of the target; the candidates get ids from `first_id` on, one at most for each axis of the statement.
/// An axis for which isl has no time left is its own candidate.
Gather invert_write(const Statement& statement, const std::vector<Expr>& element, int first_id, TimeBudget& budget);

}  // namespace tc::poly
