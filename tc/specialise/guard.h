#pragma once

#include <string_view>
#include <vector>

#include "tc/poly/solver.h"
#include "tc/program/extent.h"

namespace tc::specialise {

/// Decisions are made at the parameters' likely values. A guard collects the conditions under which they hold at other
/// values too. Where a condition fails at the likely values, it throws `MustBeFixed` with the given reason.
class Guard {
 public:
  explicit Guard(poly::Solver& solver) : solver_(solver) {}

  /// `condition` has no variables.
  void assume(const Expr& condition, std::string_view reason = kUnproven);
  /// Returns the likely value of such a condition, and assumes that it always has it.
  bool decide(const Expr& condition);
  void assume_equal(const Extent& a, const Extent& b);
  void assume_within(const Extent& value, Interval allowed, std::string_view reason = kUnproven);

  /// As `Solver::exists`.
  Expr exists(const Expr& condition, std::span<const Expr> kept = {});
  /// These assume that the condition holds at no values of its variables, and at some.
  void assume_never(const Expr& condition) { assume(exists(condition), false, condition); }
  void assume_somewhere(const Expr& condition) { assume(exists(condition), true, condition); }

  std::vector<Expr> conditions;

 private:
  static constexpr std::string_view kUnproven = "no formula gives the ranges at other values";

  void assume(const Expr& condition, bool truth, const Expr& culprit, std::string_view reason = kUnproven);

  poly::Solver& solver_;
};

}  // namespace tc::specialise
