#pragma once

#include "tc/map/chain/running_list.h"

namespace tc::map {

/// A thread's running totals of a chain, but for the accumulators of those with columns. Each lane reduces its own
/// keys. Only a running maximum that the second product depends on is reduced across the lanes of a row in every tile.
class RunningTotals {
 public:
  /// Lanes have the same `rows` if their numbers differ only by `lane_bits`.
  RunningTotals(Emitter& emitter, const ChainKernel& kernel, std::vector<Point> rows, int lane_bits);

  /// Issues the loads that a tile's terms need.
  void prefetch(const KeyTile& tile);
  /// Takes in a tile, given the values of the scores. Returns the values of the computed operands, as floats if they
  /// have 16 bits.
  std::vector<std::vector<Expr>> add(const KeyTile& tile, std::span<const std::vector<Expr>> scores);
  /// Rescales the accumulators of the second product, whose rows are `rows`, to the running maxima of the latest tile.
  void rescale(std::span<const std::vector<Expr>> accumulators, std::span<const std::size_t> rows);
  /// Where the chain has guards on rows, a thread whose accumulators show a NaN computes them again by itself, key by
  /// key and with those guards. `points` have their rows and columns.
  void redo_if_spoilt(const WorkTile& work, std::span<const std::vector<Expr>> accumulators,
                      std::span<const Point> points);

  /// Combines the lanes, finishes the rows and, if there is no second product, their columns, and writes those.
  void finish();
  /// Returns the totals that these accumulators stand for. It is called after `finish`.
  std::vector<std::vector<Expr>> results(std::span<const std::vector<Expr>> accumulators,
                                         std::span<const std::size_t> rows) const;

 private:
  struct State {
    /// The running result for each of the thread's rows.
    std::vector<Expr> running;
    /// For a running maximum, the value that each row's weights are relative to. It may lag behind `running`.
    std::vector<Expr> reference;
    bool is_running_max = false, is_row_wide = false, lags = false;
  };

  /// A term, and where its values at the points of a tile go. They are `identity` where a key does not count.
  struct TileTerm {
    Expr term, identity;
    std::vector<Expr>* values = nullptr;
    /// Whether it is the constant term of an extreme, of which a row needs just one.
    bool is_once_a_row = false;
  };

  void evaluate(std::span<const TileTerm> tile_terms, const KeyTile& tile);
  std::vector<Expr> folded(std::size_t total, std::span<const Expr> values, const KeyTile& tile) const;
  /// Returns the rows, each valid in just one of its lanes.
  std::vector<Point> owned_rows() const;
  Expr across_lanes(ReduceOp reducer, const Expr& value);
  void raise_running_max(std::size_t total, std::span<const Expr> tile_maxima);
  void supply(const Expr& element, const std::string& name, std::span<const Expr> values, const KeyTile& tile);
  /// Makes the scores and the weights known for one key of each row, without tensor cores.
  void supply_alone(const KeyTile& tile);
  void supply_weights(std::size_t running_max, std::vector<Expr> values, const KeyTile& tile);
  /// Returns the factor that rescales a total from the running maximum `from` to `to`; for ties, the condition to keep
  /// it.
  Expr correction(const OnlineReduction::Weight& weight, std::size_t row, const Expr& from, const Expr& to);
  /// Returns the weight's scale in a row, or null.
  Expr scale_of(const OnlineReduction::Weight& weight, std::size_t row) const {
    return weight.scale ? scales_.at(weight.scale)[row] : Expr();
  }
  Expr corrected(std::size_t total, std::size_t row, const Expr& value) const;

  Emitter& emitter_;
  kernel::Builder& builder_;
  const ChainKernel& kernel_;
  const Chain& chain_;
  std::vector<Point> rows_;
  int lane_bits_;
  bool is_exact_;
  std::vector<State> states_;
  std::vector<RunningList> lists_;
  ExprMap<std::vector<Expr>> scales_;
  /// For each weight and row, the latest correction; and whether any of those for the second product matters.
  std::vector<std::vector<Expr>> corrections_;
  Expr is_stale_;
};

}  // namespace tc::map
