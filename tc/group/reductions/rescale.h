#pragma once

#include "tc/group/group.h"

// The rule of online softmax, for a running maximum and for split-K slices alike. A total's terms are weighted by
// `exp(rate * (u - m))`, where `m` is the maximum of `u` so far, or its minimum if the rate is negative. A rate of 0
// stands for the weight `u == m`, as of an argmax. The exponent may also have a positive *scale* that is read at run
// time.
namespace tc {

/// What an exponential weight subtracts: `m`, or 0 while that is still infinite, so that weights are 0 and not NaN.
Expr finite_running_max(const Expr& m, double rate);

/// The weight of `u` relative to `m`. With an earlier maximum as `u`, it is the correction of that one's totals. Unless
/// `is_exact`, it may use the GPU's approximation. `scale` is null if there is none.
Expr weight_of(const Expr& u, const Expr& m, double rate, const Expr& scale, bool is_exact = true);

/// An exponential weight divided by 2 to the power `headroom`. A tie stays as it is.
Expr with_headroom(const Expr& weight, int headroom);

/// A total of that reducer, after a correction.
Expr rescaled(const Expr& total, ReduceOp reducer, const Expr& correction);

}  // namespace tc
