#include <gmock/gmock.h>

#include "tc/base/error.h"
#include "tc/kernel/passes.h"
#include "tc/kernel/side_by_side.h"
#include "test/kernel/support.h"

namespace tc::kernel {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

/// A warpgroup with all that its statements need.
struct WarpgroupDraft : Builder {
  WarpgroupDraft() : Builder("k", {4, 1, 1}, {kWarpgroupSize, 1, 1}) {
    for (Expr& sum : sums) sum = assignable("sum", floating(Type::Float, 0));
  }

  WarpgroupProduct product(const SharedMatrix& b) const { return {sums, true, SharedMatrix{tile, zero}, {}, b}; }

  Expr zero = make_index(0);
  int array = add_parameter({.name = "X", .type = Type::Half, .span = {0, 4095}, .tensor = 0});
  int plain = add_shared("plain", Type::Half, 8), tile = add_shared("tile", Type::Half, 4096, true);
  int map = add_map({array, 0, {60, 64}, {1, 64}, 64});
  MbarrierAt full{add_mbarrier("full", 1, 1), zero};
  std::vector<Expr> sums = std::vector<Expr>(4);
};

TEST(Warpgroups, WhatTheHardwareForbidsIsRefused) {
  const std::pair<const char*, std::function<void(WarpgroupDraft&)>> rows[] = {
      {"whole clusters", [](WarpgroupDraft& k) { k.set_cluster(3); }},
      {"TMA's limits",
       [](WarpgroupDraft& k) {
         k.add_map({k.array, 0, {60, 64}, {1, 60}, 8});
       }},
      {"TMA's limits",
       [](WarpgroupDraft& k) {
         k.add_map({k.array, 0, {64, 64}, {1, 64}, 257});
       }},
      {"no global buffer",
       [](WarpgroupDraft& k) {
         k.add_map({k.tile, 0, {64, 64}, {1, 64}, 8});
       }},
      {"bad mbarrier", [](WarpgroupDraft& k) { k.add_mbarrier("never", 1, 0); }},
      {"bad arrival",
       [](WarpgroupDraft& k) {
         k.append({Arrive{k.full, 16, k.zero}});
       }},
      {"no such mbarrier",
       [](WarpgroupDraft& k) {
         k.append({AwaitPhase{{1, k.zero}, k.zero}});
       }},
      {"bad coordinates",
       [](WarpgroupDraft& k) {
         k.tma_load({k.map, {k.zero}, k.tile, k.zero, k.full});
       }},
      {"multiple of 16 bytes",
       [](WarpgroupDraft& k) {
         k.tma_load({k.map, {make_index(1), k.zero}, k.tile, k.zero, k.full});
       }},
      {"not swizzled",
       [](WarpgroupDraft& k) {
         k.tma_load({k.map, {k.zero, k.zero}, k.plain, k.zero, k.full});
       }},
      {"clipped",
       [](WarpgroupDraft& k) {
         k.tma_store({k.map, {k.zero, k.zero}, k.tile, k.zero});
       }},
      {"middle of a swizzle atom",
       [](WarpgroupDraft& k) {
         k.append({StartProducts{{Type::Half}, {k.product({k.tile, make_index(64)})}}});
       }},
      {"bad panels",
       [](WarpgroupDraft& k) {
         k.append({StartProducts{{Type::Half}, {k.product({k.tile, k.zero, 64})}}});
       }},
      {"differs in type",
       [](WarpgroupDraft& k) {
         k.append({StartProducts{{Type::BFloat16}, {k.product({k.tile, k.zero})}}});
       }},
      {"no accumulator",
       [](WarpgroupDraft& k) {
         k.append({AwaitProducts{0, {k.let("copy", k.sums[0])}}});
       }},
      {"bad named barrier",
       [](WarpgroupDraft& k) {
         k.append({NamedBarrier{k.zero, 64}});
       }},
      {"bad change of registers", [](WarpgroupDraft& k) { k.append({SetRegisters{40}}); }},
  };
  for (const auto& [message, change] : rows) {
    WarpgroupDraft k;
    change(k);
    EXPECT_THAT([&] { std::move(k).finish(); }, ThrowsMessage<InternalError>(HasSubstr(message)));
  }
}

TEST(Warpgroups, AValueOfAnAccumulatorIsComputedAnewAfterAProduct) {
  WarpgroupDraft k;
  const Expr rounded = make_cast(Type::Half, k.sums[0]);
  k.store(k.plain, k.zero, {rounded}, make_bool(true));
  k.append({StartProducts{{Type::Half}, {k.product({k.tile, k.zero})}}});
  k.append({AwaitProducts{0, k.sums}});
  k.store(k.plain, k.zero, {rounded}, make_bool(true));
  k.pack({rounded, rounded});
  k.uniform("unused", k.thread_number() / 32);
  const Kernel kernel = std::move(k).finish();
  const std::vector<Store> stores = all_in<Store>(kernel.body);
  EXPECT_NE(stores[0].values[0], stores[1].values[0]);
  EXPECT_THAT(to_string(kernel),
              testing::AllOf(HasSubstr("start half products"), Not(HasSubstr("pack")), Not(HasSubstr("uniform"))));
}

TEST(Warpgroups, AKernelThatNeedsItsOwnLaunchKeepsIt) {
  const auto kernel_with = [](const std::function<void(Builder&)>& change) {
    Builder k("k", {2, 1, 1}, {64, 1, 1});
    change(k);
    return std::move(k).finish();
  };
  const Kernel plain = kernel_with([](Builder&) {});
  Kernel clustered = kernel_with([](Builder& k) { k.set_cluster(2); });
  EXPECT_TRUE(can_run_side_by_side(plain, plain));
  EXPECT_FALSE(can_run_side_by_side(plain, clustered));
  EXPECT_FALSE(can_run_side_by_side(kernel_with([](Builder& k) { k.add_mbarrier("full", 1, 1); }), plain));
  EXPECT_FALSE(can_run_side_by_side(kernel_with([](Builder& k) { k.add_shared("tile", Type::Half, 8, true); }), plain));
  EXPECT_FALSE(can_run_side_by_side(kernel_with([](Builder& k) {
                                      k.append({NamedBarrier{make_index(1), 64}});
                                    }),
                                    plain));
  EXPECT_THROW(reverse_blocks(clustered), InternalError);
}

}  // namespace
}  // namespace tc::kernel
