#pragma once

#include <array>
#include <cmath>

#include "tc/map/product/mma_atom.h"

// The `contraction` mapper sees a group as a batched GEMM, C(batch, M, N) = sum over K of A(batch, M, K) * B(batch, N,
// K), whatever its axes and operators are. M and N are the two *sides*, numbered 0 and 1.
namespace tc::map {

/// How a loop goes through the elements of a read, where one element serves several of its values: `per_element` is 2
/// where a byte holds two 4-bit numbers. Each `kPeriod` values of the loop have elements of their own, in any order.
struct Subdivision {
  static constexpr std::int64_t kPeriod = 64;

  std::int64_t per_element = 1;
  /// If that is above 1, the number of the element in terms of the loop.
  Expr loop, element;

  Expr element_at(const Expr& value) const {
    return per_element == 1 ? value : Rewriter(ExprMap<Expr>{{loop, value}})(element);
  }
};

/// An operand is a largest subexpression of a term that depends on M but not on N, or on N but not on M. It is computed
/// once for each element of its tile, so whatever it does to what it reads (a cast, a guard, a gather) stays out of the
/// inner loop.
struct Operand {
  /// The side is 0 if the operand depends on M, and 1 if it depends on N.
  int side = 0;
  Expr value;
  /// The terms read this in place of the value.
  Expr placeholder;
  /// A K-major operand is contiguous in memory along K, and not along its side.
  bool k_major = false;
  /// Neighbours in the memory of a K-major operand are this far apart along K.
  std::int64_t k_pitch = 1;
  /// These are set if the value is `guard ? read : 0` or just a read, and are null otherwise.
  Expr read, guard;
  /// If this is not null, it is the whole operand, and `value` is only one of its reads, which is staged as it is.
  Expr transform;
  Subdivision along_k, along_side;

  /// A plain operand is a read, perhaps guarded, with affine subscripts that need no check.
  bool is_plain() const { return read && read->checked == 0 && std::ranges::all_of(read->operands, is_affine); }
  /// Sets the value, and with it `read` and `guard`.
  void set_value(Expr expr);
};

/// A product is a group's stage in terms of the four loops batch, M, N and K, each of which stands for a set of its
/// axes.
struct Product {
  Expr batch, k;
  /// These are the loops M and N. N has the last axis of the result.
  std::array<Expr, 2> sides;
  std::vector<Operand> operands;
  /// The terms of this stage read placeholders in place of the operands.
  Stage stage;
  /// The same with the operands in the terms. It is empty in a chain.
  Stage written;
  /// Zeros may pad K if every term is the product of two operands and is summed.
  bool pads_with_zeros = false;
  TileOperation operation = TileOperation::Registers;
  Group group;

  /// These three are for tensor cores. If `run` is not 0, those add at most so many terms, from a multiple of that on.
  /// Such a partial sum is then *promoted*: for each reduction, `promotions` has what it adds, in terms of
  /// `partial_sum()`. That is where scales along K are applied.
  MmaAtom atom;
  std::int64_t run = 0;
  std::vector<Expr> promotions;

  /// The loops stand for these axes, of which the last runs fastest.
  std::vector<Expr> batch_axes, k_axes;
  std::array<std::vector<Expr>, 2> side_axes;

  Extent extent(int side) const { return extent_of(sides[side]); }
  /// An operand is contiguous along its inner loop, and the outer loop is its other one.
  const Expr& inner_loop(const Operand& operand) const { return operand.k_major ? k : sides[operand.side]; }
  const Expr& outer_loop(const Operand& operand) const { return operand.k_major ? sides[operand.side] : k; }
  Expr partial_sum() const { return make_read(kFirstAlias - 1, atom.sum(), {}); }
  /// Returns the reductions, in the types in which they are accumulated.
  std::vector<Definition> accumulated() const;
  /// A warp multiplies so much of K at a time.
  std::int64_t instruction_k() const {
    return operation == TileOperation::Registers ? 1 : atom.left == Type::Float ? 2 * atom.k() : atom.k();
  }
  bool has_transforms() const {
    return std::ranges::any_of(operands, [](const Operand& operand) { return static_cast<bool>(operand.transform); });
  }
  /// Guards the plain operands by the bounds of their tensors. A copy needs that if its read was proven in bounds only
  /// under a guard that has stayed behind in the term, or has become a mask.
  void bound_reads(const Tensors& tensors);
  /// Returns the positions in `operands` of the factors of a sum on tensor cores: A, which has M, and B, which has N.
  std::array<std::size_t, 2> factors_of(std::size_t reduction) const;
  /// `coordinates` gives each axis in terms of its loop, and `positions` each loop in terms of its axes.
  ExprMap<Expr> coordinates() const;
  ExprMap<Expr> positions() const;
};

/// The mask of a product, if some of its K tiles could be dead.
struct ProductMask {
  explicit ProductMask(const Product& product);

  /// Null if there is none.
  Expr condition;
  /// The likely number of steps along K that it leaves a result.
  double steps;

  /// The mean number of K tiles for a tile of results.
  double k_tiles(std::int64_t tile_k) const {
    return condition ? steps / real(tile_k) + 1 : std::ceil(steps / real(tile_k));
  }
};

/// Returns nothing unless the group is one stage of reductions whose reads each lack M or lack N. K follows `order`, a
/// permutation of the reduced axes, if that is given. With `or_one_row`, a matrix times a vector is a product too,
/// whose M has no axes.
std::optional<Product> as_product(const Group& group, const Tensors& tensors, std::span<const Expr> order = {},
                                  bool or_one_row = false);

/// Completes a product whose stage is already in terms of its loops, by finding its operands.
std::optional<Product> with_operands_found(Product product, const Tensors& tensors);

/// Returns whether `lanes` elements from a multiple of `lanes` along `loop` are an aligned vector with one predicate.
bool makes_vector(const Expr& access, const Expr& guard, const Expr& loop, std::int64_t lanes, const Tensors& tensors);

/// Returns the lanes of the widest vector of an operand's read that has at least `least_bytes`, or 0.
std::int64_t widest_vector(const Operand& operand, const Product& product, int least_bytes, const Tensors& tensors);

/// Returns how many neighbouring elements of an operand one `cp.async` can move, or 0 if it needs loads and stores.
std::int64_t copy_lanes(const Operand& operand, const Product& product, const Context& context);

/// Returns whether four neighbours along N of what the group stores make an aligned vector.
bool stores_vectors(const Product& product, const Tensors& tensors);

}  // namespace tc::map
