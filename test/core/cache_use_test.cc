// What `compile` does with a cache beyond hit and miss: borrowing, damage, bad disks, and the process's own caches.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstring>

#include "tc/base/system/files.h"
#include "tc/base/system/process.h"
#include "tc/cache/disk/directory.h"
#include "tc/cache/file_of_2018.h"
#include "tc/cache/maintenance.h"
#include "tc/cache/store.h"
#include "tc/core/explain.h"
#include "tc/cuda/device.h"
#include "test/core/support.h"

namespace tc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kTwice = "def twice(float(N) X) -> (Y) { Y(n) = 2 * X(n) }";

/// Lowering ends in printing, so a hit prints nothing.
struct CountingDevice : ForwardingDevice {
  CountingDevice() : ForwardingDevice(open_device("emulator")) {}

  std::string identity() const override { return name; }
  std::string print(const kernel::Kernel& kernel) const override {
    ++printed;
    return ForwardingDevice::print(kernel);
  }

  std::string name = "one kind";
  mutable int printed = 0;
};

struct Twice : testing::Test {
  std::shared_ptr<const Executable> compiled(std::int64_t size, const std::optional<MappingOptions>& options = {}) {
    return compile(*def, all_floats({{size}}), device, options, cache);
  }
  Provenance how(std::int64_t size, const std::optional<MappingOptions>& options = {}) {
    return compiled(size, options)->provenance();
  }
  void tune(std::int64_t size, const MappingOptions& options) {
    CacheStore store(cache, problem_of(*def, all_floats({{size}}), *device));
    store.update_options([&](OptionsCache& tuned) {
      tuned.pruneKeepTopK(store.problem(), 0);
      tuned.recordRuntime(store.problem(), options, 1);
    });
  }
  static bool is_right(const Executable& executable) {
    std::vector<float> values = small_integers(executable.inputs()[0].layout.elements());
    const std::vector<float> result = result_of(executable, {values.data()});
    for (float& value : values) value *= 2;
    return result == values;
  }

  const std::shared_ptr<const lang::CheckedDef> def = def_of(kTwice);
  const MappingOptions good = MappingOptions().threads(128).threadTile(4),
                       also_good = MappingOptions().threads(64).threadTile(4);
  TemporaryDirectory folder;
  CacheChoice cache{.path = folder.path()};
  std::shared_ptr<CountingDevice> device = std::make_shared<CountingDevice>();
};

struct Borrowing : Twice, testing::WithParamInterface<CacheChoice::Kind> {
  Borrowing() { cache = {GetParam(), folder / "cache"}; }
};
INSTANTIATE_TEST_SUITE_P(Places, Borrowing, testing::Values(CacheChoice::Kind::File, CacheChoice::Kind::Directory));

TEST_P(Borrowing, AnUntunedShapeTakesTheNearestOptionsAndThenHitsWithoutLowering) {
  tune(4000, also_good);
  tune(1200, good);
  const auto executable = compiled(1001);
  EXPECT_TRUE(executable->provenance().borrowed && !executable->provenance().tuned);
  EXPECT_EQ(executable->provenance().options, good);
  EXPECT_TRUE(is_right(*executable));
  device->printed = 0;
  EXPECT_TRUE(how(1001).cache_hit && how(1001).borrowed);
  EXPECT_EQ(device->printed, 0);
  EXPECT_EQ(explain(ExplainStage::Source, *def, all_floats({{1003}}), *device, {}, cache),
            compiled(1003)->sources()[0]);
  EXPECT_FALSE(how(1001, MappingOptions()).cache_hit);
  EXPECT_EQ(how(1001).options, good);
}

TEST_P(Borrowing, OptionsThatAllowTf32AreNeverTakenUnaskedAndDisplaceNoOthers) {
  CacheStore store(cache, problem_of(*def, all_floats({{1000}}), *device));
  const auto record = [&](const MappingOptions& options, double microseconds) {
    store.update_options([&](OptionsCache& tuned) {
      tuned.recordRuntime(store.problem(), options, microseconds);
      tuned.keepOnlyBestCandidates(1);
    });
  };
  const MappingOptions inexact = MappingOptions(good).allowTf32(true);
  record(inexact, 1);
  EXPECT_EQ(how(1000).options, MappingOptions());
  EXPECT_EQ(how(1001).options, MappingOptions());
  record(also_good, 2);
  EXPECT_EQ(how(1000).options, also_good);
  EXPECT_EQ(how(1001).options, also_good);
  EXPECT_THAT(tuned_options(*def, all_floats({{1000}}), *device, cache), ElementsAre(also_good));
  EXPECT_THAT(store.tuned_options(true), ElementsAre(inexact));
  EXPECT_EQ(how(1000, inexact).options, inexact);
}

TEST_P(Borrowing, OptionsThatAreRefusedOrClearlyWorseGiveWayToTheNext) {
  tune(1 << 20, MappingOptions().mapToThreads(1024, 1024));
  tune(1 << 21, MappingOptions::makeSingleThreadMappingOptions());
  EXPECT_EQ(how(1'000'000).options, MappingOptions());
  device->printed = 0;
  EXPECT_TRUE(how(1'000'000).cache_hit);
  EXPECT_EQ(device->printed, 0);
  tune(1 << 22, good);
  EXPECT_EQ(how(1'000'000).options, good);
}

TEST_P(Borrowing, NothingIsTakenFromAfarFromAnotherDeviceOrFromPastAShapeWhereTheDefaultsWon) {
  tune(1000, good);
  EXPECT_FALSE(how(10'000).borrowed);
  tune(3000, {});
  EXPECT_FALSE(how(2900).borrowed);
  EXPECT_TRUE(how(1001).borrowed);
  device->name = "another kind";
  EXPECT_FALSE(how(1001).borrowed || how(1002).cache_hit);
}

TEST_P(Borrowing, LaterTuningIsTakenUpExceptByACacheThatMustHit) {
  compiled(1001);
  tune(1200, good);
  cache.cache_only = true;
  EXPECT_FALSE(how(1001).borrowed);
  EXPECT_THAT([&] { compiled(1002); }, ThrowsMessage<Error>(HasSubstr("no kernel")));
  cache.cache_only = false;
  EXPECT_EQ(how(1001).options, good);
  tune(1200, also_good);
  cache.cache_only = true;
  EXPECT_EQ(how(1001).options, good);
  cache.cache_only = false;
  EXPECT_EQ(how(1001).options, also_good);
}

TEST_P(Borrowing, ImportedOptionsAreOfferedToTheTunerButNeverBorrowed) {
  Problem problem = problem_of(*def, all_floats({{1000}}), *device);
  FileOf2018 file;
  file.content.options.recordRuntime({"twice", problem.inputs, {}, "Tesla M40"}, good, 5);
  file.content.options.recordRuntime({"thrice", problem.inputs, {}, "Tesla M40"}, also_good, 5);
  merge_into(cache, {{.options = file.to_import()}});
  EXPECT_EQ(how(1000).options, MappingOptions());
  EXPECT_THAT(CacheStore(cache, problem).nearest_options(9), ElementsAre(testing::Field(&Neighbour::options, good)));
}

TEST_F(Twice, CodeForAnotherInstructionSetIsAMiss) {
  EXPECT_THAT(open_device("cpu")->identity(),
              testing::MatchesRegex("cpu [a-z0-9_]+ (portable|avx2|avx512) with features [0-9a-f]{8}"));
  compiled(8);
  device->name = "another kind";
  EXPECT_FALSE(how(8).cache_hit);
  device->name = "one kind";
  EXPECT_TRUE(how(8).cache_hit);
}

TEST_F(Twice, AfterDamageResultsAreRightAndOtherDefsStillHit) {
  cache = CacheChoice::file(folder / "cache");
  compiled(5);
  compiled(6);
  const std::string bytes = read_file(cache.path);
  for (std::size_t at = 0; at < bytes.size(); at += at < 48 ? 5 : 61) {
    std::string changed = bytes;
    changed[at] ^= 0x10;
    for (const std::string& damaged : {changed, bytes.substr(0, at)}) {
      write_file(cache.path, damaged);
      const auto first = compiled(5), second = compiled(6);
      ASSERT_TRUE(is_right(*first) && is_right(*second)) << at;
      ASSERT_TRUE(damaged != changed || first->provenance().cache_hit || second->provenance().cache_hit) << at;
      ASSERT_THAT(first->provenance().warnings, testing::IsEmpty()) << at;
    }
  }
}

TEST_F(Twice, AFullDiskCostsAWarningAndLeavesTheCacheAsItWas) {
  compiled(5);
  const std::vector<std::string> files = CacheDirectory(cache).files();
  const auto run = [&] {
    const rlimit few_bytes{100, 100};
    std::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &few_bytes);
    const auto executable = compiled(5, good);
    ::_exit(is_right(*executable) && executable->provenance().warnings.size() == 1 && how(5).cache_hit ? 0 : 1);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(run_process({"find", cache.path, "-type", "f"}).output, files.at(0) + '\n');
}

TEST_F(Twice, AReadOnlyCacheStillHitsAndAMissCostsAWarning) {
  compiled(5);
  run_process({"chmod", "-R", "a=rX", cache.path});
  const auto run = [&] {
    // Permissions do not stop root.
    constexpr uid_t kNobody = 65534;
    if (::geteuid() == 0 && ::setuid(kNobody) != 0) ::_exit(2);
    const auto executable = compiled(6);
    const bool hits = how(5).cache_hit && how(5).warnings.empty();
    ::_exit(hits && is_right(*executable) && executable->provenance().warnings.size() == 1 ? 0 : 1);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  run_process({"chmod", "-R", "u+w", cache.path});
}

TEST_F(Twice, TheProcessesCachesServeCompileAndSurviveAFile) {
  cache = CacheChoice::none();
  CudaCache::enableCache();
  OptionsCache::enableCache();
  tune(8, good);
  EXPECT_FALSE(how(8).cache_hit);
  EXPECT_TRUE(how(8).cache_hit && how(8).tuned);
  CudaCache::dumpCacheToProtobuf(folder / "dump");
  OptionsCache::dumpCacheToProtobuf(folder / "dump");
  CudaCache::disableCache();
  OptionsCache::disableCache();
  EXPECT_FALSE(how(8).cache_hit || how(8).tuned);
  cache = CacheChoice::file(folder / "dump");
  EXPECT_TRUE(how(8).cache_hit && how(8).tuned);
}

/// A GPU that compiles with NVRTC, and whose every kernel notes the first 4 bytes of each parameter.
struct RecordingGpu : ForwardingDevice {
  struct Kernel : LoadedKernel {
    explicit Kernel(std::vector<std::int32_t>& seen) : seen(seen) {}
    void launch(const Launch&, std::span<void*> parameters, Stream) const override {
      for (const void* parameter : parameters) std::memcpy(&seen.emplace_back(), parameter, 4);
    }
    std::vector<std::int32_t>& seen;
  };

  RecordingGpu() : ForwardingDevice(open_device("cuda", "sm_90")) {}
  std::unique_ptr<LoadedKernel> load(const Launch&, const std::string&) const override {
    return std::make_unique<Kernel>(seen);
  }

  mutable std::vector<std::int32_t> seen;
};

struct Manual : testing::Test {
  void SetUp() override {
    if (!cuda::can_compile()) GTEST_SKIP() << "there is no NVRTC";
    ManualCudaCache::enableCache();
    const std::vector<KeyTensor> outputs{{Layout::dense(Type::Float, {4})}};
    ManualCudaCache::getCache()->cacheKernel("scale", problem_of(*def, signature, *gpu).inputs, outputs, "mine", {4},
                                             kernel.source, {1}, {32});
  }
  void TearDown() override { ManualCudaCache::disableCache(); }

  const std::shared_ptr<const lang::CheckedDef> def =
      def_of("def scale(float(N) X, float a, int32 k) -> (Y) { Y(n) = a * X(n) + k }");
  Signature signature{{floats({4}),
                       {Layout::dense(Type::Float, {}), {}, true},
                       {Layout::dense(Type::Int32, {}), Scalar{Type::Int32, 7}}}};
  SourceKernel kernel{R"(extern "C" __global__ void mine(int n, float* __restrict__ Y, const float* X, float a, int k) {
                           if (threadIdx.x < n) Y[threadIdx.x] = a * X[threadIdx.x] - k;
                         } // It differs from the def on purpose.)",
                      "mine",
                      {4},
                      {1, 1, 1},
                      {32, 1, 1}};
  const std::shared_ptr<RecordingGpu> gpu = std::make_shared<RecordingGpu>();
};

TEST_F(Manual, TakesTheDefsPlaceOnAGpuForItsOwnTensorsOnly) {
  const auto sources = [&](const std::shared_ptr<const Device>& device) {
    return compile(*def, signature, device, {}, CacheChoice::none())->sources();
  };
  alignas(16) std::array<float, 4> x{}, y{};
  const float a = 1.5;
  compile(*def, signature, gpu, {}, CacheChoice::none())
      ->run(std::vector<const void*>{x.data(), &a, nullptr}, std::vector<void*>{y.data()}, nullptr, nullptr);
  const auto low_bits = [](const void* address) {
    return static_cast<std::int32_t>(std::bit_cast<std::intptr_t>(address));
  };
  EXPECT_THAT(gpu->seen, ElementsAre(4, low_bits(y.data()), low_bits(x.data()), std::bit_cast<std::int32_t>(a), 7));
  EXPECT_THAT(sources(gpu), ElementsAre(kernel.source));
  EXPECT_THAT(sources(open_device("emulator")), ElementsAre(HasSubstr("tc_scale_0")));
  signature.inputs[0] = floats({5});
  EXPECT_THAT(sources(gpu), ElementsAre(HasSubstr("tc_scale_0")));
}

TEST_F(Manual, AKernelThatCannotBeCalledThatWayIsRefused) {
  const auto expect_refusal = [&](const SourceKernel& wrong, const std::string& text) {
    EXPECT_THAT([&] { compile_manual(*def, signature, gpu, wrong); }, ThrowsMessage<Error>(HasSubstr(text)));
  };
  expect_refusal({kernel.source, "mine"}, "mine must take (float* Y, float* X, float a, int32 k)");
  expect_refusal({kernel.source, "yours", {4}}, "yours");
  expect_refusal({kernel.source.substr(kernel.source.find("__global__")), "mine", {4}}, "extern \"C\"");
  expect_refusal({kernel.source, "mine", {4}, {1, 1, 1}, {64, 32, 1}}, "(64,32,1)");
  EXPECT_THAT([&] { compile_manual(*def, signature, open_device("cpu"), kernel); },
              ThrowsMessage<Error>(HasSubstr("GPU")));
}

TEST_F(Manual, RunsOnAGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  const auto device = open_device("cuda");
  const auto executable = compile(*def, signature, device, {}, CacheChoice::none());
  std::vector<float> values{1, 2, 3, 4};
  const float a = 10;
  const Memory x = device->allocate(16), y = device->allocate(16);
  device->upload(x.get(), values.data(), 16, nullptr);
  executable->run(std::vector<const void*>{x.get(), &a, nullptr}, std::vector<void*>{y.get()}, nullptr, nullptr);
  device->download(values.data(), y.get(), 16, nullptr);
  EXPECT_THAT(values, ElementsAre(3, 13, 23, 33));
}

}  // namespace
}  // namespace tc::test
