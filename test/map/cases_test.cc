// Combinations that are rare among random programs.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tc/core/devices.h"
#include "tc/cuda/device.h"
#include "tc/options/mapping_options.h"
#include "test/map/fixtures.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

std::string difference(const Example& example, const MappingOptions& options = {}) {
  return Trial(example).difference_on(open_device("emulator"), options.settings());
}

TEST(ReductionMapper, OnlyTheThreadThatStoresReadsAnAccumulator) {
  const Example sum{"def f(float(N) X) -> (S) { S += X(i) }", {{floats({16})}}};
  const Example spread{"def f(float(N) X) -> (Y) { S +=! X(i)  Y(i) += S * X(i) }", {{floats({16})}}};
  const auto options = MappingOptions().mapper("reduction").threads(2, 16, 1);
  EXPECT_EQ(difference(sum, options), "");
  EXPECT_EQ(difference(spread, options), "");
}

TEST(ReductionMapper, OverwritesAnInoutOnlyOnceAllLanesHaveReadIt) {
  const Example example{"def f(inout float(N) X, float(N,2) W) -> (S) { S min=! X(i) * W(i,k)  X(i) = W(i,0) * S }",
                        {{floats({3}), floats({3, 2})}}};
  EXPECT_EQ(difference(example, MappingOptions().mapper("reduction").threads(16, 2, 1).threadTile(1, 4, 1)), "");
}

TEST(Mappers, TakeAComparisonAsATermOfASubscript) {
  const Example skip{"def f(float(N) X) -> (S) { S +=! X(i + (i > 3)) where i in 0:N - 1 }", {{floats({32})}}};
  EXPECT_EQ(difference(skip), "");
  EXPECT_EQ(Trial(skip).difference_on(open_device("cpu"), {}), "");
}

TEST(Histogram, IsCountedInSharedMemoryWhereManyPointsGoToFewBins) {
  for (const char* statement : {"float(4) Y) { Y(I(n)) +=! X(n) }", "int8(4) Y) { Y(I(n)) max= int8(X(n)) }",
                                "double(4,2) Y) { Y(I(n), n % 2) *=! X(n) > 0 ? -1 : 1 }"}) {
    for (const std::int64_t points : {100, 20001}) {
      Trace trace;
      const Example example =
          example_of(fmt::format("def f(float(N) X, int32(N) I) -> ({}", statement), {{points}, {points}});
      EXPECT_EQ(Trial(example).difference_on(small_emulator(), {}, &trace), "");
      EXPECT_EQ(trace.schedule.find("scatters into a copy") != std::string::npos, points > 100) << statement;
      if (cuda::device_count() > 0) {
        EXPECT_EQ(Trial(example).difference_on(open_device("cuda"), {}), "");
      }
      EXPECT_EQ(lower(Trial(example).program(), {.kernel = {.use_shared_memory = false}}, small_emulator()->target())
                    .kernels.back()
                    .shared_bytes,
                0);
    }
  }
}

TEST(Warpgroups, SendResultsOfOneByteThroughTheirBuffer) {
  for (const char* result : {"int8(20 * S(m,n))", "uint8(S(m,n))", "S(m,n) > 0"}) {
    for (const std::int64_t columns : {128, 77}) {
      const std::string source = fmt::format(
          "def f(half(M,K) X, half(N,K) W) -> (Y) {{ S(m,n) +=! float(X(m,k)) * W(n,k)  Y(m,n) = {} }}", result);
      const Settings settings{
          .kernel = {.threads = {32, 4}, .thread_tile = {2, 32}, .tile_operation = TileOperation::Wgmma}};
      Trial trial(example_of(source, {{70, 32}, {columns, 32}}));
      const PrintedDef def = print_def(trial.program(), settings, *small_emulator());
      EXPECT_THAT(def.lowered.kernels.back().buffers,
                  testing::Contains(testing::Field(&kernel::Buffer::name, "epilogue")));
      EXPECT_EQ(trial.difference_of(def, small_emulator()), "");
    }
  }
}

TEST(Cropping, BreaksNoChain) {
  const Example example = example_of(R"(def f(half(M,D) X, half(V,D) W) -> (Y) {
    S(m,v) +=! float(X(m,d)) * W(v,d)  Top(m) max=! S(m,v)  Z(m) +=! exp(S(m,v) - Top(m))
    Y(m) = log(Z(m)) + Top(m) where m in 0:M - 1 })",
                                     {{8192, 128}, {32768, 128}});
  EXPECT_LT(lower_for_h100(Trial(example).program()).list.workspace_bytes, 1 << 20);
}

TEST(Cropping, LeavesOneKernelThatComputesOnlyWhatIsRead) {
  const Example example = example_of(R"(def f(float(M,K) A, float(K,N) B) -> (Y) {
    C(m,n) +=! A(m,k) * B(k,n)  Y(n,m) = 2 * C(m + 3,n + 1) where m in 0:M - 5, n in 0:N - 1 })",
                                     {{30, 9}, {9, 20}});
  Trace trace;
  EXPECT_EQ(Trial(example).difference_on(small_emulator(), {}, &trace), "");
  EXPECT_THAT(trace.plan, testing::HasSubstr("workspace: 0 bytes"));
}

TEST(Casts, SaturateAChoiceBetweenMinusOneAndZeroOnTheGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  for (const char* type : {"uint8", "uint16", "uint32", "uint64"}) {
    const Example choice{fmt::format("def f(float(N) X) -> (Y) {{ Y(i) = {}(X(i) >= 1 ? -1.0 : 0.0) }}", type),
                         {{floats({64})}}};
    EXPECT_EQ(Trial(choice).difference_on(open_device("cuda"), {}), "");
  }
}

TEST(Bitcasts, KeepTheBitsOfAConditionOnTheGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  for (const char* value : {"float(bitcast(half, int16(c)))", "double(bitcast(float, int32(c)))",
                            "half(bitcast(float, uint32(c)))", "rint(bitcast(float, c ? 1 : 0))"}) {
    const Example example{
        fmt::format("def f(float(M,N) X) -> (Y, Z) {{ Y(i,j) = {} where c = X(i,j) > 0 || X(i,0) > 1  "
                    "Z(i,j) = X(i,j) + 1 }}",
                    value),
        {{floats({32, 9})}}};
    for (const Settings& settings : {Settings{}, Settings{.kernel = {.tile = {1, 12}, .block = {4}, .unroll = 1}}})
      EXPECT_EQ(Trial(example).difference_on(open_device("cuda"), settings), "") << value;
  }
}

TEST(Negation, WrapsTheLowestByteOnTheGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  const Example negated{
      "def f(float(N) X) -> (Y, Z, W) { W(i) = float(uint32(-int8(X(i))))  Y(i) = int16(-int8(100 * X(i)))  Z(i) = "
      "int16(int8(-uint8(128 * X(i)))) }",
      {{floats({64})}}};
  EXPECT_EQ(Trial(negated).difference_on(open_device("cuda"), {}), "");
}

TEST(Negation, KeepsItsSignAmongThreeIntegersOnTheGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  for (const char* statement :
       {"Y(i) min=! -int32(X(i,j))", "Y(i) max=! -128 * int32(X(i,j))",
        "Y(i) = min(min(int32(X(i,0)), -int32(X(i,1))), int32(X(i,2)))",
        "Y(i) = m < c ? m : c where a = int32(X(i,0)), b = -int32(X(i,1)), c = int32(X(i,2)), m = a < b ? a : b"}) {
    const Example example{fmt::format("def f(float(N,3) X) -> (Y) {{ {} }}", statement), {{floats({64, 3})}}};
    EXPECT_EQ(Trial(example).difference_on(open_device("cuda"), {}), "") << statement;
  }
}

TEST(SmallPowers, BecomeProductsWithTheSameSpecialValues) {
  for (const int exponent : {1, 2, 3, 4}) {
    const Example power{fmt::format("def f(float(N) X) -> (Y) {{ Y(i) = pow(X(i), {}) }}", exponent),
                        {{floats({4000})}},
                        {{.has_edges = true}},
                        {{.relative = 0x1p-22, .floor = 0x1p-126, .tells_zeros_apart = true}}};
    Trace trace;
    EXPECT_EQ(Trial(power).difference_on(open_device("emulator"), {}, &trace), "");
    EXPECT_EQ(trace.plan.find("pow("), std::string::npos) << trace.plan;
  }
}

}  // namespace
}  // namespace tc::test
