#include "tc/poly/schedule.h"

#include <gmock/gmock.h>

#include "tc/program/extent.h"

namespace tc::poly {
namespace {

using testing::HasSubstr;

const Expr i = make_axis(0, "i", 10);
const Expr j = make_axis(1, "j", 20);
const Expr k = make_axis(2, "k", 30);
const Expr l = make_axis(3, "l", 5);
const Expr one = make_axis(4, "one", 1);

Expr at(int tensor, std::vector<Expr> subscripts) { return make_read(tensor, Type::Int32, std::move(subscripts)); }
Expr looked_up(const Expr& axis) { return make_cast(Type::Index, at(9, {axis})); }
Expr with(Op op, const Expr& a, const Expr& b) { return make_operation(op, {a, b}); }
Expr with(Op op, const Expr& a, std::int64_t b) { return with(op, a, make_index(b)); }

/// The loops, with a bar after the parallel ones.
std::string order_of(const Nest& nest) {
  const Band band = schedule(nest);
  std::string text;
  for (const Expr& loop : band.loops) text += loop->name;
  return text.insert(band.parallel, "|");
}

TEST(Schedule, PutsParallelLoopsFirstAndTheContiguousOneLastAmongThem) {
  EXPECT_EQ(order_of({"S", {k, j, i}, {at(0, {i, j})}}), "ij|k");
  EXPECT_EQ(order_of({"S", {l, i, k, j}, {at(0, {j, i})}}), "ji|lk");
  EXPECT_EQ(order_of({"S", {i, j, k}, {at(0, {k, j, i})}}), "kji|");
  EXPECT_EQ(order_of({"S", {j, i}, {at(0, {})}}), "|ji");
  EXPECT_EQ(order_of({"S", {}, {at(0, {})}}), "|");
}

TEST(Schedule, ALoopIsParallelOnlyIfEveryWriteTellsItsPointsApart) {
  EXPECT_EQ(order_of({"S", {i, j}, {at(0, {looked_up(i), j})}}), "j|i");
  EXPECT_EQ(order_of({"S", {i, j, k}, {at(0, {with(Op::Add, i, k), j})}}), "j|ik");
  EXPECT_EQ(order_of({"S", {i, l}, {at(0, {with(Op::Add, with(Op::Multiply, i, 5), l)})}}), "il|");
  EXPECT_EQ(order_of({"S", {i, j}, {at(0, {i, j}), at(1, {j})}}), "j|i");
}

TEST(Schedule, OrdersNestsOfAnyDepth) {
  const std::string letters = "abcdefghijklmnop";
  for (int depth = 3; depth <= 16; ++depth) {
    Nest nest{"S"};
    for (int loop = 0; loop < depth; ++loop) nest.axes.push_back(make_axis(loop, {letters[loop]}, 7));
    nest.writes = {at(0, {nest.axes.begin() + 2, nest.axes.end()})};
    EXPECT_EQ(order_of(nest), letters.substr(2, depth - 2) + "|ab");
  }
}

TEST(Dependences, StayWithinOnlyTheAxesOnWhichWriterAndReaderAgree) {
  TimeBudget budget;
  const auto within = [&](const Expr& write, const Expr& read, const std::vector<Expr>& shared) {
    return dependences_stay_within({"P", {i, j, k, one}, {write}}, {"C", {i, j, k, one}, {}, {read}}, shared, budget);
  };
  EXPECT_TRUE(within(at(0, {i, j}), at(0, {i, k}), {i, one}));
  EXPECT_FALSE(within(at(0, {i, j}), at(0, {i, k}), {i, j}));
  EXPECT_FALSE(within(at(0, {i, j}), at(0, {j, i}), {i}));
  EXPECT_FALSE(within(at(0, {i}), at(0, {i}), {i, k}));
  EXPECT_FALSE(within(at(0, {i}), at(0, {with(Op::Add, i, 1)}), {i}));
  EXPECT_FALSE(within(at(0, {i}), at(0, {looked_up(i)}), {i}));
  EXPECT_FALSE(within(at(0, {with(Op::Divide, i, 2)}), at(0, {with(Op::Divide, i, 2)}), {i}));
  EXPECT_TRUE(within(at(0, {i, j}), at(0, {with(Op::Modulo, i, 10), looked_up(k)}), {i}));
  EXPECT_TRUE(within(at(0, {i}), at(0, {with(Op::Add, j, 10)}), {i}));
  EXPECT_TRUE(within(at(0, {i}), at(1, {j}), {i}));
  EXPECT_TRUE(within(at(0, {}), at(0, {}), {}));
}

TEST(Schedule, IsDescribedAsATree) {
  const std::vector<Nest> nests{{"Y", {i, k}, {at(0, {i})}},
                                {"Y", {i, j}, {at(1, {i, j})}},
                                {"Z", {i}, {at(2, {i})}},
                                {"E", {i, make_axis(5, "e", 0)}, {at(3, {i})}}};
  std::vector<Band> bands;
  for (const Nest& nest : nests) bands.push_back(schedule(nest));
  const std::string text = describe_schedule(nests, bands, {&i, 1});
  for (const char* part : {"Y[i, k] -> [(i)]", "sequence:", "Y[i, k] -> [(k)]", "Y.2[i, j] -> [(j)]", "coincident"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  EXPECT_THAT(describe_schedule({&nests[0], 1}, {&bands[0], 1}, {}), HasSubstr("coincident: [ 1, 0 ]"));
}

}  // namespace
}  // namespace tc::poly
