#pragma once

#include "tc/map/product/mma_atom.h"
#include "tc/map/product/operand_stages.h"

namespace tc::map {

/// A warp's accumulators for a product by `mma.sync`: several accumulator tiles, one below the other. They lie as those
/// of `wgmma` do.
class WarpProduct {
 public:
  /// Gives the registers of an A, from the numbers of an operand and an accumulator tile, and an offset along K.
  using Supplier = std::function<std::vector<Expr>(std::size_t, std::int64_t, std::int64_t)>;
  /// Likewise for two Bs, from an operand's number, their first column, and an offset along K.
  using Loader = Supplier;

  /// `columns` is a multiple of 16. The accumulators start as zeros.
  WarpProduct(kernel::Builder& builder, const Product& product, std::int64_t tiles, std::int64_t columns);

  /// The accumulators of each reduction, tile after tile.
  const std::vector<std::vector<Expr>>& sums() const { return sums_; }

  /// Adds the products over `length` values of K. A is the sum of `pieces`, each of which takes the next `length`.
  void add(std::int64_t length, const Supplier& a, const Loader& b, std::int64_t pieces = 1);

 private:
  kernel::Builder& builder_;
  const Product& product_;
  std::int64_t tiles_, columns_;
  std::vector<std::vector<Expr>> sums_;
};

}  // namespace tc::map
