#pragma once

#include <span>

#include "tc/gradient/forward/forward.h"

namespace tc::gradient {

/// What a def computes for every pair of a row and a key only to reduce it again, as attention does its scores and
/// their exponentials. The backward def computes these *weights* anew, and is written so that chains need not store
/// them.
class Weights {
 public:
  Weights() = default;
  /// They start at the contractions that are `overruled` or lead to one of the `stabilisers`, and at any other
  /// statement that pairs each element of one tensor with each of another.
  Weights(const Forward& forward, const std::set<int>& stabilisers, std::span<const int> overruled);

  bool contains(int tensor) const { return weights_.contains(tensor); }
  bool are_in(const Formula& formula) const;
  /// Whether the tensor is a contraction with weights, such as P V, or is computed from one element by element.
  bool is_weighted_sum(int tensor) const { return sums_.contains(tensor); }

  /// A condition without which the formula is 0, since a mask hides the weights in it; or null.
  Formula mask_of(const Formula& formula) const;
  /// The part of that which comes from exponentials in the formula itself. Their slopes would show it only as a factor
  /// 0.
  Formula mask_of_exponential(const Formula& formula) const;

 private:
  void add_conditions(const Formula& formula, double value, int depth, Formulas& conditions) const;

  /// The statement of each weight, and of each other tensor that is written element by element.
  std::map<int, const Statement*> statements_;
  std::set<int> weights_, sums_;
};

/// The tensors that follow from `tensor` element by element, and itself.
std::set<int> with_pointwise_readers(const Forward& forward, int tensor);

}  // namespace tc::gradient
