#pragma once

#include "tc/group/group.h"

// Questions about expressions that the planner and the mappers share.
namespace tc {

/// What a reducer comes to on values of a type: bools have no arithmetic, so their sum is their maximum.
ReduceOp reducer_on(Type type, ReduceOp reducer);
/// `a` and `b` combined by a reducer.
Expr combine(ReduceOp reducer, const Expr& a, const Expr& b);
/// A running result with one more term. A product and a sum are fused.
Expr with_term(ReduceOp reducer, const Expr& running, const Expr& term);
Expr identity_for(ReduceOp reducer, Type type);

/// Whether `part` occurs in `expr`.
bool mentions(const Expr& expr, const Expr& part);
bool mentions_any(const Expr& expr, std::span<const Expr> parts);

/// Whether some read in it is checked at run time.
bool has_checks(const Expr& expr);
/// The condition under which the subscripts name an element of the tensor.
Expr in_bounds(std::span<const Expr> subscripts, const Tensor& tensor);
/// The condition under which an access fails its check.
Expr out_of_bounds(const Expr& access, const Tensors& tensors);
/// What a read gives, which is `value` unless it is of a floating type and fails its check.
Expr nan_if_failed(const Expr& read, const Expr& value, const Tensors& tensors);

Expr without_casts(Expr expr);

/// About how many instructions it takes to evaluate `expr` once, apart from its reads and their affine subscripts.
double instructions_in(const Expr& expr);
/// The same for one point of a definition, with what it takes to combine a term.
double instructions_for(const Definition& definition);
/// The same for one node.
double instructions_of(const Expr& node);
/// The same on a CPU, for a vector: as one where there is such a form, and else for all its lanes.
double vector_instructions(const Expr& node, double lanes);
int nodes_in(const Expr& expr);

/// `expr` with each read of the pointwise definition `producer` replaced by its value there.
Expr inline_reads(const Expr& expr, const Definition& producer);

/// One loop over all of `axes`, the last running fastest. Their values in terms of it are added to `coordinates`.
Expr merge_axes(std::span<const Expr> axes, int id, std::string name, ExprMap<Expr>& coordinates);

/// How many iterations a run of the loop has, on average.
double likely_trips(const Loop& loop);

/// How far `index` moves, on average, when `axis` grows by one. `kScattered` if it depends on it but is not affine.
double slope_of(const Expr& index, const Expr& axis);
constexpr double kScattered = 1e6;

}  // namespace tc
