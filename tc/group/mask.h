#pragma once

#include "tc/group/mask_bounds.h"

namespace tc {

// A *mask* is a condition without which a reduction's terms count for nothing, be it written with `where` or with `?:`.
// The terms keep it as a guard, which is always right. A mapper uses it to leave out points, which are then *dead*.

/// The conditions that `&&` joins, in the order in which they are tested.
std::vector<Expr> conjuncts_of(const Expr& condition);

/// Whether a condition may be tested apart from its point: it is short, makes no run-time check, and reads only
/// integers.
bool can_mask(const Expr& condition);

/// Whether some read in the expression may leave its tensor at a point that a guard excludes.
bool needs_guards(const Expr& expr, const Tensors& tensors);

/// Whether a condition is no more than one bound on `loop`, so that `live_ranges` says all that it does.
bool is_bound_on(const Expr& condition, const Expr& loop);

/// `expr` as it is where the conditions hold.
Expr assuming_all(const Expr& expr, std::span<const Expr> conditions);

/// A term as `core` where all of some conditions hold, and the reducer's identity elsewhere. None makes a run-time
/// check.
struct Guarded {
  Guarded(Expr term, ReduceOp reducer);

  Expr term() const { return select(all_of(conditions), core, identity); }

  Expr core, identity;
  std::vector<Expr> conditions;
};

/// The conjuncts of the mask that all of a stage's reductions have. They guard the terms or a factor of them, or all
/// uses of the results.
std::vector<Expr> mask_of(const Group& group, const Stage& stage);

/// What a stage's mask leaves of its reduced loops.
struct LiveLoops {
  struct Loop {
    /// In terms of the parallel axes and of the reduced loops around it.
    std::vector<VariableRange> ranges;
    /// The number of steps that estimates assume.
    std::int64_t likely = 0;
    /// The conjuncts of the mask that hold throughout the ranges, if this is the only reduced loop.
    std::vector<Expr> settled;

    bool reads_data() const;
    bool depends_on(const Expr& axis) const;
  };

  LiveLoops() = default;
  /// The stage is in terms of `reduced`, outermost first.
  LiveLoops(const Group& group, const Stage& stage, std::span<const Expr> reduced);

  /// Null unless enough of the loop is dead to be worth its bounds.
  const Loop* find(const Expr& loop) const { return loops.contains(loop) ? &loops.at(loop) : nullptr; }
  std::int64_t likely_steps(const Expr& loop) const {
    return find(loop) ? find(loop)->likely : extent_of(loop).likely();
  }
  /// Whether a tile could be dead.
  bool may_skip() const { return !loops.empty() || mask->has_reads; }

  Expr mask = make_bool(true);
  ExprMap<Loop> loops;
};

/// The likely number of terms of one of a stage's results.
double likely_terms(const Group& group, const Stage& stage);

}  // namespace tc
