#include "tc/program/parameters.h"

#include "tc/base/arithmetic.h"
#include "tc/program/linear.h"
#include "tc/program/simplify.h"

namespace tc {
namespace {

Expr bound_of(const Expr& expr, bool upper);

Expr bound_of_atom(const Expr& atom, bool upper) {
  if (has_launch_index(atom) && atom->newest < 0) return make_index(upper ? atom->range.high : atom->range.low);
  if (is_parametric(atom)) return atom;
  const bool has_factor = atom->operands.size() == 2 && atom[1]->newest < 0 && !atom[1]->has_reads &&
                          atom[1]->range.low > 0 && !has_launch_index(atom[1]);
  if (atom->has_parameters && !atom->has_reads) {
    if (atom->op == Op::Variable && upper) return atom->extent - 1;
    if (atom->op == Op::Modulo && has_factor && upper) return atom[1] - 1;
    if ((atom->op == Op::Multiply || atom->op == Op::Divide) && has_factor)
      return simplified(atom->op, {bound_of(atom[0], upper), atom[1]});
    // Either operand is a bound, and one that has parameters is the likelier to cancel.
    if (atom->op == (upper ? Op::Min : Op::Max))
      return bound_of(atom[is_parametric(atom[1]) || !atom[0]->has_parameters ? 1 : 0], upper);
  }
  return make_index(upper ? atom->range.high : atom->range.low);
}

Expr bound_of(const Expr& expr, bool upper) {
  if (!expr->has_parameters || !expr->range.bounded()) return make_index(upper ? expr->range.high : expr->range.low);
  const Linear sum = Linear::of(expr);
  Linear bound{{}, sum.constant};
  for (const auto& [atom, coefficient] : sum.terms)
    bound.add(bound_of_atom(atom, upper == (coefficient > 0)), coefficient);
  return bound.to_expr();
}

/// Takes one rounding or choice at a time out of the sum, in a way that cannot lower it.
bool stays_negative(const Linear& sum, int depth) {
  if (sum.range().high < 0) return true;
  if (depth == 0) return false;
  for (const auto& [atom, coefficient] : sum.terms) {
    const auto with = [&, &atom = atom, coefficient = coefficient](const Expr& other, std::int64_t factor) {
      Linear relaxed = sum;
      relaxed.add(atom, -coefficient);
      relaxed.add(other, factor);
      return stays_negative(relaxed, depth - 1);
    };
    if (atom->op == (coefficient > 0 ? Op::Min : Op::Max) && (with(atom[0], coefficient) || with(atom[1], coefficient)))
      return true;
    const std::int64_t divisor = atom->op == Op::Divide ? integer_value(atom[1]).value_or(0) : 0;
    if (divisor > 0 && coefficient % divisor == 0 &&
        with(coefficient > 0 ? atom[0] : atom[0] - (divisor - 1), coefficient / divisor))
      return true;
  }
  return false;
}

}  // namespace

bool has_launch_index(const Expr& expr) {
  bool found = false;
  if (expr->has_parameters)
    for_each_node(
        expr, [&](const Expr& node) { found = found || (node->op == Op::Parameter && node->id >= kFirstLaunchIndex); });
  return found;
}

std::int64_t value_of(const Expr& expr, std::span<const std::int64_t> values) {
  if (expr->op == Op::Parameter && !values.empty()) return values[expr->id];
  if (expr->op == Op::Parameter || expr->op == Op::Constant) return expr->value.integer;
  ensure(!expr->operands.empty(), "an expression that must be known at a launch has a variable");
  const auto operand = [&](std::size_t i) { return Scalar{expr[i]->type, value_of(expr[i], values)}; };
  if (expr->op == Op::Select) return operand(operand(0).integer != 0 ? 1 : 2).integer;
  if (expr->op == Op::Cast) return convert(operand(0), expr->type).integer;
  return (expr->operands.size() == 1 ? apply(expr->op, operand(0)) : apply(expr->op, operand(0), operand(1))).integer;
}

Expr at_likely_values(const Expr& expr) {
  if (!expr->has_parameters) return expr;
  return Rewriter({},
                  [](const Expr& node) { return node->op == Op::Parameter ? make_constant(node->value) : node; })(expr);
}

Expr highest(const Expr& expr) { return bound_of(expr, true); }
Expr lowest(const Expr& expr) { return bound_of(expr, false); }

bool stays_negative(const Expr& expr) {
  constexpr int kMostRelaxations = 3;
  return expr->range.bounded() && stays_negative(Linear::of(highest(expr)), kMostRelaxations);
}

MustBeFixed::MustBeFixed(const Expr& culprit, const std::string& reason) : Error(reason) {
  const std::function<void(const Expr&)> collect = [&](const Expr& node) {
    if (node->op == Op::Parameter) parameters.insert(node->id);
    if (node->extent) for_each_node(node->extent, collect);
  };
  for_each_node(culprit, collect);
}

}  // namespace tc
