#pragma once

#include "tc/gradient/analysis/weights.h"
#include "tc/gradient/chain_rule.h"

namespace tc::gradient {

/// Appends the operands of a chain of `&&`, in their order, unless they are there.
void add_conjuncts(const Formula& condition, Formulas& all);

/// Carries the masks of weights over to their gradients, statement by statement. Each backward statement then has the
/// mask as a guard of its own, so its kernel skips the tiles that the forward one does.
class GradientMasks {
 public:
  GradientMasks(const Listing& listing, const Weights& weights) : listing_(listing), weights_(weights) {}

  /// Whether the tensor's gradient is unused just where a mask fails, so that no test for 0 times NaN is needed.
  bool explain_zeros(int tensor) const { return known_.contains(tensor) && known_.at(tensor).is_all; }

  /// Guards a share of the statement's gradient, and notes what that says about the tensor that gets it.
  void pass_on(const Statement& statement, Share& share);
  /// Notes a share of which nothing is known.
  void forget(int tensor) { known_[tensor] = {}; }

 private:
  struct Mask {
    /// In terms of the indices of the tensor's dimensions.
    Formulas conjuncts;
    bool is_all = false;
  };

  /// Whether the condition is on integers, and can be tested at every element of the tensor.
  bool suits(const Formula& condition, int tensor) const;
  void note(const Statement& statement, const Share& share, const Formulas& conjuncts, bool is_all);

  const Listing& listing_;
  const Weights& weights_;
  std::map<int, Mask> known_;
};

}  // namespace tc::gradient
