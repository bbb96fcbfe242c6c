#pragma once

#include "tc/gradient/backward.h"

namespace tc::gradient {

/// Where each row has one loss, the gradient of its scores is the loss's gradient times the Jacobian of the loss. The
/// forward def can save that in place of the exponentials, and the backward def then has only plain products left.
struct Jacobian {
  Tensor tensor;
  /// In terms of the forward listing, and of the tensor's indices.
  Formula value;
  /// Its first given tensor is the Jacobian.
  Backward backward;
};

/// Returns nothing unless the backward listing uses the exponentials only for such a gradient.
std::optional<Jacobian> jacobian_for(int exponentials, const Forward& forward, const Backward& backward);

}  // namespace tc::gradient
