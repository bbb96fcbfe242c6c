#include "tc/group/narrow_factors.h"

#include <cmath>
#include <utility>

#include "tc/group/axis_ids.h"
#include "tc/group/division.h"
#include "tc/group/expressions.h"

namespace tc {
namespace {

/// An expression is a DAG, which these walks take as a tree.
constexpr int kDeepest = 6;

Interval integers_of(const Expr& value, int depth) {
  constexpr Interval kExact{-(1 << 24), 1 << 24};
  if (depth > kDeepest) return {};
  const auto of = [&](int operand) { return integers_of(value[operand], depth + 1); };
  if (!is_floating(value->type)) return kExact.contains(value->range) ? value->range : Interval{};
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
  if (is_integer(type))
    return (type == Type::Int8 ? Interval{-128, 127} : Interval{0, 255}).contains(integers_of(value, depth));
  if (value->op == Op::Constant && value->type == Type::Float) return cast(Type::Float, cast(type, value)) == value;
  const Type from = value->op == Op::Cast && value->type == Type::Float ? value[0]->type : Type::Index;
  if (is_8_bit_float(type) && value->op != Op::Select) return from == type;
  const std::int64_t largest = type == Type::Half ? 2048 : 256;
  if (is_16_bit_float(type) &&
      (from == type || is_8_bit_float(from) || Interval{-largest, largest}.contains(integers_of(value, depth))))
    return true;
  return depth < kDeepest && value->type == Type::Float && only_chooses(value) &&
         std::ranges::all_of(value->operands, [&](const Expr& operand) {
           return operand->type == Type::Bool || is_exact_in(type, operand, depth + 1);
         });
}

/// The two operands of a product, even if that is of integers and has been converted without a loss; or none.
std::vector<Expr> operands_of_product(const Expr& value) {
  if (value->op == Op::Multiply) return value->operands;
  const bool converts = value->op == Op::Cast && value[0]->op == Op::Multiply && is_integer(value[0]->type);
  if (!converts || integers_of(value, 0) != value[0][0]->range * value[0][1]->range || !integers_of(value, 0).bounded())
    return {};
  return {cast(value->type, value[0][0]), cast(value->type, value[0][1])};
}

using Varies = std::function<bool(const Expr&)>;

void add(Factors& factors, const Expr& factor, const Varies& varies, int depth) {
  if (!varies(factor)) return factors.common.push_back(factor);
  if (is_division(factor) && depth < kDeepest && !varies(factor[1])) {
    factors.divisions.push_back(factor);
    return add(factors, factor[0], varies, depth + 1);
  }
  const std::vector<Expr> operands = operands_of_product(factor);
  if (operands.empty() || depth >= kDeepest || (depth > 0 && is_exact_in(Type::Half, factor, 0)))
    return factors.varying.push_back(factor);
  for (const Expr& operand : operands) add(factors, operand, varies, depth + 1);
}

Factors factors_where(const Expr& term, const Varies& varies) {
  Factors factors;
  if (term->type == Type::Float || is_integer(term->type)) add(factors, term, varies, 0);
  // Two small integers may have been taken for one.
  if (factors.varying.size() == 1) add(factors, std::exchange(factors.varying, {})[0], varies, 0);
  return factors;
}

Varies varies_in_runs(const Expr& axis, std::int64_t run) {
  const Expr number = make_axis(axis_ids::kRun, "run", ceil_div(extent_of(axis), run) + 1);
  const Expr position = make_axis(axis_ids::kRun + 1, "position", run);
  return [=](const Expr& value) {
    return mentions(value, axis) && mentions(Rewriter(ExprMap<Expr>{{axis, number * run + position}})(value), position);
  };
}

}  // namespace

bool is_exact_in(Type type, const Expr& value) {
  return (value->type == Type::Float || is_integer(value->type)) && is_exact_in(type, value, 0);
}

Interval integers_of(const Expr& value) { return integers_of(value, 0); }

Expr as_integer(const Expr& value) {
  if (value->op == Op::Cast && !is_floating(value[0]->type) && integers_of(value) == value[0]->range)
    return as_integer(value[0]);
  if (!is_floating(value->type) || value->op == Op::Constant) return cast(Type::Int32, value);
  if (value->op == Op::Select) return select(value[0], as_integer(value[1]), as_integer(value[2]));
  std::vector<Expr> operands;
  for (const Expr& operand : value->operands) operands.push_back(as_integer(operand));
  return value->op == Op::Call ? operands[0] * operands[1] + operands[2] : simplified(value->op, std::move(operands));
}

bool Factors::are_exact_in(Type type) const {
  return varying.size() == 2 && is_exact_in(type, varying[0], 0) && is_exact_in(type, varying[1], 0);
}

Expr Factors::scaled(Expr sum) const {
  for (const Expr& factor : common) sum = sum * factor;
  for (const Expr& division : divisions) sum = simplified(division, {sum, division[1]});
  return sum;
}

Factors factors_of(const Expr& term, std::span<const Expr> reduced) {
  return factors_where(term, [&](const Expr& factor) { return mentions_any(factor, reduced); });
}

Factors factors_in_runs(const Expr& term, const Expr& axis, std::int64_t run) {
  return factors_where(term, varies_in_runs(axis, run));
}

std::int64_t longest_run(const Expr& value, const Expr& axis) {
  std::int64_t longest = 1;
  for (std::int64_t run = kShortestRun; run <= kLongestRun && !varies_in_runs(axis, run)(value); run *= 2)
    longest = run;
  return longest;
}

}  // namespace tc
