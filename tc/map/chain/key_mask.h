#pragma once

#include "tc/group/reductions/online_reduction.h"

// A chain's mask is the affine condition without which its terms count for nothing, such as the causal `j <= i`. It
// rules some tiles of keys out, and leaves others full, so that they need no test. A tile that is not ruled out is
// *live*.
namespace tc::map {

/// Returns the conjunction of the affine conditions on `key` without which every term is its reducer's identity, and
/// simplifies the terms to what they are where it holds.
Expr extract_mask(std::vector<OnlineReduction::Total>& totals, std::span<const OnlineReduction::Weight> weights,
                  const Expr& row, const Expr& key);

/// `count` values of a loop from `first` on.
struct LoopRange {
  Expr loop, first;
  std::int64_t count = 1;
};

/// Returns a condition that implies the mask at every point of the ranges.
Expr holds_throughout(const Expr& mask, std::span<const LoopRange> ranges);

/// Tiles of keys, as two runs of tile numbers, the lower first.
struct KeyTiles {
  std::array<Expr, 2> firsts, counts;

  Expr count() const { return counts[0] + counts[1]; }
  Expr nth(const Expr& n) const {
    const Expr in_first = integer_value(counts[1]) == 0 ? make_bool(true) : less(n, counts[0]);
    return select(in_first, firsts[0] + n, firsts[1] + (n - counts[0]));
  }
};

/// Returns the tiles of `size` keys each in which the mask may hold for some of the rows.
KeyTiles live_tiles(const Expr& mask, const LoopRange& rows, const Expr& key, std::int64_t size);

}  // namespace tc::map
