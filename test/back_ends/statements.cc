#include <gmock/gmock.h>

#include "tc/base/arithmetic.h"
#include "tc/base/error.h"
#include "tc/program/simplify.h"
#include "test/back_ends/harness.h"

namespace tc::test {
namespace {

using testing::Each;
using testing::ElementsAre;

Expr below(const Expr& a, std::int64_t b) { return make_operation(Op::Less, {a, make_index(b)}); }
Expr plus(const Expr& a, const Expr& b) { return make_operation(Op::Add, {a, b}); }
Expr constant(Type type, double value) { return make_constant(number(type, value)); }

/// Gives values that are signed where the type is, and never the same in neighbours.
double sample(std::int64_t i) { return static_cast<double>(i * 37 % 201 - 100); }

TEST_P(BackEnd, VectorsOfEveryTypeAndWidthAreLoadedAndStoredUnderPredicates) {
  constexpr std::int64_t kThreads = 64;
  for (const Type type : tensor_types()) {
    TestKernel k({kThreads / warp(), 1, 1}, {warp(), 1, 1});
    const Expr t = k.global_thread();
    std::vector<std::pair<int, Values>> expected;
    for (int lanes = 1; lanes * size_of(type) <= kVectorBytes; lanes *= 2) {
      // The input ends at the 40th vector, so a load beyond it must not happen.
      const int in = k.add_array("in", generate(type, 40L * lanes, sample));
      const int out = k.add_array("out", generate(type, 3 * kThreads * lanes, [](std::int64_t) { return 9; }));
      std::vector<Expr> otherwise;
      for (int lane = 0; lane < lanes; ++lane) otherwise.push_back(constant(type, lane - 3));
      k.store(out, t * lanes, k.load(in, t * lanes, lanes, below(t, 40), otherwise), below(t, 50));
      k.store(out, (t + kThreads) * lanes, k.load(in, t * lanes, lanes, below(t, 40)), make_bool(true));
      k.store(out, (t + 2 * kThreads) * lanes, k.load(in, t % 40 * lanes, lanes, make_bool(true)), make_bool(true));
      expected.emplace_back(out, generate(type, 3 * kThreads * lanes, [&](std::int64_t i) -> double {
                              const std::int64_t at = i % (kThreads * lanes);
                              if (at < 40L * lanes || i >= 2 * kThreads * lanes) return sample(at % (40L * lanes));
                              return i != at ? 0 : at < 50L * lanes ? at % lanes - 3 : 9;
                            }));
    }
    if (!k.run_on(*device_)) continue;
    for (const auto& [out, values] : expected) EXPECT_EQ(doubles(k.array(out)), doubles(values)) << name_of(type);
  }
}

TEST_P(BackEnd, FloatsThatAreRoundedAsTheyAreStoredKeepTheirLanes) {
  for (const Type type : {Type::Half, Type::BFloat16}) {
    TestKernel k({1, 1, 1}, {warp(), 1, 1});
    const auto element = [](std::int64_t i) { return sample(i) / 7; };
    const int in = k.add_array("in", generate(Type::Float, 4 * warp(), element));
    const int out = k.add_output("out", type, 4 * warp());
    std::vector<Expr> values = k.load(in, k.thread_number() * 4, 4, make_bool(true));
    for (Expr& value : values) value = make_cast(type, value);
    values[1] = k.let("named", values[1]);
    k.store(out, k.thread_number() * 4, values, make_bool(true));
    if (!k.run_on(*device_)) continue;
    EXPECT_EQ(doubles(k.array(out)), doubles(generate(type, 4 * warp(), element)));
  }
}

TEST_P(BackEnd, AtomicsCombineEveryThreadsValueAndSpareTheNeighbours) {
  constexpr std::int64_t kThreads = 96;
  constexpr std::array kReducers{ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max};
  for (const Type type : tensor_types()) {
    if (is_narrow_float(type)) continue;
    // Powers of two, so that floats come out exact in any order.
    const Values terms = generate(
        type, kThreads, [&](std::int64_t i) { return is_floating(type) ? (i % 7 == 0 ? -2 : 1) : sample(i) * 2 + 1; });
    Values expected = generate(type, 16, [](std::int64_t i) { return i % 3; });
    TestKernel k({kThreads / warp(), 1, 1}, {warp(), 1, 1});
    const Expr t = k.global_thread();
    const Expr term = k.get(k.add_array("terms", terms), t);
    const int out = k.add_array("out", expected);
    for (std::int64_t r = 0; r < 4; ++r) {
      k.store(out, t % 3 + (4 * r + 1), {term}, below(t, 90), kReducers[r]);
      for (int i = 0; i < 90; ++i) {
        Scalar& element = expected[i % 3 + 4 * r + 1];
        element = apply(operation_of(kReducers[r]), element, terms[i]);
      }
    }
    if (!k.run_on(*device_)) continue;
    for (int i = 0; i < 16; ++i)
      EXPECT_EQ(to_string(k.array(out)[i]), to_string(expected[i])) << name_of(type) << ' ' << i;
  }
}

TEST_P(BackEnd, FloatingAtomicsKeepSubnormalsAndPropagateNan) {
  for (const std::int64_t blocks : {1, 3}) {
    TestKernel k({blocks, 1, 1}, {warp(), 1, 1});
    const int sums =
        k.add_array("sums", generate(Type::Float, 10, [](std::int64_t i) { return i == 5 ? 0x1p-140 : 0; }));
    const int tops = k.add_array("tops", generate(Type::Float, 2, [](std::int64_t i) { return i == 0 ? -NAN : 1; }));
    const auto combine = [&](int buffer, std::int64_t index, ReduceOp reducer, const std::vector<double>& terms) {
      std::vector<Expr> values;
      for (const double term : terms) values.push_back(constant(Type::Float, term));
      k.store(buffer, make_index(index), values, make_bool(true), reducer);
    };
    combine(sums, 0, ReduceOp::Sum, {1, 2, 3, 4});
    combine(sums, 4, ReduceOp::Sum, {0x1p-149, 0, 1, -1});
    combine(sums, 8, ReduceOp::Sum, {5, 6});
    combine(tops, 0, ReduceOp::Max, {5, NAN});
    if (!k.run_on(*device_)) continue;
    const auto n = static_cast<double>(blocks * warp());
    EXPECT_THAT(doubles(k.array(sums)),
                ElementsAre(n, 2 * n, 3 * n, 4 * n, n * 0x1p-149, 0x1p-140, n, -n, 5 * n, 6 * n));
    EXPECT_THAT(doubles(k.array(tops)), Each(testing::IsNan()));
  }
}

TEST_P(BackEnd, ThreadsLoopAndBranchEachInTheirOwnWay) {
  const std::int64_t threads = is_gpu() ? 45 : 1;
  TestKernel k({45 / threads, 1, 1}, {threads, 1, 1});
  const int out = k.add_output("out", Type::Int32, 45);
  const Expr t = k.global_thread();
  const Expr total = k.assignable("total", constant(Type::Int32, 0));
  const Expr first = k.let("first", total);
  k.loop("i", t % 4, t, 3, [&](const Expr& i) {
    k.when(
        below(i % 2, 1), [&] { k.assign(total, plus(total, make_cast(Type::Int32, i))); },
        [&] { k.loop("j", 2, [&](const Expr& /*j*/) { k.assign(total, plus(total, constant(Type::Int32, 100))); }); });
  });
  k.put(out, t, plus(total, first));
  if (!k.run_on(*device_)) return;
  EXPECT_EQ(doubles(k.array(out)), doubles(generate(Type::Int32, 45, [](std::int64_t thread) {
              double sum = 0;
              for (std::int64_t i = thread % 4; i < thread; i += 3) sum += i % 2 == 0 ? i : 200;
              return sum;
            })));
}

TEST_P(BackEnd, ALoopEndsEvenIfItsLastStepPassesThe32BitLimit) {
  TestKernel k({1, 1, 1}, {1, 1, 1});
  const int out = k.add_output("out", Type::Int32, 1);
  const Expr rounds = k.assignable("rounds", constant(Type::Int32, 0));
  k.loop("i", make_index(5), make_index(0x7fffffff), 1 << 30,
         [&](const Expr& /*i*/) { k.assign(rounds, plus(rounds, constant(Type::Int32, 1))); });
  k.put(out, make_index(0), rounds);
  if (!k.run_on(*device_)) return;
  EXPECT_THAT(doubles(k.array(out)), ElementsAre(2));
}

TEST_P(BackEnd, EveryThreadOfAThreeDimensionalLaunchRunsOnce) {
  TestKernel k({2, 3, 4}, is_gpu() ? kernel::Extents{5, 3, 4} : kernel::Extents{1, 1, 1});
  const std::int64_t count = 24 * k.thread_count();
  const int out = k.add_output("out", Type::Double, count);
  const Expr scale = k.get(k.add_array("scale", {number(Type::BFloat16, 0.5)}, kernel::Space::Value), make_index(0));
  const Expr at =
      (k.block_index(0) + k.block_index(1) * 2 + k.block_index(2) * 6) * k.thread_count() + k.thread_number();
  k.put(out, at, make_operation(Op::Multiply, {make_cast(Type::Double, at), make_cast(Type::Double, scale)}));
  if (!k.run_on(*device_)) return;
  EXPECT_EQ(doubles(k.array(out)), doubles(generate(Type::Double, count, [](std::int64_t i) { return 0.5 * i; })));
}

TEST_P(BackEnd, AsynchronousCopiesReachOtherThreadsThroughALargeSharedAllocation) {
  for (const int lanes : {2, 4, 8}) {
    const std::int64_t threads = is_gpu() ? 64 : 1;
    const std::int64_t tile = threads * lanes;
    TestKernel k({3, 1, 1}, {threads, 1, 1});
    const int in = k.add_array("in", generate(Type::Half, 2 * tile, sample));
    const int out = k.add_output("out", Type::Half, 3 * tile);
    k.add_shared("padding", Type::Float, 14000);
    const int stage = k.add_shared("stage", Type::Half, tile);
    const Expr own = k.thread_number() * lanes;
    k.copy_async({lanes, stage, in, own, k.global_thread() * lanes, below(k.block_index(), 2)});
    k.append({kernel::AsyncCommit{}});
    k.append({kernel::AsyncCommit{}});
    k.append({kernel::AsyncWait{1}});
    k.barrier();
    const Expr next = (k.thread_number() + 1) % threads * lanes;
    k.store(out, k.global_thread() * lanes, k.load(stage, next, lanes, make_bool(true)), make_bool(true));
    if (!k.run_on(*device_)) continue;
    EXPECT_EQ(doubles(k.array(out)), doubles(generate(Type::Half, 3 * tile, [&](std::int64_t i) {
                return i < 2 * tile ? sample(i / tile * tile + (i + lanes) % tile) : 0;
              })));
  }
}

TEST_P(BackEnd, ShufflesExchangeValuesOfEveryType) {
  if (!is_gpu()) GTEST_SKIP() << "a CPU has no warps";
  TestKernel k({1, 1, 1}, {64, 1, 1});
  std::map<Type, int> outputs;
  for (const Type type : tensor_types()) {
    const Expr value = k.get(k.add_array("in", generate(type, 64, sample)), k.thread_number());
    outputs[type] = k.add_output("out", type, 64);
    k.put(outputs[type], k.thread_number(), k.shuffle(value, 21));
  }
  if (!k.run_on(*device_)) return;
  for (const auto& [type, out] : outputs) {
    EXPECT_EQ(doubles(k.array(out)), doubles(generate(type, 64, [](std::int64_t i) { return sample(i ^ 21); })));
  }
}

TEST_P(BackEnd, AFailureSetsTheStatusWordAndTheThreadGoesOn) {
  for (const std::int64_t limit : {0, 1}) {
    TestKernel k({2, 1, 1}, {1, 1, 1});
    const int out = k.add_output("out", Type::Int8, 2);
    k.fail_if(below(k.block_index(), limit), 6);
    k.put(out, k.block_index(), constant(Type::Int8, 3));
    if (!k.run_on(*device_)) continue;
    EXPECT_EQ(k.status(), 7 * limit);
    EXPECT_THAT(doubles(k.array(out)), Each(3));
  }
}

TEST_P(BackEnd, AnyNameAndAnyCommentAreHarmless) {
  std::vector<std::string> names{"int",
                                 "class",
                                 "restrict",
                                 "threadIdx",
                                 "expf",
                                 "uint32",
                                 "half",
                                 "NULL",
                                 "linux",
                                 "x",
                                 "x",
                                 "x_2",
                                 "_",
                                 "__syncthreads",
                                 "_Bool",
                                 "tc_inf",
                                 "tc_test_kernel",
                                 "true",
                                 "float4",
                                 "assert",
                                 "CUDART_VERSION",
                                 "cudaStreamLegacy",
                                 "size_t",
                                 "atomicAdd",
                                 "memcpy",
                                 "errno"};
  names.insert(names.end(), 2, std::string(100000, 'n'));
  TestKernel k({2, 1, 1}, {1, 1, 1});
  Expr total = make_call(Builtin::Exp, {make_cast(Type::Float, k.block_index() / 2)});
  for (const std::string& name : names) {
    k.append({kernel::Comment{"ends in \\"}});
    k.append({kernel::Comment{std::string("*/ \r\n \xff\0 #error ?\?/", 18)}});
    const int array = k.add_array(name, {number(Type::Half, 1)});
    total = k.let(name, plus(total, make_cast(Type::Float, k.get(array, make_index(0)))));
  }
  const int out = k.add_array("out", {number(Type::Int32, 0)});
  k.store(out, make_index(0), {make_cast(Type::Int32, total)}, make_bool(true), ReduceOp::Sum);
  if (!k.run_on(*device_)) return;
  EXPECT_THAT(doubles(k.array(out)), ElementsAre(2 * (names.size() + 1)));
}

TEST_P(BackEnd, FillSetsExactlyTheElementsAskedFor) {
  if (!can_run(*device_)) return;
  for (const Type type : tensor_types()) {
    const std::int64_t size = size_of(type);
    const Memory memory = device_->allocate(9 * size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.get()) % 256, 0);
    device_->fill(memory.get(), number(type, 0), 9, nullptr);
    device_->fill(static_cast<char*>(memory.get()) + size, number(type, 101.3), 7, nullptr);
    std::string bytes(9 * size, 'x');
    device_->download(bytes.data(), memory.get(), 9 * size, nullptr);
    for (int i = 0; i < 9; ++i) {
      EXPECT_EQ(to_string(load_scalar(type, &bytes[i * size])), to_string(number(type, i % 8 == 0 ? 0 : 101.3)));
    }
  }
}

TEST_P(BackEnd, TooLargeAnAllocationIsNull) {
  if (!can_run(*device_)) return;
  EXPECT_EQ(device_->allocate(std::int64_t{1} << 60), nullptr);
}

/// Counts to `rounds` in a way that no compiler sees through.
kernel::Kernel busy_kernel(std::int64_t rounds) {
  TestKernel k({2, 1, 1}, {1, 1, 1});
  const int out = k.add_output("out", Type::Float, 2);
  const Expr x = k.assignable("x", make_cast(Type::Float, k.block_index()));
  k.loop("i", rounds, [&](const Expr& /*i*/) { k.assign(x, plus(x, constant(Type::Float, 1))); });
  k.put(out, k.block_index(), x);
  return std::move(k).finish();
}

TEST_P(BackEnd, KernelsOfOneNameStayApartAndAreTimedByTheirWork) {
  if (!can_run(*device_)) return;
  const Memory out = device_->allocate(8);
  void* address = out.get();
  std::vector<void*> parameters{&address};
  std::vector<std::unique_ptr<LoadedKernel>> loaded;
  std::vector<double> times;
  for (const std::int64_t rounds : {10, 200000, 20}) {
    const kernel::Kernel kernel = busy_kernel(rounds);
    // The third is loaded after the others have gone.
    if (loaded.size() == 2) loaded.clear();
    loaded.push_back(device_->load(launch_of(kernel), device_->compile(kernel, device_->print(kernel))));
    const std::vector<double> samples = device_->time(
        [&, launch = launch_of(kernel)](Stream stream) { loaded.back()->launch(launch, parameters, stream); }, 5);
    ASSERT_EQ(samples.size(), 5);
    times.push_back(std::ranges::min(samples));
    std::array<float, 2> result{};
    device_->download(result.data(), address, sizeof result, nullptr);
    EXPECT_THAT(result, ElementsAre(rounds, rounds + 1));
  }
  EXPECT_GT(times[0], 0);
  EXPECT_GT(times[1], 20);
}

TEST_P(BackEnd, ADamagedBinaryIsRefused) {
  if (!can_run(*device_)) return;
  const kernel::Kernel kernel = busy_kernel(3);
  const std::string binary = device_->compile(kernel, device_->print(kernel));
  for (const std::string& damaged : {std::string(), binary.substr(0, binary.size() / 2), 'x' + binary}) {
    EXPECT_THROW(device_->load(launch_of(kernel), damaged), Error);
  }
}

}  // namespace
}  // namespace tc::test
