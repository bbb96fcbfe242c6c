#pragma once

#include "tc/map/chain/running_totals.h"
#include "tc/map/product/mma_atom.h"

namespace tc::map {

/// A warp's rows of a work tile on tensor cores, be it by `mma.sync` or by `wgmma`. The scores come in accumulators,
/// and the weights leave as the second product's A without passing through memory.
class WarpRows {
 public:
  /// For each computed operand, the registers of its pieces; within a piece, those of each accumulator tile along K.
  using Fragments = std::map<std::size_t, std::vector<Expr>>;
  using Sums = std::span<const std::vector<Expr>>;

  /// The warp has `tiles` accumulator tiles from `first_row` on. Those of the second product have `columns`.
  WarpRows(Emitter& emitter, const ChainKernel& kernel, const WorkTile& work, Expr first_row, std::int64_t tiles,
           std::int64_t columns);

  /// Returns the thread's share of the nth tile of keys, and issues the loads that its terms need.
  KeyTile key_tile(const Expr& n, const Expr& first_key);
  /// As in `RunningTotals`.
  std::vector<std::vector<Expr>> add(const KeyTile& tile, Sums scores) { return totals_.add(tile, scores); }
  Fragments fragments_of(std::vector<std::vector<Expr>> operands);
  void rescale(Sums output) { totals_.rescale(output, rows_of_slots(columns_)); }
  void redo_if_spoilt(Sums output) { totals_.redo_if_spoilt(work_, output, output_points()); }
  void finish() { totals_.finish(); }
  std::vector<std::vector<Expr>> results(Sums output) const { return totals_.results(output, rows_of_slots(columns_)); }

  AccumulatorTile output_tile(std::int64_t tile = 0) const;
  std::vector<Point> output_points() const { return points_along(chain_.column, work_.batch, make_index(0), columns_); }

 private:
  /// Returns the points of all accumulators, where the columns are `count` values of `loop`.
  std::vector<Point> points_along(const Expr& loop, const Expr& batch, const Expr& first, std::int64_t count) const;
  /// Returns for each of those accumulators the number of its row among the thread's.
  std::vector<std::size_t> rows_of_slots(std::int64_t count) const;
  std::vector<Point> row_points() const;

  kernel::Builder& builder_;
  const ChainKernel& kernel_;
  const Chain& chain_;
  const WorkTile& work_;
  Expr first_row_, lane_;
  std::int64_t tiles_, columns_;
  RunningTotals totals_;
};

}  // namespace tc::map
