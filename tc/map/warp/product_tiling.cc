#include "tc/map/warp/product_tiling.h"

#include <numeric>

#include "tc/group/expressions.h"

namespace tc::map {

std::int64_t ProductTiling::unrolled_k() const {
  const bool is_long = tile_k % 8 == 0 && tile_k >= 24 && points[0] * points[1] * tile_k > 1024;
  return operation == TileOperation::Registers && is_long ? 8 : tile_k;
}

std::array<std::int64_t, 2> ProductTiling::lanes() const {
  for (const std::int64_t columns : {8, 4, 16, 2, 32, 1}) {
    if (operation == TileOperation::Mma && columns != 4) continue;
    if (threads[1] % columns == 0 && threads[0] % (kWarpSize / columns) == 0) return {kWarpSize / columns, columns};
  }
  return {0, 0};
}

std::int64_t ProductTiling::neighbouring_columns(const Product& product) const {
  if (operation == TileOperation::Registers) return std::gcd(points[1], 4);
  // The instruction gives a thread pairs. Columns that are copied one by one can be staged in any order.
  const bool any_order = std::ranges::all_of(
      product.operands, [](const Operand& operand) { return operand.side == 0 || operand.k_major; });
  // They should make one vector, or the stores of a warp would fill halves of sectors.
  std::int64_t lanes = 8;
  for (const Definition& definition : product.stage.definitions()) {
    if (product.group.stored.contains(definition.tensor) && mentions(definition.element(), product.sides[1]))
      lanes = std::min<std::int64_t>(lanes, kVectorBytes / size_of(definition.value->type));
  }
  return any_order ? std::gcd(points[1], lanes) : 2;
}

std::int64_t ProductTiling::pitch(const Operand& operand) const {
  const std::int64_t vector = kVectorBytes / size_of(operand.value->type);
  // Floats that tensor cores take across lines are loaded one by one, eight neighbours from each of four lines.
  if (operation == TileOperation::Mma && vector == 4 && !operand.k_major)
    return (ceil_div(tile(operand.side), 8) | 1) * 8;
  // Elements of 64 bits always are, and half a warp takes four from each of four lines.
  if (operation == TileOperation::Mma && vector == 2)
    return (ceil_div(operand.k_major ? tile_k : tile(operand.side), 4) | 1) * 4;
  const bool is_padded = operand.k_major || operation == TileOperation::Mma;
  return (ceil_div(is_staged_k_major(operand) ? tile_k : tile(operand.side), vector) | (is_padded ? 1 : 0)) * vector;
}

}  // namespace tc::map
