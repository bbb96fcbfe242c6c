#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tc/core/devices.h"
#include "tc/cuda/device.h"
#include "test/lowering.h"
#include "test/map/fixtures.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

using testing::HasSubstr;
using testing::Not;

struct Sizes {
  std::int64_t m, n, k;
};

/// A format as people write it, and what the schedule says about it at a large size.
struct Format {
  std::string source;
  std::function<Shapes(const Sizes&)> shapes;
  std::vector<std::string> says;
  /// The rows at the large size.
  std::int64_t rows = 4096;
  std::size_t kernels = 1;

  Example at(const Sizes& sizes) const {
    Example example = example_of(source, shapes(sizes));
    for (std::size_t i = 0; i < example.contents.size(); ++i) {
      const Type type = example.signature.inputs[i].layout.type;
      if (type == Type::UInt8) example.contents[i].range = {0, 255};
      if (type == Type::Int32 && source.find("Expert") == std::string::npos)
        example.contents[i].range = {INT32_MIN, INT32_MAX};
    }
    return example;
  }
};

Shapes plain(const Sizes& s) { return {{s.m, s.k}, {s.n, s.k}}; }
Shapes nibbles(const Sizes& s) { return {{s.m, s.k}, {s.n, s.k / 2}, {s.n, s.k / 32}}; }

std::vector<Format> formats() {
  const std::string transformed = "transformed in registers", integers = "multiply int8 and int8";
  std::vector<Format> all{
      {R"(def f(int8(M,K) X, int8(N,K) W, float(M) Sx, float(N) Sw) -> (Y) {
          Y(m,n) +=! (X(m,k) * Sx(m)) * (W(n,k) * Sw(n)) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k}, {s.n, s.k}, {s.m}, {s.n}};
       },
       {integers}},
      {R"(def f(uint8(M,K) X, int8(N,K) W, uint8(M) Zx, int8(N) Zw) -> (Y) {
          Y(m,n) +=! (int32(X(m,k)) - Zx(m)) * (int32(W(n,k)) - Zw(n)) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k}, {s.n, s.k}, {s.m}, {s.n}};
       },
       {"multiply uint8 and int8"},
       4096,
       2},
      {R"(def f(float8_e4m3(M,K) X, float8_e4m3(N,K) W, float(M,G) Sx, float(B,G) Sw) -> (Y) {
          A(m,k) = X(m,k) * Sx(m,k / 128)  Wide(n,k) = W(n,k) * Sw(n / 128,k / 128)  Y(m,n) +=! A(m,k) * Wide(n,k) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k}, {s.n, s.k}, {s.m, s.k / 128}, {s.n / 128, s.k / 128}};
       },
       {"float8_e4m3 and float8_e4m3, in runs of at most 128"}},
      {R"(def f(int8(M,G,64) X, int8(N,G,64) W, half(N,G) S) -> (Y) {
          Part(m,n,g) +=! int32(X(m,g,i)) * W(n,g,i)  Y(m,n) +=! float(Part(m,n,g)) * S(n,g) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k / 64, 64}, {s.n, s.k / 64, 64}, {s.n, s.k / 64}};
       },
       {integers + ", in runs of at most 64"}},
      {R"(def f(half(M,K) X, uint8(N,K / 2) W, half(N,K / 32) S) -> (Y) {
          D(n,k) = ((W(n,k / 2) >> 4 * (k % 2) & 15) - 8) * S(n,k / 32)  Y(m,n) +=! float(X(m,k)) * D(n,k) })",
       nibbles,
       {transformed},
       16},
      {R"(def f(bfloat16(M,K) X, uint8(N,K / 2) W, float(N,K / 32) S) -> (Y) {
          Y(m,n) +=! X(m,k) * (((W(n,k / 32 * 16 + k % 16) >> 4 * (k / 16 % 2) & 15) - 8) * S(n,k / 32)) })",
       nibbles,
       {transformed, "in runs of at most 32"},
       16},
      {R"(def f(half(M,K) X, int32(K / 8,N) W, int32(G,N / 8) Z, half(G,N) S) -> (Y) {
          D(k,n) = half((W(k / 8,n) >> 4 * (k % 8) & 15) - (Z(k / 128,n / 8) >> 4 * (n % 8) & 15)) * S(k / 128,n)
          Y(m,n) +=! float(X(m,k)) * D(k,n) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k}, {s.k / 8, s.n}, {s.k / 128, s.n / 8}, {s.k / 128, s.n}};
       },
       {transformed},
       16},
      {R"(def f(half(M,K) X, int32(K,N / 8) W, half(G,N) S) -> (Y) {
          D(k,n) = ((W(k,n / 8) >> 4 * (n % 2 * 4 + n % 8 / 2) & 15) - 8) * S(k / 128,n)
          Y(m,n) +=! float(X(m,k)) * D(k,n) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k}, {s.k, s.n / 8}, {s.k / 128, s.n}};
       },
       {transformed},
       16},
      {R"(def f(bfloat16(M,K) X, uint8(N,K / 2) W, bfloat16(N,K / 64) S, bfloat16(16) Table) -> (Y) {
          D(n,k) = Table(W(n,k / 2) >> 4 * (1 - k % 2) & 15) * S(n,k / 64)  Y(m,n) +=! float(X(m,k)) * D(n,k) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k}, {s.n, s.k / 2}, {s.n, s.k / 64}, {16}};
       },
       {transformed},
       16},
      {R"(def f(bfloat16(M,K) X, bfloat16(N,K) W) -> (Code, Top) {
          H(m,n) +=! float(X(m,k)) * W(n,k)
          Top(m,g) max=! abs(H(m,64 * g + i)) where i in 0:64
          Code(m,n) = float8_e4m3(H(m,n) * exp2(-floor(log2(Top(m,n / 64) + 0.5)))) })",
       plain,
       {"the epilogue reduces runs of 64"}},
      {R"(def f(int8(M,H,D) X, int8(N,3,D) W) -> (Y) {
          Y(m,h,n) +=! int32(h + r >= 1 && h + r <= H ? X(m,h + r - 1,d) : 0) * W(n,r,d) where h in 0:H })",
       [](const Sizes& s) {
         return Shapes{{s.m / 8, 8, s.k / 2}, {s.n, 3, s.k / 2}};
       },
       {integers}},
      {R"(def f(float8_e4m3(M,K) X, float8_e4m3(E,N,K) W, int32(M) Expert, float(E,N,G) S) -> (Y) {
          Y(m,n) +=! X(m,k) * W(Expert(m),n,k) * S(Expert(m),n,k / 128) })",
       [](const Sizes& s) {
         return Shapes{{s.m, s.k}, {4, s.n, s.k}, {s.m}, {4, s.n, s.k / 128}};
       },
       {"float8_e4m3 and float8_e4m3"},
       4096,
       99},
      {R"(def f(int8(M,K) X, int8(N,K) W) -> (Top) {
          Dot(m,n) +=! int32(X(m,k)) * W(n,k)  Top(m) max=! Dot(m,n) })",
       [](const Sizes& s) {
         return Shapes{{s.m, 128}, {16 * s.n, 128}};
       },
       {"mapper chain", integers},
       4096,
       2},
      {"def f(int32(M,K) X, int32(N,K) W) -> (Y) { Y(m,n) +=! popcount(xor(X(m,k), W(n,k))) }", plain, {"count bits"}},
      {"def f(double(M,K) X, double(N,K) W) -> (Y) { Y(m,n) +=! X(m,k) * W(n,k) }", plain, {"multiply double"}}};
  for (const auto& [wide, one, other] :
       {std::array{"int32", "int8", "uint8"}, std::array{"float", "float8_e4m3", "float8_e5m2"}}) {
    for (const auto& [left, right] :
         {std::pair(one, one), std::pair(one, other), std::pair(other, one), std::pair(other, other)}) {
      all.push_back(
          {fmt::format("def f({}(M,K) X, {}(N,K) W) -> (Y) {{ Y(m,n) +=! {}(X(m,k)) * W(n,k) }}", left, right, wide),
           plain,
           {fmt::format("multiply {} and {}", left, right)}});
    }
  }
  return all;
}

std::string schedule_of(const Example& example, const Settings& settings, const char* target,
                        std::size_t* kernels = nullptr) {
  Trace trace;
  const Lowered lowered =
      lower(specialise_def(*def_of(example), example.signature), settings, target_named(target), &trace);
  if (kernels != nullptr) *kernels = lowered.kernels.size();
  return trace.schedule;
}

Settings on_tensor_cores(TileOperation operation) {
  Settings settings;
  settings.kernel.tile_operation = operation;
  return settings;
}

void expect_right_on(const std::shared_ptr<const Device>& device, TileOperation operation) {
  for (const Format& format : formats()) {
    const Example example = format.at({format.rows == 16 ? 9 : 72, 128, 384});
    EXPECT_EQ(Trial(example).difference_on(device, on_tensor_cores(operation)), "") << format.source;
  }
}

TEST(NarrowProducts, TakeTheirAtomsByDefault) {
  for (const Format& format : formats()) {
    std::size_t kernels = 0;
    const std::string schedule = schedule_of(format.at({format.rows, 16384, 2048}), {}, "sm_90", &kernels);
    for (const std::string& words : format.says) EXPECT_THAT(schedule, HasSubstr(words)) << format.source;
    EXPECT_LE(kernels, format.kernels) << format.source;
  }
}

TEST(NarrowProducts, AgreeWithTheEvaluatorOnTheEmulator) {
  expect_right_on(small_emulator(), TileOperation::Wgmma);
  expect_right_on(open_device("emulator", "sm_89"), TileOperation::Mma);
}

TEST(NarrowProducts, AgreeWithTheEvaluatorOnTheGpu) {
  if (cuda::device_count() == 0 || !open_device("cuda")->target().has_mma()) GTEST_SKIP() << "there is no sm_80";
  expect_right_on(open_device("cuda"), TileOperation::Mma);
  if (open_device("cuda")->target().has_wgmma()) expect_right_on(open_device("cuda"), TileOperation::Wgmma);
}

/// With values from 9 to 15, a run's sum needs more than 13 bits.
Example wide_sums() {
  Example example = example_of("def f(float8_e4m3(M,K) X, float8_e4m3(N,K) W) -> (Y) { Y(m,n) +=! X(m,k) * W(n,k) }",
                               {{16, 8192}, {16, 8192}});
  example.contents = {{{9, 15}}, {{9, 15}}};
  return example;
}

TEST(NarrowProducts, OfEightBitFloatsAreShortOnlyWithinARun) {
  for (const TileOperation operation : {TileOperation::Wgmma, TileOperation::Mma}) {
    Settings settings = on_tensor_cores(operation);
    settings.kernel.split = 1;
    Example example = wide_sums();
    EXPECT_THAT(Trial(example).difference_on(small_emulator(), settings), HasSubstr("are wrong"));
    example.tolerances = {{0x1p-11}};
    EXPECT_EQ(Trial(example).difference_on(small_emulator(), settings), "");
    if (cuda::device_count() > 0) {
      EXPECT_EQ(Trial(example).difference_on(open_device("cuda"), settings), "");
    }
    settings.exact_math = true;
    EXPECT_EQ(Trial(wide_sums()).difference_on(small_emulator(), settings), "");
  }
}

TEST(NarrowProducts, OfIntegersAreExactWhereTheirAtomsWouldOverflow) {
  for (const char* term :
       {"int64(X(m,k)) * W(n,k)", "(int32(X(m,k)) - Z(k / 64)) * W(n,k)", "int32(X(m,k)) * W(n,k)"}) {
    Example example =
        example_of(fmt::format("def f(uint8(M,K) X, uint8(N,K) W, uint8(G) Z) -> (Y) {{ Y(m,n) +=! {} }}", term),
                   {{3, 40960}, {8, 40960}, {640}});
    example.contents = {{{240, 255}}, {{240, 255}}, {{0, 3}}};
    for (const TileOperation operation : {TileOperation::Wgmma, TileOperation::Mma}) {
      Settings settings = on_tensor_cores(operation);
      settings.kernel.split = 1;
      Trace trace;
      EXPECT_EQ(Trial(example).difference_on(small_emulator(), settings, &trace), "") << term;
      EXPECT_THAT(trace.schedule, HasSubstr("on tensor cores"));
    }
  }
}

TEST(NarrowProducts, UseOnlyTheAtomsThatAGpuHas) {
  const auto schedule = [](const char* type, const char* target) {
    return schedule_of(
        example_of(fmt::format("def f({0}(M,K) X, {0}(N,K) W) -> (Y) {{ Y(m,n) +=! X(m,k) * W(n,k) }}", type),
                   plain({2048, 2048, 2048})),
        {}, target);
  };
  EXPECT_THAT(schedule("float8_e4m3", "sm_89"), HasSubstr("multiply float8_e4m3"));
  EXPECT_THAT(schedule("float8_e4m3", "sm_80"), HasSubstr("multiply bfloat16"));
  EXPECT_THAT(schedule("int8", "sm_86"), HasSubstr("multiply int8"));
  EXPECT_THAT(schedule("double", "sm_80"), HasSubstr("multiply double"));
  EXPECT_THAT(schedule("double", "sm_86"), Not(HasSubstr("tensor cores")));
}

// The assembler loses terms of a single accumulator tile of doubles.
TEST(NarrowProducts, OfDoublesNeedTwoAccumulatorTiles) {
  for (const std::int64_t n : {8, 9}) {
    const Example example =
        example_of("def f(double(M,K) X, double(N,K) W) -> (Y) { Y(m,n) +=! X(m,k) * W(n,k) }", plain({5, n, 641}));
    Settings settings = on_tensor_cores(TileOperation::Mma);
    settings.kernel.unroll = 32;
    const auto device = cuda::device_count() > 0 ? open_device("cuda") : small_emulator();
    if (n == 8 || !device->target().has_double_mma()) {
      EXPECT_THROW(Trial(example).difference_on(device, settings), OptionsError);
    } else {
      EXPECT_EQ(Trial(example).difference_on(device, settings), "");
    }
  }
}

TEST(NarrowProducts, KeepToSixteenBitsWhereTheOptionsHaveKTilesForThose) {
  Settings settings = on_tensor_cores(TileOperation::Wgmma);
  settings.kernel.unroll = 64;
  const Example example =
      example_of("def f(int8(M,K) X, int8(N,K) W) -> (Y) { Y(m,n) +=! float(X(m,k)) * W(n,k) }", plain({64, 64, 256}));
  EXPECT_THAT(schedule_of(example, settings, "sm_90"), HasSubstr("multiply bfloat16"));
}

}  // namespace
}  // namespace tc::test
