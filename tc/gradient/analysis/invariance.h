#pragma once

#include "tc/gradient/analysis/weights.h"
#include "tc/gradient/forward/forward.h"

namespace tc::gradient {

/// The extremes of which it can be proven that `outputs` would be the same, but for rounding, whatever values they had.
/// That is so for the maximum that keeps a softmax from overflowing, and then no gradient passes through it.
std::set<int> stabilisers_of(const Forward& forward, const std::vector<int>& outputs);

/// A weighted sum that changes in proportion to itself with the element `source` of another tensor. Its derivative by
/// that is `rate` times itself, and is to be divided by `source` if `is_power`.
struct Proportion {
  int sum = 0;
  /// In terms of the indices of the sum's dimensions.
  Formula source, rate;
  bool is_power = false;
};

/// If the step's reads of `source` do nothing to the outputs but scale weighted sums, returns those. Attention's
/// normaliser scales O, so its gradient is a sum of dO * O over the columns, and needs no pass over the keys.
std::vector<Proportion> proportions_of(const Forward& forward, const Weights& weights, const Step& step, int source);

}  // namespace tc::gradient
