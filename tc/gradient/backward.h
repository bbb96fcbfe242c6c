#pragma once

#include "tc/gradient/analysis/weights.h"
#include "tc/gradient/chain_rule.h"

namespace tc::gradient {

/// Positions among a def's inputs and among its outputs. All are floating.
struct Selection {
  /// Those whose gradients are wanted.
  std::vector<int> inputs;
  /// Those whose gradients are given.
  std::vector<int> outputs;
  /// Those of the given gradients.
  Zeros zeros;
  /// As in `Request`.
  std::vector<int> overruled;

  auto operator<=>(const Selection&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A forward listing, continued with the lines that compute its gradients.
struct Backward {
  Listing listing;
  /// The gradients of the selected outputs, and of the selected inputs.
  std::vector<int> given, wanted;
  /// The maxima and minima that cancel out.
  std::set<int> stabilisers;
  Weights weights;
};

/// Gives the name of a callee's backward def. That takes the callee's inputs and the given gradients.
using BackwardOf = std::function<std::string(const Forward&, const Selection&)>;

Backward make_backward(const Forward& forward, const Selection& selection, const BackwardOf& backward_of);

}  // namespace tc::gradient
