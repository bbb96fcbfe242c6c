#include <gmock/gmock.h>

#include <numeric>

#include "tc/base/error.h"
#include "tc/cuda/device.h"
#include "tc/kernel/passes.h"
#include "tc/program/simplify.h"
#include "test/back_ends/harness.h"

namespace tc::test {
namespace {

/// In each round a thread adds to its value one from the next block of its cooperative group, and its neighbour's first
/// value from shared memory. The values pass through the same places every time, so a stale cache would show.
struct Relay {
  static constexpr std::int64_t kRounds = 3;

  std::int64_t groups, group_size;
  kernel::Extents block;

  std::int64_t threads() const { return block[0] * block[1]; }
  std::int64_t elements() const { return groups * group_size * threads(); }
  std::int64_t counters() const { return 2 * kRounds * groups; }

  kernel::Kernel build() const {
    TestKernel k({groups * group_size, 1, 1}, block);
    k.set_cooperative_blocks(group_size);
    const int values = k.add_output("values", Type::Int32, elements());
    const int arrivals = k.add_output("arrivals", Type::Int32, counters());
    const int first = k.add_shared("first", Type::Int32, threads());
    const Expr own_group = k.block_index() / group_size;
    const Expr next_block = own_group * group_size + (k.block_index() + 1) % group_size;
    const Expr neighbour = (k.thread_number() + 1) % threads();
    const Expr value = k.assignable("value", make_cast(Type::Int32, k.global_thread()));
    k.put(first, k.thread_number(), value);
    k.put(values, k.global_thread(), value);
    k.loop("round", kRounds, [&](const Expr& round) {
      k.cooperative_barrier(arrivals, (own_group * kRounds + round) * 2);
      k.assign(value, make_operation(Op::Add, {value, k.get(values, next_block * threads() + neighbour)}));
      k.assign(value, make_operation(Op::Add, {value, k.get(first, neighbour)}));
      k.cooperative_barrier(arrivals, (own_group * kRounds + round) * 2 + 1);
      k.put(values, k.global_thread(), value);
    });
    return std::move(k).finish();
  }

  std::vector<std::int32_t> expected() const {
    std::vector<std::int32_t> values(elements());
    std::iota(values.begin(), values.end(), 0);
    for (int round = 0; round < kRounds; ++round) {
      const std::vector<std::int32_t> before = values;
      for (std::int64_t i = 0; i < elements(); ++i) {
        const std::int64_t own = i / threads();
        const std::int64_t next = own / group_size * group_size + (own + 1) % group_size;
        const std::int64_t neighbour = (i + 1) % threads();
        values[i] += before[next * threads() + neighbour] + static_cast<std::int32_t>(own * threads() + neighbour);
      }
    }
    return values;
  }
};

/// Runs the relay's kernel directly, and then as it would be timed.
void check(const Relay& relay, const kernel::Kernel& kernel, const Device& device) {
  const std::string source = device.print(kernel);
  if (!device.on_host() && !cuda::can_compile()) GTEST_SKIP() << "there is no NVRTC";
  const std::string binary = device.compile(kernel, source);
  if (!can_run(device)) return;
  const auto loaded = device.load(launch_of(kernel), binary);
  const Memory values = device.allocate(4 * relay.elements());
  const Memory arrivals = device.allocate(4 * relay.counters());
  std::array<void*, 2> addresses{values.get(), arrivals.get()};
  std::vector<void*> parameters;
  for (void*& address : addresses) parameters.push_back(static_cast<void*>(&address));
  const auto work = [&](Stream stream) {
    device.fill(values.get(), number(Type::Int32, -1), relay.elements(), stream);
    device.fill(arrivals.get(), number(Type::Int32, 0), relay.counters(), stream);
    loaded->launch(launch_of(kernel), parameters, stream);
  };
  const auto result = [&] {
    std::vector<std::int32_t> found(relay.elements());
    device.download(found.data(), values.get(), 4 * relay.elements(), nullptr);
    return found;
  };
  work(nullptr);
  EXPECT_EQ(result(), relay.expected());
  device.fill(values.get(), number(Type::Int32, -1), relay.elements(), nullptr);
  EXPECT_THAT(device.time(work, 2), testing::SizeIs(2));
  EXPECT_EQ(result(), relay.expected());
}

TEST_P(BackEnd, CooperativeBlocksExchangeValuesAcrossTheirBarriers) {
  if (!is_gpu()) GTEST_SKIP() << "a CPU has no cooperative groups";
  const std::int64_t processors = device_->target().processors;
  for (const Relay& relay : {Relay{3, 5, {24, 3, 1}}, Relay{2, 2, {1, 1, 1}}, Relay{3, 1, {64, 1, 1}},
                             Relay{1, 2 * processors, {512, 1, 1}}}) {
    check(relay, relay.build(), *device_);
  }
}

TEST_P(BackEnd, CooperativeGroupsStayTogetherWhenTheBlocksAreReversed) {
  if (!is_gpu()) GTEST_SKIP() << "a CPU has no cooperative groups";
  const Relay relay{4, 3, {64, 1, 1}};
  kernel::Kernel kernel = relay.build();
  kernel::reverse_blocks(kernel);
  check(relay, kernel, *device_);
}

TEST_P(BackEnd, CooperativeGroupsThatCannotAllBeResidentAreRefused) {
  if (!is_gpu()) GTEST_SKIP() << "a CPU has no cooperative groups";
  const Relay relay{3L * device_->target().processors, 2, {512, 1, 1}};
  if (!can_run(*device_)) return;
  EXPECT_THAT([&] { check(relay, relay.build(), *device_); },
              testing::ThrowsMessage<Error>(testing::HasSubstr(device_->on_host() ? "resident" : "'split'")));
}

}  // namespace
}  // namespace tc::test
