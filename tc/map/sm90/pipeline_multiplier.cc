#include "tc/map/sm90/pipeline_multiplier.h"

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/emit/lookahead.h"
#include "tc/map/product/tensor_cores.h"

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
    for (std::size_t r = 0; r < tile_sums.size(); ++r) {
      const Expr zero = identity_for(ReduceOp::Sum, product.accumulated()[r].value->type);
      for (Expr& sum : tile_sums[r]) sum = builder_.assignable("sum", zero);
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
  kernel::StartProducts batch{atom(), {}};
  add_products(batch, b, b_k_tile, [&](auto& product, std::size_t operand, std::int64_t tile, std::int64_t k) {
    product.a = a.matrix(operand, a_k_tile, first_row_ + tile * kWgmmaM, k);
    product.accumulates = k > 0;
  });
  builder_.append({std::move(batch)});
}

void PipelineMultiplier::start_with(const std::map<std::size_t, std::vector<Expr>>& fragments, const Pipeline& b,
                                    const Expr& k_tile) {
  kernel::StartProducts batch{atom(), {}};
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

FragmentRange PipelineMultiplier::fragment_range(const Step& step, std::int64_t tile) const {
  const Expr warp = builder_.thread_number() / kWarpSize % kWarpsInGroup;
  return {step.origin, first_row_ + warp * MmaAtom::kM + tile * kWgmmaM, step.k, step.length};
}

/// Returns the points of an accumulator tile, for the run that starts at `k` in the K tile.
std::vector<Point> PipelineMultiplier::run_points(const Step& step, std::int64_t tile, std::int64_t k) const {
  const KTileOrigin& origin = step.origin;
  const AccumulatorTile own{{{product_.batch, origin.batch}, {product_.k, origin.k + k}},
                            {origin.sides[0] + fragment_range(step, tile).row, origin.sides[1]}};
  return own.points(product_.sides, lane(), 0, 2 * std::ssize(sums_[tile][0]));
}

/// Returns the reads that depend on K, at all of a step's points.
std::vector<Expr> PipelineMultiplier::reads_of(const Step& step, const Steps& steps) const {
  std::vector<Expr> reads;
  const auto add = [&](std::span<const Expr> own, std::span<const Point> points) {
    for (const Point& point : points) reads = joined(std::move(reads), Rewriter(point.axes)(own));
  };
  for (std::int64_t tile = 0; tile < std::ssize(sums_); ++tile) {
    if (!steps.transform_reads.empty()) add(steps.transform_reads, fragment_range(step, tile).points(product_, lane()));
    for (std::int64_t k = 0; k < step.length && !steps.promotion_reads.empty(); k += run_in(step))
      add(steps.promotion_reads, run_points(step, tile, step.k + k));
  }
  return reads;
}

void PipelineMultiplier::load_invariants(const Step& step) {
  for (std::int64_t tile = 0; tile < std::ssize(sums_); ++tile) {
    for (const Operand& operand : product_.operands) {
      if (operand.transform) {
        emitter_.prefetch(std::array{transform_of(operand, product_)},
                          fragment_range({step.origin, 0, atom().k()}, tile).points(product_, lane()), product_.k);
      }
    }
    if (product_.run > 0) emitter_.prefetch(product_.promotions, run_points(step, tile, 0), product_.k);
  }
}

/// Returns one `wgmma` of a step, without its accumulators.
kernel::WarpgroupProduct PipelineMultiplier::product_at(const Pipeline& pipeline, const Expr& k_tile,
                                                        const Fragments& fragments, const Step& step, std::int64_t tile,
                                                        std::size_t reduction, std::int64_t k) const {
  const auto [left, right] = product_.factors_of(reduction);
  kernel::WarpgroupProduct product{.b = pipeline.matrix(right, k_tile, make_index(0), step.k + k)};
  if (fragments.contains(left)) {
    const auto first = fragments.at(left).begin() + (tile * step.length + k) / atom().k() * MmaAtom::kRegistersOfA;
    product.a_fragments = {first, first + MmaAtom::kRegistersOfA};
  } else {
    product.a = pipeline.matrix(left, k_tile, first_row_ + tile * kWgmmaM, step.k + k);
  }
  return product;
}

/// Starts a step's products. If they are promoted, it completes them, and releases the K tile after its last step.
void PipelineMultiplier::multiply_step(Pipeline& pipeline, const Expr& k_tile, const Step& step, bool is_last) {
  const std::int64_t tiles = std::ssize(sums_), reductions = std::ssize(sums_[0]);
  Fragments fragments;
  for (std::size_t i = 0; i < product_.operands.size(); ++i) {
    for (std::int64_t tile = 0; tile < tiles && product_.operands[i].transform; ++tile)
      fragments[i] =
          joined(fragments[i], transformed(emitter_, product_, i, pipeline, k_tile, fragment_range(step, tile)));
  }
  if (product_.run == 0) {
    kernel::StartProducts batch{atom(), {}};
    for (std::int64_t k = 0; k < step.length; k += atom().k()) {
      for (std::int64_t i = 0; i < tiles * reductions; ++i) {
        batch.products.push_back(product_at(pipeline, k_tile, fragments, step, i / reductions, i % reductions, k));
        batch.products.back().accumulators = sums_[i / reductions][i % reductions];
      }
    }
    return builder_.append({std::move(batch)});
  }
  const std::int64_t run = run_in(step);
  for (std::int64_t tile = 0; tile < tiles; ++tile) {
    kernel::StartProducts batch{atom(), {}};
    kernel::AwaitProducts wait;
    std::vector<std::vector<Expr>> partial_sums(step.length / run * reductions, sums_[tile][0]);
    for (std::vector<Expr>& sums : partial_sums) {
      for (Expr& sum : sums) sum = builder_.assignable("partial", identity_for(ReduceOp::Sum, atom().sum()));
      wait.accumulators = joined(std::move(wait.accumulators), sums);
    }
    for (std::int64_t k = 0; k < step.length; k += atom().k()) {
      for (std::int64_t r = 0; r < reductions; ++r) {
        batch.products.push_back(product_at(pipeline, k_tile, fragments, step, tile, r, k));
        batch.products.back().accumulators = partial_sums[k / run * reductions + r];
        batch.products.back().accumulates = k % run > 0;
      }
    }
    builder_.append({std::move(batch)});
    builder_.append({std::move(wait)});
    if (is_last && tile + 1 == tiles) pipeline.release(k_tile);
    for (std::int64_t i = 0; i < std::ssize(partial_sums); ++i) {
      promote(emitter_, product_, i % reductions, run_points(step, tile, step.k + i / reductions * run),
              partial_sums[i], sums_[tile][i % reductions]);
    }
  }
}

void PipelineMultiplier::add_k_tiles(Pipeline& pipeline, const Expr& first_k_tile, const Expr& count, std::int64_t step,
                                     const std::function<KTileOrigin(const Expr&)>& origin_of,
                                     const std::function<void()>& all_started) {
  const Steps steps(product_);
  const std::int64_t length = k_in_tile(pipeline);
  const auto step_at = [&](const KTileOrigin& origin, std::int64_t k) {
    return Step{origin, k, std::min(step, length - k)};
  };
  const bool is_plain = !product_.has_transforms() && product_.run == 0;
  // Unless they are promoted, a step's `wgmma`s stay in flight while the next one's are started.
  const bool overlaps = product_.run == 0;
  builder_.when(is_plain ? make_bool(true) : less(make_index(0), count), [&] {
    std::optional<Lookahead> ahead;
    if (!is_plain) {
      const Step first = step_at(origin_of(make_index(0)), 0);
      Step any = first;
      any.origin.k = make_axis(axis_ids::kElement, "k_tile", 1 << 20) * pipeline.shape().tile_k;
      load_invariants(first);
      ahead.emplace(emitter_, reads_of(any, steps), reads_of(first, steps));
    }
    builder_.loop("k_tile", make_index(0), count, 1, [&](const Expr& k_tile) {
      const Expr number = builder_.let("count", first_k_tile + k_tile);
      const KTileOrigin origin = origin_of(k_tile);
      if (ahead) ahead->supply(reads_of(step_at(origin, 0), steps));
      for (std::int64_t k = 0; k < length; k += step) {
        if (k + step < length) {
          emitter_.resolved(reads_of(step_at(origin, k + step), steps));
        } else if (ahead && count->range.high > 1) {
          const Expr next =
              builder_.let("next", simplified(Op::Min, {k_tile + 1, count - 1}), {0, count->range.high - 1});
          ahead->load(reads_of(step_at(origin_of(next), 0), steps));
        }
        if (k == 0) pipeline.await(number);
        multiply_step(pipeline, number, step_at(origin, k), k + step >= length);
        if (!overlaps || (count->range.high <= 1 && step >= length)) continue;
        builder_.append({kernel::AwaitProducts{1, {}}});
        builder_.when(both(make_bool(k == 0), less(make_index(0), k_tile)), [&] {
          pipeline.release(builder_.let("previous", number - 1, {0, Interval::kUnbounded}));
        });
      }
      if (ahead) ahead->carry();
    });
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
