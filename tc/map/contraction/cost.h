#pragma once

#include "tc/map/common/cost.h"
#include "tc/map/warp/product_tiling.h"

namespace tc::map {

/// This is what the estimates need to know about a product, whatever its tiling.
struct ProductModel {
  struct Copy {
    std::int64_t lanes = 0;
    /// Each element takes this many instructions beside its loads.
    double work = 0;
    std::vector<Access> accesses;
  };

  Product product;
  ProductMask mask{product};
  std::vector<Copy> copies;
  /// The epilogue's accesses are described for the loops (batch, M, N).
  std::vector<Access> epilogue;
  double inner_work = 0, outer_work = 0, accumulators = 0;
  /// The instructions that promote one partial sum of each reduction.
  double promotion_work = 0;
  bool stores_vectors = false;
  /// These are the candidates for `tile_k`: the usual ones, shortest first, and those that fit this product's reduced
  /// axes.
  std::array<std::int64_t, 3> usual_tile_k{8, 16, 32};
  std::vector<std::int64_t> fitting_tile_k;

  /// Returns the candidates of both kinds.
  std::vector<std::int64_t> tile_k_choices() const;
};

ProductModel model_of(Product product, const Context& context);

Demand demand_of(const ProductModel& model, const ProductTiling& tiling);

}  // namespace tc::map
