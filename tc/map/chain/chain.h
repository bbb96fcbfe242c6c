#pragma once

#include <map>

#include "tc/group/reductions/online_reduction.h"
#include "tc/map/chain/key_mask.h"
#include "tc/map/product/tile_mask.h"
#include "tc/map/warp/product_tiling.h"

// The `chain` mapper runs an online reduction a tile of keys at a time, as FlashAttention does. A first product gives
// the tile's scores (S = Q K^T), the totals take in their terms (P = exp(S - max)), and a second product accumulates
// the totals that have columns (O += P V). The scores never leave the chip.
namespace tc::map {

/// An online reduction in terms of loops, each of which stands for a set of axes.
struct Chain {
  /// `online` is in the plan's axes, and `coordinates` gives each of those in terms of the loops.
  OnlineReduction online;
  ExprMap<Expr> coordinates;
  /// The rows are those of the shared axes for which the keys' operands are the same.
  Expr batch, row, key, column;
  /// Outer axes of the keys may be the batch's lowest digit instead, as the heads of a group are in the gradient of
  /// their K and V. A work tile then takes each tile of keys from so many *layers*.
  std::int64_t layers = 1;
  /// The first product has the rows as M and the keys as N. The second has the rows as M, the columns as N and the keys
  /// as K. Either may have no reductions.
  Product scores, output;
  /// The totals and weights of `online` in terms of the loops, with the terms as they are where the mask holds.
  std::vector<OnlineReduction::Total> totals;
  std::vector<OnlineReduction::Weight> weights;
  Expr mask;
  /// For each reduction of `output`, its position in `totals`.
  std::vector<std::size_t> output_totals;
  /// For each of those, the guard on rows that the source has around both factors, and the product only around the
  /// first. Where it is not true, an infinity or a NaN of a key that it excludes would show in the result.
  std::vector<Expr> row_guards;
  /// A float operand of the second product is cut into this many values of 16 bits for tensor cores.
  std::int64_t pieces = 1;

  /// What a total that sorts is about: the float that its keys pack, and what is left of its guards beside the mask.
  struct Ranked {
    Expr score, condition;
  };
  /// The score is null if the keys pack anything else.
  Ranked ranked_by(const Definition& total) const;
  /// The places of all totals that sort.
  std::int64_t places() const;

  /// The batch without the layers.
  Extent batches() const { return extent_of(batch) / layers; }
  /// If all operands that the second product streams are the first one's too, as K is in attention's dQ, they are
  /// staged once. This gives for each its position among the first product's; or it is empty.
  std::map<std::size_t, std::size_t> common_operands() const;
  /// Returns the positions in `output.operands` of the operands with rows (P), which threads compute from the scores.
  std::vector<std::size_t> computed_operands() const;
  /// Returns what is evaluated for each row and key: the terms of the totals without columns, and the computed
  /// operands.
  std::vector<Expr> terms() const;
  /// Returns the stage that finishes a row, or one of its columns, in terms of the loops. `form` is `online` or its
  /// split-K form.
  Stage finishing(const OnlineReduction& form, bool columns) const;
};

std::optional<Chain> as_chain(const Group& group, const Context& context);

/// A block has `rows()` rows, and takes `keys()` keys at a time. A row's threads are lanes of one warp.
struct ChainTiling {
  /// The tiling of the first product; on warpgroups it is as the options state it. If one K tile covers all of K, the
  /// rows' operands stay in shared memory.
  ProductTiling scores;
  /// The number of split-K slices: the keys of one tile of rows are divided among this many blocks.
  std::int64_t slices = 1;
  /// Whether the warpgroups start their products in turn.
  bool ping_pong = false;

  std::int64_t rows() const { return scores.tile(0); }
  std::int64_t keys() const { return scores.tile(1); }
  Extent row_tiles(const Chain& chain) const { return ceil_div(extent_of(chain.row), rows()); }
  /// Those of all layers.
  Extent key_tiles(const Chain& chain) const { return ceil_div(extent_of(chain.key), keys()) * chain.layers; }
  /// Those that the affine part of the mask leaves to a tile of rows.
  std::int64_t likely_key_tiles(const Chain& chain, std::int64_t row_tile) const;
  TileMask tile_mask(const Chain& chain, Tensors& tensors) const;
};

class StoredWeights;

/// What a kernel for a chain is made from. `online` is the chain's own, or its split-K form with the axis `slice`.
struct ChainKernel {
  std::string name;
  const Chain& chain;
  const ChainTiling& tiling;
  const TileMask& mask;
  const StoredWeights& stored_weights;
  const OnlineReduction& online;
  Expr slice;
  const Context& context;
  const KernelSettings& settings;

  Extent work_tiles() const { return chain.batches() * tiling.row_tiles(chain) * tiling.slices; }
  /// Returns the batch, the tile of rows among `row_tiles` and the slice that a unit of work has.
  std::vector<Expr> digits_of(const Expr& unit, const Extent& row_tiles) const;
};

/// A block's unit of work: one split-K slice of the keys for one tile of rows.
class WorkTile {
 public:
  WorkTile(Emitter& emitter, const ChainKernel& kernel, const Expr& batch, Expr row_tile, Expr slice);

  /// Returns the first key of the nth tile of keys.
  Expr first_key(const Expr& n) const;
  /// Returns the batch of the nth tile of keys, with its layer. `batch` has the first layer.
  Expr batch_of(const Expr& n) const;
  /// Whether all keys of a tile count for `rows` rows from `from_row` on, so that it needs no mask.
  Expr is_full(const Expr& first_key, const Expr& from_row, std::int64_t rows) const;

  Expr batch, first_row, slice;
  /// There is at least one tile of keys. If none is live, `has_keys` is false, and that one counts for nothing.
  Expr tiles, has_keys;
  /// Under a mask that reads data, many work tiles may have no keys, and they skip even that one.
  Expr is_live;

 private:
  Emitter& emitter_;
  const ChainKernel& kernel_;
  Expr row_tile_;
  LiveTiles live_;
  Expr begin_;
};

/// Returns a block's work tile, where each has one.
WorkTile work_tile_of_block(Emitter& emitter, const ChainKernel& kernel);

}  // namespace tc::map
