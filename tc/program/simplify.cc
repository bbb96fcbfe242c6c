#include "tc/program/simplify.h"

#include "tc/base/arithmetic.h"
#include "tc/program/parameters.h"
#include "tc/program/polynomial.h"
#include "tc/program/simplify_index.h"

namespace tc {
namespace {

bool is_constant(const Expr& expr) { return expr->op == Op::Constant; }

/// Whether sums and differences of such values are exact in 64 bits.
bool is_moderate(const Expr& expr) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 61;
  return Interval{-kLimit, kLimit}.contains(expr->range);
}

Linear difference(const Expr& a, const Expr& b) {
  Linear sum = Linear::of(a);
  sum.add(b, -1);
  return index_rules::recombine(std::move(sum));
}

Expr is_negative(Linear sum) {
  if (std::ranges::any_of(sum.terms, [](const Linear::Term& term) { return term.atom->has_parameters; })) {
    if (stays_negative(sum.to_expr())) return make_bool(true);
    if (stays_negative(make_index(-1) - sum.to_expr())) return make_bool(false);
    if (Expr simpler = index_rules::is_negative_without_division(sum)) return simpler;
  }
  return index_rules::is_negative(std::move(sum));
}

Expr compare_indices(Op op, const Expr& a, const Expr& b) {
  Linear gap = difference(a, b);
  Interval range = gap.range();
  if ((op == Op::Min || op == Op::Max) && (a->has_parameters || b->has_parameters)) {
    if (stays_negative(gap.to_expr() - 1)) range.high = 0;
    if (stays_negative(make_index(-1) - gap.to_expr())) range.low = 0;
  }
  switch (op) {
    case Op::Less: return is_negative(std::move(gap));
    case Op::LessEqual: --gap.constant; return is_negative(std::move(gap));
    case Op::Min: return range.high <= 0 ? a : range.low >= 0 ? b : Expr();
    case Op::Max: return range.high <= 0 ? b : range.low >= 0 ? a : Expr();
    default:
      if (range.low > 0 || range.high < 0) return make_bool(op == Op::NotEqual);
      return gap.terms.empty() ? make_bool(op == Op::Equal) : Expr();
  }
}

/// Null where no rule applies.
Expr simplify_index(Op op, const std::vector<Expr>& operands) {
  if (op == Op::Negate) return simplified(difference(make_index(0), operands[0]));
  const Expr& a = operands[0];
  const Expr& b = operands[1];
  const std::int64_t divisor = integer_value(b).value_or(0);
  if ((op == Op::Divide || op == Op::Modulo) && is_parametric(b)) return index_rules::division(op, a, b);
  Linear sum;
  switch (op) {
    case Op::Add:
    case Op::Subtract:
      sum.add(a, 1);
      sum.add(b, op == Op::Add ? 1 : -1);
      return simplified(std::move(sum));
    case Op::Multiply:
      if (!is_constant(a) && !is_constant(b))
        return is_parametric(b) ? index_rules::product(a, b) : is_parametric(a) ? index_rules::product(b, a) : Expr();
      sum.add(is_constant(a) ? b : a, is_constant(a) ? a->value.integer : b->value.integer);
      return sum.to_expr();
    case Op::Divide: return divisor > 0 ? simplified(index_rules::quotient(Linear::of(a), divisor)) : Expr();
    case Op::Modulo: return divisor > 0 ? simplified(index_rules::remainder(Linear::of(a), divisor)) : Expr();
    default: return is_moderate(a) && is_moderate(b) ? compare_indices(op, a, b) : Expr();
  }
}

Expr simplify_logic(Op op, const std::vector<Expr>& operands) {
  const Expr& a = operands[0];
  if (op == Op::Not) {
    if (a->op == Op::Not) return a[0];
    const bool orders_indices = (a->op == Op::Less || a->op == Op::LessEqual) && a[0]->type == Type::Index;
    return orders_indices ? simplified(a->op == Op::Less ? Op::LessEqual : Op::Less, {a[1], a[0]}) : Expr();
  }
  const Expr& b = operands[1];
  if (op == Op::Select) return is_true(a) || b == operands[2] ? b : is_false(a) ? operands[2] : Expr();
  const std::int64_t decisive = op == Op::Or ? 1 : 0;
  if (a == b || integer_value(a) == decisive) return a;
  if (is_constant(a) || integer_value(b) == decisive) return b;
  return is_constant(b) ? a : Expr();
}

void collect_conjuncts(const Expr& condition, std::vector<Expr>& conjuncts) {
  if (condition->op == Op::And) {
    collect_conjuncts(condition[0], conjuncts);
    collect_conjuncts(condition[1], conjuncts);
    return;
  }
  // Of two bounds on the same terms, from the same side, the tighter stays.
  const int bound = condition->op == Op::Less ? 1 : 0;
  const bool is_bound = (condition->op == Op::Less || condition->op == Op::LessEqual) &&
                        condition[0]->type == Type::Index && is_constant(condition[bound]);
  for (Expr& known : conjuncts) {
    if (known == condition) return;
    if (is_bound && known->op == condition->op && is_constant(known[bound]) &&
        known[1 - bound] == condition[1 - bound]) {
      if ((condition[bound]->value.integer < known[bound]->value.integer) == (bound == 1)) known = condition;
      return;
    }
  }
  conjuncts.push_back(condition);
}

}  // namespace

Expr simplified(Linear sum) { return index_rules::recombine(std::move(sum)).to_expr(); }

Expr simplified(Op op, std::vector<Expr> operands) {
  if (op != Op::Select && std::ranges::all_of(operands, is_constant)) {
    return make_constant(operands.size() == 1 ? apply(op, operands[0]->value)
                                              : apply(op, operands[0]->value, operands[1]->value));
  }
  Expr simpler;
  if (op == Op::Not || op == Op::And || op == Op::Or || op == Op::Select) {
    simpler = simplify_logic(op, operands);
  } else if (operands[0]->type == Type::Index) {
    simpler = simplify_index(op, operands);
  }
  return simpler ? simpler : make_operation(op, std::move(operands));
}

Expr simplified(const Expr& expr, std::vector<Expr> operands) {
  switch (expr->op) {
    case Op::Constant: return expr;
    case Op::Parameter:
    case Op::Variable:
      return expr->type == Type::Index && expr->range.low == expr->range.high ? make_index(expr->range.low) : expr;
    case Op::Read:
    case Op::Bitcast:
    case Op::Call: return with_operands(expr, std::move(operands));
    case Op::Cast: return cast(expr->type, operands[0]);
    default: return simplified(expr->op, std::move(operands));
  }
}

Expr cast(Type type, const Expr& value) {
  if (value->type == type) return value;
  if (is_constant(value)) return make_constant(convert(value->value, type));
  if (value->op == Op::Cast && value[0]->type == type) {
    // The one exception would saturate its infinities.
    const bool widened = is_narrow_float(type) && type != Type::Float8E5M2 && value->type == Type::Float;
    const bool fitted = type == Type::Index && value->range.bounded() && value->range == value[0]->range;
    if (widened || fitted) return value[0];
  }
  return make_cast(type, value);
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return simplified(Op::Select, {condition, if_true, if_false});
}

Expr less(const Expr& a, const Expr& b) { return simplified(Op::Less, {a, b}); }

Expr less(const Expr& a, const Extent& b) { return less(a, b.expr()); }

Expr equal(const Expr& a, const Expr& b) { return simplified(Op::Equal, {a, b}); }

Expr negation(const Expr& condition) { return simplified(Op::Not, {condition}); }

Expr within(const Expr& index, const Extent& extent) {
  if (extent.is_fixed() && Interval{0, extent.fixed() - 1}.contains(index->range)) return make_bool(true);
  if (extent.bound() <= 0) return make_bool(false);
  return both(simplified(Op::LessEqual, {make_index(0), index}), less(index, extent));
}

Expr all_of(std::span<const Expr> conditions) {
  std::vector<Expr> conjuncts;
  for (const Expr& condition : conditions) collect_conjuncts(condition, conjuncts);
  Expr all = make_bool(true);
  for (const Expr& conjunct : conjuncts) all = both(all, conjunct);
  return all;
}

Expr both(const Expr& a, const Expr& b) { return simplified(Op::And, {a, b}); }

Expr either(const Expr& a, const Expr& b) { return simplified(Op::Or, {a, b}); }

Expr floating(Type type, double value) { return make_constant(convert({Type::Double, 0, value}, type)); }

Expr Rewriter::operator()(const Expr& expr) {
  if (const auto found = done_.find(expr); found != done_.end()) return found->second;
  Expr result = simplified(expr, (*this)(expr->operands));
  // A node that has simplified to one of its operands has been through the rule already.
  if (rule_ && result->op == expr->op) result = rule_(result);
  done_.emplace(expr, result);
  return result;
}

std::vector<Expr> Rewriter::operator()(std::span<const Expr> exprs) {
  std::vector<Expr> results;
  results.reserve(exprs.size());
  for (const Expr& expr : exprs) results.push_back((*this)(expr));
  return results;
}

ExprMap<Expr> pair_up(std::span<const Expr> from, std::span<const Expr> to) {
  ExprMap<Expr> pairs;
  for (std::size_t i = 0; i < from.size(); ++i) pairs.emplace(from[i], to[i]);
  return pairs;
}

std::vector<Expr> coordinates_of(const Expr& index, std::span<const std::int64_t> extents) {
  return coordinates_of(index, std::vector<Extent>(extents.begin(), extents.end()));
}

std::vector<Expr> coordinates_of(const Expr& index, std::span<const Extent> extents) {
  std::vector<Expr> coordinates(extents.size());
  Expr rest = index;
  for (std::size_t d = extents.size(); d-- > 1;) {
    // The guard keeps an extent positive, but its range need not show that.
    const Extent extent = extents[d].is_fixed() ? extents[d] : max(extents[d], 1);
    coordinates[d] = rest % extent;
    rest = rest / extent;
  }
  if (!extents.empty()) coordinates[0] = rest;
  return coordinates;
}

}  // namespace tc
