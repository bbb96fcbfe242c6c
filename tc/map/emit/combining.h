#pragma once

#include "tc/group/reductions/reducer.h"
#include "tc/map/emit/emitter.h"

namespace tc::map {

// Threads that have reduced parts of the same terms combine their states: in a warp, in a block, and across cooperative
// blocks. A lower lane, warp or block has the earlier terms. Every thread gets the total, with the same bits.

/// One reduction's state for each of a thread's results.
struct Partials {
  Reducer reducer;
  std::vector<Tuple> states;

  std::vector<Expr> results() const;
};

/// Thread `(set * members + member) * columns + column` of a block shares its results with those that differ only in
/// `member`. `columns` is a power of two, and so is `members` unless the two make whole warps.
struct Sharers {
  std::int64_t sets = 1, members = 1, columns = 1;

  std::int64_t in_warp() const { return std::clamp<std::int64_t>(kWarpSize / columns, 1, members); }
  int lane_bits() const { return static_cast<int>((in_warp() - 1) * columns); }
};

/// Combines, by a butterfly of shuffles, the lanes whose numbers differ only in `lane_bits`.
void combine_lanes(kernel::Builder& builder, Partials& partials, int lane_bits);

/// Combines the lanes, and then the warps through shared memory. The whole block must take part.
void combine_in_block(Emitter& emitter, std::span<Partials> all, const Sharers& sharers);

/// The global memory through which the cooperative blocks of one result exchange their states.
struct BlockExchange {
  /// For each value of each state in turn, a tensor with an element for each result and block.
  std::vector<int> tensors;
  Expr result;
  /// The tensor of arrivals, and the element of it that no other exchange uses.
  int counters = -1;
  Expr counter;
};

/// Combines `blocks` consecutive blocks, each of whole warps that have one result and agree on its state.
void combine_blocks(Emitter& emitter, std::span<Partials> all, std::int64_t blocks, const BlockExchange& exchange);

}  // namespace tc::map
