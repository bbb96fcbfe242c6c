#pragma once

#include <functional>

#include "tc/group/mask.h"
#include "tc/map/product/product.h"

namespace tc::map {

struct TiledLoop {
  Expr loop;
  std::int64_t size = 1;
};

/// The tiles of a reduced loop that are not dead, in rising order.
struct LiveTiles {
  Expr count;
  /// Gives the number of the nth, or any number if there is none.
  std::function<Expr(const Expr&)> nth;
};

/// Tells which tiles of a product a mask leaves *dead*, and which are *full*, so that they need no test.
///
/// What the mask reads is known by its least and greatest value in each tile, which earlier kernels find. The live
/// tiles of the reduced loop follow from symbolic bounds, unless that data varies along it too. Those kernels then list
/// them, as in FlexAttention's block mask.
class TileMask {
 public:
  /// `loops` are the parallel ones, and last the reduced one. The product has so many `terms`.
  TileMask(const Expr& mask, std::vector<TiledLoop> loops, double terms, Tensors& tensors);

  const std::vector<Group>& preparation() const { return preparation_; }

  /// A line for `tensorc explain`.
  std::string describe(const Tensors& tensors) const;

  /// `tiles` has a number for each parallel loop.
  LiveTiles live_tiles(Emitter& emitter, std::span<const Expr> tiles) const;
  /// Whether the mask holds in these ranges, which lie in `tiles`. That has a number for each loop.
  Expr is_full(Emitter& emitter, std::span<const Expr> tiles, std::vector<LoopRange> ranges) const;

 private:
  Expr with_data_bounded(const Expr& node, ExprMap<Expr>& done, Tensors& tensors);
  Expr bounded(const Expr& data, Tensors& tensors);
  void list_live_tiles(Tensors& tensors);
  Point point_of(std::span<const Expr> tiles) const;

  Expr written_;
  std::vector<TiledLoop> loops_;
  double terms_;
  /// For each loop, an axis that counts its tiles, and how many tiles in a row the mask does not tell apart.
  std::vector<Expr> axes_;
  std::vector<std::int64_t> alike_;
  /// The mask in terms of those axes, of the loops whose tiles have several points, and of the data of `box_`.
  Expr mask_;
  Box box_;
  int variables_ = 0;
  /// The least and greatest values of the data.
  std::vector<Expr> bounds_;
  /// Null unless the live tiles are listed. The list's last subscript is the place in it.
  Expr count_, list_;
  std::vector<Group> preparation_;
};

/// `tile` has the sizes along M, N and K.
TileMask tile_mask_of(const Product& product, const Expr& mask, std::array<std::int64_t, 3> tile, Tensors& tensors);

}  // namespace tc::map
