#include "tc/group/narrow_factors.h"

#include <cmath>

#include "tc/group/division.h"
#include "tc/group/expressions.h"

namespace tc {
namespace {

/// An expression is a DAG, which these walks take as a tree.
constexpr int kDeepest = 6;

/// The integers that a float is one of; unbounded if it need not be an integer that a float holds.
Interval integers_of(const Expr& value, int depth) {
  constexpr Interval kExact{-(1 << 24), 1 << 24};
  if (depth > kDeepest) return {};
  const auto of = [&](int operand) { return integers_of(value[operand], depth + 1); };
  Interval range;
  switch (value->op) {
    case Op::Constant:
      if (std::abs(value->value.real) < kExact.high && value->value.real == std::trunc(value->value.real))
        range.low = range.high = static_cast<std::int64_t>(value->value.real);
      break;
    case Op::Cast: range = is_floating(value[0]->type) ? Interval{} : value[0]->range; break;
    case Op::Negate: range = -of(0); break;
    case Op::Add: range = of(0) + of(1); break;
    case Op::Subtract: range = of(0) + -of(1); break;
    case Op::Multiply: range = of(0) * of(1); break;
    case Op::Select: range = hull(of(1), of(2)); break;
    case Op::Call: range = value->builtin == Builtin::Fma ? of(0) * of(1) + of(2) : Interval{}; break;
    default: break;
  }
  return kExact.contains(range) ? range : Interval{};
}

/// Whether the result is one of the floating operands, but for its sign.
bool only_chooses(const Expr& value) {
  if (value->op != Op::Call)
    return value->op == Op::Negate || value->op == Op::Min || value->op == Op::Max || value->op == Op::Select;
  return value->builtin == Builtin::Fabs || value->builtin == Builtin::Fmin || value->builtin == Builtin::Fmax;
}

bool is_exact_in(Type type, const Expr& value, int depth) {
  if (value->op == Op::Constant) return cast(Type::Float, cast(type, value)) == value;
  const std::int64_t largest = type == Type::Half ? 2048 : 256;
  if ((value->op == Op::Cast && value[0]->type == type) ||
      Interval{-largest, largest}.contains(integers_of(value, depth)))
    return true;
  return depth < kDeepest && only_chooses(value) && std::ranges::all_of(value->operands, [&](const Expr& operand) {
           return operand->type == Type::Bool || is_exact_in(type, operand, depth + 1);
         });
}

void add(Factors& factors, const Expr& factor, std::span<const Expr> reduced, int depth) {
  if (!mentions_any(factor, reduced)) {
    factors.common.push_back(factor);
  } else if (is_division(factor) && depth < kDeepest && !mentions_any(factor[1], reduced)) {
    factors.divisions.push_back(factor);
    add(factors, factor[0], reduced, depth + 1);
  } else if (factor->op == Op::Multiply && depth < kDeepest && (depth == 0 || !is_exact_in(Type::Half, factor, 0))) {
    for (const Expr& operand : factor->operands) add(factors, operand, reduced, depth + 1);
  } else {
    factors.varying.push_back(factor);
  }
}

}  // namespace

bool is_exact_in(Type type, const Expr& value) { return value->type == Type::Float && is_exact_in(type, value, 0); }

bool Factors::are_exact_in(Type type) const {
  return varying.size() == 2 && is_exact_in(type, varying[0], 0) && is_exact_in(type, varying[1], 0);
}

Factors factors_of(const Expr& term, std::span<const Expr> reduced) {
  Factors factors;
  if (term->type == Type::Float) add(factors, term, reduced, 0);
  return factors;
}

}  // namespace tc
