#pragma once

#include "tc/map/product/mma_atom.h"

// The kernels of sm_90 are warp-specialised: warpgroup 0 of a block is the *producer*, which fills pipelines, and the
// others are *consumers*, which multiply what is in them.
namespace tc::map {

constexpr std::int64_t kWarpsInGroup = 4;
constexpr std::int64_t kWgmmaM = kWarpsInGroup * MmaAtom::kM;

struct WarpRoles {
  std::int64_t consumers = 1;
  /// If the producer copies by `cp.async`, all its threads work. For TMA alone, just one does.
  bool copies = false;

  std::int64_t threads() const { return kernel::kWarpgroupSize * (1 + consumers); }
  /// Returns the registers that each thread of a consumer gets.
  int registers() const;
};

/// Emits both roles. `produce` gets a condition that holds in one of its threads; `consume` gets the warp's number
/// among the consumers' warps.
void emit_roles(kernel::Builder& builder, const WarpRoles& roles, const std::function<void(const Expr&)>& produce,
                const std::function<void(const Expr&)>& consume);

/// Lets the consumers do something in turn, round after round, like CUTLASS's `OrderedSequenceBarrier`. Each must take
/// as many turns as the others.
class OrderedBarrier {
 public:
  /// If there is only one `member`, nothing is emitted.
  OrderedBarrier(kernel::Builder& builder, std::int64_t members, Expr own);

  void take();
  void pass();
  /// Each consumer calls this after the last round.
  void finish();

 private:
  void meet(const Expr& member, bool waits);

  kernel::Builder& builder_;
  std::int64_t members_;
  Expr own_;
};

}  // namespace tc::map
