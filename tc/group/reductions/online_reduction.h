#pragma once

#include <optional>

#include "tc/group/group.h"

namespace tc {

/// Reductions that depend on each other, done in one pass as in online softmax. The pass goes over the *keys*: the axes
/// that the reductions have in common, and along which nothing is stored. For
///   Top(i) max=! S(i,j)   Z(i) +=! exp(S(i,j) - Top(i))
/// Z is summed relative to the running maximum, and rescaled by exp(old - new) whenever that grows. A running minimum
/// serves in the same way, and goes by the same name here. Whatever else a reduction needs of other results must be a
/// factor of all its terms, and is applied after the pass.
struct OnlineReduction {
  /// A weight replaces a term's dependence on a running maximum `m` of `u`. It is `weight_of(u, m, rate, scale)`, which
  /// never exceeds 1.
  struct Weight {
    /// Terms refer to the weight by this read.
    Expr element;
    /// The position of the running maximum in `totals`.
    std::size_t running_max = 0;
    double rate = 0;
    /// In terms of the shared axes, or null.
    Expr scale;
  };

  /// A total is a reduction over the keys into a temporary. It has the shared axes, and perhaps the columns.
  struct Total {
    Definition definition;
    /// The position in `weights` of the weight that the term reads, if it reads one.
    std::optional<std::size_t> weight;
  };

  /// An output with an element for each key, such as a softmax, that sees the scores through one exponential: a weight,
  /// times a factor for its row. The pass stores the weight, and a later kernel computes the output from that in place.
  struct StoredWeight {
    /// Its value is the rounded weight.
    Definition definition;
    std::size_t weight = 0;
    /// In terms of the results, and of the running maximum that the weight is relative to.
    Expr factor;
    /// The output's own value, and the exponential in it.
    Expr value, power;
  };

  /// Unless `exact_math` is set, rescaling may be put off until a weight would be 2 to this power.
  static constexpr int kLag = 8;

  std::vector<Expr> shared, keys;
  /// The axes that results have beside the shared ones, such as attention's head dimension. If they have only a few
  /// points, each point gets totals of its own. The places of a selection are columns too.
  std::vector<Expr> columns;
  /// The reductions that have a result for each key, such as attention's Q K^T. All reduce the same axes.
  std::vector<Definition> scores;
  std::vector<Weight> weights;
  /// Exponential weights are divided by 2 to this power, and results multiplied by it. The weights then add up to 1 at
  /// most, so a total cannot overflow where the source, which normalises them first, does not.
  int headroom = 0;
  std::vector<Total> totals;
  std::vector<StoredWeight> stored_weights;
  /// These pointwise definitions, in their order, compute the group's results from the totals.
  std::vector<Definition> finishing;
  /// Expressions of the shared axes whose run-time checks nothing else makes.
  std::vector<Expr> checks;
  std::set<int> stored;

  bool has_columns(const Definition& definition) const { return definition.axes.size() > shared.size(); }
  /// Returns a group with all of the definitions, which says what a kernel computes but not in which order.
  Group outline() const;
};

/// Returns nothing if the group needs more than one pass. Temporaries that never reach memory are added to `tensors`.
/// Only if it `is_chain` does it take the liberties that the language gives chains: weights are then stored as
/// `bfloat16`, which may be rounded twice, and a softmax of 16 bits may be computed in `float`.
std::optional<OnlineReduction> as_online_reduction(const Group& group, Tensors& tensors, bool exact_math,
                                                   bool is_chain = false);

}  // namespace tc
