// Loops and assignments that overwrite what other statements read.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "test/map/fixtures.h"

namespace tc::test {
namespace {

using testing::HasSubstr;

TEST(TimeTiles, LoadNoStateThatEachStepWritesFirst) {
  const Example example = example_of(R"(def f(float(N) X) -> (U) {
      U(x) = X(x)
      for t in 0:7 { Old(x) = U(x)  U(x) = 0  U(x + 1) += Old(x) where x in 0:N - 1  U(x) -= Old(x) } })",
                                     {{70}});
  EXPECT_THAT(checked_plan(example, {.outer_schedule = {.allow_skewing = true}}), HasSubstr("with a halo of"));
}

TEST(Recurrences, TakeThePointsWhoseGuardedReadOfAStateIsBeyondIt) {
  for (const char* statement :
       {"Y(t,x) = x > 0 ? U(x - 1) : 5 where x in 0:N", "Y(t,x) = x + 2 < N ? U(x + 2) : x where x in 0:N",
        "Y(t,x) = x < N ? U(x) : 5 where x in 0:N + 70", "Y(t) +=! x > 0 ? U(x - 1) : 5 where x in 0:N"}) {
    const Example example = example_of(fmt::format(R"(def f(float(N) X) -> (Y) {{
      U(x) = X(x)
      for t in 0:7 {{ {}  U(x) = U(x) + U(x + 1) }} }})",
                                                   statement),
                                       {{64}});
    checked_plan(example);
    checked_plan(example, {.outer_schedule = {.allow_skewing = true}});
  }
}

TEST(LoopsInOneKernel, LetNoOtherBlockResetWhatTheFirstAloneWrites) {
  Example example = example_of(R"(def f(float(M) B, float(N) X, int32(N) I) -> (Y, Z) {
      for t in 0:3 { Y(i) +=! X(i) * t  Y(I(i)) = 7  Z(l) = B(l) * t } })",
                               {{40}, {5}, {5}});
  example.contents[2] = {{0, 2}};
  checked_plan(example);
}

TEST(LoopsInOneKernel, KeepTheFirstValueOfATensorThatAScatterMayMiss) {
  Example example = example_of(R"(def f(float(M) B, int32(N) I) -> (Y) {
      T(0) = 1.0  T(I(i)) = B(0)  Y +=! B(m) * T(0)  for t in 0:M { Y += B(t) } })",
                               {{3}, {2}});
  example.contents[1] = {{0, 0}};
  checked_plan(example);
}

TEST(Assignments, MayHaveAnIndexThatTheirSubscriptsTurnOutToIgnore) {
  for (const char* statement :
       {"Y(I(j), min(i, 1)) = I(j) where i in 1:3", "Y(j, min(i, 1)) = X(i, j) where i in 1:3, i == 2",
        "Y(j + 0 * i, k) = X(j, k) + i where i in 0:3, i == 1", "Y(I(j) * 0, k) = X(1, k)",
        "Y(I(j), 0 * i) = Y(0, 0) + 1 where i in 0:4, X(i, j) > 0", "Y(0 * I(j), 0) = 5 where X(1, j) > 0"}) {
    for (const char* form :
         {"def f(float(M,N) X, int32(N) I, inout float(N,N) Y) {{ {} }}",
          "def f(float(M,N) X, int32(N) I, float(N,N) Old) -> (Y) {{ Y(j,k) = Old(j,k)  {} }}",
          "def f(float(M,N) X, int32(N) I, inout float(N,N) Y) {{ for t in 0:3 {{ {}  Y(t,0) += 1 }} }}"}) {
      Example example = example_of(fmt::format(fmt::runtime(form), statement), {{4, 6}, {6}, {6, 6}});
      example.contents[1] = {{0, 5}};
      checked_plan(example);
    }
  }
}

TEST(Inouts, ThatAProductOfOneRowUpdatesAreReadByOneThread) {
  for (const std::int64_t k : {64, 2048}) {
    const Example example = example_of(R"(def f(half(K) X, int8(N,K) W, inout float(N) Y) {
        T(n) +=! X(k) * half(W(n,k) % 4)  Y(n) += T(n) })",
                                       {{k}, {72, k}, {72}});
    checked_plan(example, {.kernel = {.tile_operation = TileOperation::Wgmma}});
  }
  checked_plan(example_of(R"(def f(uint8(K,N) W, inout float(N) Y, uint8(K) X) -> (T) {
      Y(n) += 1  T(n) +=! W(k,n) * (X(k) % 2) })",
                          {{2, 2}, {2}, {2}}),
               {.kernel = {.tile_operation = TileOperation::Wgmma}});
}

TEST(Inouts, ThatAreReplacedAfterALoopCanBeReadInAChain) {
  const Example example = example_of(R"(
      def f(float(N) A, float(M) B, int32(N) I, inout float(N) Row, inout float(N,M) Table) -> (Y) {
        Row(I(i)) += A(i)
        for t in 0:N { Table(j,i) = sin(Table(t,1)) }
        Row(j) +=! tanh(Table(j,j))
        T(j) +=! B(j) * A(i) / (2 + sin(Row(i)))
        Y(j) +=! Table(I(j),i) / (1 + exp(T(i))) })",
                                     {{7}, {4}, {7}, {7}, {7, 4}});
  checked_plan(example, {.outer_schedule = {FusionStrategy::Max}});
}

TEST(Inouts, AreNotOverwrittenWhileAnEarlierStageStillReadsThem) {
  Example example = example_of(R"(def f(inout float(2,9,2,2) X, int32(2) I) -> (T) {
      T(j,i,l,k) = X(j,i,l,k)  X(j,i,l,k) = j  X(j,I(i),l,k) = 0  T(j,k,l,0) += X(j,i,l,k) })",
                               {{2, 9, 2, 2}, {2}});
  example.contents[1] = {{0, 8}};
  checked_plan(example);
}

}  // namespace
}  // namespace tc::test
