#pragma once

#include "tc/map/emit/accumulators.h"
#include "tc/map/warp/operand_stream.h"

namespace tc::map {

/// Fragments are what a thread holds of each operand for one multiplication.
using Fragments = std::vector<std::vector<Expr>>;

/// A multiplier emits the code by which a warp multiplies staged operands, `Product::instruction_k` of K at a
/// time.
class Multiplier {
 public:
  /// `warp` has the warp's place among the block's, along M and N.
  Multiplier(Emitter& emitter, const Product& product, const ProductTiling& tiling, std::vector<Expr> warp)
      : emitter_(emitter), product_(product), tiling_(tiling), warp_(std::move(warp)) {}
  virtual ~Multiplier() = default;

  /// Returns which results along a side are this thread's. `stores_vectors` is as the function of that name says.
  virtual Side side(int number, const Expr& origin, bool stores_vectors) const = 0;
  /// Returns the bits of a lane's number that decide its columns.
  virtual int column_lane_bits() const = 0;
  virtual Fragments load(const OperandStream& stream, const BlockTile& tile, const Expr& stage, const Expr& k) = 0;
  /// The accumulators' points are the tile's rows in turn, each with its columns in the order opposite to the last's.
  virtual void multiply(Accumulators& accumulators, const BlockTile& tile, const Fragments& fragments,
                        const Point& k) = 0;

 protected:
  Expr lane() const { return emitter_.builder().thread_number() % kWarpSize; }
  /// Returns the first position of the warp's tile along a side.
  Expr warp_start(int side) const { return warp_[side] * (tiling_.lanes()[side] * tiling_.points[side]); }

  Emitter& emitter_;
  const Product& product_;
  const ProductTiling& tiling_;

 private:
  std::vector<Expr> warp_;
};

/// Returns the multiplier for the tiling's operation.
std::unique_ptr<Multiplier> make_multiplier(Emitter& emitter, const Product& product, const ProductTiling& tiling);

}  // namespace tc::map
