#pragma once

#include "tc/gradient/source/listing.h"

namespace tc::gradient {

/// A subscript on the left, and the range that its dimension already has.
using Limit = std::pair<Formula, Range>;

/// The language's range inference, without sizes: the ranges of the indices of a statement that has `clauses`. An
/// index that anything but a bare subscript limits gets a new bound. Those of the `loops` around it are left out.
Indices infer_ranges(Listing& listing, const Statement& statement, const std::vector<Limit>& left,
                     const Indices& loops);

/// Expressions for `exists` clauses that tell inference what the reads of a statement with conditions do. `left` is
/// null, or one more part of its right side.
Formulas as_hints(const Statement& statement, const Formula& left);

/// The least value of an affine subscript, if it is the same at all sizes.
std::optional<std::int64_t> lowest_value(const Listing& listing, const Formula& subscript, const Indices& indices);

}  // namespace tc::gradient
