#include "tc/map/contraction/emit.h"

#include "tc/map/product/row_reductions.h"
#include "tc/map/warp/product_loop.h"

namespace tc::map {

kernel::Kernel emit_product(std::string name, const Product& product, const ProductTiling& tiling,
                            const std::optional<TileMask>& mask, const Context& context, const KernelSettings& settings,
                            int min_blocks) {
  const std::array counts{extent_of(product.batch), ceil_div(product.extent(0), tiling.tile(0)),
                          ceil_div(product.extent(1), tiling.tile(1))};
  kernel::Builder builder(std::move(name), {counts[0] * counts[1] * counts[2], 1, 1}, {tiling.thread_count(), 1, 1});
  Emitter emitter(builder, product.group, context, settings);
  const std::unique_ptr<Multiplier> multiplier = make_multiplier(emitter, product, tiling);

  // Blocks that run together share the operand of the longer side, which is then read from memory once.
  const bool m_first = counts[1].likely() < counts[2].likely();
  std::vector<Expr> place =
      coordinates_of(builder.block_index(), std::array{counts[0], counts[m_first ? 2 : 1], counts[m_first ? 1 : 2]});
  if (m_first) std::swap(place[1], place[2]);
  const bool vectors = stores_vectors(product, context.tensors);
  const BlockTile tile{place[0],
                       {multiplier->side(0, place[1] * tiling.tile(0), vectors),
                        multiplier->side(1, place[2] * tiling.tile(1), vectors)}};

  emitter.comment(product.stage);
  const std::vector<Point> points = results_in(tile, product);
  Accumulators accumulators(emitter, product.accumulated(), points, static_cast<double>(extent_of(product.k).bound()));
  LiveTiles live;
  if (mask) {
    live = mask->live_tiles(emitter, place);
    live.count = builder.let("live", live.count, {0, ceil_div(extent_of(product.k).bound(), tiling.tile_k)});
  }
  run_product(emitter, *multiplier, product, tiling, tile, context, accumulators, mask ? &live : nullptr);
  const std::vector<std::vector<Expr>> totals = accumulators.finish();
  for (std::size_t r = 0; r < totals.size(); ++r) emitter.remember(product.stage.reductions[r], points, totals[r]);
  compute_along_rows(emitter, product.stage.pointwise, product.sides, points);
  emitter.write_stored(product.stage, points);
  return std::move(builder).finish(min_blocks);
}

}  // namespace tc::map
