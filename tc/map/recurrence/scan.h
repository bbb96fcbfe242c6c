#pragma once

#include "tc/map/emit/emitter.h"
#include "tc/map/recurrence/layout.h"

namespace tc::map {

/// Scans linear maps across the segments of a block, and across cooperative blocks. Every total is combined in a fixed
/// order, so each run gives the same bits.
class Scan {
 public:
  /// A thread has several independent *elements*. These are the maps of each, and the values of each one's rows.
  using Maps = std::vector<LinearMap>;
  using States = std::vector<std::vector<Expr>>;

  Scan(Emitter& emitter, const LinearRecurrence& linear, const RecurrenceLayout& layout, const ScanExchange& exchange);

  /// Takes the maps of the thread's runs in one round of tiles. Returns the states at the start of each run, and moves
  /// `carry` from the start of the round to its end.
  std::vector<States> starts_of(std::vector<Maps> runs, States& carry, const Expr& round);

 private:
  /// The maps from the start of the warp to each of the thread's runs, and over each warp.
  struct Sums {
    std::vector<Maps> prefixes, warps;
  };

  Maps named(Maps maps);
  Maps composed(const Maps& earlier, Maps later);
  States applied(const Maps& maps, States states);
  Sums upsweep(std::vector<Maps> runs, const Expr& round);
  std::vector<States> downsweep(const Sums& sums, States& carry);
  /// Returns the states at the start of this block's tile.
  States across_blocks(const Sums& sums, States& carry, const Expr& round);
  /// Passes values through shared memory, from the segments that give them, each at its `place`. Returns those of each
  /// place.
  std::vector<std::vector<Expr>> shared(std::span<const Expr> values, const Expr& gives, const Expr& place,
                                        std::int64_t places, const Expr& round);

  Emitter& emitter_;
  kernel::Builder& builder_;
  const LinearRecurrence& linear_;
  const RecurrenceLayout& layout_;
  const ScanExchange& exchange_;
  /// The threads of one segment, and the thread's own places.
  std::int64_t across_;
  Expr set_, segment_, column_;
};

}  // namespace tc::map
