#pragma once

#include <array>

#include "tc/group/group.h"

namespace tc {

// What a mask says about whole ranges of points. All these take a mask that `with_index_comparisons` has made.

inline Expr lower(const Expr& a, const Expr& b) { return simplified(Op::Min, {a, b}); }
inline Expr higher(const Expr& a, const Expr& b) { return simplified(Op::Max, {a, b}); }

/// Returns the condition with its comparisons of integers as comparisons of small `Index` values, in which what is read
/// from memory is an atom. It is only for bounds, since it may have a term whose value is `unknown`.
Expr with_index_comparisons(const Expr& condition);

/// A variable for a value from the range that differs from point to point. Those with different numbers are unrelated.
Expr unknown(const Interval& range, int number = 0);

/// `count` values of a loop from `first` on.
struct LoopRange {
  Expr loop, first;
  std::int64_t count = 1;
};

/// Some points. A variable that stands for data has its least and its greatest value among them.
struct Box {
  std::vector<LoopRange> ranges;
  ExprMap<std::array<Expr, 2>> data;
};

/// Returns a condition that implies that the mask has that value at every point of the box.
Expr is_throughout(const Expr& mask, const Box& box, bool value);

/// `begin:end`, within its loop. It is empty unless `begin < end`.
struct VariableRange {
  Expr begin, end;
};

/// Returns one or two ranges of `loop`, outside which the mask holds at no point of the box. They may overlap.
std::vector<VariableRange> live_ranges(const Expr& mask, const Box& box, const Expr& loop);

/// Tiles of a loop, as two runs of tile numbers, the lower first.
struct TileRuns {
  std::array<Expr, 2> firsts, counts;

  Expr count() const { return counts[0] + counts[1]; }
  Expr nth(const Expr& n) const {
    const Expr in_first = integer_value(counts[1]) == 0 ? make_bool(true) : less(n, counts[0]);
    return select(in_first, firsts[0] + n, firsts[1] + (n - counts[0]));
  }
};

/// Returns the tiles of `size` steps each that meet the ranges.
TileRuns tiles_meeting(std::vector<VariableRange> ranges, std::int64_t size);

}  // namespace tc
