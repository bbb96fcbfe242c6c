#include "tc/map/warp/operand_stream.h"

#include <numeric>

#include "tc/group/expressions.h"

namespace tc::map {
namespace {

/// This many neighbouring threads copy along K of a K-major operand.
constexpr std::int64_t kLanesAlongK = 8;

}  // namespace

OperandStream::OperandStream(Emitter& emitter, const Product& product, const ProductTiling& tiling,
                             const BlockTile& tile, const Context& context, const LiveTiles* live)
    : emitter_(emitter),
      builder_(emitter.builder()),
      product_(product),
      tiling_(tiling),
      tile_(tile),
      live_(live),
      k_tiles_(ceil_div(extent_of(product.k), tiling.tile_k)),
      depth_(std::min(tiling.depth, k_tiles_.bound())) {
  for (const Operand& operand : product.operands) {
    stages_.emplace_back(emitter, product, operand, tiling.stage_layout(operand), depth_, context.tensors);
    std::int64_t lanes = copy_lanes(operand, product, context);
    if (lanes > 1 && !tiling.is_staged_k_major(operand)) {
      lanes = tile.sides[operand.side].is_permuted() ? 1 : std::gcd(lanes, tiling.tile(operand.side));
    }
    copy_lanes_.push_back(lanes * size_of(operand.value->type) < 4 ? 0 : lanes);
    waits_ = waits_ || copy_lanes_.back() > 0;
  }
}

Expr OperandStream::first_k(const Expr& number) const {
  if (live_ == nullptr) return number * tiling_.tile_k;
  const Expr k_tile = select(less(number, live_->count), live_->nth(number), k_tiles_.expr());
  return builder_.let("live_tile", k_tile, {0, k_tiles_.bound()}) * tiling_.tile_k;
}

std::vector<OperandStages::Copy> OperandStream::copies(std::size_t number, const Expr& first_k, const Expr& stage,
                                                       std::int64_t lanes, bool each_lane) const {
  const Operand& operand = product_.operands[number];
  const std::int64_t vectors = (operand.k_major ? tiling_.tile_k : tiling_.tile(operand.side)) / lanes;
  const std::int64_t across = operand.k_major && vectors % kLanesAlongK == 0 ? kLanesAlongK : vectors;
  return stages_[number].copies({builder_.thread_number(), builder_.thread_count(), across, lanes}, tile_, first_k,
                                stage, each_lane);
}

/// Issues the loads, and returns the writes that finish the copy.
std::vector<Write> OperandStream::load_and_transform(std::size_t number, const KTile& k_tile) {
  const Operand& operand = product_.operands[number];
  const std::int64_t own = tiling_.tile(operand.side) * tiling_.tile_k / builder_.thread_count();
  const std::int64_t widest = tiling_.operation == TileOperation::Mma ? kVectorBytes / size_of(operand.value->type) : 4;
  const std::int64_t lanes =
      std::gcd(std::gcd(own, widest), operand.k_major ? tiling_.tile_k : tiling_.tile(operand.side));
  const std::vector<OperandStages::Copy> elements = copies(number, first_k(k_tile.number), k_tile.stage, lanes, true);
  std::vector<Point> points;
  points.reserve(elements.size());
  for (const OperandStages::Copy& copy : elements) points.push_back(copy.point);
  const std::vector<Expr> values = emitter_.evaluate({&operand.value, 1}, points)[0];
  std::vector<Write> writes;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    // A K tile beyond the last is never multiplied, so only the last needs its zeros.
    const Expr is_inside = less(points[i].axes.at(product_.k), extent_of(product_.k));
    const bool is_ragged = extent_of(product_.k).divisor() % tiling_.tile_k != 0;
    writes.push_back(
        {{elements[i].to},
         is_ragged ? select(is_inside, values[i], identity_for(ReduceOp::Sum, values[i]->type)) : values[i],
         elements[i].needed});
  }
  return writes;
}

std::function<void()> OperandStream::fetch(const KTile& k_tile) {
  std::vector<std::vector<Write>> writes(stages_.size());
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    if (copy_lanes_[i] == 0) writes[i] = load_and_transform(i, k_tile);
  }
  // The loop loads fragments from the stage after the last K tile's, so each stage is filled once, if only with zeros.
  const Extent filled = max(k_tiles_, depth_);
  builder_.when(less(k_tile.number, higher(k_tiles(), make_index(depth_))), [&] {
    // Here the K tile is known to exist, which spares each copy that test.
    const Expr first = first_k(builder_.let("ahead", k_tile.number, {0, filled.bound() - 1}));
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      if (copy_lanes_[i] > 0)
        stages_[i].copy_async(copies(i, first, k_tile.stage, copy_lanes_[i], false), copy_lanes_[i]);
    }
  });
  if (waits_) builder_.append({kernel::AsyncCommit{}});
  return [this, writes] {
    for (std::size_t i = 0; i < stages_.size(); ++i) emitter_.memory().store(stages_[i].array(), writes[i]);
  };
}

void OperandStream::drain() {
  if (waits_ && k_tiles()->range.low < depth_) builder_.append({kernel::AsyncWait{0}});
}

void OperandStream::await_next_k_tile() {
  if (waits_) builder_.append({kernel::AsyncWait{static_cast<int>(std::max<std::int64_t>(0, depth_ - 2))}});
  builder_.barrier();
}

}  // namespace tc::map
