#include "tc/map/warp/tile_operation.h"

#include <numeric>

#include "tc/group/expressions.h"
#include "tc/map/product/tensor_cores.h"
#include "tc/map/warp/product_loop.h"

namespace tc::map {
namespace {

/// Computes outer products in registers, with any operators. A thread's elements lie in runs, so that a warp's loads
/// are contiguous.
class RegisterMultiplier final : public Multiplier {
 public:
  using Multiplier::Multiplier;

  Side side(int number, const Expr& origin, bool stores_vectors) const override {
    const std::array<std::int64_t, 2> lanes = tiling_.lanes();
    // Lanes go in 2 x 2 squares, which halves what a load from shared memory costs.
    const std::int64_t pair = std::min<std::int64_t>(2, lanes[0]);
    const Expr in_warp = number == 0 ? lane() / (pair * lanes[1]) * pair + lane() % pair : lane() / pair % lanes[1];
    const std::int64_t run = std::gcd(tiling_.points[number], 4);
    // Scalar stores are contiguous if neighbouring lanes have neighbouring columns.
    Side side{.origin = origin, .inner = number == 1 && !stores_vectors ? run : 1, .outer = lanes[number]};
    for (std::int64_t i = 0; i < tiling_.points[number]; ++i) {
      side.positions.push_back(warp_start(number) + in_warp * run + (i / run * lanes[number] * run + i % run));
    }
    return side;
  }

  int column_lane_bits() const override {
    const auto [rows, columns] = tiling_.lanes();
    return static_cast<int>((columns - 1) * std::min<std::int64_t>(2, rows));
  }

  Fragments load(const OperandStream& stream, const BlockTile& tile, const Expr& stage, const Expr& k) override {
    Fragments fragments;
    for (std::size_t i = 0; i < product_.operands.size(); ++i) {
      const Operand& operand = product_.operands[i];
      std::vector<Expr> reads;
      for (const Expr& position : tile.sides[operand.side].positions) {
        reads.push_back(make_read(kFirstAlias + stream.stages(i).array().buffer, operand.value->type,
                                  {stream.stages(i).index_of(stage, k, position)}));
      }
      fragments.push_back(emitter_.memory().load(reads));
    }
    return fragments;
  }

  void multiply(Accumulators& accumulators, const BlockTile& tile, const Fragments& fragments,
                const Point& k) override {
    for (std::size_t i = 0; i < fragments.size(); ++i) {
      const Operand& operand = product_.operands[i];
      const Side& side = tile.sides[operand.side];
      for (std::size_t p = 0; p < fragments[i].size(); ++p) {
        emitter_.assume(with_operands(operand.placeholder, {side.element_at(side.positions[p])}), fragments[i][p]);
      }
    }
    accumulators.add({&k, 1});
  }
};

/// Multiplies by `mma.sync`.
class MmaMultiplier final : public Multiplier {
 public:
  using Multiplier::Multiplier;

  Side side(int number, const Expr& origin, bool /*stores_vectors*/) const override {
    Side side{.origin = origin};
    const FragmentLayout layout = MmaAtom::c();
    for (std::int64_t i = 0; i < tiling_.points[number]; ++i) {
      const std::int64_t offset = number == 0 ? i * 8 : FragmentLayout{8, 0, layout.run}.offset_of(i)[1];
      side.positions.push_back(warp_start(number) + layout.origin_of(lane())[number] + offset);
    }
    if (number == 1)
      std::tie(side.unit, side.inner, side.outer) = std::tuple(2, 4, tiling_.neighbouring_columns(product_) / 2);
    return side;
  }

  int column_lane_bits() const override { return FragmentLayout::kRowLaneBits; }

  Fragments load(const OperandStream& stream, const BlockTile& /*tile*/, const Expr& stage, const Expr& k) override {
    Fragments fragments(product_.operands.size());
    for (std::size_t i = 0; i < fragments.size(); ++i) {
      const int side = product_.operands[i].side;
      for (std::int64_t first = 0; first < product_.instruction_k(); first += atom().k()) {
        for (std::int64_t block = 0; block < tiling_.lanes()[side] * tiling_.points[side]; block += 16)
          fragments[i] =
              joined(fragments[i], stream.stages(i).load_fragments(stage, k + first, warp_start(side) + block));
      }
    }
    return fragments;
  }

  void multiply(Accumulators& accumulators, const BlockTile& tile, const Fragments& fragments,
                const Point& k) override {
    std::vector<std::vector<Expr>> totals;
    for (std::size_t r = 0; r < product_.stage.reductions.size(); ++r) totals.push_back(accumulators.running(r));
    if (product_.run == 0) return add_products(totals, fragments);
    const std::int64_t run = std::gcd(product_.run, tiling_.tile_k);
    const std::int64_t done = floor_mod(Linear::of(k.axes.at(product_.k)).constant, run);
    if (done == 0) {
      run_points_ = all_pairs({&k, 1}, results_in(tile, product_));
      emitter_.prefetch(product_.promotions, run_points_);
      partial_sums_ = totals;
      for (std::vector<Expr>& sums : partial_sums_) {
        for (Expr& sum : sums)
          sum = emitter_.builder().assignable("partial", identity_for(ReduceOp::Sum, atom().sum()));
      }
    }
    add_products(partial_sums_, fragments);
    for (std::size_t r = 0; r < totals.size() && done + product_.instruction_k() == run; ++r)
      promote(emitter_, product_, r, run_points_, partial_sums_[r], totals[r]);
  }

 private:
  const MmaAtom& atom() const { return product_.atom; }

  void add_products(std::span<const std::vector<Expr>> sums, const Fragments& fragments) {
    const auto [rows, columns] = tiling_.points;
    for (std::int64_t k_block = 0; k_block < product_.instruction_k() / atom().k(); ++k_block) {
      for (std::size_t r = 0; r < product_.stage.reductions.size(); ++r) {
        const auto [left, right] = product_.factors_of(r);
        const std::vector<Expr>& running = sums[r];
        for (std::int64_t row = 0; row < rows; row += 2) {
          for (std::int64_t column = 0; column < columns; column += 2) {
            const std::int64_t upper = row * columns + column;
            const std::int64_t lower = (row + 2) * columns - 1 - column;
            const auto a = fragments[left].begin() + 2 * (k_block * rows + row);
            const auto b = fragments[right].begin() + k_block * columns + column;
            emitter_.builder().multiply_matrices(
                atom(), {running[upper], running[upper + 1], running[lower], running[lower - 1]}, {a, a + 4},
                {b, b + 2});
          }
        }
      }
    }
  }

  /// Those of the run that is under way.
  std::vector<Point> run_points_;
  std::vector<std::vector<Expr>> partial_sums_;
};

}  // namespace

std::unique_ptr<Multiplier> make_multiplier(Emitter& emitter, const Product& product, const ProductTiling& tiling) {
  const std::array<std::int64_t, 2> lanes = tiling.lanes();
  std::vector<Expr> warp = coordinates_of(emitter.builder().thread_number() / kWarpSize,
                                          std::array{tiling.threads[0] / lanes[0], tiling.threads[1] / lanes[1]});
  if (tiling.operation == TileOperation::Mma)
    return std::make_unique<MmaMultiplier>(emitter, product, tiling, std::move(warp));
  return std::make_unique<RegisterMultiplier>(emitter, product, tiling, std::move(warp));
}

}  // namespace tc::map
