#pragma once

#include <string>

#include "tc/kernel/factors.h"

// These write the helper functions that wrap the instructions of tensor cores.
namespace tc::cuda {

/// Adds a product of matrices to its first four parameters.
std::string matrix_product(const std::string& name, const kernel::Factors& factors);

struct ProductShape {
  kernel::Factors factors;
  int n = 8;
  bool accumulates = true;
  bool a_in_registers = false, a_transposed = false, b_transposed = false;

  std::string name() const;
};

/// Wraps a `wgmma`, which takes A's descriptor or its four fragments, B's descriptor, and the accumulators.
std::string warpgroup_product(const ProductShape& shape);

}  // namespace tc::cuda
