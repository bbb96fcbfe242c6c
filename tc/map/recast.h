#pragma once

#include "tc/map/product.h"

// Transposed, padded and grouped convolutions are products, but not as they are written.
namespace tc::map {

/// Groups that do the work of one, in this order.
struct Recast {
  std::vector<Group> before;
  Group product;
  std::vector<Group> after;
};

/// Cuts an axis x into `x / s` and `x % s` where operands see only one of those, if that gives the product more reuse.
/// Returns whether it did.
bool cut_into_digits(Recast& recast, Tensors& tensors);

/// Makes `c ? a * b : 0` into `(c ? a : 0) * b`, for an affine `c`. That is wrong only if `b` is not finite, so an
/// earlier group looks for such values, and if there are any a later one computes all again as it is written.
/// Returns whether it did.
bool pad_with_zeros(Recast& recast, Tensors& tensors);

/// How many terms there are for each element of an operand, roughly.
double reuse_of(const Product& product);

}  // namespace tc::map
