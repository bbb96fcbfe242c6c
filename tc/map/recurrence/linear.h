#pragma once

#include <functional>

#include "tc/map/recurrence/recurrence.h"

namespace tc::map {

/// A factor, where `present` holds. Elsewhere its term is left out, whatever the state, as by a `?:`.
struct Coefficient {
  Expr value, present = make_bool(false);

  bool operator==(const Coefficient&) const = default;
};

/// Some steps of a linear recurrence. Row i has a coefficient for each old state, and then a constant; their sum is the
/// new state i.
using LinearMap = std::vector<std::vector<Coefficient>>;

/// The map with `change` applied to what is not constant in it. That gets the row too.
LinearMap transformed(LinearMap map, const std::function<Expr(const Expr&, std::size_t)>& change);
LinearMap chosen(const Expr& condition, LinearMap if_true, const LinearMap& if_false);

/// A recurrence whose steps are linear in its states, each over `+` and `*`, or over a maximum or a minimum and `+`.
/// The maps of consecutive steps compose, which makes it a scan.
struct LinearRecurrence {
  enum class Semiring : std::uint8_t { Sum, Max, Min, Fmax, Fmin };

  struct Row {
    std::size_t state = 0;
    Semiring semiring = Semiring::Sum;
    /// The type in which maps carry it.
    Type type = Type::Float;
  };

  /// For the states whose old values an iteration needs.
  std::vector<Row> rows;
  /// One iteration.
  LinearMap step;

  LinearMap identity() const;
  /// The map of a run of steps, with one more. The constants are what the steps in order make of states of 0.
  LinearMap extended(const std::optional<LinearMap>& run, const LinearMap& next) const;
  LinearMap composed(const LinearMap& earlier, const LinearMap& later) const;
  std::vector<Expr> applied(const LinearMap& map, std::span<const Expr> states) const;
  /// About how many values it takes to hold a map of many steps.
  double values_in_map() const;
};

std::optional<LinearRecurrence> as_linear(const Recurrence& recurrence);

}  // namespace tc::map
