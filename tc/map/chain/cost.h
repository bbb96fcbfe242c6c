#pragma once

#include "tc/map/chain/key_values.h"
#include "tc/map/common/cost.h"

namespace tc::map {

/// What the estimates need to know about a chain, whatever its tiling.
struct ChainModel {
  ChainModel(Chain chain, Tensors tensors, std::vector<Group> packing = {}, std::optional<KeyValues> key_values = {});

  double work_tiles(const ChainTiling& tiling) const;
  double most_work_tiles(const ChainTiling& tiling) const;
  /// The number of live tiles of keys for one tile of rows, in all layers, and its mean over the work tiles.
  double live_tiles(const ChainTiling& tiling, std::int64_t row_tile) const;
  double mean_tiles(const ChainTiling& tiling) const;
  /// Those of the longest work tile.
  double most_tiles(const ChainTiling& tiling) const;
  /// Returns the registers that the terms load for a thread with these numbers of rows and keys.
  double loaded_registers(const std::array<std::int64_t, 2>& points) const;
  /// The issue slots that a thread beside tensor cores takes for one row and key, and for the loads of a tile's terms.
  double slots_per_point() const;
  double slots_for_loads(const ChainTiling& tiling) const;
  /// The instructions with which a thread inserts a tile's terms into its lists.
  double insertions(const ChainTiling& tiling) const;
  /// Whether TMA cannot fetch some operand that a pipeline would.
  bool needs_copies() const;

  Chain chain;
  /// The tensors of the plan, those of the online reduction, and those that `packing` writes.
  Tensors tensors;
  std::vector<Group> packing;
  std::optional<KeyValues> key_values;
  /// As `Chain::common_operands` gives them.
  std::map<std::size_t, std::size_t> common_operands;
  /// The instructions outside the products for one row and key, and how many of them are special functions.
  double work = 0, special_functions = 0;
  /// The bytes of all that is read or written, counted once; and those of one split-K slice's partial results.
  double memory_bytes = 0, partial_bytes = 0;
  /// The terms' reads of memory that vary with the key, described for the loops (row, key).
  std::vector<Access> key_reads;

 private:
  bool has_data_by_row() const;

  mutable std::map<std::array<std::int64_t, 3>, double> live_;
  mutable std::optional<bool> needs_copies_;
};

}  // namespace tc::map
