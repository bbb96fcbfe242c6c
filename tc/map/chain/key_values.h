#pragma once

#include "tc/map/chain/running_list.h"
#include "tc/map/sm90/pipeline.h"

namespace tc::map {

/// What the terms need for each key alone, such as the statistics of attention's rows in its dK and dV. Loaded from
/// global memory, several of those would take the registers of the scores. So an earlier kernel computes them side by
/// side, and they come through a pipeline.
struct KeyValues {
  /// The pipeline's one operand has the keys as N, and the values as K.
  Product product;
  Group packing;
  /// What the terms read in place of each value.
  std::vector<Expr> placeholders;

  static PipelineShape shape(const PipelineShape& keys);
  /// Makes the placeholders known at the points of a tile, whose stage has been awaited.
  void supply(Emitter& emitter, const Pipeline& pipeline, const Expr& count, const Expr& first_key,
              const KeyTile& tile) const;
};

/// Puts the placeholders into the chain's terms, if that pays.
std::optional<KeyValues> stage_key_values(Chain& chain, Tensors& tensors);

}  // namespace tc::map
