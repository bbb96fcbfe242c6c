#include "tc/map/sm90/tma_tile.h"

#include <numeric>

#include "tc/group/expressions.h"
#include "tc/map/common/cost.h"
#include "tc/program/parameters.h"

namespace tc::map {
namespace {

/// This limit leaves room for a tile's overhang in a coordinate of 32 bits.
constexpr std::int64_t kLongestExtent = (std::int64_t{1} << 31) - 4096;
constexpr std::int64_t kLongestStride = std::int64_t{1} << 37;

/// Returns the subscripts, with those that need a check moved inside the tensor.
std::vector<Expr> clamped(const Expr& access, const Geometry& geometry) {
  std::vector<Expr> subscripts = access->operands;
  for (std::size_t d = 0; d < subscripts.size(); ++d) {
    if ((access->checked >> d & 1) == 0) continue;
    subscripts[d] =
        simplified(Op::Min, {simplified(Op::Max, {subscripts[d], make_index(0)}), (geometry.shape[d] - 1).expr()});
  }
  return subscripts;
}

}  // namespace

bool TmaTile::is_aligned_to_lines() const {
  return geometry.strides[1].divisor() * size_of(access->type) % kLineBytes == 0;
}

int TmaTile::add_map(Emitter& emitter, std::int64_t lines) const {
  return emitter.builder().add_map(
      {.array = emitter.memory().global(access->id).buffer, .start = start, .lines = lines}, geometry);
}

std::vector<Expr> TmaTile::coordinates(Emitter& emitter, const Point& point, const Expr& inner,
                                       const Expr& outer) const {
  if (!layer) return {inner, outer};
  return {inner, outer, emitter.evaluate({&layer, 1}, {&point, 1})[0][0]};
}

std::optional<TmaTile> as_tma_tile(const Expr& access, const Expr& inner, const Expr& outer, const Tensors& tensors,
                                   Expr index) {
  const Layout& layout = tensors[access->id].layout;
  const std::int64_t vector = kVectorBytes / size_of(layout.type);
  const Geometry geometry = tensors[access->id].geometry();
  if (!index) index = flat_index(clamped(access, geometry), geometry.strides);
  const auto at = [&](std::int64_t column, std::int64_t line) {
    return Rewriter(ExprMap<Expr>{{inner, make_index(column)}, {outer, make_index(line)}})(index);
  };
  const Expr others = at(0, 0);
  const Expr step = extent_of(outer) == 1 ? round_up(extent_of(inner), vector).expr() : at(0, 1) - others;
  if (tensors[access->id].by_value || step->newest >= 0 || step->has_reads || !others->range.bounded() ||
      others + inner + outer * step != index)
    return std::nullopt;
  const Linear rest = Linear::of(others);
  if (access->checked != 0 && rest.terms.empty()) return std::nullopt;

  const Extent pitch(step), last(highest(others));
  TmaTile tma_tile{others->range.low, {{extent_of(inner), extent_of(outer)}, {1, pitch}}, access};
  auto& [extents, strides] = tma_tile.geometry;
  std::int64_t unit = 0;
  for (const Linear::Term& term : rest.terms) unit = std::gcd(unit, term.coefficient);
  if (unit > 0) {
    tma_tile.layer = (others - tma_tile.start) / unit;
    extents.push_back((last - tma_tile.start) / unit + 1);
    strides.emplace_back(unit);
  }
  const auto is_stride = [&](const Extent& stride) {
    return stride.least() > 0 && stride.bound() < kLongestStride && stride.divisor() % vector == 0;
  };
  if (std::ranges::max(extents, {}, &Extent::bound).bound() > kLongestExtent ||
      !std::all_of(strides.begin() + 1, strides.end(), is_stride) ||
      (tma_tile.start + layout.misalignment / size_of(layout.type)) % vector != 0) {
    return std::nullopt;
  }
  const std::array<Extent, 2> ends = geometry.ends();
  const Extent end = last + extents[0] + (extents[1] - 1) * pitch;
  const bool is_inside = tma_tile.start >= ends[0].bound() && stays_negative((end - ends[1] - 2).expr());
  return is_inside ? std::optional(tma_tile) : std::nullopt;
}

}  // namespace tc::map
