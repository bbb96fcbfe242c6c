#include "tc/map/warp/product_loop.h"

namespace tc::map {
namespace {

class Mainloop {
 public:
  Mainloop(Emitter& emitter, Multiplier& multiplier, const Product& product, const ProductTiling& tiling,
           const BlockTile& tile, const Context& context, const LiveTiles* live)
      : builder_(emitter.builder()),
        multiplier_(multiplier),
        product_(product),
        tiling_(tiling),
        tile_(tile),
        stream_(emitter, product, tiling, tile, context, live) {}

  void run(Accumulators& accumulators) {
    const std::int64_t depth = stream_.depth();
    for (std::int64_t k_tile = 0; k_tile < std::max<std::int64_t>(1, depth - 1); ++k_tile)
      stream_.fetch({make_index(k_tile), make_index(k_tile)})();
    stream_.await_next_k_tile();
    Fragments carried = load(make_index(0), make_index(0));
    for (std::vector<Expr>& fragment : carried) {
      for (Expr& value : fragment) value = builder_.assignable("fragment", value);
    }
    const Interval stages{0, depth - 1};
    const Expr read_stage = builder_.assignable("read_stage", make_index(0), stages);
    const Expr write_stage = builder_.assignable("write_stage", make_index(depth - 1), stages);
    const Extent whole = extent_of(product_.k) / tiling_.tile_k;
    const bool has_rest = !product_.pads_with_zeros && extent_of(product_.k).divisor() % tiling_.tile_k != 0;
    builder_.loop("k_tile", make_index(0), has_rest ? whole.expr() : stream_.k_tiles(), 1, [&](const Expr& k_tile) {
      const Expr stage = builder_.let("stage", read_stage);
      const Expr next_stage =
          builder_.let("next_stage", select(less(stage, depth - 1), stage + 1, make_index(0)), stages);
      const std::function<void()> finish_fetch =
          depth > 1 ? stream_.fetch({k_tile + (depth - 1), builder_.let("free_stage", write_stage)}) : nullptr;
      multiply_k_tile(accumulators, carried, {k_tile, stage}, next_stage, [&] {
        if (depth == 1) return;
        finish_fetch();
        stream_.await_next_k_tile();
      });
      builder_.assign(write_stage, stage);
      builder_.assign(read_stage, next_stage);
      accumulators.carry_if_due(tiling_.tile_k);
    });
    stream_.drain();
    if (!has_rest) return;
    // What a partial K tile lacks is not padded but left out, so it contributes the identity of any reducer.
    builder_.loop("k", extent_of(product_.k) - whole * tiling_.tile_k, [&](const Expr& k) {
      multiply(accumulators, load((whole % depth).expr(), k), k + whole * tiling_.tile_k);
    });
  }

 private:
  Fragments load(const Expr& stage, const Expr& k) { return multiplier_.load(stream_, tile_, stage, k); }

  void multiply(Accumulators& accumulators, const Fragments& fragments, const Expr& k) {
    multiplier_.multiply(accumulators, tile_, fragments, {{{product_.k, k}}, make_bool(true)});
  }

  /// Each multiplication's fragments are loaded during the one before, across the end of a K tile too.
  /// `carried` has the first ones, and gets the next K tile's.
  void multiply_k_tile(Accumulators& accumulators, const Fragments& carried, const KTile& k_tile,
                       const Expr& next_stage, const std::function<void()>& await_next) {
    const std::int64_t run = tiling_.unrolled_k();
    const std::int64_t stride = product_.instruction_k();
    const Expr first_k = stream_.first_k(k_tile.number);
    const auto run_from = [&](const Expr& first, bool ends_k_tile) {
      Fragments present = carried;
      for (std::int64_t k = 0; k < run; k += stride) {
        const bool is_last = ends_k_tile && k + stride == run;
        if (is_last) await_next();
        Fragments next = is_last ? load(next_stage, make_index(0)) : load(k_tile.stage, first + (k + stride));
        multiply(accumulators, present, first_k + first + k);
        present = std::move(next);
      }
      for (std::size_t i = 0; i < carried.size(); ++i) {
        for (std::size_t p = 0; p < carried[i].size(); ++p) builder_.assign(carried[i][p], present[i][p]);
      }
    };
    builder_.loop("run", tiling_.tile_k / run - 1, [&](const Expr& number) { run_from(number * run, false); });
    run_from(make_index(tiling_.tile_k - run), true);
  }

  kernel::Builder& builder_;
  Multiplier& multiplier_;
  const Product& product_;
  const ProductTiling& tiling_;
  const BlockTile& tile_;
  OperandStream stream_;
};

}  // namespace

std::vector<Point> results_in(const BlockTile& tile, const Product& product) {
  std::vector<Point> points;
  std::vector<Expr> columns = tile.sides[1].positions;
  for (const Expr& position : tile.sides[0].positions) {
    const Expr row = tile.sides[0].element_at(position);
    for (const Expr& other : columns) {
      const Expr column = tile.sides[1].element_at(other);
      points.push_back({{{product.batch, tile.batch}, {product.sides[0], row}, {product.sides[1], column}},
                        both(less(row, product.extent(0)), less(column, product.extent(1)))});
    }
    std::ranges::reverse(columns);
  }
  return points;
}

void run_product(Emitter& emitter, Multiplier& multiplier, const Product& product, const ProductTiling& tiling,
                 const BlockTile& tile, const Context& context, Accumulators& accumulators, const LiveTiles* live) {
  Mainloop(emitter, multiplier, product, tiling, tile, context, live).run(accumulators);
}

}  // namespace tc::map
