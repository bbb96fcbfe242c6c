#include "tc/group/reductions/online_totals.h"

#include <cfloat>
#include <cmath>
#include <numbers>
#include <utility>

#include "tc/group/division.h"
#include "tc/group/expressions.h"

namespace tc {
namespace {

bool is_extreme(ReduceOp reducer) { return reducer == ReduceOp::Max || reducer == ReduceOp::Min; }

/// Whether `operand` is the result of the reduction `extreme`, be it through a rounding to 16 bits that changes
/// nothing.
bool is_result_of(const Expr& operand, const Definition& extreme) {
  const Expr& u = extreme.value;
  const bool is_narrow = u->op == Op::Cast && is_16_bit_float(u[0]->type);
  return operand == extreme.element() || (is_narrow && operand == cast(u->type, cast(u[0]->type, extreme.element())));
}

/// Returns the r for which `expr` is `exp(r * operand)`, or 0 if it is no exponential.
double rate_of_exponential(const Expr& expr) {
  if (expr->op != Op::Call) return 0;
  return expr->builtin == Builtin::Exp ? 1 : expr->builtin == Builtin::Exp2 ? std::numbers::ln2 : 0;
}

/// Returns how fast `expr` grows with its operand `operand` if that is a constant, and else 0.
double slope_in(const Expr& expr, std::size_t operand) {
  const auto constant = [&](std::size_t i) { return expr[i]->op == Op::Constant ? expr[i]->value.real : 0; };
  if (is_division(expr)) return operand == 0 && constant(1) != 0 ? 1 / constant(1) : 0;
  switch (expr->op) {
    case Op::Add: return 1;
    case Op::Subtract: return operand == 0 ? 1 : -1;
    case Op::Negate: return -1;
    case Op::Multiply: return constant(1 - operand);
    case Op::Call: return expr->builtin != Builtin::Fma ? 0 : operand == 2 ? 1 : constant(1 - operand);
    default: return 0;
  }
}

/// Returns what `expr` multiplies its operand `operand` by, or null.
Expr factor_in(const Expr& expr, std::size_t operand) {
  if (is_division(expr)) return operand == 0 ? floating(expr->type, 1) / expr[1] : Expr();
  const bool multiplies =
      expr->op == Op::Multiply || (expr->op == Op::Call && expr->builtin == Builtin::Fma && operand < 2);
  return multiplies ? expr[1 - operand] : Expr();
}

bool is_never_negative(const Expr& value) {
  if (value->op == Op::Constant) return value->value.real >= 0;
  if (value->op == Op::Cast)
    return is_floating(value[0]->type) ? is_never_negative(value[0]) : value[0]->range.low >= 0;
  if (value->op == Op::Multiply || value->op == Op::Add || is_division(value))
    return (value->op != Op::Add && value[0] == value[1]) ||
           (is_never_negative(value[0]) && is_never_negative(value[1]));
  return value->op == Op::Call &&
         (value->builtin == Builtin::Fabs || value->builtin == Builtin::Sqrt || rate_of_exponential(value) != 0);
}

/// Whether a sum of such terms could overflow, if its exponentials are 1 at most. That of halves or integers cannot.
bool may_be_huge(const Expr& term) {
  ExprSet huge;
  for_each_node(term, [&](const Expr& node) {
    if (!is_floating(node->type) || node->type == Type::Half || rate_of_exponential(node) != 0) return;
    const bool follows =
        node->op == Op::Cast || node->op == Op::Negate || node->op == Op::Select || node->op == Op::Multiply;
    const auto is_huge = [&](const Expr& operand) { return huge.contains(operand); };
    if (node->op == Op::Constant ? std::abs(node->value.real) > 0x1p16
                                 : !follows || std::ranges::any_of(node->operands, is_huge))
      huge.insert(node);
  });
  return huge.contains(term);
}

/// Takes `condition ? value : constant`, or its mirror image, apart into {condition, value, constant}.
std::optional<std::array<Expr, 3>> as_guarded(const Expr& expr) {
  if (expr->op != Op::Select) return std::nullopt;
  if (expr[2]->op == Op::Constant) return std::array{expr[0], expr[1], expr[2]};
  if (expr[1]->op == Op::Constant) return std::array{negation(expr[0]), expr[2], expr[1]};
  return std::nullopt;
}

/// A value as `inner` times or over positive constants. Rounding keeps order, so its extreme is that of `inner`, scaled
/// in the same way.
struct Scaled {
  Expr inner;
  /// Each scaling operation, innermost first, with the position of its operand that is not the constant.
  std::vector<std::pair<Expr, std::size_t>> operations;

  Expr applied_to(Expr value) const {
    for (const auto& [operation, varying] : operations) value = simplified(operation, {value, operation[1 - varying]});
    return value;
  }
};

Scaled unscaled(const Expr& value, ReduceOp reducer) {
  if (!is_floating(value->type)) return {value};
  for (std::size_t i = 0; (value->op == Op::Multiply || is_division(value)) && i < 2; ++i) {
    const double slope = slope_in(value, 1 - i);
    if (!std::isnormal(slope) || slope < 0) continue;
    Scaled scaled = unscaled(value[1 - i], reducer);
    scaled.operations.emplace_back(value, 1 - i);
    return scaled;
  }
  const auto guarded = as_guarded(value);
  if (!guarded || (*guarded)[2] != identity_for(reducer, value->type)) return {value};
  Scaled scaled = unscaled((*guarded)[1], reducer);
  scaled.inner = select((*guarded)[0], scaled.inner, (*guarded)[2]);
  return scaled;
}

/// Whether `condition` is among those that `conjunction` joins.
bool is_part_of(const Expr& conjunction, const Expr& condition) {
  if (condition->op == Op::And) return is_part_of(conjunction, condition[0]) && is_part_of(conjunction, condition[1]);
  if (conjunction->op == Op::And) return is_part_of(conjunction[0], condition) || is_part_of(conjunction[1], condition);
  return conjunction == condition;
}

Expr times(const Expr& a, const Expr& b) { return a && b ? a * b : a ? a : b; }

}  // namespace

bool TotalFinder::reads_results(const Expr& expr) const {
  return std::ranges::any_of(reads_in(expr), [&](const Expr& read) {
    return std::ranges::find(added_, read->id, &Definition::tensor) != added_.end();
  });
}

bool TotalFinder::varies(const Expr& expr) const { return mentions_any(expr, online_.keys); }

std::size_t TotalFinder::total_of(ReduceOp reducer, const Expr& term, std::optional<std::size_t> weight) {
  for (std::size_t i = 0; i < online_.totals.size(); ++i) {
    const Definition& known = online_.totals[i].definition;
    if (known.reducer == reducer && known.value == term) return i;
  }
  const bool has_columns = reducer == ReduceOp::Largest || mentions_any(term, online_.columns);
  const std::vector<Expr> axes = has_columns ? joined(online_.shared, online_.columns) : online_.shared;
  const int tensor = add_temporary(tensors_, tensors_[present_.tensor].name, term->type, extents_of(axes));
  online_.totals.push_back({{.tensor = tensor,
                             .axes = axes,
                             .subscripts = axes,
                             .reduced = online_.keys,
                             .reducer = reducer,
                             .value = term,
                             .texts = present_.texts},
                            weight});
  return online_.totals.size() - 1;
}

Expr TotalFinder::result_of(ReduceOp reducer, const Expr& term, std::optional<std::size_t> weight) {
  const std::size_t total = total_of(reducer, term, weight);
  return online_.totals[total].definition.element();
}

Expr TotalFinder::weight_for(std::size_t running_max, double rate, const Expr& scale) {
  const auto is_same = [&](const OnlineReduction::Weight& weight) {
    return weight.running_max == running_max && weight.rate == rate && weight.scale == scale;
  };
  weight_ = std::ranges::find_if(online_.weights, is_same) - online_.weights.begin();
  if (*weight_ == online_.weights.size()) {
    const Type type = rate == 0 ? Type::Bool : online_.totals[running_max].definition.value->type;
    const std::vector<Expr> axes = joined(online_.shared, online_.keys);
    const int tensor = add_temporary(tensors_, "weight", type, extents_of(axes));
    online_.weights.push_back({make_read(tensor, type, axes), running_max, rate, scale});
  }
  return online_.weights[*weight_].element;
}

Expr TotalFinder::independent(ReduceOp reducer, const Expr& term) {
  if (!is_extreme(reducer)) return result_of(reducer, term);
  const Scaled scaled = unscaled(term, reducer);
  return scaled.applied_to(result_of(reducer, scaled.inner));
}

/// Reduces a term `u == extreme of u ? a : constant`, as of an argmax, among the keys that tie for the extreme so far.
Expr TotalFinder::among_ties(ReduceOp reducer, const Expr& term) {
  const auto guarded = as_guarded(term);
  // A key may tie for a while and then be beaten, and its reads must not fail meanwhile.
  if (!guarded || reads_results((*guarded)[1]) || has_checks((*guarded)[1])) return {};
  const auto& [test, value, otherwise] = *guarded;
  const Expr identity = identity_for(reducer, term->type);
  if ((test->op != Op::Equal && test->op != Op::LessEqual) || (!is_extreme(reducer) && otherwise != identity))
    return {};
  for (const Definition& extreme : added_) {
    const Expr& u = extreme.value;
    const int high = extreme.reducer == ReduceOp::Max ? 0 : 1;
    const bool ties = (is_result_of(test[high], extreme) && test[1 - high] == u) ||
                      (test->op == Op::Equal && is_result_of(test[1 - high], extreme) && test[high] == u);
    if (!ties || !is_extreme(extreme.reducer) || reads_results(u) || online_.has_columns(extreme)) continue;
    const Expr weight = weight_for(total_of(extreme.reducer, u), 0);
    const Expr result = result_of(reducer, select(weight, value, identity), weight_);
    if (otherwise == identity) return result;
    const bool never_wins = is_integer(term->type) && value->range.bounded() && otherwise->range.bounded() &&
                            (reducer == ReduceOp::Min ? value->range.high <= otherwise->range.low
                                                      : value->range.low >= otherwise->range.high);
    if (never_wins) return combine(reducer, result, otherwise);
    const Expr opposite = result_of(extreme.reducer == ReduceOp::Max ? ReduceOp::Min : ReduceOp::Max, u);
    return select(equal(opposite, extreme.element()), result, combine(reducer, result, otherwise));
  }
  return {};
}

std::optional<TotalFinder::Factors> TotalFinder::factors_of_power(const Expr& power, const Expr& guard) {
  double rate = rate_of_exponential(power);
  Expr u = power[0], scale;
  while (reads_results(u)) {
    const auto is_varying = [&](const Expr& operand) { return varies(operand); };
    if (std::ranges::count_if(u->operands, is_varying) != 1) return std::nullopt;
    const auto operand = std::ranges::find_if(u->operands, is_varying);
    const std::size_t position = operand - u->operands.begin();
    const Expr factor = slope_in(u, position) == 0 && u->type == Type::Float ? factor_in(u, position) : Expr();
    if (factor && (factor->op == Op::Constant || reads_results(factor) || has_checks(factor) ||
                   mentions_any(factor, online_.columns)))
      return std::nullopt;
    scale = times(scale, factor);
    rate *= factor ? 1 : slope_in(u, position);
    u = Expr(*operand);
  }
  const ReduceOp reducer = rate > 0 ? ReduceOp::Max : ReduceOp::Min;
  const Scaled scaled = unscaled(u, reducer);
  for (const auto& [operation, varying] : scaled.operations) rate *= slope_in(operation, varying);
  if (weight_ || !std::isnormal(static_cast<float>(rate))) return std::nullopt;
  // Only where the source subtracts the extreme is an infinite term NaN, as its weight would be.
  const auto extreme_read = std::ranges::find_if(added_, [&](const Definition& other) {
    if (other.reducer != reducer || online_.has_columns(other) || !mentions(power, other.element())) return false;
    const Expr own = unscaled(other.value, reducer).inner;
    const auto guarded = as_guarded(own);
    return own == scaled.inner || (guarded && (*guarded)[1] == scaled.inner && is_part_of(guard, (*guarded)[0]) &&
                                   (*guarded)[2] == identity_for(reducer, u->type));
  });
  if (extreme_read == added_.end() || reads_results(extreme_read->value)) return std::nullopt;
  // Relative to a term that the guard excludes, the weights could vanish while the factor overflows.
  const Expr known = unscaled(extreme_read->value, reducer).inner;
  const Expr identity = identity_for(reducer, u->type);
  const auto guarded = as_guarded(known);
  const bool has_guard = is_true(guard) || (guarded && (*guarded)[2] == identity && is_part_of((*guarded)[0], guard));
  Expr term = has_guard ? known : select(guard, scaled.inner, identity);
  // The sign of a scale joins the score, so that no weight exceeds 1.
  const Expr sign = !scale || is_never_negative(scale)
                        ? Expr()
                        : select(less(scale, floating(u->type, 0)), floating(u->type, -1), floating(u->type, 1));
  if (const auto masked = as_guarded(term); sign) {
    term = masked && (*masked)[2] == identity ? select((*masked)[0], (*masked)[1] * sign, identity) : term * sign;
  }
  const std::size_t running_max = total_of(reducer, term);
  if (online_.has_columns(online_.totals[running_max].definition)) return std::nullopt;
  // A scale of 0 would make NaN of the infinity that stands for no key.
  if (scale) scale = simplified(Op::Max, {make_call(Builtin::Fabs, {scale}), floating(u->type, FLT_MIN)});
  // The factor is what the source computes for the extreme term itself.
  const Expr extreme = scaled.applied_to(times(online_.totals[running_max].definition.element(), sign));
  return Factors{weight_for(running_max, rate, scale), Rewriter(ExprMap<Expr>{{u, extreme}})(power), guard};
}

std::optional<TotalFinder::Factors> TotalFinder::factors_of_product(const Expr& product, const Expr& guard) {
  const std::optional<Factors> a = factors_of(product[0], guard);
  const std::optional<Factors> b = a ? factors_of(product[1], guard) : std::nullopt;
  if (!b) return std::nullopt;
  const Expr own_guard = a->guard ? a->guard : b->guard;
  if (product->op == Op::Multiply)
    return Factors{times(a->varying, b->varying), times(a->constant, b->constant), own_guard};
  if (b->varying && b->constant) return std::nullopt;
  const Expr one = floating(product->type, 1);
  const auto over = [&](const Expr& x, const Expr& y) { return y ? (x ? x : one) / y : x; };
  return Factors{over(a->varying, b->varying), over(a->constant, b->constant), own_guard};
}

std::optional<TotalFinder::Factors> TotalFinder::factors_of(const Expr& expr, const Expr& guard) {
  if (!is_floating(expr->type)) return std::nullopt;
  const Type wide = is_16_bit_float(expr->type) ? Type::Float : expr->type;
  if (!reads_results(expr)) return Factors{expr};
  if (!varies(expr)) return Factors{{}, cast(wide, expr)};
  if (expr->op == Op::Multiply || is_division(expr)) return factors_of_product(expr, guard);
  if (rate_of_exponential(expr) != 0) return factors_of_power(expr, guard);
  if (expr->op == Op::Cast || expr->op == Op::Negate) {
    const std::optional<Factors> inner = factors_of(expr[0], guard);
    // The range of a half is too narrow for anything but a weight.
    if (!inner ||
        (expr->type == Type::Half && (!weight_ || without_casts(inner->varying) != online_.weights[*weight_].element)))
      return std::nullopt;
    return Factors{simplified(expr, {inner->varying}), cast(wide, inner->constant), inner->guard};
  }
  const auto guarded = as_guarded(expr);
  if (!guarded || (*guarded)[2] != identity_for(ReduceOp::Sum, expr->type) || reads_results((*guarded)[0]))
    return std::nullopt;
  const auto& [condition, value, zero] = *guarded;
  std::optional<Factors> inner = factors_of(value, both(guard, condition));
  if (!inner || !inner->guard) return std::nullopt;
  // If the running maximum has the same guard, its weight is 0 by itself where the guard fails.
  const OnlineReduction::Weight& weight = online_.weights[*weight_];
  const auto running_max = as_guarded(online_.totals[weight.running_max].definition.value);
  if (without_casts(inner->varying) != weight.element || !running_max || (*running_max)[0] != inner->guard)
    inner->varying = select(condition, inner->varying, zero);
  // If the guard never holds, the factors inside it may be anything. Those outside still meet its zeros.
  const Expr none = floating(wide, 0);
  const Expr seen = result_of(ReduceOp::Max, select(both(guard, condition), none, identity_for(ReduceOp::Max, wide)));
  inner->constant = select(equal(seen, none), inner->constant, none);
  return inner;
}

Expr TotalFinder::weighted_sum(const Expr& term) {
  const std::optional<Factors> factors = factors_of(term, make_bool(true));
  if (!factors || !factors->guard) return {};
  const Expr sum = result_of(ReduceOp::Sum, factors->varying, weight_) * factors->constant;
  return sum * cast(sum->type, headroom_);
}

bool TotalFinder::add_stored_weight(const Definition& definition, const Expr& power) {
  present_ = definition;
  weight_.reset();
  const std::optional<Factors> factors = factors_of(power, make_bool(true));
  if (!factors || !factors->guard || !is_true(factors->guard) ||
      without_casts(factors->varying) != online_.weights[*weight_].element)
    return false;
  Definition stored = definition;
  stored.axes = joined(std::move(stored.axes), std::exchange(stored.reduced, {}));
  stored.value = cast(definition.value->type, factors->varying);
  online_.stored_weights.push_back({std::move(stored), *weight_, factors->constant, definition.value, power});
  return true;
}

bool TotalFinder::leave_headroom(bool exact_math) {
  bool may_overflow = false, has_half = false;
  ExprMap<Expr> ones;
  for (const OnlineReduction::Weight& weight : online_.weights)
    ones.emplace(weight.element, identity_for(ReduceOp::Product, weight.element->type));
  for (const auto& [total, weight] : online_.totals) {
    if (!weight || online_.weights[*weight].rate == 0) continue;
    const Expr& element = online_.weights[*weight].element;
    may_overflow = may_overflow || may_be_huge(Rewriter(ones)(total.value));
    for_each_node(total.value, [&](const Expr& node) {
      has_half = has_half || (node->type == Type::Half && mentions(node, element));
    });
  }
  if (may_overflow && has_half) return false;
  if (may_overflow) {
    online_.headroom =
        static_cast<int>(std::ceil(std::log2(most_points_of(online_.keys)))) + (exact_math ? 0 : OnlineReduction::kLag);
  }
  Rewriter settled({{headroom_, floating(Type::Float, std::exp2(online_.headroom))}}, [](const Expr& node) {
    return node->op == Op::Multiply && node[1] == identity_for(ReduceOp::Product, node->type) ? node[0] : node;
  });
  for (Definition& definition : online_.finishing) definition.value = settled(definition.value);
  return true;
}

Expr TotalFinder::add(const Definition& reduction) {
  present_ = reduction;
  weight_.reset();
  const ReduceOp reducer = reducer_on(reduction.value->type, reduction.reducer);
  if (reduction.sorts()) return reads_results(reduction.value) ? Expr() : result_of(reducer, reduction.value);
  Expr result =
      reads_results(reduction.value) ? among_ties(reducer, reduction.value) : independent(reducer, reduction.value);
  if (!result && reducer == ReduceOp::Sum) result = weighted_sum(reduction.value);
  added_.push_back(reduction);
  return result;
}

}  // namespace tc
