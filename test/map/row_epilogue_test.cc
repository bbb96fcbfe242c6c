#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tc/core/devices.h"
#include "tc/cuda/device.h"
#include "test/map/fixtures.h"
#include "test/map/random/devices.h"
#include "test/random.h"

namespace tc::test {
namespace {

using testing::HasSubstr;

TEST(RowEpilogues, JoinAnImplicitGemm) {
  const std::string source = R"(def f(half(B,C,L) X, half(C,O,R) K) -> (Y) {
      Full(b,o,2 * l + r) +=! float(X(b,c,l)) * K(c,o,r)
      T(b,o,x) = Full(b,o,x + 1) + o where x in 0:2 * L - 1
      Top(b,x) max=! T(b,o,x)
      Y(b,o,x) = half(T(b,o,x) - Top(b,x)) })";
  Example example = example_of(source, {{2, 32, 150}, {32, 64, 4}});
  Trace trace;
  lower_for_h100(Trial(example_of(source, {{64, 64, 4096}, {64, 128, 4}})).program(), {}, &trace);
  EXPECT_THAT(trace.schedule, HasSubstr("the epilogue reduces runs of 128"));
  EXPECT_THAT(checked_plan(example), HasSubstr("the epilogue reduces runs of 64"));
  example.contents[1].outliers = {INFINITY};
  checked_plan(example);
}

constexpr const char* kLinearNorm = R"(def f(bfloat16(M,K) X, bfloat16(N,K) W, bfloat16(M,N) R) -> (Y) {
    T(m,n) +=! float(X(m,k)) * W(n,k)
    U(m,n) = T(m,n) + R(m,n)
    Mean(m) +=! U(m,n) / N
    Variance(m) +=! (U(m,n) - Mean(m)) * (U(m,n) - Mean(m)) / N
    Y(m,n) = bfloat16((U(m,n) - Mean(m)) * rsqrt(Variance(m) + 1e-5)) })";

TEST(RowEpilogues, AreNotPassedOverForASlowerKernelThatAlsoKeepsTheRowsOnChip) {
  for (const std::int64_t k : {16, 32, 64}) {
    Trace trace;
    lower_for_h100(Trial(example_of(kLinearNorm, {{200000, k}, {128, k}, {200000, 128}})).program(), {}, &trace);
    EXPECT_THAT(trace.schedule, HasSubstr("the epilogue reduces runs of 128")) << k;
  }
}

TEST(WideRows, StayOnChipWhereAClusterHoldsThem) {
  const auto lowered = [](std::int64_t n, const char* target) {
    return lower(Trial(example_of(kLinearNorm, {{30000, 512}, {n, 512}, {30000, n}})).program(), {},
                 target_named(target));
  };
  for (const std::int64_t n : {384, 640, 1000, 1024}) {
    const Lowered fused = lowered(n, "sm_90");
    EXPECT_EQ(fused.list.workspace_bytes, 0) << n;
    EXPECT_GT(fused.kernels.at(0).cluster, 1) << n;
  }
  EXPECT_EQ(lowered(2056, "sm_90").kernels.size(), 2);
  EXPECT_EQ(lowered(1024, "sm_80").kernels.size(), 2);
}

/// Each goes on from the product `T`. Their values are integers, so any order of the terms gives the same.
constexpr std::array kEpilogues{
    "Sum(m) +=! T(m,n)  Spread(m) +=! abs(T(m,n) - Sum(m))  Y(m,n) = T(m,n) - Sum(m) + Spread(m) % 8  Z(m) = Sum(m)",
    "Z(m) max=! half(T(m,n) - 900)  Y(m,n) = bfloat16(T(m,n) - Z(m) - 900)",
    "Z(m) min=! int8(T(m,n) % 100)  Wide(m) +=! int64(T(m,n)) << 33  Y(m,n) = (Wide(m) >> 33) + Z(m) + int64(T(m,n))",
    "Z(m) +=! double(T(m,n)) * 4097  Y(m,n) = float(Z(m) % 1000) + T(m,n)",
    "Z(m) max=! T(m,n)  Run(m,g) max=! T(m,8 * g + i) - Z(m) where i in 0:8  Y(m,n) = half(T(m,n) + Run(m,n / 8))"};

void expect_right_wide_rows_on(const std::shared_ptr<const Device>& device, std::int64_t most_rows) {
  const Seeds seeds = chosen_seeds(15);
  std::set<std::int64_t> clusters;
  std::array<int, kEpilogues.size()> fused{};
  for (std::int64_t seed = seeds.first; seed < seeds.first + seeds.count; ++seed) {
    Random random(seed);
    const std::int64_t m = random.between(most_rows / 4, most_rows), n = 8 * random.between(33, 128),
                       k = random.pick({72, 136});
    Example example =
        example_of(fmt::format("def f(half(M,K) X, half(N,K) W) -> (Y, Z) {{ T(m,n) +=! float(X(m,k)) * W(n,k)  {} }}",
                               kEpilogues[seed % kEpilogues.size()]),
                   {{m, k}, {n, k}});
    if (seed % kEpilogues.size() == 4) example.contents[0].outliers = {NAN};
    Settings settings;
    const bool ping_pong = random.one_in(2);
    if (!random.one_in(3)) {
      const std::int64_t columns = random.pick({128, 136, 192, 256});
      settings.overrides[0] = {.threads = {ping_pong ? 32 : 64, 4},
                               .thread_tile = {columns == 128 ? 4 : 2, columns / 4},
                               .tile_operation = TileOperation::Wgmma,
                               .ping_pong = ping_pong};
    }
    Trial trial(example, seed);
    Trace trace;
    const PrintedDef def = with_slow_memory(trial.program(), settings, *device,
                                            8e3 * static_cast<double>(device->target().processors), trace);
    EXPECT_EQ(trial.difference_of(def, device), "") << "TC_TEST_SEED=" << seed << "\n" << example.source;
    if (trace.schedule.find(fmt::format("the epilogue reduces runs of {}", n)) == std::string::npos) continue;
    clusters.insert(def.lowered.kernels.at(0).cluster);
    ++fused[seed % kEpilogues.size()];
  }
  if (seeds.count < 15) return;
  EXPECT_THAT(fused, testing::Each(testing::Gt(0)));
  EXPECT_GE(clusters.size(), 4);
}

TEST(WideRows, AreRightOnTheEmulator) {
  Target target = target_named("sm_90");
  target.processors = 9;
  expect_right_wide_rows_on(emulator::open_device(target), 400);
}

TEST(WideRows, AreRightOnTheGpu) {
  if (cuda::device_count() == 0 || !open_device("cuda")->target().has_wgmma()) GTEST_SKIP() << "there is no sm_90";
  // Few clusters go through many tiles, though the rows are few enough for the evaluator.
  expect_right_wide_rows_on(with_processors(open_device("cuda"), 18), 600);
}

}  // namespace
}  // namespace tc::test
