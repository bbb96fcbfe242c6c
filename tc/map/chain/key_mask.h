#pragma once

#include "tc/group/reductions/online_reduction.h"

namespace tc::map {

/// Returns a chain's mask: the conjunction of the conditions on `key` without which every term is its reducer's
/// identity, such as the causal `j <= i`. It reads no tensor that is `on_chip`. The terms are simplified to what they
/// are where it holds.
Expr extract_mask(std::vector<OnlineReduction::Total>& totals, std::span<const OnlineReduction::Weight> weights,
                  const Expr& row, const Expr& key, const std::set<int>& on_chip);

}  // namespace tc::map
