#include "tc/program/simplify_index.h"

#include <numeric>

#include "tc/program/polynomial.h"

namespace tc::index_rules {
namespace {

/// `sum = divisor * whole + rest`, where `rest` is never negative if that can be arranged.
struct Division {
  Linear whole, rest;
};

Division take_multiples(const Linear& sum, std::int64_t divisor) {
  Division parts;
  for (const auto& [atom, coefficient] : sum.terms) {
    if (coefficient % divisor == 0) {
      parts.whole.terms.push_back({atom, coefficient / divisor});
    } else {
      parts.rest.terms.push_back({atom, coefficient});
    }
  }
  parts.rest.constant = sum.constant;
  if (const Interval range = parts.rest.range(); range.bounded()) {
    parts.whole.constant = floor_div(range.low, divisor);
    parts.rest.constant -= parts.whole.constant * divisor;
  }
  return parts;
}

bool is_digit(const Linear& sum, std::int64_t base) { return Interval{0, base - 1}.contains(sum.range()); }

/// The largest factor of `divisor` below which `sum` has only a digit, which then cannot carry into the quotient.
std::int64_t carry_free_factor(const Linear& sum, std::int64_t divisor) {
  std::int64_t best = 1;
  for (const Linear::Term& term : sum.terms) {
    const std::int64_t factor = std::gcd(term.coefficient, divisor);
    if (factor > best && is_digit(take_multiples(sum, factor).rest, factor)) best = factor;
  }
  return best;
}

/// The positive constant c if `sum` is just `x op c`, else 0.
std::int64_t lone_divisor(const Linear& sum, Op op) {
  if (sum.terms.size() != 1 || sum.constant != 0 || sum.terms[0].coefficient != 1) return 0;
  const Expr& atom = sum.terms[0].atom;
  return atom->op == op ? std::max<std::int64_t>(0, integer_value(atom[1]).value_or(0)) : 0;
}

}  // namespace

Linear quotient(const Linear& sum, std::int64_t divisor) {
  auto [whole, rest] = take_multiples(sum, divisor);
  if (is_digit(rest, divisor)) return whole;
  const std::int64_t inner = lone_divisor(rest, Op::Divide);
  if (const std::int64_t factor = carry_free_factor(rest, divisor); factor > 1) {
    whole.add(quotient(take_multiples(rest, factor).whole, divisor / factor), 1);
  } else if (inner > 0 && inner < Interval::kUnbounded / divisor) {
    whole.add(quotient(Linear::of(rest.terms[0].atom[0]), inner * divisor), 1);
  } else {
    whole.add(make_operation(Op::Divide, {rest.to_expr(), make_index(divisor)}), 1);
  }
  return whole;
}

Linear remainder(const Linear& sum, std::int64_t divisor) {
  Linear rest = take_multiples(sum, divisor).rest;
  if (is_digit(rest, divisor)) return rest;
  if (const std::int64_t factor = carry_free_factor(rest, divisor); factor > 1) {
    auto [high, low] = take_multiples(rest, factor);
    low.add(remainder(high, divisor / factor), factor);
    return low;
  }
  if (const std::int64_t inner = lone_divisor(rest, Op::Modulo); inner > 0 && inner % divisor == 0) {
    return remainder(Linear::of(rest.terms[0].atom[0]), divisor);
  }
  return Linear::of(make_operation(Op::Modulo, {rest.to_expr(), make_index(divisor)}));
}

Linear recombine(Linear sum) {
  if (sum.terms.size() < 2) return sum;
  const auto has_parameters = [](const Linear::Term& term) { return term.atom->has_parameters; };
  if (std::ranges::any_of(sum.terms, has_parameters) && recombine_parametric(sum)) return recombine(std::move(sum));
  for (const auto& [atom, coefficient] : sum.terms) {
    const std::int64_t divisor = atom->op == Op::Modulo ? integer_value(atom[1]).value_or(0) : 0;
    std::int64_t wanted = 0;
    if (divisor <= 0 || __builtin_mul_overflow(coefficient, divisor, &wanted)) continue;
    if (std::ranges::find(sum.terms, wanted, &Linear::Term::coefficient) == sum.terms.end()) continue;
    const Linear whole = quotient(Linear::of(atom[0]), divisor);
    if (whole.terms.size() != 1 || sum.coefficient_of(whole.terms[0].atom) != wanted) continue;
    Linear joined = sum;
    joined.add(atom, -coefficient);
    joined.add(whole, -wanted);
    joined.add(atom[0], coefficient);
    return recombine(std::move(joined));
  }
  return sum;
}

Expr is_negative(Linear sum) {
  const Interval range = sum.range();
  if (range.high < 0 || range.low >= 0) return make_bool(range.high < 0);
  if (sum.terms.empty()) return make_bool(sum.constant < 0);
  std::int64_t factor = 0;
  for (const Linear::Term& term : sum.terms) factor = std::gcd(factor, term.coefficient);
  const std::int64_t constant = floor_div(sum.constant, factor);
  const bool upper = sum.terms[0].coefficient > 0;
  for (Linear::Term& term : sum.terms) term.coefficient /= upper ? factor : -factor;
  sum.constant = 0;
  return upper ? make_operation(Op::Less, {sum.to_expr(), make_index(-constant)})
               : make_operation(Op::LessEqual, {make_index(constant + 1), sum.to_expr()});
}

}  // namespace tc::index_rules
