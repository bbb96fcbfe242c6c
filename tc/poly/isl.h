#pragma once

#include <isl/cpp.h>

#include <array>
#include <span>
#include <vector>

#include "tc/program/expr.h"

// Between expressions and isl. Only this folder's sources include it.
namespace tc::poly {

/// The calling thread's context. No isl object outlives the call that made it.
isl::ctx context();

/// Takes the result of a function of the C interface, and throws its error if there is none.
template <class Pointer>
auto owned(Pointer* pointer) {
  if (pointer == nullptr) isl::exception::throw_last_error(context());
  return isl::manage(pointer);
}

/// Calls a function of the C interface that takes over its operands. They are handed over only when all are made,
/// since making one may throw.
template <class Function, class... Operands>
auto result_of(Function* function, Operands... operands) {
  const auto handed_over = [](auto& operand) {
    if constexpr (requires { operand.release(); }) {
      return operand.release();
    } else {
      return operand;
    }
  };
  return owned(function(handed_over(operands)...));
}

/// The part of `set` in which that dimension lies from `low` to `high`, both included.
isl::set bounded(const isl::set& set, unsigned dimension, const isl::val& low, const isl::val& high);

/// Throws `isl::exception_quota` for what is not an integer of 64 bits.
std::int64_t to_integer(const isl::val& value);

/// Turns affine expressions into isl objects whose domain has one dimension for each variable.
class Translator {
 public:
  explicit Translator(std::vector<Expr> variables);

  /// The variables' ranges, and those extents whose parameters are among them. The functions below are right inside it,
  /// and may say anything outside.
  const isl::set& box() const { return box_; }

  /// A bool counts as 0 or 1.
  isl::pw_aff value(const Expr& expr);

  /// The points at which `condition` has the value `truth`.
  isl::set points_where(const Expr& condition, bool truth = true);

  /// { point -> [values] : point in box }. What is not affine may have any value.
  isl::map image(std::span<const Expr> values);

 private:
  isl::pw_aff constant(std::int64_t value) const;
  isl::pw_aff translate_value(const Expr& expr);
  isl::pw_aff divide(const Expr& expr);
  isl::pw_aff choose(const Expr& condition, const isl::pw_aff& if_true, const isl::pw_aff& if_false);
  isl::set translate_condition(const Expr& condition, bool truth);

  std::vector<Expr> variables_;
  isl::set universe_;
  isl::set box_;
  ExprMap<isl::pw_aff> values_;
  std::array<ExprMap<isl::set>, 2> conditions_;
};

/// An expression that equals `function`, rounded down, on its domain. `arguments` stand for the domain's dimensions.
Expr to_expr(const isl::pw_aff& function, std::span<const Expr> arguments);

/// The condition under which `arguments` are a point of the set.
Expr to_expr(const isl::set& set, std::span<const Expr> arguments);

/// The distinct variables of the expressions, after those of `first`.
std::vector<Expr> axes_of(std::span<const Expr> exprs, std::vector<Expr> first = {});

/// The parameters of the expressions and of their axes' extents. A product or quotient of parameters counts as one
/// more.
std::vector<Expr> parameters_of(std::span<const Expr> exprs);

/// What isl needs a dimension for: `axes_of`, and then their and the expressions' parameters.
std::vector<Expr> variables_of(std::span<const Expr> exprs, std::vector<Expr> first = {});

}  // namespace tc::poly
