#pragma once

#include "tc/map/product/operand_stages.h"
#include "tc/map/product/product.h"
#include "tc/map/sm90/tma_tile.h"

namespace tc::map {

/// A route is how an operand reaches shared memory without passing through registers: by TMA, or else as vectors of
/// `lanes` elements that the threads of a warpgroup copy by `cp.async`.
struct Route {
  std::optional<TmaTile> tma_tile;
  std::int64_t lanes = 0;

  bool exists() const { return tma_tile || lanes > 0; }
};

Route route_of(const Operand& operand, const Product& product, const Tensors& tensors);

struct PipelineShape {
  /// A K tile has `tile[0]` of M, `tile[1]` of N and `tile_k` of K. The pipeline has `depth` stages.
  std::array<std::int64_t, 2> tile{};
  std::int64_t tile_k = 0, depth = 0;
  /// This many warpgroups of a block read each K tile.
  std::int64_t readers = 1;
  /// The blocks of a cluster have the same range of N, and each multicasts a part of its TMA tiles to all.
  std::int64_t cluster = 1;

  StageLayout stage_layout(const Operand& operand) const;
  std::int64_t k_tile_bytes(const Operand& operand) const;
  /// Returns the bytes of one pipeline stage, which has a K tile of each operand, or of each on one side.
  std::int64_t stage_bytes(const Product& product, std::optional<int> side = {}) const;
};

/// A K tile starts at these coordinates of the product.
struct KTileOrigin {
  Expr batch;
  std::array<Expr, 2> sides;
  Expr k;
};

/// The operand stream of sm_90 is a pipeline of swizzled K tiles that the producer fills and the consumers read. Each
/// stage has a `full` and an `empty` mbarrier. K tiles are numbered from 0 over the block's whole life. What lies
/// outside the product is 0.
class Pipeline {
 public:
  /// Carries the product's operands of one side, or of both if that is not given. Each must have a route.
  Pipeline(Emitter& emitter, const Product& product, const PipelineShape& shape, const Tensors& tensors,
           std::optional<int> side = {});

  /// The stages of `owner` as the second product of a chain sees them, whose B operands are those of the first at the
  /// positions `originals`. Nothing fills it but through the owner.
  Pipeline(const Pipeline& owner, const Product& product, const PipelineShape& shape,
           const std::map<std::size_t, std::size_t>& originals);

  /// Returns whether the whole warpgroup has to fill the pipeline, and not just one thread.
  bool has_copies() const;
  const PipelineShape& shape() const { return shape_; }

  // The producer calls these. `leader` holds in one of its threads.

  /// Loads the subscripts that are the same for all K tiles of an output tile.
  void prepare(const KTileOrigin& origin);
  void fill(const Expr& k_tile, const KTileOrigin& origin, const Expr& leader);

  // The consumers call these.

  void await(const Expr& k_tile);
  void release(const Expr& k_tile);
  /// Returns the `wgmma` operand that starts in a K tile at `k`, and at `position`, a multiple of 64, along its side.
  kernel::SharedMatrix matrix(std::size_t operand, const Expr& k_tile, const Expr& position, std::int64_t k) const;
  /// Returns a read of one element of an operand's K tile.
  Expr element(std::size_t operand, const Expr& k_tile, const Expr& position, const Expr& k) const;
  /// As in `OperandStages`.
  std::vector<Expr> load_fragments(std::size_t operand, const Expr& k_tile, const Expr& position, std::int64_t k) const;

 private:
  struct Loader {
    OperandStages stages;
    Route route;
    int map = 0;

    const Operand& operand() const { return stages.operand(); }
    int buffer() const { return stages.array().buffer; }
  };

  const Loader& loader_of(std::size_t operand) const;
  std::int64_t multicast_blocks(const Loader& loader) const { return loader.operand().side == 1 ? shape_.cluster : 1; }
  void load_tma_tiles(const Loader& loader, const Expr& k_tile, const KTileOrigin& origin);
  std::vector<OperandStages::Copy> copies(const Loader& loader, const Expr& k_tile, const KTileOrigin& origin) const;
  Point corner_of(const Loader& loader, const KTileOrigin& origin) const;
  Expr fails_at(const Loader& loader, const Point& point);
  void store_nans(const Loader& loader, const Expr& index, std::int64_t lanes, const Expr& predicate);
  void copy_vectors(const Expr& k_tile, const KTileOrigin& origin);
  void load_all_tma_tiles(const Expr& k_tile, const KTileOrigin& origin);

  Emitter& emitter_;
  kernel::Builder& builder_;
  const Product& product_;
  const Tensors& tensors_;
  PipelineShape shape_;
  std::vector<Loader> loaders_;
  std::int64_t tma_tile_bytes_ = 0;
  int full_ = 0, empty_ = 0;
};

}  // namespace tc::map
