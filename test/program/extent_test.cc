#include "tc/program/extent.h"

#include <gtest/gtest.h>

#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc {
namespace {

Extent size_n() { return {make_variable(0, "N", Type::Index, {1, 4096}), 1000}; }

TEST(Extent, KeepsItsAspectsApart) {
  const Extent padded = ceil_div(size_n(), 12) * 12;
  EXPECT_EQ(to_string(padded), "12 * ((N - 1) / 12) + 12");
  EXPECT_EQ(padded.bound(), 4104);
  EXPECT_EQ(padded.likely(), 1008);
  EXPECT_EQ(padded.divisor(), 12);
  EXPECT_EQ((padded + 8).divisor(), 4);
  EXPECT_THROW(padded.fixed(), MustBeFixed);
  EXPECT_EQ((size_n() + 5 - size_n()).fixed(), 5);
}

TEST(Extent, StaysWithItsAxis) {
  const Expr axis = make_axis(1, "i", size_n());
  EXPECT_EQ(extent_of(axis), size_n());
  EXPECT_NE(axis, make_axis(1, "i", 4096));
  EXPECT_EQ(points_of({&axis, 1}), 1000);
  EXPECT_EQ(bounds_of({&axis, 1}), std::vector<std::int64_t>{4096});
  // Neither the likely value nor the bound decides a mask.
  EXPECT_EQ(to_string(within(make_index(7), extent_of(axis))), "8 <= N");
  EXPECT_TRUE(is_true(within(make_index(0), extent_of(axis))));
}

}  // namespace
}  // namespace tc
