#include "tc/map/sm90/pipeline_multiplier.h"

#include "tc/group/expressions.h"

namespace tc::map {

PipelineMultiplier::PipelineMultiplier(Emitter& emitter, const Product& product, Expr first_row,
                                       std::int64_t accumulator_tiles, std::int64_t columns)
    : emitter_(emitter),
      builder_(emitter.builder()),
      product_(product),
      first_row_(std::move(first_row)),
      sums_(accumulator_tiles) {
  for (std::vector<std::vector<Expr>>& tile_sums : sums_) {
    tile_sums.resize(product.stage.reductions.size(), std::vector<Expr>(columns / 2));
    for (std::vector<Expr>& sums : tile_sums) {
      for (Expr& sum : sums) sum = builder_.assignable("sum", floating(Type::Float, 0));
    }
  }
}

void PipelineMultiplier::add_products(kernel::StartProducts& batch, const Pipeline& b, const Expr& k_tile,
                                      const Supplier& supply) const {
  for (std::int64_t k = 0; k < k_in_tile(b); k += atom().k()) {
    for (std::int64_t tile = 0; tile < std::ssize(sums_); ++tile) {
      for (std::size_t r = 0; r < sums_[tile].size(); ++r) {
        const auto [left, right] = product_.factors_of(r);
        batch.products.push_back({.accumulators = sums_[tile][r], .b = b.matrix(right, k_tile, make_index(0), k)});
        supply(batch.products.back(), left, tile, k);
      }
    }
  }
}

void PipelineMultiplier::start_afresh(const Pipeline& a, const Expr& a_k_tile, const Pipeline& b,
                                      const Expr& b_k_tile) {
  kernel::StartProducts batch{product_.factor_type(), {}};
  add_products(batch, b, b_k_tile, [&](auto& product, std::size_t operand, std::int64_t tile, std::int64_t k) {
    product.a = a.matrix(operand, a_k_tile, first_row_ + tile * kWgmmaM, k);
    product.accumulates = k > 0;
  });
  builder_.append({std::move(batch)});
}

void PipelineMultiplier::start_with(const std::map<std::size_t, std::vector<Expr>>& fragments, const Pipeline& b,
                                    const Expr& k_tile) {
  kernel::StartProducts batch{product_.factor_type(), {}};
  const std::int64_t in_set = b.shape().tile_k / atom().k() * MmaAtom::kRegistersOfA;
  for (std::int64_t set = 0; set < std::ssize(fragments.begin()->second); set += in_set) {
    add_products(batch, b, k_tile, [&](auto& product, std::size_t operand, std::int64_t /*tile*/, std::int64_t k) {
      const auto first = fragments.at(operand).begin() + set + k / atom().k() * MmaAtom::kRegistersOfA;
      product.a_fragments = {first, first + MmaAtom::kRegistersOfA};
    });
  }
  builder_.append({std::move(batch)});
}

void PipelineMultiplier::await(int pending) {
  kernel::AwaitProducts wait{pending, {}};
  for (const std::vector<std::vector<Expr>>& tile_sums : sums_) {
    for (const std::vector<Expr>& sums : tile_sums) wait.accumulators = joined(std::move(wait.accumulators), sums);
  }
  builder_.append({std::move(wait)});
}

/// Returns the points that the thread's fragments of a K tile hold, by accumulator tile and then along K.
std::vector<Point> PipelineMultiplier::fragment_points(const Pipeline& pipeline, const KTileOrigin& origin) const {
  const Expr lane = builder_.thread_number() % kWarpSize;
  const Expr row = origin.sides[0] + first_row_ + builder_.thread_number() / kWarpSize % kWarpsInGroup * MmaAtom::kM;
  std::vector<Point> points;
  for (std::int64_t tile = 0; tile < std::ssize(sums_); ++tile) {
    const AccumulatorTile rows{{{product_.batch, origin.batch}}, {row + tile * kWgmmaM, origin.k}};
    for (Point& point :
         rows.points({product_.sides[0], product_.k}, lane, 0, round_up(k_in_tile(pipeline), atom().k()), atom().a()))
      points.push_back(std::move(point));
  }
  return points;
}

std::vector<Expr> PipelineMultiplier::transformed(const Pipeline& pipeline, std::size_t operand, const Expr& k_tile,
                                                  const KTileOrigin& origin) {
  const Operand& staged = product_.operands[operand];
  const std::vector<Point> points = fragment_points(pipeline, origin);
  std::vector<Expr> reads;
  reads.reserve(points.size());
  for (const Point& point : points) {
    reads.push_back(pipeline.element(operand, k_tile, point.axes.at(product_.sides[0]) - origin.sides[0],
                                     point.axes.at(product_.k) - origin.k));
  }
  const std::vector<Expr> raw = emitter_.memory().load(reads);
  // Beyond the product's edges a K tile has zeros, which the transform's other reads must not take for the tensor's.
  const Expr own = make_read(staged.placeholder->id, staged.read->type, {product_.sides[0], product_.k});
  for (std::size_t p = 0; p < points.size(); ++p) emitter_.assume(Rewriter(points[p].axes)(own), raw[p]);
  const Expr transform = Rewriter(ExprMap<Expr>{{staged.read, own}})(staged.transform);
  std::vector<Expr> values = emitter_.evaluate({&transform, 1}, points)[0];
  for (std::size_t p = 0; p < points.size(); ++p) {
    values[p] = select(less(points[p].axes.at(product_.k), extent_of(product_.k)), values[p],
                       identity_for(ReduceOp::Sum, values[p]->type));
  }
  return atom().packed(builder_, values);
}

void PipelineMultiplier::start_k_tile(Pipeline& pipeline, const Expr& k_tile, const KTileOrigin& origin) {
  for (const Operand& operand : product_.operands) {
    if (!operand.transform) continue;
    const Expr others = Rewriter(ExprMap<Expr>{{operand.read, make_read(kFirstPlaceholder, operand.read->type, {})}})(
        operand.transform);
    emitter_.prefetch({&others, 1}, fragment_points(pipeline, origin));
  }
  pipeline.await(k_tile);
  std::map<std::size_t, std::vector<Expr>> fragments;
  for (std::size_t i = 0; i < product_.operands.size(); ++i) {
    if (product_.operands[i].transform) fragments[i] = transformed(pipeline, i, k_tile, origin);
  }
  kernel::StartProducts batch{product_.factor_type(), {}};
  add_products(batch, pipeline, k_tile, [&](auto& product, std::size_t operand, std::int64_t tile, std::int64_t k) {
    if (!fragments.contains(operand)) {
      product.a = pipeline.matrix(operand, k_tile, first_row_ + tile * kWgmmaM, k);
      return;
    }
    const auto first = fragments[operand].begin() +
                       (tile * ceil_div(k_in_tile(pipeline), atom().k()) + k / atom().k()) * MmaAtom::kRegistersOfA;
    product.a_fragments = {first, first + MmaAtom::kRegistersOfA};
  });
  builder_.append({std::move(batch)});
}

void PipelineMultiplier::add_k_tiles(Pipeline& pipeline, const Expr& first_k_tile, const Expr& count,
                                     const std::function<KTileOrigin(const Expr&)>& origin_of,
                                     const std::function<void()>& all_started) {
  // A K tile's `wgmma`s stay in flight while the next one's are started, unless those need the same fragment registers.
  const bool overlaps = !product_.has_transforms();
  builder_.loop("k_tile", make_index(0), count, 1, [&](const Expr& k_tile) {
    const Expr number = builder_.let("count", first_k_tile + k_tile);
    start_k_tile(pipeline, number, origin_of(k_tile));
    if (!overlaps) {
      await(0);
      pipeline.release(number);
    } else if (count->range.high > 1) {
      builder_.append({kernel::AwaitProducts{1, {}}});
      builder_.when(less(make_index(0), k_tile), [&] {
        pipeline.release(builder_.let("previous", number - 1, {0, Interval::kUnbounded}));
      });
    }
  });
  if (all_started) all_started();
  if (!overlaps) return;
  await(0);
  builder_.when(less(make_index(0), count), [&] {
    pipeline.release(count->range.low > 0 ? first_k_tile + count - 1
                                          : builder_.let("last", first_k_tile + count - 1, {0, Interval::kUnbounded}));
  });
}

}  // namespace tc::map
