#include "tc/group/mask_bounds.h"

#include <gtest/gtest.h>

#include "test/random.h"

namespace tc::test {
namespace {

/// Random affine expressions of a row and a key.
struct Masks {
  Random random;
  Expr row = make_axis(0, "row", random.between(2, 24)), key = make_axis(1, "key", random.between(2, 40));

  Expr index(int depth) {
    if (depth == 0) return random.pick({row, key, key, make_index(random.between(-5, 30))});
    const Expr a = index(depth - 1);
    switch (random.between(0, 8)) {
      case 0: return a + random.between(-9, 9);
      case 1: return a * random.pick({-3, -1, 2, 3});
      case 2: return a / random.pick({-3, 2, 4, 7});
      case 3: return a % random.pick({-4, 3, 8});
      case 4: return simplified(random.pick({Op::Min, Op::Max}), {a, index(depth - 1)});
      case 5: return select(condition(0), a, index(depth - 1));
      case 6: return a + index(depth - 1);
      default: return a - index(depth - 1);
    }
  }

  Expr condition(int depth) {
    if (depth == 0) {
      const Expr a = index(random.pick({0, 1, 1, 2}));
      const Op op = random.pick({Op::Less, Op::Less, Op::LessEqual, Op::LessEqual, Op::Equal, Op::NotEqual});
      return simplified(op, {a, index(random.pick({0, 0, 1}))});
    }
    const Expr a = condition(depth - 1), b = condition(static_cast<int>(random.between(0, depth - 1)));
    switch (random.between(0, 7)) {
      case 0: return negation(a);
      case 1: return select(condition(0), a, b);
      case 2: return equal(a, b);
      default: return random.one_in(2) ? both(a, b) : either(a, b);
    }
  }
};

Expr at(const Expr& expr, const Expr& variable, std::int64_t value) {
  return Rewriter(ExprMap<Expr>{{variable, make_index(value)}})(expr);
}

TEST(Masks, LeaveOutNoTileThatCountsAndSpareNoTestThatMatters) {
  const Seeds seeds = chosen_seeds(300);
  std::int64_t skipped = 0, whole = 0;
  for (std::int64_t seed = seeds.first; seed < seeds.first + seeds.count; ++seed) {
    Masks masks{Random(seed)};
    const Expr mask = masks.condition(masks.random.pick({0, 1, 1, 2, 3}));
    SCOPED_TRACE("TC_TEST_SEED=" + std::to_string(seed) + ": " + to_string(mask));
    const std::int64_t rows = masks.random.between(1, 8), keys = masks.random.between(1, 8);
    const std::int64_t row_count = extent_of(masks.row).fixed(), key_count = extent_of(masks.key).fixed();
    // As in a kernel, the tiles are not yet known when the questions are asked.
    const Expr down = make_axis(2, "down", ceil_div(row_count, rows));
    const Expr across = make_axis(3, "across", ceil_div(key_count, keys));
    const Box tile{{{masks.row, down * rows, rows}, {masks.key, across * keys, keys}}};
    const TileRuns live = tiles_meeting(live_ranges(mask, {{tile.ranges[0]}}, masks.key), keys);
    const Expr throughout = is_throughout(mask, tile, true);

    for (std::int64_t d = 0; d < extent_of(down).fixed(); ++d) {
      std::set<std::int64_t> tiles;
      for (std::int64_t n = 0; n < integer_value(at(live.count(), down, d)).value(); ++n) {
        const std::int64_t tile = integer_value(at(live.nth(make_index(n)), down, d)).value();
        ASSERT_TRUE(tile >= 0 && tile < extent_of(across).fixed() && tiles.insert(tile).second) << tile;
      }
      for (std::int64_t a = 0; a < extent_of(across).fixed(); ++a) {
        const bool is_whole = is_true(at(at(throughout, down, d), across, a));
        whole += is_whole ? 1 : 0;
        skipped += tiles.contains(a) ? 0 : 1;
        if (!is_whole && tiles.contains(a)) continue;
        for (std::int64_t r = d * rows; r < std::min(row_count, (d + 1) * rows); ++r) {
          const Expr in_row = at(mask, masks.row, r);
          for (std::int64_t k = a * keys; k < std::min(key_count, (a + 1) * keys); ++k)
            ASSERT_TRUE(is_true(at(in_row, masks.key, k)) ? tiles.contains(a) : !is_whole) << r << ", " << k;
        }
      }
    }
  }
  EXPECT_GE(std::min(skipped, whole), 3 * (seeds.count - 10));
}

}  // namespace
}  // namespace tc::test
