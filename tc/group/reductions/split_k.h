#pragma once

#include "tc/group/reductions/online_reduction.h"

namespace tc {

/// A reduction under split-K.
struct SlicedReduction {
  /// The reduction with a result for each slice, in a new temporary. The caller confines it to the slice's terms.
  Definition partial;
  /// Combines those results in a fixed order, into the tensor of the original.
  Definition total;
};

/// The temporary's dimensions are `slices`, and then `axes`, which are those of `whole` in any order.
SlicedReduction slice_reduction(const Definition& whole, const std::vector<Expr>& slices, std::span<const Expr> axes,
                                Tensors& tensors);

/// One of the groups that replace a group whose reductions are split.
struct Piece {
  Group group;
  /// Whether it computes partial results, and so does the heavy work.
  bool partial = false;
};

/// Whether the group has reductions, all with one result for each point of the shared axes.
bool can_split(const Group& group);

/// Cuts each reduction into about `slices` split-K slices, which run in parallel and are then combined in a fixed
/// order. The partial results are added to `tensors`.
///
/// Reductions that make an `OnlineReduction` share a pass: each slice uses its own maximum, and is rescaled when the
/// slices are combined.
std::vector<Piece> split_reductions(const Group& group, std::int64_t slices, Tensors& tensors);

/// Makes `online` store its totals for each split-K slice, which the axis `slice` counts. Returns the group that
/// rescales and combines them.
Group split_online_reduction(OnlineReduction& online, const Expr& slice, Tensors& tensors);

}  // namespace tc
