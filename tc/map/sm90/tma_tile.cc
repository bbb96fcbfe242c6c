#include "tc/map/sm90/tma_tile.h"

#include <numeric>

#include "tc/group/expressions.h"
#include "tc/map/common/cost.h"

namespace tc::map {
namespace {

/// This limit leaves room for a tile's overhang in a coordinate of 32 bits.
constexpr std::int64_t kLongestExtent = (std::int64_t{1} << 31) - 4096;
constexpr std::int64_t kLongestStride = std::int64_t{1} << 37;

/// Returns the subscripts, with those that need a check moved inside the tensor.
std::vector<Expr> clamped(const Expr& access, const Layout& layout) {
  std::vector<Expr> subscripts = access->operands;
  for (int d = 0; d < layout.rank(); ++d) {
    if ((access->checked >> d & 1) == 0) continue;
    subscripts[d] =
        simplified(Op::Min, {simplified(Op::Max, {subscripts[d], make_index(0)}), make_index(layout.shape[d] - 1)});
  }
  return subscripts;
}

}  // namespace

bool TmaTile::is_aligned_to_lines() const { return map.strides[1] * size_of(access->type) % kLineBytes == 0; }

int TmaTile::add_map(Emitter& emitter, std::int64_t lines) const {
  TensorMap whole = map;
  whole.array = emitter.memory().global(access->id).buffer;
  whole.lines = lines;
  return emitter.builder().add_map(std::move(whole));
}

std::vector<Expr> TmaTile::coordinates(Emitter& emitter, const Point& point, const Expr& inner,
                                       const Expr& outer) const {
  if (!layer) return {inner, outer};
  return {inner, outer, emitter.evaluate({&layer, 1}, {&point, 1})[0][0]};
}

std::optional<TmaTile> as_tma_tile(const Expr& access, const Expr& inner, const Expr& outer, const Tensors& tensors) {
  const Layout& layout = tensors[access->id].layout;
  const std::int64_t vector = kVectorBytes / size_of(layout.type);
  Linear rest = Linear::of(flat_index(clamped(access, layout), layout.strides));
  const std::int64_t pitch =
      extent_of(outer).fixed() == 1 ? round_up(extent_of(inner).fixed(), vector) : rest.coefficient_of(outer);
  if (tensors[access->id].by_value || (extent_of(inner).fixed() > 1 && rest.coefficient_of(inner) != 1))
    return std::nullopt;
  std::erase_if(rest.terms, [&](const Linear::Term& term) { return term.atom == inner || term.atom == outer; });
  const Interval offsets = rest.range();
  const Expr others = rest.to_expr();
  if (!offsets.bounded() || mentions(others, inner) || mentions(others, outer)) return std::nullopt;
  if (access->checked != 0 && rest.terms.empty()) return std::nullopt;

  TmaTile tma_tile{
      {.start = offsets.low, .extents = {extent_of(inner).fixed(), extent_of(outer).fixed()}, .strides = {1, pitch}},
      access};
  std::int64_t unit = 0;
  for (const Linear::Term& term : rest.terms) unit = std::gcd(unit, term.coefficient);
  if (unit > 0) {
    tma_tile.layer = (others - offsets.low) / unit;
    tma_tile.map.extents.push_back((offsets.high - offsets.low) / unit + 1);
    tma_tile.map.strides.push_back(unit);
  }
  const auto is_stride = [&](std::int64_t stride) {
    return stride > 0 && stride < kLongestStride && stride % vector == 0;
  };
  if (std::ranges::max(tma_tile.map.extents) > kLongestExtent ||
      !std::all_of(tma_tile.map.strides.begin() + 1, tma_tile.map.strides.end(), is_stride) ||
      (offsets.low + layout.misalignment / size_of(layout.type)) % vector != 0) {
    return std::nullopt;
  }
  const Interval touched = offsets + inner->range + outer->range * Interval{pitch, pitch};
  return layout.span().contains(touched) ? std::optional(tma_tile) : std::nullopt;
}

}  // namespace tc::map
