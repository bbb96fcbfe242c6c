#pragma once

#include "tc/group/reductions/reducer.h"
#include "tc/map/chain/chain.h"

namespace tc::map {

/// A thread's share of a tile of keys.
struct KeyTile {
  std::vector<Point> points;
  /// For each point, the number of its row among the thread's rows.
  std::vector<std::size_t> rows;
  /// Whether the mask and the end of the keys can be ignored, and whether anything counts at all.
  Expr is_full, counts;
  /// Computes and writes the weights that are stored, where the kernel has a faster way than a store for each point.
  std::function<void()> write_weights;

  /// The points, valid where their keys count.
  std::vector<Point> counted(Emitter& emitter, const Chain& chain) const;
};

/// The largest terms so far of a thread's rows, for a total that sorts. A score is first compared, as a float, with a
/// bound on its row's last place. Only the few that pass are packed and inserted.
class RunningList {
 public:
  RunningList(Emitter& emitter, const Chain& chain, const Definition& total, std::size_t rows, int lane_bits);

  /// The tiles must come in the order of their keys.
  void add(const KeyTile& tile);
  /// Combines the lanes, and makes the list what reads of the total give.
  void finish(std::span<const Point> rows);

 private:
  Expr bound_on(const Tuple& list);
  /// Inserts the scores whose bits are set in `hits`.
  void insert(const Tuple& list, const Expr& hits, std::span<const Expr> scores, std::span<const Expr> keys);

  Emitter& emitter_;
  kernel::Builder& builder_;
  const Chain& chain_;
  const Definition& total_;
  Chain::Ranked ranked_;
  int lane_bits_;
  Reducer reducer_;
  std::vector<Tuple> lists_;
};

}  // namespace tc::map
