#pragma once

#include "tc/group/axis_ids.h"
#include "tc/group/reductions/online_reduction.h"

namespace tc {

/// Turns reductions over the keys, which may depend on each other, into the totals of an online reduction.
class TotalFinder {
 public:
  TotalFinder(OnlineReduction& online, Tensors& tensors) : online_(online), tensors_(tensors) {}

  /// Returns the reduction's result in terms of totals and of the results of the reductions added before, or null if it
  /// needs a pass of its own. Its term may read those results, and nothing else of the group's but scores.
  Expr add(const Definition& reduction);

  /// Adds to the stored weights a definition that has the keys as its reduced axes, if `power`, a part of its value, is
  /// a weight times a factor.
  bool add_stored_weight(const Definition& definition, const Expr& power);

  bool reads_results(const Expr& expr) const;

  /// Chooses `OnlineReduction::headroom`, once all definitions have been added. It returns false if a total needs some,
  /// but rounds its weight to a half, whose range has no room for that.
  bool leave_headroom(bool exact_math);

 private:
  /// A term as `varying * constant`, where null stands for 1. `guard` is that of its weight, if it has one.
  struct Factors {
    Expr varying, constant, guard;
  };

  bool varies(const Expr& expr) const;
  std::size_t total_of(ReduceOp reducer, const Expr& term, std::optional<std::size_t> weight = {});
  Expr result_of(ReduceOp reducer, const Expr& term, std::optional<std::size_t> weight = {});
  Expr weight_for(std::size_t running_max, double rate, const Expr& scale = {});
  Expr independent(ReduceOp reducer, const Expr& term);
  Expr among_ties(ReduceOp reducer, const Expr& term);
  Expr weighted_sum(const Expr& term);
  std::optional<Factors> factors_of(const Expr& expr, const Expr& guard);
  std::optional<Factors> factors_of_product(const Expr& product, const Expr& guard);
  std::optional<Factors> factors_of_power(const Expr& power, const Expr& guard);

  OnlineReduction& online_;
  Tensors& tensors_;
  /// The reduction that is being added, and the weight that its term has come to read.
  Definition present_;
  std::optional<std::size_t> weight_;
  std::vector<Definition> added_;
  /// This variable stands for 2^headroom until that is known.
  Expr headroom_ = make_variable(axis_ids::kHeadroom, "headroom", Type::Float);
};

}  // namespace tc
