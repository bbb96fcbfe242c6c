#pragma once

#include "tc/map/chain/running_list.h"

namespace tc::map {

/// The weights that a chain stores are relative to the running maximum as it is in their tile of keys. So the kernel
/// stores that too, for the one that rescales them.
class StoredWeights {
 public:
  StoredWeights() = default;
  StoredWeights(const Chain& chain, std::int64_t keys_in_tile, Tensors& tensors);

  const std::vector<Group>& rescaling() const { return rescaling_; }
  /// In terms of the chain's loops.
  const std::vector<Definition>& definitions() const { return weights_; }
  std::set<int> tensors() const;

  /// Announces the writes, before anything is emitted.
  void prepare(Emitter& emitter) const;
  /// Stores a tile of the weights, once those are known to the emitter, and for each the running maxima of `rows`.
  /// Those are the thread's, and are valid in one of their lanes.
  void store(Emitter& emitter, const Chain& chain, const KeyTile& tile, std::vector<Point> rows,
             std::span<const std::vector<Expr>> running_maxima) const;

 private:
  std::int64_t keys_in_tile_ = 1;
  Expr tile_;
  /// For each stored weight, in terms of the chain's loops and `tile_`.
  std::vector<Definition> weights_, maxima_;
  std::vector<Group> rescaling_;
};

}  // namespace tc::map
