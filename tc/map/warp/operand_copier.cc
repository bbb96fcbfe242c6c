#include "tc/map/warp/operand_copier.h"

#include <numeric>

#include "tc/group/expressions.h"

namespace tc::map {
namespace {

/// This many neighbouring threads copy along K of a K-major operand.
constexpr std::int64_t kLanesAlongK = 8;

}  // namespace

OperandCopier::OperandCopier(Emitter& emitter, const Product& product, const Operand& operand,
                             const ProductTiling& tiling, std::int64_t depth, bool is_permuted, const Context& context)
    : emitter_(emitter),
      product_(product),
      operand_(operand),
      tiling_(tiling),
      stages_(emitter, product, operand, tiling.stage_layout(operand), depth, context.tensors),
      copy_lanes_(copy_lanes(operand, product, context)) {
  if (copy_lanes_ > 1 && !tiling.is_staged_k_major(operand))
    copy_lanes_ = is_permuted ? 1 : std::gcd(copy_lanes_, tiling.tile(operand.side));
  if (copy_lanes_ * size_of(operand.value->type) < 4) copy_lanes_ = 0;
}

std::vector<OperandStages::Copy> OperandCopier::copies(const BlockTile& tile, const Expr& first_k, const Expr& stage,
                                                       std::int64_t lanes, bool each_lane) const {
  const std::int64_t vectors = (operand_.k_major ? tiling_.tile_k : tiling_.tile(operand_.side)) / lanes;
  const std::int64_t across = operand_.k_major && vectors % kLanesAlongK == 0 ? kLanesAlongK : vectors;
  const kernel::Builder& builder = emitter_.builder();
  return stages_.copies({builder.thread_number(), builder.thread_count(), across, lanes}, tile, first_k, stage,
                        each_lane);
}

void OperandCopier::copy_async(const BlockTile& tile, const Expr& first_k, const Expr& stage) const {
  stages_.copy_async(copies(tile, first_k, stage, copy_lanes_, false), copy_lanes_);
}

std::vector<Write> OperandCopier::load(const BlockTile& tile, const Expr& first_k, const Expr& stage,
                                       bool pads_side) const {
  const std::int64_t own = tiling_.tile(operand_.side) * tiling_.tile_k / emitter_.builder().thread_count();
  const std::int64_t widest =
      tiling_.operation == TileOperation::Mma ? kVectorBytes / size_of(operand_.value->type) : 4;
  const std::int64_t lanes =
      std::gcd(std::gcd(own, widest), operand_.k_major ? tiling_.tile_k : tiling_.tile(operand_.side));
  const std::vector<OperandStages::Copy> elements = copies(tile, first_k, stage, lanes, true);
  std::vector<Point> points;
  points.reserve(elements.size());
  for (const OperandStages::Copy& copy : elements) points.push_back(copy.point);
  const std::vector<Expr> values = emitter_.evaluate({&operand_.value, 1}, points)[0];
  // A K tile beyond the last is never multiplied, so only the last needs its zeros.
  const bool is_ragged = extent_of(product_.k).divisor() % tiling_.tile_k != 0;
  std::vector<Write> writes;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const Expr counts = pads_side   ? points[i].valid
                        : is_ragged ? less(points[i].axes.at(product_.k), extent_of(product_.k))
                                    : make_bool(true);
    writes.push_back({{elements[i].to},
                      select(counts, values[i], identity_for(ReduceOp::Sum, values[i]->type)),
                      elements[i].needed});
  }
  return writes;
}

}  // namespace tc::map
