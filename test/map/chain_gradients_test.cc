#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tc/core/devices.h"
#include "tc/cuda/device.h"
#include "tc/gradient/gradient.h"
#include "tc/plan/plan.h"
#include "test/attention_variants.h"
#include "test/map/fixtures.h"
#include "test/map/random/settings.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

using testing::HasSubstr;

Signature signature_of(const lang::CheckedDef& def, const Shapes& shapes) {
  Signature signature;
  for (std::size_t i = 0; i < shapes.size(); ++i)
    signature.inputs.push_back({Layout::dense(def.inputs[i].type, shapes[i])});
  return signature;
}

/// The backward def, with what autograd would save or with nothing.
Example backward_of(const std::string& source, Shapes shapes, bool save) {
  const auto def = def_of(source);
  const gradient::Gradient gradient =
      gradient::differentiate(*def, {.save = save, .overruled = gradient::recomputation_of(*def).at(shapes)});
  const auto module = lang::parse(gradient.source, "gradient");
  const auto forward = gradient.forward.empty() ? def : lang::check(module, gradient.forward);
  const Program program = specialise_def(*forward, signature_of(*forward, shapes));
  const auto shape_of = [&](int output) { return program.tensors[def->inputs.size() + output].layout.shape; };
  for (const int output : gradient.saved) shapes.push_back(shape_of(output));
  shapes.push_back(shape_of(0));

  const auto backward = lang::check(module, gradient.backward);
  Example example{gradient.source, signature_of(*backward, shapes)};
  for (const lang::Parameter& input : backward->inputs) {
    const bool is_statistic = input.name == "Top" || input.name == "Z";
    example.contents.push_back(input.type == Type::Int32 ? Content{.range = {0, 3}, .is_sorted = true}
                               : is_statistic            ? Content{.range = {4, 9}}
                                                         : Content{.range = {-3, 3}, .unit = 0.25});
  }
  // A weight's gradient is rounded to 16 bits, and the last bit of a score decides which way.
  const Type type = def->inputs[0].type;
  for (const lang::Parameter& output : backward->outputs) {
    const double floor = output.name == "dGain" ? 16 : 1;
    example.tolerances.push_back({type == Type::Float ? 1e-4 : type == Type::Half ? 0x1p-8 : 0x1p-5, floor});
  }
  return example;
}

/// Forms every chain, and gives each the tile operation if it can take that.
Settings chains_by(TileOperation operation, const Program& program, const Target& target, Random& random) {
  Settings settings;
  settings.outer_schedule.fusion_strategy = FusionStrategy::Max;
  const Plan plan = make_plan(program, settings, target);
  for (int group = 0; group < std::ssize(plan.groups); ++group) {
    if (!plan.groups[group].is_chain) continue;
    KernelSettings kernel{.mapper = MapperKind::Chain, .split = random.pick({1, 1, 3}), .tile_operation = operation};
    if (operation != TileOperation::Registers) {
      kernel.threads = {operation == TileOperation::Mma ? random.pick({8, 16}) : random.pick({32, 64}), 4};
      kernel.thread_tile = {operation == TileOperation::Mma ? random.pick({2, 4}) : 2, random.pick({4, 8, 12})};
      kernel.pipeline_depth = random.pick({2, 3});
    }
    try_override(settings, plan, group, kernel, target);
  }
  return settings;
}

/// Returns the percentage of the backward defs that ran as several chains.
int check_random_variants(const std::vector<std::shared_ptr<const Device>>& devices, std::int64_t count) {
  const Seeds seeds = chosen_seeds(count);
  int recomputing = 0;
  for (std::int64_t seed = seeds.first; seed < seeds.first + seeds.count; ++seed) {
    Random random(seed);
    const AttentionVariant variant(random, random.pick({"bfloat16", "bfloat16", "half", "float"}), "float");
    const std::int64_t rows = variant.group() == 4 ? random.pick({17, 64}) : random.pick({16, 40, 64, 70});
    const std::int64_t head_size = random.pick({16, 16, 24});
    const Shapes shapes = variant.shapes(variant.group() == 1 ? 2 : 1, rows, rows + random.pick({0, 0, 5, 16}),
                                         head_size, random.one_in(4) ? 8 : head_size);
    Trial trial(backward_of(variant.source(), shapes, !random.one_in(3)), seed);
    const auto& device = devices[seed % devices.size()];
    const TileOperation operation =
        random.pick({TileOperation::Wgmma, TileOperation::Wgmma, TileOperation::Mma, TileOperation::Registers});
    const Settings settings =
        device->target().is_gpu() ? chains_by(operation, trial.program(), device->target(), random) : Settings{};
    Trace trace;
    EXPECT_EQ(trial.difference_on(device, settings, &trace), "") << "TC_TEST_SEED=" << seed << "\n"
                                                                 << replay_script(trial.example(), settings, *device);
    recomputing += trace.schedule.find("mapper chain") != trace.schedule.rfind("mapper chain") ? 1 : 0;
  }
  return 100 * recomputing / static_cast<int>(seeds.count);
}

TEST(ChainGradients, AgreeWithTheEvaluatorOnTheEmulator) {
  EXPECT_GE(check_random_variants({small_emulator(), small_emulator(), open_device("emulator", "sm_80")}, 45), 70);
}

TEST(ChainGradients, AgreeWithTheEvaluatorOnTheCpu) { check_random_variants({open_device("cpu")}, 8); }

TEST(ChainGradients, AgreeWithTheEvaluatorOnTheGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  EXPECT_GE(check_random_variants({open_device("cuda")}, 45), 70);
}

TEST(ChainGradients, TakeMemoryInProportionToTheLength) {
  constexpr std::int64_t kLength = 65536;
  const Seeds seeds = chosen_seeds(30);
  for (std::int64_t seed = seeds.first; seed < seeds.first + seeds.count; ++seed) {
    Random random(seed);
    const AttentionVariant variant(random, random.pick({"bfloat16", "bfloat16", "half", "float"}), "float");
    const std::int64_t head_size = random.pick({32, 64, 80, 128, 256});
    const Shapes shapes = variant.shapes(4, kLength, kLength, head_size, random.one_in(4) ? 64 : head_size);
    const Example example = backward_of(variant.source(), shapes, !random.one_in(3));
    const auto device = open_device("emulator", random.pick({"sm_90", "sm_90", "sm_80", "sm_86"}));
    SCOPED_TRACE(fmt::format("TC_TEST_SEED={}\n{}", seed, replay_script(example, {}, *device)));
    Trace trace;
    const Lowered lowered = lower(Trial(example).program(), {}, device->target(), &trace);
    const std::int64_t query_floats = 4 * variant.group() * kLength * std::max<std::int64_t>(64, head_size);
    EXPECT_LE(lowered.list.workspace_bytes, 16 * 4 * query_floats);
    if (variant.is_masked() && variant.has_dot()) {
      std::size_t chains = 0, masks = 0;
      for (std::size_t at = 0; (at = trace.schedule.find("mapper chain", at + 1)) != std::string::npos;) ++chains;
      for (std::size_t at = 0; (at = trace.schedule.find("  a mask ", at + 1)) != std::string::npos;) ++masks;
      EXPECT_GE(masks, chains);
    }
  }
}

TEST(ChainGradients, AreNotRecomputedWhereScoresAreComparedWithAnExtreme) {
  const char* rests[] = {
      "Row(m) max=! S(m,n)  Column(n) max=! S(m,n)  O(m) +=! Row(m) == Column(n) ? 1 : 0",
      "Row(m) max=! S(m,n)  O(n) +=! S(m,n) == Row(m) ? 1 : 0",
  };
  for (const char* rest : rests) {
    const Program program =
        program_of(fmt::format("def f(float(M,D) X, float(N,D) Y) -> (O) {{ S(m,n) +=! X(m,d) * Y(n,d)  {} }}", rest),
                   {{16384, 32}, {16384, 32}});
    EXPECT_GE(lower_for_h100(program).list.workspace_bytes, 4 * 16384 * 16384) << rest;
  }
}

constexpr std::string_view kLoss = R"(def f(bfloat16(M,K) X, bfloat16(V,K) W, int64(M) Label) -> (Loss) {{
  Logit(m,v) +=! float(X(m,k)) * W(v,k)  Top(m) max=! Logit(m,v)  Z(m) +=! exp(Logit(m,v) - Top(m))
  Loss(m) = {} log(Z(m)) + Top(m) - Logit(m,Label(m)) }})";

TEST(SavedExponentials, AreAllThatAWideLayerIntoALossStores) {
  const Shapes shapes{{4096, 2048}, {128256, 2048}, {4096}};
  for (const char* guard : {"", "Label(m) < 0 ? 0 :"}) {
    const Example backward = backward_of(fmt::format(kLoss, guard), shapes, true);
    const auto forward = lang::check(lang::parse(backward.source, "gradient"), "f_forward");
    EXPECT_THAT(backward.source, HasSubstr("bfloat16(M, V) Jacobian"));
    for (const Program& program :
         {specialise_def(*forward, signature_of(*forward, shapes)), Trial(backward).program()}) {
      for (const char* target : {"sm_90", "sm_80"})
        EXPECT_LT(lower(program, {}, target_named(target)).list.workspace_bytes, 4096 * 128256 / 4)
            << program.name << target << guard;
    }
  }
}

TEST(SavedExponentials, AreRescaledToWhatTheSourceGives) {
  for (const char* result : {"E(m,v)", "E(m,v) / Z(m)", "(v == m ? 2 : 0) + (m > 3 ? E(m,v) / Z(m) : 0)"}) {
    Example example = example_of(
        fmt::format("def f(bfloat16(M,K) X, bfloat16(V,K) W, float(M,V) Bias) -> (P, Z) {{\n"
                    "  Dot(m,v) +=! float(X(m,k)) * W(v,k)  S(m,v) = Dot(m,v) * 0.25 + Bias(m,v) + v / 32\n"
                    "  Top(m) max=! S(m,v)  E(m,v) = exp(S(m,v) - Top(m))  Z(m) +=! E(m,v)  P(m,v) = bfloat16({}) }}",
                    result),
        {{70, 80}, {150, 80}, {70, 150}});
    example.contents[2].outliers = {INFINITY, -INFINITY, NAN};
    example.tolerances = {{0x1p-6, 0}, {2e-5, 1}};
    Trial trial(example);
    Random random(0);
    for (const TileOperation operation : {TileOperation::Wgmma, TileOperation::Mma, TileOperation::Registers}) {
      for (int round = 0; round < 2; ++round) {
        const auto device = round == 1 && cuda::device_count() > 0 ? open_device("cuda") : small_emulator();
        Trace trace;
        EXPECT_EQ(trial.difference_on(device, chains_by(operation, trial.program(), device->target(), random), &trace),
                  "");
        EXPECT_THAT(trace.schedule, HasSubstr("it stores weights"));
      }
    }
  }
}

TEST(RecurrenceGradients, StoreNoHistoryOfTheirOwn) {
  const std::string source = R"(def f(float(B,T,D) X, float(B,T,D) Gate) -> (H) {
    State(b,d) = 0.0 where b in 0:B, d in 0:D
    for t in 0:T { State(b,d) = Gate(b,t,d) * State(b,d) + X(b,t,d)  H(b,t,d) = State(b,d) } })";
  const Program large = Trial(backward_of(source, {{4, 2048, 1024}, {4, 2048, 1024}}, true)).program();
  EXPECT_LE(lower_for_h100(large).list.workspace_bytes, 4 * 1024 * 4 * 4);
  Trial trial(backward_of(source, {{2, 70, 9}, {2, 70, 9}}, true));
  Settings settings;
  settings.outer_schedule.fusion_strategy = FusionStrategy::Max;
  for (const char* device : {"emulator", "cpu", cuda::device_count() > 0 ? "cuda" : "cpu"})
    EXPECT_EQ(trial.difference_on(open_device(device), settings), "") << device;
}

constexpr std::string_view kLayerNorm = R"(def f({0}(B,M,N) X, {0}(N) Gain, {0}(N) Shift) -> ({0}(B,M,N) Y) {{
  Mean(b,m) +=! float(X(b,m,n)) / N
  Variance(b,m) +=! (X(b,m,n) - Mean(b,m)) * (X(b,m,n) - Mean(b,m)) / N
  Y(b,m,n) = (X(b,m,n) - Mean(b,m)) * rsqrt(Variance(b,m) + 1) * Gain(n) + Shift(n) }})";

TEST(NormGradients, ReadTheirInputsOnce) {
  for (const std::int64_t length : {768, 4096, 5120}) {
    for (const bool save : {true, false}) {
      Trace trace;
      const Example example =
          backward_of(fmt::format(kLayerNorm, "bfloat16"), {{8, 4096, length}, {length}, {length}}, save);
      EXPECT_EQ(lower_for_h100(Trial(example).program(), {}, &trace).kernels.size(), 2) << length << " " << save;
      EXPECT_THAT(trace.schedule, HasSubstr("across the rows too"));
    }
  }
}

TEST(NormGradients, AgreeWithTheEvaluatorInOneKernelAndInTwo) {
  for (const auto& [type, rows, length] : {std::tuple("float", 37, 200), {"half", 50, 24}, {"bfloat16", 9, 1027}}) {
    Trial trial(backward_of(fmt::format(kLayerNorm, type), {{2, rows, length}, {length}, {length}}, false));
    Settings settings;
    settings.outer_schedule.fusion_strategy = FusionStrategy::Max;
    for (const bool is_fused : {true, false}) {
      if (!is_fused) settings.overrides[0].mapper = MapperKind::Affine;
      Trace trace;
      EXPECT_EQ(trial.difference_on(small_emulator(), settings, &trace), "") << type;
      EXPECT_EQ(trace.schedule.find("across the rows too") != std::string::npos, is_fused) << trace.schedule;
      if (cuda::device_count() == 0) continue;
      EXPECT_EQ(trial.difference_on(open_device("cuda"), settings), "") << type;
    }
  }
}

}  // namespace
}  // namespace tc::test
