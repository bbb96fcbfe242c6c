#pragma once

#include "tc/map/sm90/pipeline.h"

namespace tc::map {

/// A K tile with transforms or promotions is multiplied in *steps*. A step's fragments are computed while the `wgmma`s
/// of the step before run, and what it reads from global memory is loaded during that step too.
class Steps {
 public:
  explicit Steps(const Product& product);

  /// The reads from global memory that depend on K, of the transforms and of the promotions.
  std::vector<Expr> transform_reads, promotion_reads;

  /// A warpgroup has `accumulator_tiles` times 64 rows of a tile.
  struct Shape {
    std::int64_t accumulator_tiles, tile_n, tile_k;
  };

  /// Returns the longest step that takes no more than `spare` registers beside the accumulators, or 0 if none does.
  std::int64_t length(const Shape& shape, std::int64_t spare) const;
  /// Returns the registers that a thread loads for a step.
  std::int64_t loaded_registers(const Shape& shape, std::int64_t length) const;

 private:
  /// A read has another element for each so many of a thread's columns and values of K, or for none if that is 0.
  struct Read {
    int registers;
    bool has_rows;
    std::int64_t columns, k;
  };

  std::int64_t atom_k_, run_, reductions_, transforms_ = 0;
  std::vector<Read> reads_;
};

}  // namespace tc::map
