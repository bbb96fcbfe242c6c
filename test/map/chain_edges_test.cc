// Statements that are nearly attention, and that one pass over the keys would get wrong if it took them for it.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tc/base/error.h"
#include "tc/kernel/walk.h"
#include "test/map/fixtures.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

/// Statements that follow the scores `S(i,j)`. `Bad` has subscripts of `W`, and a few beyond it.
Example after_scores(std::string_view rest, std::string_view outputs = "O") {
  Example example = example_of(fmt::format(R"(def f(bfloat16(I,D) Q, bfloat16(J,D) K, bfloat16(J,C) V, float(J) B,
    float(N) W, int32(J) Bad) -> ({}) {{
  S(i,j) +=! float(Q(i,d)) * K(j,d)
  {}
}}
)",
                                           outputs, rest),
                               {{20, 16}, {70, 16}, {70, 16}, {70}, {4}, {70}});
  example.tolerances.assign(3, {1e-4, 1});
  return example;
}

/// With every chain formed, and on each tile operation that takes it.
void expect_right(const Example& example) {
  const auto device = small_emulator();
  Trial trial(example);
  Settings settings{.outer_schedule = {.fusion_strategy = FusionStrategy::Max}};
  EXPECT_EQ(trial.difference_on(device, settings), "") << replay_script(example, settings, *device);
  for (const TileOperation operation : {TileOperation::Registers, TileOperation::Mma, TileOperation::Wgmma}) {
    settings.overrides[0] = {.mapper = MapperKind::Chain, .split = 1, .tile_operation = operation};
    try {
      EXPECT_EQ(trial.difference_on(device, settings), "") << replay_script(example, settings, *device);
    } catch (const OptionsError&) {
      continue;
    }
  }
}

TEST(Chains, CopyNothingThatOnlyAGuardKeptInBounds) {
  for (const char* term : {"S(i,j) * (X(i,c) - Y(j + 5,c))", "max(S(i,j), Y(j + 5,c))"}) {
    expect_right(example_of(fmt::format(R"(def f(float(M,D) X, float(N,D) Y) -> (O) {{
      S(i,j) +=! X(i,d) * Y(j,d)  O(i,c) +=! i + j + 5 < N ? {} : 0 where j in 0:N }})",
                                        term),
                            {{20, 8}, {41, 8}}));
  }
  expect_right(example_of(R"(def f(float(C,M) X, float(C,L,N) Y, float(L,N,C) V, float(M,M) W) -> (O, P) {
    S(i,l,j) +=! X(d,i) * Y(d,l,j)
    O(c,i) = X(c,i)  O(c / 3,i) += V(l,j,c) * S(i,l,j)
    P(k,l,j) +=! W(k,i) * S(i,l,j) })",
                          {{4, 2}, {4, 2, 4}, {2, 4, 4}, {2, 2}}));
}

TEST(Chains, KeepTheAxesOfEachReduction) {
  expect_right(after_scores("O(i) +=! S(i,j)  P(i) +=! S(i,j) * W(n)", "O, P"));
  expect_right(after_scores("O(i,n) +=! S(i,j) * W(n)  P(i,n,c) +=! S(i,j) * (V(j,c) * W(n))", "O, P"));
}

TEST(Chains, StageNoOperandOnceThatChangesWithAnOuterAxisOfTheKeys) {
  for (const char* factor : {"Q(i,h,d)", "(Q(i,0,d) + half(h))"}) {
    expect_right(example_of(fmt::format(R"(def f(half(I,H,D) Q, half(J,D) K) -> (O) {{
      S(i,h,j) +=! float({}) * K(j,d) where h in 0:H
      O(i) max=! S(i,h,j) }})",
                                        factor),
                            {{20, 2, 16}, {70, 16}}));
  }
}

TEST(Chains, ScaleEachOuterIndexOfTheKeysByItsOwnGain) {
  expect_right(example_of(R"(def f(float(I,D) K, float(H,J,D) Q, float(H) Gain) -> (O) {
      S(i,h,j) +=! Q(h,j,d) * K(i,d) * Gain(h)
      O(i,d) +=! max(S(i,h,j), 0) * Q(h,j,d) })",
                          {{20, 16}, {2, 70, 16}, {2}}));
}

TEST(Chains, ReadNoValueThatAGuardExcludes) {
  expect_right(after_scores("O(i,c) +=! j < 3 ? float(bfloat16(S(i,j))) * V(Bad(j) + 30 * j,c) : 0 where c in 0:C"));
  expect_right(after_scores("O(i,c) +=! j >= 9 ? float(bfloat16(S(i,j))) * V(j - 9,c) : 0 where j in 0:J, c in 0:C"));
}

TEST(Chains, CheckOnlyTheReadsThatHappen) {
  expect_right(after_scores(R"(T(i,j) = S(i,j) + 1000 * j  Top(i) max=! T(i,j)
    O(i) max=! T(i,j) == Top(i) ? W(Bad(j) + J - 1 - j) : -inf)"));
  expect_right(after_scores(R"(Top(i) max=! S(i,j)
    O(i) = Top(i) - (i < 2 ? S(i,Bad(Bad(i) + 30 * i)) : 0) where i in 0:I)"));
}

TEST(Chains, LeaveARowWithoutKeysNanThoughAnEarlierKernelFoundItsExtreme) {
  for (const char* exponent : {"T(i,j) - Top(i)", "T(i,j) / 8 - Top(i) / 8", "T(i,j) + Top(i) * -1"}) {
    expect_right(after_scores(fmt::format(R"(Top(i) max=! j < i - 5 ? 40.0 : -inf where i in 0:I, j in 0:9
      T(i,j) = j < i - 5 ? S(i,j) / 4 : -inf
      O(i) +=! exp({}) * B(j))",
                                          exponent)));
  }
}

TEST(Chains, WeighTermsOnlyByTheExtremeThatTheyRead) {
  expect_right(after_scores(R"(T(i,j) = S(i,j) + 10 * j  All(i) max=! T(i,j)  Top(i) max=! j <= i ? T(i,j) : -inf
    O(i) +=! j <= i ? exp(T(i,j) - Top(i)) : 0 where j in 0:J)",
                            "O, All"));
  expect_right(after_scores(R"(T(i,j) = j < 60 ? S(i,j) : inf  Top(i) max=! T(i,j)
    O(i) +=! j < 60 ? exp(T(i,j) - Top(i)) : 0)"));
  Example example = after_scores("T(i,j) = S(i,j) / 8 + B(j)  Low(i) min=! T(i,j)  O(i) +=! exp(T(i,j) - Low(i))");
  example.contents[3].outliers = {INFINITY};
  expect_right(example);
}

TEST(Chains, AddToAccumulators) {
  expect_right(after_scores("O(i) += S(i,j)"));
  expect_right(after_scores("O(i,n) += S(i,j) * V(j,n) where n in 0:3"));
}

TEST(Chains, GatherForASingleRow) {
  expect_right(after_scores(R"(R(j) +=! float(Q(0,d)) * K(j,Bad(d)) where d in 0:D  Top max=! R(j)
    O(c) +=! exp(R(j) - Top) * V(Bad(j) * 23,c))"));
}

TEST(Chains, MixInfiniteScores) {
  Example example = after_scores("O(i,c) +=! (S(i,j) + B(j)) * V(j,c)");
  example.contents[3].outliers = {INFINITY};
  expect_right(example);
}

TEST(Chains, AreShortHoweverManyColumnsShareATotal) {
  const Example example = example_of(R"(def f(float(I,D) Q, float(J,D) K, float(C) W) -> (O) {
    S(i,j) +=! Q(i,d) * K(j,d)  Top(i) max=! S(i,j)  O(i,c) +=! exp(S(i,j) - Top(i)) * (W(c) * Top(i)) })",
                                     {{4096, 16}, {4096, 16}, {20000}});
  const Lowered lowered =
      lower_for_h100(specialise_def(*def_of(example.source), example.signature),
                     {.outer_schedule = {.fusion_strategy = FusionStrategy::Max}, .kernel = {.split = 1}});
  int statements = 0;
  for (const kernel::Kernel& kernel : lowered.kernels)
    kernel::for_each_statement(kernel.body, [&](const kernel::Stmt&) { ++statements; });
  EXPECT_LT(statements, 5000);
}

/// With all chains formed, the def is one group: a chain on tensor cores.
void expect_one_chain(const Example& example, std::int64_t split = 1) {
  Trace trace;
  const Settings settings{.outer_schedule = {.fusion_strategy = FusionStrategy::Max},
                          .overrides = {{0, {.mapper = MapperKind::Chain, .split = split}}}};
  EXPECT_EQ(Trial(example).difference_on(small_emulator(), settings, &trace), "") << example.source;
  EXPECT_NE(trace.schedule.find("mapper chain on tensor cores"), std::string::npos) << trace.schedule;
  EXPECT_EQ(trace.schedule.find("of group 1"), std::string::npos) << trace.schedule;
}

TEST(Chains, DivideColumnsThatNoBlockCouldHold) {
  for (const std::int64_t columns : {320, 576}) {
    Example example = example_of(R"(def f(bfloat16(I,D) Q, bfloat16(J,D) K, bfloat16(J,C) V) -> (O, LogZ) {
      S(i,j) +=! float(Q(i,d)) * K(j,d) / 8
      Top(i) max=! S(i,j)
      Z(i) +=! exp(S(i,j) - Top(i))
      O(i,c) +=! bfloat16(exp(S(i,j) - Top(i)) / Z(i)) * V(j,c)
      LogZ(i) = Top(i) + log(Z(i)) })",
                                 {{20, 16}, {150, 16}, {150, columns}});
    example.tolerances = {{2e-2, 1}, {1e-5, 1}};
    for (const std::int64_t split : {1, 2}) expect_one_chain(example, split);
  }
}

TEST(Chains, WriteWindowsBackIntoTheirImage) {
  for (const char* write : {"O(5 * y + i / 5, 5 * x + i % 5, d) +=! float(P(y,x,i,j)) * {}",
                            "T(y,x,i,d) +=! float(P(y,x,i,j)) * {}\n"
                            "O(r,c,d) = T(r / 5, c / 5, r % 5 * 5 + c % 5, d) + A(r,c,d)"}) {
    Example example = example_of(fmt::format(R"(def f(bfloat16(R,C,D) A) -> (O) {{
      S(y,x,i,j) +=! float(A(5 * y + i / 5, 5 * x + i % 5, d)) * A(5 * y + j / 5, 5 * x + j % 5, d) where i in 0:25, j in 0:25
      P(y,x,i,j) = bfloat16(max(S(y,x,i,j), 0))
      {} }})",
                                             fmt::format(fmt::runtime(write), "A(5 * y + j / 5, 5 * x + j % 5, d)")),
                                 {{10, 15, 16}});
    for (const std::int64_t split : {1, 2}) expect_one_chain(example, split);
  }
}

TEST(Chains, ThatReorderAResultStillStoreWhatAScatterStartsFrom) {
  expect_right(after_scores(R"(T(i,c) +=! float(bfloat16(S(i,j))) * V(j,c)
    U(i,c) = T(i,c) + 1
    O(r,q) = T(r / 4, r % 4 * 4 + q) where r in 0:80, q in 0:4
    U(Bad(j),c) += 2 where c in 0:16
    P(i,c) = U(i,c) * 2)",
                            "O, P"));
}

}  // namespace
}  // namespace tc::test
