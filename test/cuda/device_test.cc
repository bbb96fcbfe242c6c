#include "tc/cuda/device.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <future>
#include <thread>

#include "tc/base/error.h"
#include "tc/cuda/driver.h"
#include "tc/cuda/nvrtc.h"
#include "tc/cuda/printer.h"
#include "tc/program/simplify.h"
#include "test/back_ends/harness.h"

namespace tc::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::shared_ptr<const Device> gpu_or_compiler() {
  return cuda::device_count() > 0 ? cuda::open_device(0) : cuda::offline_device(target_named("sm_90"));
}

INSTANTIATE_TEST_SUITE_P(Cuda, BackEnd, testing::Values(&gpu_or_compiler));

/// Uses what older architectures do in another way.
kernel::Kernel modern_kernel() {
  TestKernel k({4, 1, 1}, {32, 1, 1});
  const Expr at = k.global_thread() * 2;
  const std::vector<Expr> x = k.load(k.add_output("X", Type::Float, 256), at, 2, make_bool(true));
  const Expr y = make_call(Builtin::FastTanh, {make_operation(Op::Max, x)});
  for (const Type type : {Type::Half, Type::BFloat16}) {
    std::vector<Expr> bytes = k.load(k.add_output("Bytes", Type::Int8, 256), at, 2, make_bool(true));
    for (Expr& byte : bytes) byte = make_cast(type, byte);
    k.store(k.add_output("Widened", type, 256), at, bytes, make_bool(true));
    k.store(k.add_output("Y", type, 256), at, {make_cast(type, y), make_cast(type, make_operation(Op::Min, x))},
            make_bool(true));
  }
  k.store(k.add_output("Sum", Type::Float, 2), make_index(0), x, make_bool(true), ReduceOp::Sum);
  return std::move(k).finish(2);
}

TEST(CudaCompiler, OneSourceServesOldAndNewArchitectures) {
  if (!cuda::can_compile()) GTEST_SKIP() << "there is no NVRTC";
  const kernel::Kernel kernel = modern_kernel();
  constexpr int kYetToCome = 200;
  for (const int capability : {75, 80, 90, kYetToCome}) {
    const std::string binary = cuda::compile(cuda::print(kernel), capability);
    EXPECT_EQ(cuda::is_ptx(binary), capability == kYetToCome);
    EXPECT_TRUE(cuda::has_kernel(binary, kernel.name));
    EXPECT_FALSE(cuda::has_kernel(binary, kernel.name.substr(0, kernel.name.size() - 1)));
  }
}

TEST(CudaCompiler, TheProcessKeepsItsLimitOfTheStack) {
  if (!cuda::can_compile()) GTEST_SKIP() << "there is no NVRTC";
  const auto limit = [] {
    rlimit limits{};
    ::getrlimit(RLIMIT_STACK, &limits);
    return limits.rlim_cur;
  };
  const rlim_t before = limit();
  auto work = std::async(std::launch::async, [] { cuda::compile(cuda::print(modern_kernel()), 80); });
  while (work.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) ASSERT_EQ(limit(), before);
  work.get();
}

TEST(CudaCompiler, ItsComplaintsReachTheUser) {
  if (!cuda::can_compile()) GTEST_SKIP() << "there is no NVRTC";
  const auto compile = [] { cuda::offline_device(target_named("sm_80"))->compile({}, "#error out of order"); };
  EXPECT_THAT(compile, testing::ThrowsMessage<Error>(HasSubstr("out of order")));
}

TEST(CudaPrinter, SourceHasOnlyTheHelpersAndTheWidthThatItNeeds) {
  const std::string source = cuda::offline_device(target_named("sm_90"))->print(modern_kernel());
  EXPECT_THAT(source, HasSubstr("tc_fast_tanh"));
  for (const char* unwanted : {"tc_fast_exp2", "#include", " int64"}) EXPECT_THAT(source, Not(HasSubstr(unwanted)));
}

TEST(CudaDevice, WhatIsNotThereIsAnError) {
  EXPECT_THROW(cuda::open_device(cuda::device_count()), Error);
  EXPECT_THROW(cuda::offline_device(target_named("sm_90"))->allocate(4), Error);
  EXPECT_THROW(cuda::offline_device(target_named("cpu")), Error);
}

/// Compiles for an older architecture, as an NVRTC that does not know the GPU would.
TEST(CudaDevice, TheDriverTranslatesPtx) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  const auto device = cuda::open_device(0);
  TestKernel k({1, 1, 1}, {32, 1, 1});
  k.store(k.add_output("Y", Type::Int32, 32), k.global_thread(), {make_cast(Type::Int32, k.global_thread())},
          make_bool(true));
  const kernel::Kernel kernel = std::move(k).finish(0);
  const auto loaded = device->load(launch_of(kernel), cuda::compile(cuda::print(kernel), 75, cuda::Product::Ptx));
  std::array<int, 32> values{};
  const Memory memory = device->allocate(sizeof values);
  void* address = memory.get();
  std::vector<void*> parameters{static_cast<void*>(&address)};
  loaded->launch(launch_of(kernel), parameters, nullptr);
  device->download(values.data(), address, sizeof values, nullptr);
  for (int i = 0; i < 32; ++i) EXPECT_EQ(values[i], i);
}

TEST(CudaDevice, MillionsOfElementsOfEightBytesAreFilled) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  const auto device = cuda::open_device(0);
  std::vector<double> values(5'000'000);
  const Memory memory = device->allocate(8 * std::ssize(values));
  device->fill(memory.get(), number(Type::Double, 0.1), std::ssize(values), nullptr);
  device->download(values.data(), memory.get(), 8 * std::ssize(values), nullptr);
  EXPECT_EQ(std::ranges::count(values, 0.1), values.size());
}

TEST(CudaDevice, AThreadIsLeftWithTheContextThatItHad) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  std::thread([] {
    EXPECT_NE(cuda::open_device(0)->allocate(4), nullptr);
    EXPECT_EQ(cuda::current_ordinal(), std::nullopt);
  }).join();
}

TEST(CudaDevice, LoadingAndAllocatingDoNotSpoilACapture) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  const auto device = cuda::open_device(0);
  const kernel::Kernel kernel = modern_kernel();
  const std::string binary = device->compile(kernel, device->print(kernel));
  const cuda::Driver& api = cuda::driver();
  CUcontext context = nullptr;
  ASSERT_EQ(api.retain_primary_context(&context, 0), 0);
  const cuda::ContextScope scope(context);
  CUstream stream = nullptr;
  ASSERT_EQ(api.stream_create(&stream, CU_STREAM_NON_BLOCKING), 0);

  ASSERT_EQ(api.begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), 0);
  const auto loaded = device->load(launch_of(kernel), binary);
  device->load(launch_of(kernel), binary).reset();
  std::vector<Memory> words(5000);
  for (Memory& word : words) word = device->allocate_status_word();
  const Memory memory = device->allocate(1024);
  void* address = memory.get();
  std::vector<void*> parameters(kernel.buffers.size(), &address);
  loaded->launch(launch_of(kernel), parameters, stream);
  CUgraph graph = nullptr;
  EXPECT_EQ(api.end_capture(stream, &graph), 0);
  api.graph_destroy(graph);
  api.stream_destroy(stream);
}

}  // namespace
}  // namespace tc::test
