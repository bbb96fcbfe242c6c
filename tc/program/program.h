#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tc/base/layout.h"
#include "tc/program/expr.h"
#include "tc/program/extent.h"
#include "tc/program/geometry.h"

namespace tc {

enum class Role : std::uint8_t { Input, Output, Temporary };

struct Tensor {
  std::string name;  ///< The user's; not unique once calls are inlined.
  Role role = Role::Temporary;
  /// At the parameters' likely values. Whatever has to be right at all values asks `geometry`.
  Layout layout;
  /// The subscripts by which the source names element 0. Only for people: accesses are already shifted.
  std::vector<std::int64_t> origin;
  /// The shape in terms of the def's sizes, as in `H - KH + 1`. The likely values are those of `layout`. At other sizes
  /// another read may set the limit. It is empty for a tensor that the plan adds.
  std::vector<Extent> sizes;
  /// A floating scalar that travels with the launch.
  bool by_value = false;
  /// For an accumulator, the reducer whose identity is its start if the caller gives none; else `None`.
  ReduceOp accumulator = ReduceOp::None;
  /// Whether it is an input that statements write.
  bool inout = false;
  /// Only in a plan: the tensor whose memory this one is another view of. It is an accumulator's start, or an inout's
  /// last values.
  int alias_of = -1;

  /// Nothing if `layout` says it all.
  std::optional<Geometry> parametric;

  Geometry geometry() const { return parametric ? *parametric : Geometry::of(layout); }
  Extent size(std::size_t d) const { return parametric ? parametric->shape[d] : layout.shape[d]; }
  Extent stride(std::size_t d) const { return parametric ? parametric->strides[d] : layout.strides[d]; }
  /// Sets the shape and strides of `layout` too.
  void set_geometry(Geometry geometry);

  /// Whether the caller sees what is written to it.
  bool is_result() const { return role == Role::Output || inout; }
};

/// A row-major tensor.
Tensor make_temporary(std::string name, Type type, std::vector<Extent> shape);

/// The ids of loops' indices start here, above those of a statement's axes.
constexpr int kFirstLoopIndex = 1 << 20;

/// A sequential loop. Its index counts upwards from 0, whichever way the source's does.
struct Loop {
  /// An axis over all the values that any run of the loop has. No other loop has its id.
  Expr index;
  /// Within that axis wherever `begin < end`, and affine in the indices of the loops around it.
  Expr begin, end;
  /// Only for people: the source's line, its value for 0, and its step.
  std::string text;
  std::int64_t origin = 0, step = 1;

  /// Whether every run has all of the axis.
  bool is_rectangular() const;
  /// The condition under which the index is one of this run's. It is not simplified.
  Expr has_index() const;
};

/// `target(subscripts) reducer value`, at every point of the box of `axes` where `condition` holds. All reads come
/// before all writes.
struct Statement {
  /// Made by `make_axis`, so each starts at 0; ids are distinct within the statement.
  std::vector<Expr> axes;
  /// The value by which the source knows point 0 of each axis. Only for people.
  std::vector<std::int64_t> origin;
  int target = 0;
  std::vector<Expr> subscripts;
  /// Bit d is set if subscript d needs a check at run time.
  std::uint32_t checked = 0;
  ReduceOp reducer = ReduceOp::None;
  /// Whether the whole target first becomes the reducer's identity (0 under `None`), or keeps its values.
  /// The reads in `value` see the target as it was before, either way.
  bool resets = false;
  /// Under `None`, of the target's type. Else of the type in which the reduction is done, never a narrow float:
  /// the start is cast to it, and the result is cast back once.
  Expr value;
  /// The statement as the source has it, on one line and without comments.
  std::string text;
  /// Only in a plan: whether it writes some elements of an inout where they are, and reads of it only its own element.
  bool in_place = false;
  /// It guards the subscripts and the value.
  Expr condition = make_bool(true);
  /// The loops around it, outermost first, whose indices it may use. The statements of one loop are consecutive.
  std::vector<Loop> loops;
  /// A selection reduces its last axis. These are the axis that counts its places, or null, and what it gives for
  /// point 0 of the last axis.
  Expr place;
  Extent first_index;

  /// What a point evaluates.
  std::vector<Expr> roots() const;
  /// The indices of the loops, and then the axes.
  std::vector<Expr> all_axes() const;
};

/// A def at concrete shapes, with calls inlined and `where` names pasted in.
///
/// Sizes and integer scalars have become constants or parameters. Affine subscripts and conditions are of type `Index`;
/// any other subscript is a cast to `Index`. An access whose bit in `checked` is clear is proven in bounds wherever its
/// guards hold. The first statement that writes a tensor resets it, and is in no loop that reads it earlier, unless the
/// tensor is an accumulator or an inout.
struct Program {
  std::string name;
  /// The inputs in the signature's order (integer scalars too, though nothing reads them), the outputs likewise,
  /// and then the temporaries.
  std::vector<Tensor> tensors;
  std::vector<Statement> statements;
  /// A `Parameter` expression has its position here as its id, and stands for the value over the divisor.
  std::vector<Parameter> parameters;
  /// What the proofs assume of the parameters, beyond their intervals and divisors.
  std::vector<Expr> guard;
};

/// Splits statements that are in the same `depth` loops into those that are in no other, and the bodies of further
/// loops.
std::vector<std::span<const Statement>> split_at_loops(std::span<const Statement> statements, std::size_t depth);

/// Each tensor's and each index's range, as the source counts them.
std::string describe_ranges(const Program& program);

}  // namespace tc
