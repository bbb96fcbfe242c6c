#include "tc/poly/enumerate.h"

#include <algorithm>

#include "tc/base/arithmetic.h"

namespace tc::poly {

Enumeration::Enumeration(std::span<const Expr> exprs) {
  ExprMap<std::size_t> positions;
  for_each_node(exprs, [&](const Expr& expr) {
    if (expr->op == Op::Variable) variables_.push_back(steps_.size());
    positions.emplace(expr, steps_.size());
    Step& step = steps_.emplace_back(Step{expr, {}, expr->value});
    if (expr->op == Op::Variable) step.value = {Type::Index, expr->range.low};
    for (const Expr& operand : expr->operands) step.operands.push_back(positions.at(operand));
  });
  for (const Expr& expr : exprs) results_.push_back(positions.at(expr));
}

std::int64_t Enumeration::cost() const {
  constexpr std::int64_t kMostPoints = 1 << 22;
  if (std::ranges::any_of(steps_, [](const Step& step) { return step.expr->has_parameters; }))
    return Interval::kUnbounded;
  std::int64_t points = 1;
  for (const std::size_t variable : variables_) {
    const Interval& range = steps_[variable].expr->range;
    if (!range.fits_32_bits() || points * range.size() > kMostPoints) return Interval::kUnbounded;
    points *= range.size();
  }
  return points * std::ssize(steps_);
}

void Enumeration::compute(Step& step) const {
  const auto operand = [&](std::size_t position) -> const Scalar& { return steps_[step.operands[position]].value; };
  const Op op = step.expr->op;
  switch (step.operands.size()) {
    case 0: break;
    case 1: step.value = op == Op::Cast ? convert(operand(0), step.expr->type) : apply(op, operand(0)); break;
    case 2: step.value = apply(op, operand(0), operand(1)); break;
    default: step.value = operand(operand(0).integer != 0 ? 1 : 2);
  }
}

bool Enumeration::advance() {
  for (const std::size_t variable : variables_) {
    Step& step = steps_[variable];
    if (++step.value.integer <= step.expr->range.high) return true;
    step.value.integer = step.expr->range.low;
  }
  return false;
}

void Enumeration::run(const std::function<bool(std::span<const std::int64_t>)>& visit) {
  std::vector<std::int64_t> values(results_.size());
  do {
    for (Step& step : steps_) compute(step);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = steps_[results_[i]].value.integer;
  } while (visit(values) && advance());
}

}  // namespace tc::poly
