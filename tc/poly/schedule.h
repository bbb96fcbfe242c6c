#pragma once

#include <span>
#include <string>
#include <vector>

#include "tc/poly/time_budget.h"
#include "tc/program/expr.h"

namespace tc::poly {

/// Work over a box of points, as isl sees it. Nests that have an axis in common name it by the same variable.
struct Nest {
  std::string name;
  std::vector<Expr> axes;
  /// `Read` expressions, standing for the elements written. Axes that a write does not depend on are reduced.
  std::vector<Expr> writes;
  /// Guards are ignored, and a subscript that is not affine may be anything.
  std::vector<Expr> reads;
};

/// Whether every flow dependence from `producer` to `consumer` joins points that agree on each of the axes `shared`.
/// False too where isl has no time left to tell.
bool dependences_stay_within(const Nest& producer, const Nest& consumer, std::span<const Expr> shared,
                             TimeBudget& budget);

/// A nest's loops, outermost first: a permutation of its axes, with those that carry no dependence in front.
struct Band {
  std::vector<Expr> loops;
  /// How many of the first loops carry no dependence.
  int parallel = 0;
};

/// Orders a nest's loops with isl's scheduler. A reduction's steps depend on each other, and points that write
/// neighbouring elements are kept close, so the last parallel loop runs along the last dimension of the first write.
/// Reduced loops keep their order. Where isl finds no permutation, or the nest is too large to ask, the parallel loops
/// come in the order of the dimensions that they write.
Band schedule(const Nest& nest);

/// isl's schedule tree for nests that run in sequence inside the loops `shared`, each as its band has it.
std::string describe_schedule(std::span<const Nest> nests, std::span<const Band> bands, std::span<const Expr> shared);

}  // namespace tc::poly
