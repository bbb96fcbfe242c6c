#include "tc/map/chain/warp_rows.h"

namespace tc::map {

WarpRows::WarpRows(Emitter& emitter, const ChainKernel& kernel, const WorkTile& work, Expr first_row,
                   std::int64_t tiles, std::int64_t columns)
    : builder_(emitter.builder()),
      kernel_(kernel),
      chain_(kernel.chain),
      work_(work),
      first_row_(std::move(first_row)),
      lane_(builder_.thread_number() % kWarpSize),
      tiles_(tiles),
      columns_(columns),
      totals_(emitter, kernel, row_points(), FragmentLayout::kRowLaneBits) {}

AccumulatorTile WarpRows::output_tile(std::int64_t tile) const {
  return {{{chain_.batch, work_.batch}, {kernel_.slice, work_.slice}},
          {first_row_ + tile * MmaAtom::kM, make_index(0)},
          columns_};
}

std::vector<Point> WarpRows::row_points() const {
  std::vector<Point> points;
  for (std::int64_t offset = 0; offset < tiles_ * MmaAtom::kM; offset += 8) {
    const Expr row = first_row_ + MmaAtom::c().origin_of(lane_)[0] + offset;
    points.emplace_back(output_tile().others, less(row, extent_of(chain_.row))).axes.emplace(chain_.row, row);
  }
  return points;
}

std::vector<Point> WarpRows::points_along(const Expr& loop, const Expr& batch, const Expr& first,
                                          std::int64_t count) const {
  std::vector<Point> points;
  for (std::int64_t tile = 0; tile < tiles_; ++tile) {
    AccumulatorTile own = output_tile(tile);
    own.others[chain_.batch] = batch;
    own.origin[1] = first;
    std::ranges::move(own.points({chain_.row, loop}, lane_, 0, count), std::back_inserter(points));
  }
  return points;
}

std::vector<std::size_t> WarpRows::rows_of_slots(std::int64_t count) const {
  const FragmentLayout layout = MmaAtom::c().with_columns(count);
  std::vector<std::size_t> rows;
  for (std::int64_t slot = 0; slot < tiles_ * layout.slots(); ++slot)
    rows.push_back((slot / layout.slots() * MmaAtom::kM + layout.offset_of(slot % layout.slots())[0]) / 8);
  return rows;
}

KeyTile WarpRows::key_tile(const Expr& n, const Expr& first_key) {
  const std::int64_t keys = kernel_.tiling.keys();
  KeyTile tile{points_along(chain_.key, work_.batch_of(n), first_key, keys), rows_of_slots(keys),
               work_.is_full(first_key, first_row_, tiles_ * MmaAtom::kM), work_.has_keys};
  totals_.prefetch(tile);
  return tile;
}

WarpRows::Fragments WarpRows::fragments_of(std::vector<std::vector<Expr>> operands) {
  Fragments fragments;
  const MmaAtom& atom = chain_.output.atom;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    std::vector<Expr>& own = fragments[chain_.computed_operands()[i]];
    std::vector<Expr>& rest = operands[i];
    const Expr& term = chain_.output.operands[chain_.computed_operands()[i]].value;
    const bool is_weight = std::ranges::count(chain_.weights, term, &OnlineReduction::Weight::element) > 0;
    for (std::int64_t piece = 0; piece < chain_.pieces; ++piece) {
      own = joined(std::move(own), atom.packed(builder_, rest));
      for (Expr& value : rest) {
        value = value - cast(Type::Float, cast(atom.left, value));
        // An infinity is all in its first piece.
        if (piece == 0 && !is_weight) value = select(equal(value, value), value, floating(Type::Float, 0));
      }
    }
  }
  return fragments;
}

}  // namespace tc::map
