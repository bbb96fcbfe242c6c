#include "tc/map/product/mma_atom.h"

namespace tc::map {

std::array<std::int64_t, 2> FragmentLayout::offset_of(std::int64_t slot) const {
  const std::int64_t runs = slot / run, eighths = rows / 8;
  return {runs % eighths * 8, runs / eighths * 4 * run + slot % run};
}

double MmaAtom::slots() const {
  if (left == Type::Double) return 28;
  return 6.5 * (op == Op::BitOr || op == Op::BitXor ? 2 : 1) * (size_of(left) == 8 ? 2 : 1);
}

std::vector<Expr> MmaAtom::packed(kernel::Builder& builder, std::span<const Expr> values) const {
  std::vector<Expr> registers;
  for (std::size_t first = 0; first < values.size(); first += a().run) {
    std::vector<Expr> run;
    for (const Expr& value : values.subspan(first, a().run)) run.push_back(cast(left, value));
    registers.push_back(builder.pack(std::move(run)));
  }
  return registers;
}

std::vector<Point> AccumulatorTile::points(const std::array<Expr, 2>& sides, const Expr& lane, std::int64_t first,
                                           std::int64_t count, const FragmentLayout& layout) const {
  const std::array<Expr, 2> own = layout.origin_of(lane);
  std::vector<Point> points;
  for (std::int64_t slot = 0; slot < layout.with_columns(count).slots(); ++slot) {
    const std::array<std::int64_t, 2> offset = layout.offset_of(slot);
    const Expr row = origin[0] + own[0] + offset[0], column = origin[1] + own[1] + (first + offset[1]);
    Point& point = points.emplace_back(others, both(less(row, extent_of(sides[0])), less(column, extent_of(sides[1]))));
    point.axes.emplace(sides[0], row);
    point.axes.emplace(sides[1], column);
  }
  return points;
}

}  // namespace tc::map
