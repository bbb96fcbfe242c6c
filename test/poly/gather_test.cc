#include "tc/poly/gather.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "test/poly/random_affine.h"
#include "test/poly/specialised.h"

namespace tc::poly {
namespace {

using Point = std::vector<std::int64_t>;

Point values_at(const std::vector<Expr>& exprs, const Point& point) {
  Point values;
  for (const Expr& expr : exprs) values.push_back(value_at(expr, point).integer);
  return values;
}

/// Checks the inverse of `Y(subscripts)` against enumeration, and returns how many candidates an element has.
std::int64_t checked_candidates(const std::string& subscripts, std::string_view ranges) {
  const Program program = specialised(fmt::format("def f() -> (Y) {{ Y({}) +=! {} }}", subscripts, ranges), {});
  const Statement& statement = program.statements[0];
  std::vector<Expr> axes;
  for (const std::int64_t size : program.tensors[0].layout.shape) {
    axes.push_back(make_axis(static_cast<int>(axes.size()), "x", size));
  }
  const std::vector<Expr> element = axes;
  TimeBudget budget;
  const Gather gather = invert_write(statement, element, static_cast<int>(axes.size()), budget);
  std::int64_t candidates = 1;
  for (const Expr& candidate : gather.candidates) {
    EXPECT_GT(extent_of(candidate).fixed(), 1) << subscripts;
    candidates *= extent_of(candidate).fixed();
    axes.push_back(candidate);
  }
  EXPECT_TRUE(std::ranges::all_of(gather.point, is_affine)) << subscripts;

  std::map<Point, int> found;
  Point at(axes.size());
  for_each_value(axes, at, [&] {
    const Point point = values_at(gather.point, at);
    if (values_at(statement.subscripts, point) == values_at(element, at)) ++found[point];
  });
  Point point(statement.axes.size());
  int wrong = 0;
  for_each_value(statement.axes, point, [&] { wrong += found[point] == 1 ? 0 : 1; });
  EXPECT_EQ(wrong, 0) << subscripts;
  return candidates;
}

TEST(InvertWrite, FindsFewCandidatesForCommonWrites) {
  const std::vector<std::tuple<std::string, std::string, int>> writes{
      {"k, i", "i + k", 1},
      {"i", "i + k", 3},
      {"", "i + k", 60},
      {"i + k", "1", 3},
      {"i - k", "1", 3},
      {"2 * i + k", "1", 2},
      {"3 * i + k", "1", 1},
      {"i + 2 * k", "1", 3},
      {"2 * i + 1", "1", 1},
      {"7 - i", "1", 1},
      {"i, i", "1", 1},
      {"i / 4", "1", 4},
      {"i % 4", "1", 5},
      {"i / 4, i % 4", "1", 1},
      {"i / 5 * 3 + k, i % 5", "1", 1},
      {"i / 5 * 2 + j / 3, i % 5 * 3 + j % 3", "1", 1},
      {"i < 8 ? i + 12 : i - 8", "1", 1},
      {"(i + 7) % 20", "1", 1},
      {"min(i, 17)", "1", 3},
      {"i + one", "1", 1},
  };
  for (const auto& [subscripts, value, candidates] : writes) {
    EXPECT_EQ(checked_candidates(subscripts, value + " where i in 0:20, j in 0:6, k in 0:3, one in 4:5"), candidates)
        << subscripts;
  }
}

TEST(InvertWrite, ReachesEachPointOnceForRandomSubscripts) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string subscripts = random_affine(random, "iijk", 1 + trial % 3);
    if (trial % 4 == 0) subscripts += ", " + random_affine(random, "ijk", 1);
    checked_candidates(subscripts, "1 where i in -2:9, j in 1:5, k in 0:3");
  }
}

}  // namespace
}  // namespace tc::poly
