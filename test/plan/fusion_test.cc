// Which statements share a kernel. The shapes are so clear-cut that any sensible cost model agrees.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <ctime>

#include "tc/group/expressions.h"
#include "tc/plan/plan.h"
#include "test/lowering.h"

namespace tc::test {
namespace {

using Groups = std::vector<std::string>;

Plan plan_of(std::string_view source, const Shapes& shapes, std::optional<FusionStrategy> strategy = {}) {
  return make_plan(program_of(source, shapes), {.outer_schedule = {strategy}}, target_named("sm_90"));
}

/// For each group, the names of the tensors that it stores, sorted.
Groups stored_by(const Plan& plan) {
  Groups groups;
  for (const Group& group : plan.groups) {
    std::set<std::string> names;
    for (const int tensor : group.stored) names.insert(plan.tensors[tensor].name);
    groups.push_back(fmt::format("{}", fmt::join(names, " ")));
  }
  return groups;
}

struct Case {
  std::string name, source;
  Shapes shapes;
  Groups stored;
};

class Fusion : public testing::TestWithParam<Case> {};

TEST_P(Fusion, StoresOnlyWhatItShould) {
  EXPECT_EQ(stored_by(plan_of(GetParam().source, GetParam().shapes)), GetParam().stored);
}

std::string name_of_case(const testing::TestParamInfo<Case>& info) { return info.param.name; }

std::vector<Case> fused_cases() {
  return {
      {"PointwiseChain",
       "def f(float(N) X) -> (Y) { A(i) = X(i) + 1  B(i) = tanh(A(i))  Y(i) = B(i) * A(i) }",
       {{1 << 24}},
       {"Y"}},
      {"PointwiseChainWithTwoOutputs",
       "def f(float(N) X) -> (Y, Z) { Y(i) = exp(X(i))  Z(i) = Y(i) * X(i) }",
       {{1 << 24}},
       {"Y Z"}},
      {"NormsOfSomeHeadsEach",
       R"(def f(float(T,A,D) X) -> (float(T,12,D) Q, float(T,4,D) K) {
         S(t,a) +=! X(t,a,d) * X(t,a,d)  U(t,a,d) = X(t,a,d) * rsqrt(S(t,a))
         Q(t,a,d) = U(t,a,d)  K(t,a,d) = U(t,a + 12,d) })",
       {{16384, 20, 128}},
       {"Q", "K"}},
      {"GateAndValueInOneMatrix",
       R"(def f(float(M,K) X, float(K,N) W) -> (Y) {
         T(m,n) +=! X(m,k) * W(k,n)  Y(m,n) = T(m,n) * sigmoid(T(m,n + 4096)) where n in 0:4096 })",
       {{4096, 1024}, {1024, 8192}},
       {"Y"}},
      {"StencilsOverRowsOfOddLength",
       R"(def f(float(N,H,W) X) -> (Y) {
         G(n,y,x) = hypot(X(n,y + 1,x + 2) - X(n,y + 1,x), X(n,y + 2,x + 1) - X(n,y,x + 1))
         Y(n,y,x) +=! G(n,y + r,x + s) where r in 0:3, s in 0:3 })",
       {{12, 1081, 1921}},
       {"Y"}},
      {"ReductionWithItsProducer",
       "def f(float(M,N) X) -> (S) { Q(m,n) = X(m,n) * X(m,n)  S(m) +=! Q(m,n) }",
       {{16384, 1024}},
       {"S"}},
      {"Softmax",
       R"(def f(float(M,N) X) -> (Y) {
            Top(m) max=! X(m,n)  E(m,n) = exp(X(m,n) - Top(m))  Z(m) +=! E(m,n)  Y(m,n) = E(m,n) / Z(m) })",
       {{16384, 1024}},
       {"Y"}},
      {"LayerNorm",
       R"(def f(float(M,N) X, float(N) G, float(N) B) -> (Y) {
            Sum(m) +=! X(m,n)  D(m,n) = X(m,n) - Sum(m) / N  Var(m) +=! D(m,n) * D(m,n)
            Y(m,n) = D(m,n) * rsqrt(Var(m) / N + 1e-5) * G(n) + B(n) })",
       {{16384, 1024}, {1024}, {1024}},
       {"Y"}},
      {"ReductionAcrossTheRowsOfAnother",
       "def f(float(M,N) X) -> (C) { R(m) +=! X(m,n)  C(n) +=! X(m,n) / R(m) }",
       {{8192, 8192}},
       {"C"}},
      {"SiblingReductions",
       "def f(float(M,N) X) -> (S, Q, T) { S(m) +=! X(m,n)  Q(m) +=! X(m,n) * X(m,n)  T(m) max=! X(m,n) }",
       {{16384, 4096}},
       {"Q S T"}},
      {"IndependentSmallGroups",
       "def f(float(N) A, float(N) B, float(N) C) -> (X, Y, Z) { X(i) = A(i) + 1  Y(i) = B(i) * 2  Z(i) = -C(i) }",
       {{256}, {256}, {256}},
       {"X Y Z"}},
      {"EpilogueOfAContraction",
       R"(def f(float(M,K) A, float(K,N) B, float(N) Bias) -> (Y, Z) {
            C(m,n) +=! A(m,k) * B(k,n)  Y(m,n) = C(m,n) + Bias(n)  Z(m,n) = fmax(Y(m,n), 0) })",
       {{4096, 1024}, {1024, 4096}, {4096}},
       {"Y Z"}},
      {"ContractionsThatShareAnOperand",
       R"(def f(float(M,K) X, float(K,N) U, float(K,N) V) -> (Y) {
            A(m,n) +=! X(m,k) * U(k,n)  B(m,n) +=! X(m,k) * V(k,n)  Y(m,n) = tanh(A(m,n)) * B(m,n) })",
       {{262144, 32}, {32, 32}, {32, 32}},
       {"Y"}},
      {"LargeContractionsThatShareAnOperand",
       R"(def f(float(M,K) X, float(K,N) U, float(K,N) V) -> (Y) {
            A(m,n) +=! X(m,k) * U(k,n)  B(m,n) +=! X(m,k) * V(k,n)  Y(m,n) = tanh(A(m,n)) * B(m,n) })",
       {{8192, 256}, {256, 4096}, {256, 4096}},
       {"Y"}},
      {"ChainOfSmallContractions",
       R"(def f(float(B,K) X, float(L,K) U, float(M,L) V, float(N,M) W) -> (Y) {
            P(b,l) +=! X(b,k) * U(l,k)  Q(b,m) +=! fmax(P(b,l), 0) * V(m,l)  Y(b,n) +=! fmax(Q(b,m), 0) * W(n,m) })",
       {{128, 16}, {16, 16}, {8, 16}, {4, 8}},
       {"Y"}},
      {"PointwiseOperandOfAScatter",
       "def f(float(N) X) -> (float(64) H) { W(i) = X(i) * X(i)  H(int32(X(i))) +=! W(i) }",
       {{1 << 24}},
       {"H", "H"}},
  };
}

std::vector<Case> separate_cases() {
  return {
      {"ExpensiveOperandOfALargeContraction",
       "def f(float(M,K) A, float(K,N) B) -> (C) { G(m,k) = tanh(erf(A(m,k)))  C(m,n) +=! G(m,k) * B(k,n) }",
       {{4096, 4096}, {4096, 4096}},
       {"G", "C"}},
      {"ConsumerThatReadsTheResultOfAnotherRow",
       "def f(float(M,N) X) -> (Y) { S(m) +=! X(m,n)  Y(m,n) = X(m,n) - S(M - 1 - m) }",
       {{8192, 8192}},
       {"S", "Y"}},
      {"ConsumerThatWouldHaveToWalkColumns",
       "def f(float(N,N) X) -> (Y) { S(m) +=! X(m,n)  Y(m,n) = X(m,n) / S(n) }",
       {{8192, 8192}},
       {"S", "Y"}},
      {"ConsumerThatReadsResultsAlongBothAxes",
       "def f(float(N,N) X) -> (Y) { S(m) +=! X(m,n)  Y(m,n) = X(n,m) * S(m) * S(n) }",
       {{8192, 8192}},
       {"S", "Y"}},
      {"ConsumerThatReadsAnOutputBothWays",
       "def f(float(N,N) X) -> (Y, Z) { Y(m,n) = exp(X(m,n))  Z(m,n) = Y(m,n) + Y(n,m) }",
       {{8192, 8192}},
       {"Y", "Z"}},
      {"ReductionThatReadsAnotherBothWays",
       "def f(float(N,N) X) -> (C) { R(m) +=! X(m,n)  C(n) +=! X(m,n) / (R(m) + R(n)) }",
       {{8192, 8192}},
       {"R", "C"}},
      {"ConsumerOfAScatter",
       "def f(float(N) X) -> (float(64) H, Y) { H(int32(X(i))) +=! X(i)  Y(b) = H(b) + 1 }",
       {{1 << 24}},
       {"H", "H", "Y"}},
      {"LargeProductsInARow",
       R"(def f(float(N,N) A, float(N,N) B, float(N,N) C) -> (Y) {
            P(m,n) +=! A(m,k) * B(k,n)  Y(m,n) +=! P(m,k) * C(k,n) })",
       {{4096, 4096}, {4096, 4096}, {4096, 4096}},
       {"P", "Y"}},
  };
}

INSTANTIATE_TEST_SUITE_P(Joins, Fusion, testing::ValuesIn(fused_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(KeepsApart, Fusion, testing::ValuesIn(separate_cases()), name_of_case);

TEST(Planner, NeverMergesTheEndsOfAPathThroughAnotherGroup) {
  // Y would be an epilogue of A, but it needs H, which needs all of A.
  const Plan plan = plan_of(R"(def f(float(N) X) -> (A, float(64) H, Y) {
      A(i) = X(i) + 1  H(int32(A(i))) +=! 1.0  Y(i) = A(i) + H(i % 64) })",
                            {{1 << 24}});
  EXPECT_THAT(stored_by(plan), testing::ElementsAre("A", "H", "H", "Y"));
}

TEST(Planner, GivesALargeConsumerOfAFullReductionAKernelOfItsOwn) {
  const Lowered lowered =
      lower_for_h100(program_of("def f(float(N) X) -> (Y) { S +=! X(i)  Y(i) = X(i) / S }", {{1 << 26}}));
  ASSERT_GE(lowered.kernels.size(), 2);
  // Both passes over the data keep most of the GPU busy.
  EXPECT_GE(lowered.kernels.front().grid[0].fixed(), target_named("sm_90").processors / 2);
  EXPECT_GE(lowered.kernels.back().grid[0].fixed(), target_named("sm_90").processors / 2);
}

TEST(Planner, TakesInAReaderThatPaysOnlyBesideALaterOne) {
  const auto def = def_of(R"(def f(bfloat16(M,V) S, bfloat16(M,V) T) -> (L, G) {
    A(m) max=! float(S(m,v))  B(m) max=! float(T(m,v))  Y(m) +=! exp(S(m,v) - A(m))  Z(m) +=! exp(T(m,v) - B(m))
    P(m,v) = S(m,v) - A(m) - log(Y(m))  Q(m,v) = T(m,v) - B(m) - log(Z(m))
    L(m) +=! exp(Q(m,v)) * (Q(m,v) - P(m,v))  G(m,v) = bfloat16(exp(P(m,v)) - exp(Q(m,v))) })");
  for (const std::int64_t length : {32000, 128256, 152064, 262144}) {
    const Argument logits{Layout::dense(Type::BFloat16, {1024, length})};
    const Plan plan = make_plan(specialise_def(*def, {.inputs = {logits, logits}}), {}, target_named("sm_90"));
    EXPECT_EQ(stored_by(plan), Groups{"G L"}) << length;
  }
}

TEST(Planner, DoesNotStoreALoopsHistoryForPointwiseReaders) {
  const auto stored_with = [](std::string_view readers) {
    const std::string source = fmt::format(R"(def f(float(T,N) X, float(T,N) G) -> (Y) {{
      S(n) = 0.0 where n in 0:N
      for t in 0:T {{ S(n) = tanh(S(n) + X(t,n))  H(t,n) = S(n) }}
      {} }})",
                                           readers);
    return stored_by(plan_of(source, {{512, 8192}, {512, 8192}}));
  };
  EXPECT_EQ(stored_with("Y(t,n) = H(t,n) * G(t,n)"), Groups{"Y"});
  EXPECT_EQ(stored_with("Y(n,t) = H(t,n) * H(t,n)"), Groups{"Y"});
  EXPECT_EQ(stored_with("A(t,n) = exp(H(t,n))  Y(t,n) = A(t,n) * G(t,n)"), Groups{"Y"});
  EXPECT_EQ(stored_with("A(t,n) = exp(H(t,n))  Y(t,n) = A(t,n) * H(t,n)"), Groups{"Y"});
  // These need another step's slice, or the last state.
  EXPECT_EQ(stored_with("Y(t,n) = H(t,n) * H(T - 1 - t,n)"), (Groups{"H", "Y"}));
  EXPECT_EQ(stored_with("Y(t,n) = H(t,n) * S(n)"), (Groups{"H S", "Y"}));
}

TEST(Planner, FollowsTheFusionStrategiesOf2018) {
  struct Row {
    std::string source;
    Shapes shapes;
    Groups max, preserve, min;
  };
  const Row rows[] = {
      {"def f(float(N) X) -> (Y) { A(i) = X(i) + 1  Y(i) = A(i) * 2 }", {{4096}}, {"Y"}, {"Y"}, {"A", "Y"}},
      // Fused, these have one parallel loop where Y had two, and three where it had four.
      {"def f(float(M,N) X) -> (Y) { S(m) +=! X(m,n)  Y(m,n) = X(m,n) / S(m) }",
       {{64, 64}},
       {"Y"},
       {"S", "Y"},
       {"S", "Y"}},
      {"def f(float(A,B,C,N) X) -> (Y) { S(a,b,c) +=! X(a,b,c,n)  Y(a,b,c,n) = X(a,b,c,n) / S(a,b,c) }",
       {{8, 8, 8, 64}},
       {"Y"},
       {"Y"},
       {"S", "Y"}},
      {"def f(float(N) X) -> (Y) { S +=! X(i)  Y(i) = X(i) / S }", {{4096}}, {"S", "Y"}, {"S", "Y"}, {"S", "Y"}},
  };
  for (const Row& row : rows) {
    SCOPED_TRACE(row.source);
    EXPECT_EQ(stored_by(plan_of(row.source, row.shapes, FusionStrategy::Max)), row.max);
    EXPECT_EQ(stored_by(plan_of(row.source, row.shapes, FusionStrategy::Preserve3Coincident)), row.preserve);
    EXPECT_EQ(stored_by(plan_of(row.source, row.shapes, FusionStrategy::Min)), row.min);
  }
}

TEST(Planner, DropsStatementsThatNoOutputNeeds) {
  for (const auto strategy : {std::optional<FusionStrategy>{}, std::optional(FusionStrategy::Min)}) {
    const Plan plan = plan_of(R"(def f(float(N,N) X) -> (Y) {
        P(m,n) +=! X(m,k) * X(k,n)  S(m) +=! P(m,n)  Y(m,n) = P(m,n)  Y(m,n) = X(m,n) + 1 })",
                              {{512, 512}}, strategy);
    ASSERT_EQ(stored_by(plan), Groups{"Y"});
    ASSERT_EQ(plan.groups[0].definitions().size(), 1);
    EXPECT_FALSE(plan.groups[0].definitions()[0].is_reduction());
  }
}

/// A def that takes `T0` through `count` steps. In a step, `{0}` is its number and `{1}` that of the one before.
std::string chain_of(int count, std::string_view step) {
  std::string source = fmt::format("def f(float(M,N) T0) -> (T{}) {{\n", count);
  for (int i = 1; i <= count; ++i) source += fmt::format(fmt::runtime(step), i, i - 1) + '\n';
  return source + "}";
}

TEST(Planner, KeepsALongChainOfStencilsSmall) {
  constexpr int kSteps = 24;
  const Plan plan =
      plan_of(chain_of(kSteps, "T{0}(i,j) = T{1}(i,j) + T{1}(i + 1,j) + T{1}(i + 2,j) * T{1}(i,j + 1) + T{1}(i,j + 2)"),
              {{4096, 4096}});
  int nodes = 0;
  for (const Group& group : plan.groups) {
    for (const Definition& definition : group.definitions()) nodes += nodes_in(definition.value);
  }
  EXPECT_LE(plan.groups.size(), kSteps);
  EXPECT_LT(nodes, 300 * kSteps);
}

double seconds_to_lower(const Program& program) {
  double least = INFINITY;
  for (int run = 0; run < 5; ++run) {
    const std::clock_t start = std::clock();
    EXPECT_FALSE(lower_for_h100(program).kernels.empty());
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least;
}

TEST(Planner, SpendsLittleOnLookingForChainsInALongRunOfUpdates) {
  std::string source = "def f(float(N) X) -> (Y) { Y(i) = X(i)\n";
  for (int update = 0; update < 600; ++update)
    source += fmt::format("Y(2 * i + {}) += X(i + {}) where i in 0:1000\n", update % 2, update);
  // The smaller tensor starts no chain.
  EXPECT_LT(seconds_to_lower(program_of(source + '}', {{100'000}})),
            1.7 * seconds_to_lower(program_of(source + '}', {{4000}})));
}

TEST(Planner, TakesTimeThatGrowsAboutLinearlyWithAPointwiseChain) {
  const auto seconds_for = [](int statements) {
    return seconds_to_lower(
        program_of(chain_of(statements, "T{0}(m,n) = tanh(T{1}(m,n)) * 3 + T0(m,n)"), {{1024, 256}}));
  };
  const double quarter = seconds_for(125);
  // Linear growth is a factor of 4, and quadratic growth one of 16.
  EXPECT_LT(seconds_for(500), 12 * quarter);
}

}  // namespace
}  // namespace tc::test
