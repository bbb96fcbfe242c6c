#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "tc/base/system/stack.h"
#include "tc/core/devices.h"
#include "tc/cuda/device.h"
#include "tc/kernel/walk.h"
#include "test/map/fixtures.h"
#include "test/map/trial.h"
#include "test/random.h"

namespace tc::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr Tolerance kOf16Bits{0x1p-6, 1};
constexpr Tolerance kOfFloat{2e-5, 1};

constexpr std::string_view kAfter = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = exp(S(h,i,j) - Top(h,i))  Z(h,i) +=! E(h,i,j)
  Mix(h,i,c) +=! float({0}(E(h,i,j))) * V({1},j,c) where h in 0:H
  O(h,i,c) = {0}(Mix(h,i,c) / Z(h,i)))";
constexpr std::string_view kBefore = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = exp(S(h,i,j) - Top(h,i))  Z(h,i) +=! E(h,i,j)  Inverse(h,i) = 1 / Z(h,i)
  P(h,i,j) = {0}(E(h,i,j) * Inverse(h,i))  O(h,i,c) +=! P(h,i,j) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kThroughLogarithm = R"(
  Top(h,i) max=! S(h,i,j)  Z(h,i) +=! exp(S(h,i,j) - Top(h,i))  L(h,i) = Top(h,i) + log(Z(h,i))
  O(h,i,c) +=! {0}(exp(S(h,i,j) - L(h,i))) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kUnrounded = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = exp(S(h,i,j) - Top(h,i))  Z(h,i) +=! E(h,i,j)
  O(h,i,c) +=! E(h,i,j) / Z(h,i) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kRoundedAtLast = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = exp(S(h,i,j) - Top(h,i))  Z(h,i) +=! E(h,i,j)
  Mix(h,i,c) +=! E(h,i,j) * V({1},j,c) where h in 0:H
  O(h,i,c) = {0}(Mix(h,i,c) / Z(h,i)))";
constexpr std::string_view kGuarded = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = j < i - 3 ? exp(Dot(h,i,j) * 0.25 - Top(h,i)) : 0  Z(h,i) +=! E(h,i,j)
  O(h,i,c) +=! {0}(j < i - 3 ? E(h,i,j) / Z(h,i) : 0) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kGuardedOnce = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = j < i - 3 ? exp(Dot(h,i,j) * 0.25 - Top(h,i)) : 0  Z(h,i) +=! E(h,i,j)
  O(h,i,c) +=! {0}(E(h,i,j) / Z(h,i)) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kWithScale = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = exp((S(h,i,j) - Top(h,i)) * Bias(i,0) / 8)  Z(h,i) +=! E(h,i,j)
  O(h,i,c) +=! {0}(E(h,i,j) / Z(h,i)) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kWithTemperature = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = exp((S(h,i,j) - Top(h,i)) / (fabs(Bias(i,0)) + 0.25))  Z(h,i) +=! E(h,i,j)
  O(h,i,c) +=! {0}(E(h,i,j) / Z(h,i)) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kAllIn16Bits = R"(
  Top(h,i) max=! S(h,i,j)  E(h,i,j) = {0}(exp(S(h,i,j) - Top(h,i)))  Z(h,i) +=! E(h,i,j)
  P(h,i,j) = E(h,i,j) / Z(h,i)  O(h,i,c) +=! P(h,i,j) * V({1},j,c) where h in 0:H)";
constexpr std::string_view kSigmoid = "O(h,i,c) +=! {0}(0.125 / (1 + exp(-S(h,i,j)))) * V({1},j,c) where h in 0:H";

struct Attention {
  std::string score = "Dot(h,i,j) * 0.25";
  std::string_view rest = kAfter;
  std::int64_t queries = 70, keys = 150, head_size = 32, columns = 32, heads = 2, group = 1;
  std::string type = "bfloat16", outputs = "O";
  /// Of the tensor `Bias`.
  Content bias;

  Example example() const {
    const std::string head = fmt::format("h / {}", group);
    const std::string source = fmt::format(
        "def f({0}(H,I,D) Q, {0}(G,J,D) K, {0}(G,J,C) V, float(I,J) Bias) -> ({1}) {{\n"
        "  Dot(h,i,j) +=! float(Q(h,i,d)) * K({2},j,d) where h in 0:H\n  S(h,i,j) = {3}\n{4} }}",
        type, outputs, head, score, fmt::format(fmt::runtime(rest), type, head));
    Example example = example_of(source, {{heads, queries, head_size},
                                          {heads / group, keys, head_size},
                                          {heads / group, keys, columns},
                                          {queries, keys}});
    example.contents[3] = bias;
    const Tolerance of_output = type == "float" ? kOfFloat : rest == kUnrounded ? Tolerance{1e-4, 1} : kOf16Bits;
    example.tolerances = {of_output, kOfFloat};
    return example;
  }
};

std::string masked(std::string_view mask) { return fmt::format("{} ? Dot(h,i,j) * 0.25 : -inf", mask); }

std::vector<Example> attentions() {
  const Attention all[] = {
      {},
      {.score = masked("j <= i"), .queries = 200, .keys = 200, .head_size = 16, .columns = 16},
      {.score = masked("j <= i + 80 && i + 80 - j < 37"), .rest = kBefore, .type = "half"},
      {.score = masked("(j <= i && (i - j < 20 || j < 4))"),
       .queries = 260,
       .keys = 260,
       .head_size = 16,
       .columns = 8,
       .heads = 1},
      {.score = masked("i / 48 == j / 48"), .rest = kThroughLogarithm, .queries = 130, .outputs = "O, L"},
      {.score = "max(i - j, j - i) > 9 + h ? -inf : Dot(h,i,j) * 0.25 - 0.5 * (h + 1) * max(i - j, j - i)",
       .queries = 140,
       .keys = 100},
      {.score = "Dot(h,i,j) * 0.25 + (j > i ? -inf : 0)", .head_size = 80, .columns = 72},
      {.score = "5 * tanh(Dot(h,i,j) * rsqrt(float(D)) / 5)", .keys = 128, .head_size = 64, .columns = 64},
      {.score = "Dot(h,i,j) * 0.25 + Bias(i,j)", .keys = 77, .bias = {{-3, 3}, {-INFINITY, INFINITY, NAN}}},
      // Whole rows are masked, by a condition and by data.
      {.score = masked("j < i - 66"), .rest = kThroughLogarithm, .queries = 100, .outputs = "O, L"},
      {.score = masked("Bias(i,j) > 2"), .keys = 18, .outputs = "O, Z"},
      {.score = masked("j < i - 3"), .rest = kGuarded, .outputs = "O, Z"},
      {.score = masked("j < i - 3"), .rest = kGuardedOnce, .keys = 70},
      // Rows start with a long stretch of what counts for nothing.
      {.score = "Dot(h,i,j) * 0.25 + (j < 135 + int32(Bias(i,0)) ? -inf : 0)"},
      {.score = "j < 135 ? -1e30 : Dot(h,i,j) * 0.25"},
      // Very large scores, and scores that keep growing.
      {.score = "Dot(h,i,j) * 1e30", .outputs = "O, Top"},
      {.score = "(Dot(h,i,j) + 1e6) * 0.25", .type = "half"},
      {.score = "Dot(h,i,j) * 0.25 + 0.25 * j", .keys = 300, .type = "half", .outputs = "O, Z"},
      {.queries = 1, .keys = 700, .heads = 8, .group = 4},
      {.queries = 1, .keys = 333},
      {.score = masked("j <= i + 97"), .queries = 3, .keys = 100, .heads = 4, .group = 2},
      {.queries = 20, .keys = 70, .head_size = 256, .columns = 256, .heads = 1},
      {.score = "Dot(h,i,j) * 0.125", .queries = 20, .keys = 70, .head_size = 328, .columns = 40, .heads = 1},
      {.queries = 33, .keys = 45, .head_size = 19, .columns = 21},
      {.score = masked("j <= i"), .rest = kSigmoid, .keys = 90},
      // A scale that is known only at run time may be 0 or negative.
      {.rest = kWithScale, .outputs = "O, Z", .bias = {{-2, 2}}},
      {.score = masked("j <= i"), .rest = kWithTemperature, .bias = {{-2, 2}}},
      {.score = "bfloat16(Dot(h,i,j) * 0.125)", .rest = kAllIn16Bits},
      {.score = "half(Dot(h,i,j) * 0.25)", .rest = kAllIn16Bits, .type = "half"},
      {.rest = kUnrounded, .keys = 90},
      {.rest = kRoundedAtLast, .keys = 90},
      {.rest = kRoundedAtLast, .keys = 90, .type = "half"},
      {.score = masked("j <= i"), .rest = kBefore, .queries = 90, .keys = 90, .type = "float"},
  };
  std::vector<Example> examples;
  for (const Attention& attention : all) examples.push_back(attention.example());
  return examples;
}

std::vector<Example> relatives() {
  std::vector<Example> examples;
  const auto add = [&](const std::string& source, const Shapes& shapes, Tolerance tolerance) {
    examples.push_back(example_of(source, shapes));
    examples.back().tolerances.assign(3, tolerance);
  };
  add(R"(def f(float(M,D) X, float(N,D) Y, float(N) W) -> (R) {
    Square(m,n) +=! (X(m,d) - Y(n,d)) * (X(m,d) - Y(n,d))  R(m) +=! exp(-Square(m,n) / 64) * W(n) })",
      {{50, 12}, {170, 12}, {170}}, kOfFloat);
  add(R"(def f(float(N,3) X, float(N) W) -> (F) {
    Square(i,j) +=! (X(j,c) - X(i,c)) * (X(j,c) - X(i,c))
    Pull(i,j) = W(j) * pow(Square(i,j) + 1, -1.5) * cos(Square(i,j))  F(i,c) +=! Pull(i,j) * (X(j,c) - X(i,c)) })",
      {{110, 3}, {110}}, kOfFloat);
  for (const char* type : {"float", "half"}) {
    add(fmt::format(R"(def f({0}(M,D) X, {0}(N,D) Y, float(N) W) -> (Best, Index, Least) {{
      Dot(m,n) +=! float(X(m,d)) * Y(n,d)  Distance(m,n) = W(n) - 2 * Dot(m,n)  Best(m) min=! Distance(m,n)
      Index(m) min=! Distance(m,n) == Best(m) ? n : N  Least(m) max=! Distance(m,n) == Best(m) ? W(n) - 9 : 0 }})",
                    type),
        {{45, 16}, {300, 16}, {300}}, {});
    examples.back().contents[2].outliers = {INFINITY};
  }
  for (const auto& [type, label] :
       {std::pair{"float", "Label(m)"}, {"bfloat16", "Label(m) * 70"}, {"bfloat16", "Label(m) - 1"}}) {
    add(fmt::format(R"(def f({0}(M,K) X, {0}(V,K) W, float(V) B, int32(M) Label) -> (Loss) {{
      Logit(m,v) +=! float(X(m,k)) * W(v,k)  Logit(m,v) = Logit(m,v) * 0.125 + B(v)
      Top(m) max=! Logit(m,v)  Z(m) +=! exp(Logit(m,v) - Top(m))  Loss(m) = log(Z(m)) + Top(m) - Logit(m,{1}) }})",
                    type, label),
        {{37, 264}, {215, 264}, {215}, {37}}, kOfFloat);
  }
  add(R"(def f(half(M,K) X, half(N,K) G, half(N,K) U, half(C,N) W, half(C) B) -> (Y) {
    P(m,n) +=! float(X(m,k)) * G(n,k)  Q(m,n) +=! float(X(m,k)) * U(n,k)  H(m,n) = half(P(m,n) > 0 ? Q(m,n) : 0)
    Y(m,c) +=! float(H(m,n)) * W(c,n)  Y(m,c) = Y(m,c) + B(c) })",
      {{70, 24}, {136, 24}, {136, 24}, {40, 136}, {40}}, {});
  add(R"(def f(double(M,D) X, double(N,D) Y, double(N,C) V) -> (O) {
    S(m,n) +=! fabs(X(m,d) - Y(n,d))  Low(m) min=! S(m,n)  E(m,n) = exp2((Low(m) - S(m,n)) / 4)  Z(m) +=! E(m,n)
    O(m,c) +=! E(m,n) / Z(m) * V(n,c) })",
      {{21, 10}, {75, 10}, {75, 9}}, {1e-12, 1});
  return examples;
}

KernelSettings random_options(Random& random) {
  KernelSettings settings{.mapper = MapperKind::Chain, .split = random.pick({1, 1, 2, 5})};
  settings.tile_operation =
      random.pick({TileOperation::Registers, TileOperation::Mma, TileOperation::Wgmma, TileOperation::Wgmma});
  if (settings.tile_operation == TileOperation::Wgmma) {
    settings.threads = {random.pick({32, 64, 96}), 4};
    settings.thread_tile = {2, random.pick({4, 8, 16, 32})};
    settings.ping_pong = settings.threads[0] > 32 && random.one_in(2);
    settings.pipeline_depth = random.pick({2, 3});
  } else if (settings.tile_operation == TileOperation::Mma) {
    settings.threads = {random.pick({8, 16}), 4};
    settings.thread_tile = {2, random.pick({4, 8})};
  } else {
    settings.threads = {random.pick({4, 8}), 8};
    settings.thread_tile = {random.pick({1, 2, 3}), random.pick({2, 4})};
  }
  return settings;
}

void try_example(const Example& example, const std::shared_ptr<const Device>& device, int draws, Random& random) {
  Trial trial(example);
  for (int done = 0, attempt = 0; done <= draws; ++attempt) {
    const Settings settings{.kernel =
                                attempt == 0 ? KernelSettings{.mapper = MapperKind::Chain} : random_options(random)};
    try {
      EXPECT_EQ(trial.difference_on(device, settings), "") << replay_script(example, settings, *device);
      ++done;
    } catch (const std::exception& error) {
      const bool is_refusal = dynamic_cast<const OptionsError*>(&error) != nullptr;
      ASSERT_TRUE(is_refusal && attempt > 0 && attempt < 100) << error.what() << '\n'
                                                              << replay_script(example, settings, *device);
    }
  }
}

void expect_right_on(const std::shared_ptr<const Device>& device, int draws) {
  std::vector<Example> examples = attentions();
  std::ranges::move(relatives(), std::back_inserter(examples));
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < examples.size(); i = next++) {
      Random random(chosen_seeds(1).first + 100 * i + draws);
      try_example(examples[i], device, draws, random);
    }
  };
  std::vector<std::jthread> threads(usable_cores());
  for (std::jthread& thread : threads) thread = std::jthread([&] { with_large_stack(work); });
}

TEST(Chains, AgreeWithTheEvaluatorOnTheEmulator) {
  expect_right_on(small_emulator(), 3);
  expect_right_on(open_device("emulator", "sm_80"), 0);
}

TEST(Chains, AgreeWithTheEvaluatorOnTheGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  expect_right_on(open_device("cuda"), 3);
}

Lowered lowered(const Example& example, Trace* trace = nullptr, const char* target = "sm_90") {
  return lower(specialise_def(*def_of(example.source), example.signature), {}, target_named(target), trace);
}

TEST(Chains, NeedNoWorkspaceForTheirScores) {
  for (const char* target : {"sm_90", "sm_80"}) {
    const Attention causal{
        .score = masked("j <= i"), .queries = 65536, .keys = 65536, .head_size = 128, .columns = 128, .heads = 16};
    const Lowered result = lowered(causal.example(), nullptr, target);
    EXPECT_EQ(result.kernels.size(), 1);
    EXPECT_EQ(result.list.workspace_bytes, 0);
  }
}

TEST(Chains, TakeScalesAtRunTimeAndSoftmaxesOf16BitsOnTensorCores) {
  for (const std::string_view rest : {kWithScale, kWithTemperature, kAllIn16Bits}) {
    Trace trace;
    const Attention large{"bfloat16(Dot(h,i,j) * 0.25)", rest, 2048, 2048, 64, 64, 64};
    EXPECT_EQ(lowered(large.example(), &trace).list.workspace_bytes, 0) << rest;
    EXPECT_THAT(trace.schedule, HasSubstr("warpgroups")) << rest;
  }
}

TEST(Chains, AreTheSameLoopWhereverTheyNormalise) {
  std::set<std::string> loops;
  for (const std::string_view rest : {kAfter, kBefore, kThroughLogarithm}) {
    const Lowered result =
        lowered(Attention{.rest = rest, .queries = 4096, .keys = 4096, .head_size = 128, .columns = 128, .heads = 16}
                    .example());
    ASSERT_EQ(result.kernels.size(), 1);
    std::string statements;
    kernel::for_each_statement(result.kernels[0].body, [&](const kernel::Stmt& stmt) {
      const auto* loop = std::get_if<kernel::For>(&stmt.form);
      if (loop == nullptr || loop->variable->name != "n") return;
      kernel::for_each_statement(
          loop->body, [&](const kernel::Stmt& inner) { statements += fmt::format("{} ", inner.form.index()); });
    });
    loops.insert(statements);
  }
  EXPECT_EQ(loops.size(), 1);
  EXPECT_NE(*loops.begin(), "");
}

TEST(Chains, SkipOnlyTilesThatAnAffineMaskRulesOut) {
  const std::pair<std::string, std::string> rows[] = {
      {masked("j <= i"), "a work tile 16.5 of 32 tiles"},
      {masked("j <= i && i - j < 128"), "a work tile 2.0 of 32 tiles"},
      {masked("max(i - j, j - i) <= 128"), "a work tile 3.0 of 32 tiles"},
      {masked("j <= i && (i - j < 128 || j < 4)"), "a work tile 3.0 of 32 tiles"},
      {masked("i / 512 == j / 512 && Bias(i,j) > 0"), "a work tile 4.0 of 32 tiles"},
      {"Dot(h,i,j) + (j > i ? -inf : 0)", "a work tile 16.5 of 32 tiles"},
      {"j <= i ? Dot(h,i,j) : -1e30", ""},
      {masked("j <= i || Bias(i,j) > 0"), ""},
  };
  const Settings settings{.kernel = {.mapper = MapperKind::Chain,
                                     .threads = {16, 8},
                                     .thread_tile = {8, 16},
                                     .split = 1,
                                     .tile_operation = TileOperation::Registers}};
  for (const auto& [score, expected] : rows) {
    const Example example = Attention{.score = score, .queries = 4096, .keys = 4096, .columns = 8}.example();
    Trace trace;
    lower_for_h100(specialise_def(*def_of(example.source), example.signature), settings, &trace);
    EXPECT_THAT(trace.schedule,
                expected.empty() ? testing::Matcher<std::string>(Not(HasSubstr("a mask"))) : HasSubstr(expected))
        << score;
  }
}

TEST(Chains, SplitTheKeysOfFewQueriesAndShareThemAmongGroupedHeads) {
  Trace trace;
  lowered(Attention{.queries = 1, .keys = 32768, .head_size = 128, .columns = 128, .heads = 32, .group = 4}.example(),
          &trace);
  EXPECT_THAT(trace.schedule, testing::AllOf(HasSubstr("8 x 4 rows x 32768 keys"), HasSubstr(" split ")));
}

TEST(Chains, NeverMultiplyWhatAGuardExcludes) {
  for (const char* term :
       {"j <= i ? P(i,j) * V(j,c) : 0", "j < 40 ? P(i,j) * V(j,c) : 0", "P(i,j) * (j < 40 ? V(j,c) : 0)"}) {
    Example example = example_of(fmt::format(R"(def f(half(I,D) Q, half(J,D) K, half(J,C) V) -> (O) {{
      Dot(i,j) +=! float(Q(i,d)) * K(j,d)  P(i,j) = float(half(Dot(i,j)))  O(i,c) +=! {} }})",
                                             term),
                                 {{64, 16}, {64, 16}, {64, 16}});
    example.contents[2].outliers.assign(6, NAN);
    const Settings fusing{.outer_schedule = {FusionStrategy::Max}};
    EXPECT_EQ(Trial(example).difference_on(open_device("emulator", "sm_90"), fusing), "") << term;
  }
}

TEST(Chains, RoundNoWeightThatCouldOutgrowAHalf) {
  Example example = example_of(
      "def f(half(M,D) X, half(N,D) Y, half(N,C) V) -> (O) {\n"
      "  S(m,n) +=! float(X(m,d)) * Y(n,d)  Z(m) +=! exp(S(m,n) / 2)  Mix(m,c) +=! exp(S(m,n) / 2) * V(n,c)\n"
      "  O(m,c) = half(Mix(m,c) / Z(m)) }",
      {{70, 16}, {150, 16}, {150, 16}});
  example.tolerances = {kOf16Bits};
  EXPECT_EQ(Trial(example).difference_on(small_emulator(), {.kernel = {.mapper = MapperKind::Chain}}), "");
}

TEST(Chains, KeepNansOutOfRowsThatHaveNoKeys) {
  Example example = example_of(
      "def f(float(M,D) X, float(N,D) Y, float(N,C) V) -> (O) {\n"
      "  S(m,n) +=! X(m,d) * Y(n,d)  O(m,c) +=! m == n ? S(m,n) * V(n,c) : 0 }",
      {{200, 9}, {20, 9}, {20, 9}});
  example.contents[2].outliers = {NAN, NAN, NAN};
  EXPECT_EQ(Trial(example).difference_on(small_emulator(), {.kernel = {.mapper = MapperKind::Chain}}), "");
}

TEST(Chains, LeaveAloneWhatTakesTwoPasses) {
  const char* rests[] = {
      "Mean(m) +=! S(m,n) / N  O(m) +=! fabs(S(m,n) - Mean(m))",
      "Top(m) max=! S(m,n)  O(m,n) = exp(S(m,n) - Top(m))",
      "Top(m) max=! S(m,n)  O(m) +=! exp(S(m,n) - Top(m)) + S(m,n)",
      "Top(m) max=! S(m,n)  O(m) +=! exp(S(m,n) * Top(m) / 1000)",
      "Top(n) max=! S(m,n)  O(m) +=! exp(S(m,n) - Top(n))",
      "O(m) +=! S(m,n) * S(m,N - 1 - n)",
  };
  for (const char* rest : rests) {
    Example example =
        example_of(fmt::format("def f(float(M,D) X, float(N,D) Y) -> (O) {{ S(m,n) +=! X(m,d) * Y(n,d)  {} }}", rest),
                   {{70, 9}, {70, 9}});
    example.tolerances = {{1e-4, 10}};
    Trace trace;
    lowered(example, &trace);
    EXPECT_THAT(trace.schedule, Not(HasSubstr("mapper chain"))) << rest;
    EXPECT_EQ(Trial(example).difference_on(open_device("emulator", "sm_90"), {}), "") << rest;
  }
}

}  // namespace
}  // namespace tc::test
