#pragma once

#include "tc/map/product/operand_stages.h"
#include "tc/map/product/product.h"

namespace tc::map {

/// A block computes `tile(0)` x `tile(1)` results. It goes along K in tiles of `tile_k`, through a pipeline of `depth`
/// stages.
struct ProductTiling {
  std::array<std::int64_t, 2> threads{16, 16}, points{4, 4};
  std::int64_t tile_k = 16, depth = 3;
  TileOperation operation = TileOperation::Registers;

  std::int64_t tile(int side) const { return threads[side] * points[side]; }
  std::int64_t thread_count() const { return threads[0] * threads[1]; }
  /// A long K tile is a loop over unrolled runs of this length, and then the last run. That keeps the code short.
  std::int64_t unrolled_k() const;
  std::int64_t k_in_code() const { return std::min(tile_k, 2 * unrolled_k()); }
  /// Returns how many of a warp's lanes lie along M and along N, as square as the operation and the threads allow. Both
  /// are 0 if the threads make no whole warps.
  std::array<std::int64_t, 2> lanes() const;
  /// Returns how many of a thread's results are next to each other in a row.
  std::int64_t neighbouring_columns(const Product& product) const;

  /// A K tile that is staged K-major has a line for each row or column. Any other has a line for each value of K.
  bool is_staged_k_major(const Operand& operand) const { return operation == TileOperation::Mma && operand.k_major; }
  /// Returns the elements from one line to the next. The padding spreads accesses across lines over the banks.
  std::int64_t pitch(const Operand& operand) const;
  StageLayout stage_layout(const Operand& operand) const {
    return is_staged_k_major(operand) ? StageLayout{true, tile(operand.side), tile_k, pitch(operand)}
                                      : StageLayout{false, tile_k, tile(operand.side), pitch(operand)};
  }
};

}  // namespace tc::map
