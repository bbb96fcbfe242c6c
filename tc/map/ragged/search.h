#pragma once

#include "tc/map/common/replacement.h"

namespace tc::map {

/// Returns for how many of the first values of `axis` a condition holds that holds for none after those, as an `Index`.
/// The expression is a search, which `points` evaluate.
Expr count_while(const Expr& condition, const Expr& axis, double points, const Target& target);

/// Where a condition compares data along an axis from both sides, as `z in Start(r):Start(r + 1)` does along `r`,
/// earlier kernels find the least and the greatest such `r` for each `z`. They search for those if the data is sorted.
///
/// A reduction over `r` then has a variable range. A scatter takes the least, and leaves any others to a fallback.
std::optional<Replacement> with_searched_ranges(const Group& group, Tensors& tensors, const Target& target);

}  // namespace tc::map
