#pragma once

#include "tc/map/pipe.h"
#include "tc/map/slab_writer.h"

// The `contraction` mapper on the tensor cores of sm_90. Blocks are persistent, and take tiles in turn.
namespace tc::map {

/// A product whose operands all have a route, with what does not depend on its tiling.
struct PipedProduct {
  /// The rows are the side that lies across warpgroups, which need not be the one that `as_product` chose.
  Product product;
  bool swapped = false, packed_eagerly = false;
  /// The plan's, and those that `packing` writes.
  Tensors tensors;
  std::vector<Group> packing;
  std::vector<Route> routes;
  /// When the steps are not split.
  Exits exits;
  /// The instructions of the pointwise definitions for one result, and the bytes that it reads or writes.
  double outer_work = 0, outer_bytes = 0;
  /// The instructions of the transforms for one row and step.
  double transform_work = 0;
  /// What the operands take of device memory.
  std::vector<double> operand_bytes;

  int element_bytes() const { return size_of(product.factor_type()); }
  bool has_copies() const;
};

/// Either side as the rows; and each with all that is not a box packed, where that makes a difference.
std::vector<PipedProduct> piped_forms(const Group& group, const Context& context, std::optional<bool> eagerly);

struct WarpgroupTiling {
  /// A tile's rows go to so many warpgroups, each of which has so many products of 64 rows.
  std::int64_t warpgroups = 2, slabs = 1;
  std::int64_t columns = 256, steps = 64, depth = 4;
  /// Blocks that have neighbouring rows, and share the loads of their columns.
  std::int64_t cluster = 1;
  /// Tiles run down so many rows of clusters, and then across, so that those in progress share operands in the cache.
  std::int64_t band = 1;
  std::int64_t parts = 1;
  /// Two warpgroups take whole tiles in turn, so that one multiplies while the other writes.
  bool ping_pong = false;

  bool operator==(const WarpgroupTiling&) const = default;

  std::int64_t rows() const { return warpgroups * slabs * kWarpgroupRows; }
  Crew crew(const PipedProduct& piped) const { return {ping_pong ? 2 : warpgroups, piped.has_copies()}; }
  PipeShape pipe() const { return {{rows(), columns}, steps, depth, warpgroups, cluster}; }
  /// The tiles of a cluster along each side.
  std::array<std::int64_t, 2> counts(const Product& product) const {
    return {ceil_div(product.extent(0), rows() * cluster), ceil_div(product.extent(1), columns)};
  }
  /// Of one part.
  std::int64_t chunks(const Product& product) const {
    return ceil_div(ceil_div(extent_of(product.step), steps), parts);
  }
  /// A job is one part of one cluster's tile.
  double jobs(const Product& product) const;
  std::int64_t clusters(const Product& product, const Target& target) const;
  std::int64_t shared_bytes(const PipedProduct& piped) const;
  /// A thread's accumulators and fragments.
  std::int64_t held_registers(const PipedProduct& piped) const;
};

/// Of the kernel alone.
double microseconds(const PipedProduct& piped, const WarpgroupTiling& tiling, const Target& target);

/// `group` is what the kernel computes, and `exits` its stage in terms of the product's loops and of `part`.
kernel::Kernel emit_warpgroup_product(std::string name, const PipedProduct& piped, const WarpgroupTiling& tiling,
                                      const Group& group, const Exits& exits, const Expr& part, const Context& context,
                                      const KernelSettings& settings);

}  // namespace tc::map
