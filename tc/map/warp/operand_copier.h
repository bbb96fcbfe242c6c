#pragma once

#include "tc/map/warp/product_tiling.h"

namespace tc::map {

/// The copies of one operand's K tiles into its stages, by all threads of a block: by `cp.async` where it is plain, and
/// else through registers, where it is computed. What lies beyond the end of K is 0.
class OperandCopier {
 public:
  /// With `is_permuted`, the operand's side has another order in the stages than in memory.
  OperandCopier(Emitter& emitter, const Product& product, const Operand& operand, const ProductTiling& tiling,
                std::int64_t depth, bool is_permuted, const Context& context);

  const OperandStages& stages() const { return stages_; }
  bool is_asynchronous() const { return copy_lanes_ > 0; }

  void copy_async(const BlockTile& tile, const Expr& first_k, const Expr& stage) const;
  /// Issues the loads, and returns the writes that finish the copy. With `pads_side`, what lies beyond the end of the
  /// operand's side is 0 too, as it is after `cp.async`.
  std::vector<Write> load(const BlockTile& tile, const Expr& first_k, const Expr& stage, bool pads_side = false) const;
  void store(std::span<const Write> writes) const { emitter_.memory().store(stages_.array(), writes); }

 private:
  std::vector<OperandStages::Copy> copies(const BlockTile& tile, const Expr& first_k, const Expr& stage,
                                          std::int64_t lanes, bool each_lane) const;

  Emitter& emitter_;
  const Product& product_;
  const Operand& operand_;
  const ProductTiling& tiling_;
  OperandStages stages_;
  /// Each asynchronous copy moves this many elements.
  std::int64_t copy_lanes_;
};

}  // namespace tc::map
