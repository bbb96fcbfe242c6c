#pragma once

#include <cstdint>
#include <set>
#include <span>

#include "tc/base/error.h"
#include "tc/program/expr.h"

namespace tc {

/// Whether the expression varies with the parameters, and with nothing else.
inline bool is_parametric(const Expr& expr) { return expr->has_parameters && expr->newest < 0 && !expr->has_reads; }

/// To the kernels of a loop that the host runs, its index is a parameter, whose id is this or above. It may be in no
/// extent, so `highest` and `lowest` never give it.
constexpr int kFirstLaunchIndex = 1 << 20;
bool has_launch_index(const Expr& expr);

/// The value of an `Index` or bool expression that has no variables. `values` has one for each parameter, or is empty
/// for their likely values.
std::int64_t value_of(const Expr& expr, std::span<const std::int64_t> values = {});

/// The expression with each parameter at its likely value, for an estimate. Axes stay as they are.
Expr at_likely_values(const Expr& expr);

/// Bounds on an `Index` expression over all values of its variables, in terms of the parameters.
Expr highest(const Expr& expr);
Expr lowest(const Expr& expr);

/// Whether an `Index` expression can be shown to be below 0 by the extents of its axes.
bool stays_negative(const Expr& expr);

/// Says that a def cannot be compiled unless these parameters are fixed. The message tells why.
class MustBeFixed : public Error {
 public:
  /// They are those of `culprit`.
  MustBeFixed(const Expr& culprit, const std::string& reason);
  MustBeFixed(std::set<int> culprits, const std::string& reason) : Error(reason), parameters(std::move(culprits)) {}

  std::set<int> parameters;
};

}  // namespace tc
