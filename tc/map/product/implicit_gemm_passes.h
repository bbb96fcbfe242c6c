#pragma once

#include "tc/map/product/implicit_gemm.h"
#include "tc/map/product/product.h"

// These are the passes that make an implicit GEMM. Each returns whether it has changed anything.
namespace tc::map {

/// Returns roughly how many terms there are for each element of an operand.
inline double reuse_of(const Product& product) {
  return 1 / (1 / real(product.extent(0).likely()) + 1 / real(product.extent(1).likely()));
}

/// Cuts an axis x into `x / s` and `x % s` where operands see only one of those, if that gives the product more reuse.
/// The digits may overshoot the axis. What the product then stores are copies of temporaries that the digits index.
bool cut_into_digits(ImplicitGemm& gemm, Tensors& tensors);

/// Makes `c ? a * b : 0` into `(c ? a : 0) * b`, for an affine `c`. That is wrong only if `b` is not finite, so an
/// earlier group looks for such values.
bool pad_with_zeros(ImplicitGemm& gemm, Tensors& tensors);

}  // namespace tc::map
