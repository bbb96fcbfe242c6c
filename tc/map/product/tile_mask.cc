#include "tc/map/product/tile_mask.h"

#include <fmt/core.h>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/common/replacement.h"

namespace tc::map {
namespace {

/// With fewer tiles along the reduced loop, earlier kernels would take longer than the tiles that they rule out.
constexpr std::int64_t kFewestTiles = 8;
/// Data that varies along several loops is read beforehand only if the product has so many terms for each element.
constexpr double kLeastTermsPerElement = 1024;

/// Returns the largest c for which the expression sees the axis only as `axis / c`.
std::int64_t coarseness(const Expr& expr, const Expr& axis) {
  std::int64_t most = 1;
  for_each_node(expr, [&](const Expr& node) {
    const std::int64_t divisor = node->op == Op::Divide && node[0] == axis ? integer_value(node[1]).value_or(0) : 0;
    if (divisor <= most) return;
    const Expr high = make_axis(axis_ids::kMaskTile + 100, "high", ceil_div(extent_of(axis), divisor));
    const Expr low = make_axis(axis_ids::kMaskTile + 101, "low", divisor);
    if (!mentions(at(expr, axis, high * divisor + low), low)) most = divisor;
  });
  return most;
}

/// Whether bounds on the node follow from those on its operands.
bool is_transparent(const Expr& node) {
  if (node->op == Op::Read || node->op == Op::Cast || node->op == Op::Select) return false;
  return node->op == Op::Not || node->op == Op::And || node->op == Op::Or || node[0]->type == Type::Index;
}

}  // namespace

TileMask::TileMask(const Expr& mask, std::vector<TiledLoop> loops, double terms, Tensors& tensors)
    : written_(mask), loops_(std::move(loops)), terms_(terms), mask_(with_index_comparisons(mask)) {
  for (const auto& [loop, size] : loops_) {
    const bool is_point = size == 1 && &loop != &loops_.back().loop;
    const std::int64_t alike = alike_.emplace_back(is_point && mask->has_reads ? coarseness(mask_, loop) : 1);
    const Expr axis = axes_.emplace_back(make_axis(axis_ids::kMaskTile + static_cast<int>(axes_.size()), "tile",
                                                   ceil_div(extent_of(loop), size * alike)));
    if (is_point) mask_ = at(mask_, loop, axis * alike);
    if (!is_point) box_.ranges.push_back({loop, axis * size, std::min(size, extent_of(loop).bound())});
  }
  ExprMap<Expr> done;
  mask_ = with_data_bounded(mask_, done, tensors);
  if (std::ranges::any_of(bounds_, [&](const Expr& bound) { return mentions(bound, axes_.back()); }))
    list_live_tiles(tensors);
}

/// Puts variables in the place of the data that varies within a tile.
Expr TileMask::with_data_bounded(const Expr& node, ExprMap<Expr>& done, Tensors& tensors) {
  const auto is_in_node = [&](const LoopRange& range) { return mentions(node, range.loop); };
  if (!node->has_reads || std::ranges::none_of(box_.ranges, is_in_node)) return node;
  if (const auto found = done.find(node); found != done.end()) return found->second;
  if (!is_transparent(node)) {
    const Expr variable = bounded(cast(Type::Index, node), tensors);
    return done[node] = node->type == Type::Bool ? less(make_index(0), variable) : variable;
  }
  std::vector<Expr> operands;
  for (const Expr& operand : node->operands) operands.push_back(with_data_bounded(operand, done, tensors));
  return done[node] = simplified(node, std::move(operands));
}

Expr TileMask::bounded(const Expr& data, Tensors& tensors) {
  Expr variable = unknown(data->range, ++variables_);
  Expr value = data, is_inside = make_bool(true);
  std::vector<Expr> offsets;
  for (const auto& [loop, first, count] : box_.ranges) {
    if (!mentions(value, loop)) continue;
    const int id = axis_ids::kMaskTile + 10 + 2 * static_cast<int>(offsets.size());
    const Expr offset = make_axis(id, "offset", count);
    const std::int64_t step = coarseness(at(value, loop, first + offset), offset);
    const Expr position = first + offsets.emplace_back(make_axis(id + 1, "offset", ceil_div(count, step))) * step;
    value = at(value, loop, position);
    is_inside = both(is_inside, less(position, extent_of(loop)));
  }
  const std::vector<Expr> axes = axes_in(make_operation(Op::Select, {is_inside, value, value}), axes_);
  if (extent_of(axes_.back()).bound() < kFewestTiles ||
      (offsets.size() > 1 && points_of(axes) * points_of(offsets) * kLeastTermsPerElement > terms_))
    return variable;
  const Type type = Interval{INT32_MIN, INT32_MAX}.contains(data->range) ? Type::Int32 : Type::Int64;
  std::vector<Definition> extremes;
  for (const ReduceOp reducer : {ReduceOp::Min, ReduceOp::Max}) {
    const Expr term = select(is_inside, cast(type, value), identity_for(reducer, type));
    extremes.push_back(
        define(tensors, reducer == ReduceOp::Min ? "least" : "greatest", joined({}, axes), term, reducer, offsets));
    box_.data[variable][extremes.size() - 1] =
        bounds_.emplace_back(stored_index(extremes.back().element(), data->range.low, data->range.high));
  }
  preparation_.push_back(group_of(extremes));
  return variable;
}

void TileMask::list_live_tiles(Tensors& tensors) {
  const Expr& tile = axes_.back();
  const Expr is_live = negation(is_throughout(mask_, box_, false));
  const std::vector<Expr> outer = axes_in(is_live, {axes_.begin(), axes_.end() - 1});
  const Expr zero = as_int32(make_index(0)), one = as_int32(make_index(1));
  const Expr other = make_axis(axis_ids::kMaskTile + 20, "other", extent_of(tile));
  const Expr other_is_live = at(is_live, tile, other);
  const std::array totals{
      define(tensors, "live_tiles", outer, select(other_is_live, one, zero), ReduceOp::Sum, {other}),
      define(tensors, "first_live_tile", outer,
             select(other_is_live, as_int32(other), identity_for(ReduceOp::Min, Type::Int32)), ReduceOp::Min, {other})};
  const Expr is_earlier = all_of(
      std::array{is_live, less(cast(Type::Index, totals[1].element()) - 1, other), less(other, tile), other_is_live});
  const Definition place =
      define(tensors, "place", joined(outer, {&tile, 1}), select(is_earlier, one, zero), ReduceOp::Sum, {other});
  Definition list = define(tensors, "tile_list", place.axes, as_int32(tile));
  list_ = list.element();
  count_ = stored_index(totals[0].element(), 0, extent_of(tile));
  list.subscripts.back() = stored_index(place.element(), 0, extent_of(tile) - 1);
  list.condition = is_live;
  preparation_.insert(preparation_.end(), {group_of(totals), make_group(std::array{place, list}, {list.tensor})});
}

std::string TileMask::describe(const Tensors& tensors) const {
  const auto name_of = [&](const Expr& leaf) { return leaf->op == Op::Read ? tensors[leaf->id].name : leaf->name; };
  return fmt::format("  a mask rules tiles out{}: {}\n", list_ ? ", and earlier kernels list the others" : "",
                     to_string(written_, name_of));
}

Point TileMask::point_of(std::span<const Expr> tiles) const {
  Point point{{}, make_bool(true)};
  for (std::size_t i = 0; i < tiles.size(); ++i) point.axes.emplace(axes_[i], tiles[i] / alike_[i]);
  return point;
}

LiveTiles TileMask::live_tiles(Emitter& emitter, std::span<const Expr> tiles) const {
  const Point point = point_of(tiles);
  const auto value_of = [&emitter, point](const Expr& expr) { return emitter.evaluate({&expr, 1}, {&point, 1})[0][0]; };
  // `is_full` then finds loaded what is the same for all tiles of the reduced loop.
  emitter.prefetch(joined(reads_in(mask_), bounds_), {&point, 1}, axes_.back());
  if (list_) {
    const Expr count = value_of(count_);
    return {count, [=, this](const Expr& n) {
              return cast(Type::Index, value_of(at(list_, axes_.back(), select(less(n, count), n, make_index(-1)))));
            }};
  }
  const Box outer{{box_.ranges.begin(), box_.ranges.end() - 1}, box_.data};
  TileRuns runs = tiles_meeting(live_ranges(mask_, outer, loops_.back().loop), loops_.back().size);
  for (std::array<Expr, 2>* parts : {&runs.firsts, &runs.counts}) {
    for (Expr& part : *parts) part = value_of(part);
  }
  return {runs.count(), [runs](const Expr& n) { return runs.nth(n); }};
}

Expr TileMask::is_full(Emitter& emitter, std::span<const Expr> tiles, std::vector<LoopRange> ranges) const {
  const Point point = point_of(tiles);
  const Expr holds = is_throughout(mask_, {std::move(ranges), box_.data}, true);
  return emitter.evaluate({&holds, 1}, {&point, 1})[0][0];
}

TileMask tile_mask_of(const Product& product, const Expr& mask, std::array<std::int64_t, 3> tile, Tensors& tensors) {
  const std::array loops{product.batch, product.sides[0], product.sides[1], product.k};
  return {mask, {{loops[0]}, {loops[1], tile[0]}, {loops[2], tile[1]}, {loops[3], tile[2]}}, points_of(loops), tensors};
}

}  // namespace tc::map
