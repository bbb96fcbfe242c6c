#pragma once

#include "tc/plan/loops/liveness.h"

namespace tc::loops {

// The passes over a program's loops, in their order.

/// Whether the statement reduces all terms up to, or from, one of its own indices, as a cumulative sum does.
bool is_prefix_reduction(const Statement& statement);
/// Makes each of those a loop.
void loop_over_prefixes(Block& block, Planning& planning);

/// Makes each loop that carries no dependence, or only that of a reduction, an axis of its statements. Reductions that
/// need nothing of a loop move before it.
void parallelise(Block& block, const Live& after, Planning& planning, std::vector<Expr> outer = {});

/// Where a loop stores a tensor only for pointwise statements that follow it, moves those into the loop.
void fuse_epilogues(Block& block, const Live& after, Planning& planning);

/// Where a loop and its neighbours multiply small matrices slice by slice, as the chunks of linear attention are, moves
/// those statements into the loop if that is estimated to be faster.
void fuse_products(Block& block, const Live& after, Planning& planning);

/// Returns perfectly nested loops as one over their wavefronts, if isl finds such.
std::optional<Node> as_wavefront(const Node& nest, const Live& after, Planning& planning);

/// Returns the loop, with statements around it, such that a tensor that it goes through slice by slice is read from a
/// few temporaries, which have the latest slices.
Block with_sliding_windows(Node loop, const FirstValues& first, Planning& planning);

/// Returns one kernel for the loop.
Node as_kernel(Node loop, const FirstValues& first, const Live& after, Planning& planning);

/// A tile of a stencil, with its halo, and the steps that it takes between reading and writing memory.
struct TimeTile {
  std::int64_t elements = 0, steps = 0;
};

/// Returns the kernels, and the loop around them, that run a stencil in overlapping tiles. It is empty for any other
/// loop.
Block in_time_tiles(const Node& loop, const TimeTile& tile, const FirstValues& first, Planning& planning);

/// Returns nothing if one of the kernel's statements cannot run inside a block.
std::optional<Group> group_of(const Node& kernel, Planning& planning);

/// Has the host run the loop, whose index becomes a parameter.
void run_by_host(Node& loop);

/// Gives each loop the form with the best estimate. Returns that for the whole block.
double choose_forms(Block& block, const Live& after, Planning& planning);

}  // namespace tc::loops
