#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tc/poly/time_budget.h"
#include "tc/program/expr.h"

namespace tc::poly {

/// A read or a write, at the points where an affine condition holds. A subscript that is not affine may be anything.
struct Access {
  int tensor = 0;
  std::vector<Expr> subscripts;
  Expr condition;
  bool writes = false;
};

/// Two iterations access one element of the tensor, and one of them writes it.
struct Dependence {
  int tensor = 0;
  /// From the earlier iteration to the later, as isl prints it. It is empty if isl had no time to tell.
  std::string relation;
};

/// A dependence between different values of `index`, at the same values of the `outer` indices.
std::optional<Dependence> carried_dependence(std::span<const Access> accesses, const Expr& index,
                                             std::span<const Expr> outer, TimeBudget& budget);

/// Iterations with the same sum of `coefficients` times their indices are independent, and lower sums come first.
struct Wavefront {
  std::vector<std::int64_t> coefficients;
  /// The dependences, and the schedule that isl found for them.
  std::string description;
};

/// Has isl's scheduler skew nested loops into a permutable band. Returns nothing if it finds none.
std::optional<Wavefront> find_wavefront(std::span<const Access> accesses, std::span<const Expr> indices,
                                        TimeBudget& budget);

}  // namespace tc::poly
