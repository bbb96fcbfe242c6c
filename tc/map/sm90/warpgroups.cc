#include "tc/map/sm90/warpgroups.h"

#include "tc/kernel/registers.h"

namespace tc::map {
namespace {

using kernel::kWarpgroupSize;

/// Returns the registers that a thread of the producer keeps when it gives up the rest to the consumers.
int producer_registers(const WarpRoles& roles) {
  if (roles.consumers == 2) return roles.copies ? 88 : 24;
  return roles.copies ? 56 : 32;
}

}  // namespace

int WarpRoles::registers() const {
  if (consumers == 1) return 248;
  const std::int64_t at_start = kernel::registers_at_start(threads());
  return static_cast<int>((at_start * (1 + consumers) - producer_registers(*this)) / consumers / 8 * 8);
}

void emit_roles(kernel::Builder& builder, const WarpRoles& roles, const std::function<void(const Expr&)>& produce,
                const std::function<void(const Expr&)>& consume) {
  const Expr warp = builder.uniform("warp", builder.thread_number() / kWarpSize);
  const Expr leader = less(builder.thread_number(), 1);
  const auto set_registers = [&](int count) {
    if (roles.consumers > 1) builder.append({kernel::SetRegisters{count}});
  };
  const auto producer = [&] {
    set_registers(producer_registers(roles));
    if (!roles.copies) return builder.when(leader, [&] { produce(make_bool(true)); });
    produce(leader);
    builder.append({kernel::AsyncCommit{}});
    builder.append({kernel::AsyncWait{0}});
  };
  builder.when(less(warp, kWarpsInGroup), producer, [&] {
    set_registers(roles.registers());
    consume(builder.let("consumer_warp", warp - kWarpsInGroup, {0, roles.consumers * kWarpsInGroup - 1}));
  });
}

OrderedBarrier::OrderedBarrier(kernel::Builder& builder, std::int64_t members, Expr own)
    : builder_(builder), members_(members), own_(std::move(own)) {
  if (members > 1) builder.when(less(make_index(members - 2), own_), [&] { pass(); });
}

void OrderedBarrier::meet(const Expr& member, bool waits) {
  if (members_ > 1) builder_.append({kernel::NamedBarrier{member + 1, 2 * kWarpgroupSize, waits}});
}

void OrderedBarrier::take() { meet(own_, true); }

void OrderedBarrier::pass() { meet((own_ + 1) % members_, false); }

void OrderedBarrier::finish() {
  if (members_ > 1) builder_.when(less(own_, 1), [&] { take(); });
}

}  // namespace tc::map
