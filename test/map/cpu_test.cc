// The loop nests of a CPU, at sizes that have several tiles and K tiles and that no vector divides.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tc/base/error.h"
#include "tc/cpu/device.h"
#include "test/lowering.h"
#include "test/map/fixtures.h"
#include "test/map/random/devices.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

using testing::ContainsRegex;

constexpr char kProduct[] = "def f(float(M,K) A, float(N,K) B) -> (C) { C(m,n) +=! A(m,k) * B(n,k) }";
constexpr char kTotal[] = "def f(float(N) X) -> (S) { S +=! X(n) }";
constexpr char kColumnSums[] = "def f(float(M,N) X) -> (S) { S(n) +=! X(m,n) }";
constexpr char kScale[] = "def f(float(M,N) X) -> (Y) { Y(m,n) = 2 * X(m,n) }";
constexpr char kChain[] = R"(def f(float(M,K) Q, float(N,K) Keys, float(N,D) V) -> (O) {
  Dot(m,n) +=! Q(m,k) * Keys(n,k)
  Top(m) max=! Dot(m,n)
  O(m,d) +=! (Dot(m,n) - Top(m)) * V(n,d) })";

Target four_cores() {
  Target target = cpu_target(InstructionSet::Avx2);
  target.processors = 4;
  return target;
}

TEST(CpuMapper, PutsLanesWhereMemoryIsContiguousAndIsRightWithEveryInstructionSet) {
  const std::tuple<const char*, Shapes, const char*> rows[] = {
      {kProduct, {{101, 401}, {47, 401}}, "1 of 2 operands packed"},
      {"def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) min=! A(m,k) + B(k,n) }",
       {{37, 500}, {500, 45}},
       "n in 0:45: .* 8 lanes\n  k in 0:500: reduced in K tiles of 250"},
      {"def f(float(C,H,W) X, float(O,C,R,S) K) -> (Y) { Y(o,h,w) +=! X(c,h + r,w + s) * K(o,c,r,s) }",
       {{3, 13, 41}, {4, 3, 3, 3}},
       "w in 0:39: [^\n]* 8 lanes"},
      {"def f(float(M,N) X) -> (S) { S(m) max=! X(m,n) }", {{9, 1003}}, "n in 0:1003: reduced [^\n]* 8 lanes"},
      {kColumnSums, {{301, 261}}, "n in 0:261: tile [^\n]* 8 lanes"},
      {kScale, {{1001, 3}}, "n in 0:3003: [^\n]* 8 lanes"},
      {"def f(float(M,N) X) -> (Y) { Y(n,m) = X(m,n) }", {{301, 203}}, "m in 0:301: [^\n]* 8 lanes"},
      {"def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) += A(m,k) * B(k,n) }", {{37, 20}, {20, 45}}, "8 lanes"},
      {"def f(float(M,N) X) -> (Y) { S(n) +=! X(m,n)  Y(m,n) += X(m,n) * S(n) }", {{37, 53}}, "8 lanes"},
      {"def f(float(M,D) X, float(N,D) Y) -> (R) { R(m,n) +=! fabs(X(m,d) - Y(n,d)) }",
       {{37, 21}, {45, 21}},
       "8 lanes"},
      {kChain, {{53, 19}, {131, 19}, {131, 21}}, "8 lanes"},
  };
  for (const auto& [source, shapes, schedule] : rows) {
    Trial trial(Example{source, all_floats(shapes)});
    Trace trace;
    lower(trial.program(), {}, four_cores(), &trace);
    EXPECT_THAT(trace.schedule, ContainsRegex(schedule)) << source;
    for (const InstructionSet set : {InstructionSet::Portable, InstructionSet::Avx2, InstructionSet::Avx512})
      EXPECT_EQ(trial.difference_on(cpu::open_device_with(set), {}), "") << source;
  }
}

TEST(CpuMapper, PacksAnOperandWhoseFirstRowsAreGuarded) {
  Trial trial(Example{R"(def f(float(N,K) A, float(M,K) B) -> (C) {
    C(m,n) +=! A(n,k) * float(half(m < 2 || half(B(m - 2,k)) != 1)) where m in 0:M })",
                      all_floats({{45, 5}, {45, 5}})});
  const KernelSettings packing{
      .mapper = MapperKind::Contraction, .tile = {0, 12, 0, 0}, .thread_tile = {1, 1, 6, 5}, .pack_operands = true};
  EXPECT_EQ(trial.difference_on(cpu::open_device_with(InstructionSet::Avx2), {.kernel = packing}), "");
}

TEST(CpuMapper, ComparesTheLowestIntegerWithWhatIsNegated) {
  for (const char* value : {"X(i) > 0", "-int8(X(i))", "-int32(X(i) > 0)", "-(i % 7)"}) {
    const Example example = example_of(
        fmt::format("def f(float(N) X) -> (Y) {{ Y(i) = max(-2147483648, {}) where i in 0:N }}", value), {{40}});
    EXPECT_EQ(Trial(example).difference_on(cpu::open_device(), {}), "") << value;
  }
}

TEST(CpuMapper, KeepsAKernelThatAddressesOneArrayByTheOffsetsOfAnother) {
  Argument padded = floats({8, 8});
  padded.layout.type = Type::Int32;
  padded.layout.strides = {9, 1};
  Trial trial(Example{"def f(inout int32(N,N) X) { for t in 0:2 { X(i,j) = X(i,j) - X(j,i) } }", {{padded}}});
  for (const auto& [name, device] : devices_of_kind("cpu")) EXPECT_EQ(trial.difference_on(device, {}), "") << name;
}

TEST(CpuMapper, PacksASubscript) {
  Signature signature = all_floats({{20, 4}, {20, 9}});
  signature.inputs[1] = {Layout::dense(Type::UInt8, {20, 9})};
  Trial trial(Example{"def f(float(M,J) A, uint8(N,K) I) -> (C) { C(m,n) +=! A(m,I(n,k) % 4) }", signature});
  const KernelSettings packing{.threads = {1, 8, 1}, .pack_operands = true};
  EXPECT_EQ(trial.difference_on(cpu::open_device_with(InstructionSet::Avx2), {.kernel = packing}), "");
}

TEST(CpuMapper, UnrollsCostlyKLoopsNoFurtherThanACompilerCanTake) {
  const Program program =
      program_of("def f(float(M,N) X) -> (S) { S(m) +=! tanh(X(m,n)) * exp(X(m,n)) }", {{64, 1024}});
  const Settings settings{.kernel = {.unroll = 1024, .threads = {8, 1}, .split = 1}};
  EXPECT_LT(std::ranges::count(print_def(program, settings, *cpu::open_device()).sources.at(0), '\n'), 600);
}

TEST(CpuMapper, RefusesATileOfMoreGathersThanACompilerCanTake) {
  const Program program = program_of("def f(float(M,N) X) -> (Y) { Y(m,n) = X(m,n) + X(m,n + 1) }", {{64, 300}});
  EXPECT_NO_THROW(lower(program, {.kernel = {.threads = {1, 8}, .thread_tile = {8, 32}}}, four_cores()));
  EXPECT_THROW(lower(program, {.kernel = {.threads = {8, 1}, .thread_tile = {8, 32}}}, four_cores()), OptionsError);
}

TEST(CpuMapper, StartsThreadsForLongWorkOnly) {
  const auto blocks = [](const char* source, const Shapes& shapes) {
    return lower(program_of(source, shapes), {}, four_cores()).kernels.at(0).grid[0].fixed();
  };
  EXPECT_EQ(blocks(kScale, {{16, 100}}), 1);
  EXPECT_EQ(blocks(kProduct, {{16, 16}, {16, 16}}), 1);
  EXPECT_GE(blocks(kScale, {{1024, 1000}}), 4);
  EXPECT_GE(blocks(kTotal, {{1 << 24}}), 4);
}

TEST(CpuMapper, LeavesPiecesForAFasterCoreToTakeOverButKeepsRunsOfMemoryLong) {
  const auto blocks = [](const char* source, const Shapes& shapes) {
    return lower(program_of(source, shapes), {.kernel = {.split = 1}}, four_cores()).kernels.at(0).grid[0].fixed();
  };
  EXPECT_GE(blocks(kScale, {{8192, 8192}}), 16);
  EXPECT_LE(blocks(kColumnSums, {{50000, 1536}}), 4);
}

TEST(CpuMapper, KeepsACostlyPassOverAShortRowInsteadOfRepeatingIt) {
  constexpr char kSoftmax[] = R"(def f(float(M,N) X) -> (Y) {
    Top(m) max=! X(m,n)
    E(m,n) = exp(X(m,n) - Top(m))
    Z(m) +=! E(m,n)
    Y(m,n) = E(m,n) / Z(m) })";
  Trace trace;
  EXPECT_EQ(lower(program_of(kSoftmax, {{5000, 1000}}), {}, four_cores(), &trace).list.workspace_bytes, 0);
  EXPECT_THAT(trace.schedule, testing::HasSubstr("stage E"));
  trace = {};
  lower(program_of(kSoftmax, {{100, 1000000}}), {}, four_cores(), &trace);
  EXPECT_THAT(trace.schedule, testing::Not(testing::HasSubstr("stage E")));
}

TEST(CpuMapper, KeepsTheIntermediateOfAChainOutOfMemory) {
  const Lowered lowered = lower(program_of(kChain, {{8192, 64}, {2048, 64}, {2048, 64}}), {}, four_cores());
  EXPECT_EQ(lowered.list.workspace_bytes, 0);
}

TEST(CpuMapper, GivesTheRowsOfAScatterToBlocksAsVectorsThatNeedNoLocks) {
  Signature signature = all_floats({{3001, 67}});
  signature.inputs.push_back({Layout::dense(Type::Int64, {3001})});
  Trial trial(Example{"def f(float(N,D) G, int64(N) I) -> (float(5,D) T) { T(I(n),d) +=! G(n,d) }",
                      signature,
                      {{}, {.range = {0, 4}}}});
  const PrintedDef def = print_def(trial.program(), {}, *cpu::open_device());
  const std::string block = def.sources.back().substr(0, def.sources.back().find("tc_parameters"));
  EXPECT_THAT(block, testing::AllOf(testing::HasSubstr("T(I(n), d)"), testing::Not(testing::HasSubstr("atomic"))));
  EXPECT_THAT(def.sources.back(), testing::Not(testing::HasSubstr("tc_l]")));
  EXPECT_EQ(trial.difference_on(cpu::open_device(), {}), "");
}

}  // namespace
}  // namespace tc::test
