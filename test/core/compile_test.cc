#include <glog/logging.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "tc/base/system/files.h"
#include "tc/cache/store.h"
#include "tc/core/build.h"
#include "tc/core/explain.h"
#include "tc/core/overlap.h"
#include "test/core/support.h"

namespace tc::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr std::string_view kScale = "def scale(float(N) X, float a, int32 k) -> (Y) { Y(n) = a * X(n) + k }";
constexpr std::string_view kGather = "def gather(float(N) Table, int32(M) I) -> (Y) { Y(m) = Table(I(m)) }";

Signature scale_signature(std::int64_t k = 1, bool by_value = true) {
  return {{floats({4}),
           {Layout::dense(Type::Float, {}), {}, by_value},
           {Layout::dense(Type::Int32, {}), Scalar{Type::Int32, k}}}};
}

std::vector<float> scaled(const Executable& executable) {
  const std::vector<float> x{1, 2, 3, 4};
  const float a = 10;
  return result_of(executable, {x.data(), &a, nullptr});
}

template <class Action>
void expect_error(const Action& action, const std::string& text) {
  EXPECT_THAT(action, ThrowsMessage<Error>(HasSubstr(text)));
}

struct WatchedDevice : ForwardingDevice {
  WatchedDevice() : ForwardingDevice(open_device("emulator")) {}

  std::string compile(const kernel::Kernel& kernel, const std::string& source) const override {
    ++compiled;
    return ForwardingDevice::compile(kernel, source);
  }
  std::unique_ptr<LoadedKernel> load(const Launch& launch, const std::string& binary) const override {
    if (std::exchange(refuse_once, false)) throw Error("refused");
    return ForwardingDevice::load(launch, binary);
  }

  mutable std::atomic<int> compiled = 0;
  mutable bool refuse_once = false;
};

struct Cached : testing::Test {
  std::shared_ptr<const Executable> scale(const Signature& signature = scale_signature()) {
    return compile(*def_of(kScale), signature, device, {}, cache);
  }

  TemporaryDirectory folder;
  CacheChoice cache = CacheChoice::file(folder / "cache");
  std::shared_ptr<WatchedDevice> device = std::make_shared<WatchedDevice>();
};

TEST_F(Cached, AHitCompilesNothingAndRunsTheSame) {
  for (const CacheChoice& choice : {cache, CacheChoice{.path = folder / "directory"}}) {
    cache = choice;
    EXPECT_FALSE(scale()->provenance().cache_hit);
    device->compiled = 0;
    const auto again = scale();
    EXPECT_TRUE(again->provenance().cache_hit);
    EXPECT_EQ(device->compiled, 0);
    EXPECT_THAT(scaled(*again), ElementsAre(11, 21, 31, 41));
  }
}

TEST_F(Cached, ScalarsAndHowTheyTravelArePartOfTheKey) {
  scale();
  EXPECT_THAT(scaled(*scale(scale_signature(2))), ElementsAre(12, 22, 32, 42));
  EXPECT_FALSE(scale(scale_signature(1, false))->provenance().cache_hit);
  EXPECT_THAT(scaled(*scale(scale_signature(1, false))), ElementsAre(11, 21, 31, 41));
}

TEST_F(Cached, GivenOutputsHitOnlyIfTheyAreTheRightDenseOnes) {
  scale();
  Signature signature = scale_signature();
  signature.outputs = {Layout::dense(Type::Float, {4})};
  EXPECT_TRUE(scale(signature)->provenance().cache_hit);
  signature.outputs[0].strides = {2};
  EXPECT_FALSE(scale(signature)->provenance().cache_hit);
  signature.outputs[0].strides = {0};
  expect_error([&] { scale(signature); }, "'Y'");
  signature.outputs = {Layout::dense(Type::Float, {3})};
  expect_error([&] { scale(signature); }, "'Y'");
}

TEST_F(Cached, ARefusedBinaryIsCompiledAgain) {
  scale();
  device->refuse_once = true;
  FLAGS_v = 1;
  testing::internal::CaptureStderr();
  const auto executable = scale();
  FLAGS_v = 0;
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("the device refused its binary"));
  EXPECT_FALSE(executable->provenance().cache_hit);
  EXPECT_THAT(scaled(*executable), ElementsAre(11, 21, 31, 41));
}

TEST_F(Cached, ACacheThatCannotBeUsedCostsOnlyAWarning) {
  write_file(folder / "notes", "my notes");
  for (const CacheChoice& choice : {CacheChoice::file(folder / "notes"), CacheChoice{.path = folder / "notes/below"}}) {
    cache = choice;
    const auto executable = scale();
    EXPECT_THAT(executable->provenance().warnings, ElementsAre(HasSubstr(folder / "notes")));
    EXPECT_THAT(scaled(*executable), ElementsAre(11, 21, 31, 41));
    cache.cache_only = true;
    expect_error([&] { scale(); }, folder / "notes");
  }
  EXPECT_EQ(read_file(folder / "notes"), "my notes");
}

TEST_F(Cached, TunedOptionsApplyUnlessOthersAreGivenOrTheyNoLongerWork) {
  CacheStore store(cache, problem_of(*def_of(kScale), scale_signature(), *device));
  const auto record = [&](const MappingOptions& options, double time) {
    store.update_options([&](OptionsCache& tuned) { tuned.recordRuntime(store.problem(), options, time); });
  };
  record(MappingOptions().tile(2).mapToThreads(2), 5);
  EXPECT_TRUE(scale()->provenance().tuned);
  EXPECT_EQ(scale()->provenance().options, MappingOptions().tile(2).mapToThreads(2));
  EXPECT_FALSE(compile(*def_of(kScale), scale_signature(), device, MappingOptions(), cache)->provenance().tuned);
  record(MappingOptions().mapToThreads(1024, 1024), 1);
  EXPECT_FALSE(scale()->provenance().tuned);
  EXPECT_THAT(scaled(*scale()), ElementsAre(11, 21, 31, 41));
}

TEST_F(Cached, EqualSourcesAreCompiledOnce) {
  PrintedDef def = print_def(specialise_def(*def_of(kScale), scale_signature()), {}, *device);
  def.sources.resize(8, def.sources[0]);
  def.lowered.kernels.resize(8, def.lowered.kernels[0]);
  const CompiledDef built = Builder(*device).build(def, 4);
  EXPECT_EQ(device->compiled, 1);
  EXPECT_EQ(built.code[7].binary, built.code[0].binary);
}

std::shared_ptr<const Executable> uncached(std::string_view source, const Signature& signature,
                                           const std::shared_ptr<const Device>& device = open_device("emulator")) {
  return compile(*def_of(source), signature, device, {}, CacheChoice::none());
}

const Signature kGatherSignature{{floats({2}), {Layout::dense(Type::Int32, {1})}}};

float gathered(const Executable& executable, int index) {
  return result_of(executable, {std::vector<float>{5, 6}.data(), std::vector<int>{index}.data()})[0];
}

TEST(Executable, ConcurrentCallsSeeOnlyTheirOwnFailures) {
  for (const char* name : {"cpu", "emulator"}) {
    const auto executable = uncached(kGather, kGatherSignature, open_device(name));
    auto failing = std::async(std::launch::async, [&] {
      for (int i = 0; i < 100; ++i) expect_error([&] { gathered(*executable, 2); }, "'Table'");
    });
    for (int i = 0; i < 100; ++i) EXPECT_EQ(gathered(*executable, 1), 6);
  }
}

TEST(Executable, OnAGpuAFailureIsRaisedOnceByTheNextCallOrCheck) {
  const auto executable = uncached(kGather, kGatherSignature, std::make_shared<RemoteDevice>(open_device("emulator")));
  gathered(*executable, -1);
  expect_error([&] { executable->check(); }, "'Table'");
  gathered(*executable, 2);
  expect_error([&] { gathered(*executable, 0); }, "'Table'");
  EXPECT_EQ(gathered(*executable, 0), 5);
  EXPECT_NO_THROW(executable->check());
}

TEST(Executable, BadPointersAreRefusedByName) {
  const auto executable =
      uncached("def f(float(N) X) -> (Y, Z) { Y(n) = X(n) + 1  Z(n) = X(N - 1 - n) }", {{floats({8})}});
  std::vector<float> memory(32);
  float* const at = memory.data();
  const auto run = [&](const float* x, float* y, float* z) {
    return [=] {
      executable->run(std::vector<const void*>{x}, std::vector<void*>{y, z}, executable->allocate_workspace().get(),
                      nullptr);
    };
  };
  EXPECT_NO_THROW(run(at, at + 8, at + 16)());
  expect_error(run(at, at + 4, at + 16), "'Y' overlaps the input 'X'");
  expect_error(run(at, at + 8, at), "'Z' overlaps the input 'X'");
  expect_error(run(at, at + 8, at + 12), "'Z' overlaps the output 'Y'");
  expect_error(run(at, at + 9, at + 20), "'Y' starts 4 bytes");
  expect_error(run(nullptr, at + 8, at + 16), "'X' is null");
  expect_error([&] { executable->run({}, {}, nullptr, nullptr); }, "takes 1 inputs and 2 outputs");
}

TEST(Executable, APointwiseDefRunsInPlace) {
  std::vector<float> x{1, 2, 3, 4};
  const float a = 2;
  uncached(kScale, scale_signature())
      ->run(std::vector<const void*>{x.data(), &a, nullptr}, std::vector<void*>{x.data()}, nullptr, nullptr);
  EXPECT_THAT(x, ElementsAre(3, 5, 7, 9));
}

TEST(Executable, ResettingAStridedAccumulatorLeavesItsGapsAlone) {
  const Executable executable(
      open_device("cpu"), {.buffers = {{"P", Role::Output, {Type::Float, {2, 2}, {1, -3}}, false, ReduceOp::Product}}},
      {});
  std::vector<float> memory(6, 7);
  executable.reset_accumulator(0, &memory[3], nullptr);
  EXPECT_THAT(memory, ElementsAre(1, 1, 7, 1, 1, 7));
}

TEST(Executable, WhatDoesNotFitInMemoryIsNamed) {
  const Layout vast = Layout::dense(Type::Double, {1 << 30, 1 << 28}), small = Layout::dense(Type::Float, {4});
  const Executable executable(open_device("cpu"),
                              {.buffers = {{"Out", Role::Output, vast},
                                           {"Small", Role::Temporary, small, false, {}, 0},
                                           {"Large", Role::Temporary, vast, false, {}, 16}},
                               .workspace_bytes = std::int64_t{1} << 61},
                              {});
  expect_error([&] { executable.allocate_output(0); }, "'Out'");
  expect_error([&] { executable.allocate_workspace(); }, "'Large'");
}

TEST(Overlap, IsNeverMissedAndInterleavedViewsAreToldApart) {
  const std::vector<Layout> layouts{{Type::Float, {3, 2}, {4, 1}},
                                    {Type::Half, {2, 3}, {-1, 8}},
                                    {Type::Float, {5}, {2}},
                                    {Type::UInt8, {2, 2}, {0, 7}},
                                    {Type::Double, {2, 1}, {3, 0}}};
  const auto bytes_of = [](const Layout& layout, std::int64_t start) {
    std::set<std::int64_t> bytes;
    const int size = size_of(layout.type);
    for (std::int64_t i = 0; i < layout.elements() * size; ++i) {
      const std::int64_t element = i / size;
      bytes.insert(
          start + i % size +
          size * (element % layout.shape[0] * layout.strides[0] + element / layout.shape[0] * layout.strides.back()));
    }
    return bytes;
  };
  for (const Layout& a : layouts) {
    for (const Layout& b : layouts) {
      for (int distance = -64; distance <= 64; ++distance) {
        const auto first = bytes_of(a, 0);
        const bool shared =
            std::ranges::any_of(bytes_of(b, distance), [&](std::int64_t byte) { return first.contains(byte); });
        ASSERT_TRUE(!shared || may_overlap(a, b, distance)) << to_string(a) << to_string(b) << distance;
      }
    }
  }
  EXPECT_FALSE(may_overlap(layouts[0], layouts[0], 8));
  EXPECT_FALSE(may_overlap(layouts[2], layouts[2], -4));
}

TEST(Devices, BadNamesAndTargetsAreRefused) {
  EXPECT_EQ(open_device("emulator"), open_device("emulator", "sm_90"));
  EXPECT_EQ(name_of(*open_device("emulator", "sm_80")).target, "sm_80");
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x"})
    expect_error([&] { open_device(name); }, "unknown device");
  expect_error([] { open_device("cpu", "sm_90"); }, "sm_90");
  expect_error([] { open_device("emulator", "cpu"); }, "cpu");
}

TEST(Explain, EveryStageNeedsNoGpu) {
  const auto text = [](std::string_view stage) {
    return explain(stage_named(stage), *def_of(kGather), kGatherSignature, *open_device("cuda", "sm_90"), {},
                   CacheChoice::none());
  };
  for (const char* stage : {"ranges", "plan", "schedule", "kernel"})
    EXPECT_THAT(text(stage), testing::Not(IsEmpty())) << stage;
  EXPECT_THAT(text("source"), AllOf(HasSubstr("__global__"), HasSubstr("Table")));
  expect_error([&] { text("ptx"); }, "schedule");
}

}  // namespace
}  // namespace tc::test
