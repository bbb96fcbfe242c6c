#include "tc/program/polynomial.h"

#include <algorithm>
#include <numeric>

#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc::index_rules {
namespace {

constexpr std::size_t kMostTerms = 64;

bool by_digest(const Expr& a, const Expr& b) { return a->digest < b->digest; }

struct Monomial {
  Monomial(Expr atom, std::int64_t own_coefficient) : coefficient(own_coefficient) {
    for (; atom && atom->op == Op::Multiply && is_parametric(atom[1]); atom = Expr(atom[0])) factors.push_back(atom[1]);
    (atom && is_parametric(atom) ? factors.emplace_back() : variable) = atom;
    std::ranges::sort(factors, by_digest);
  }

  void add_to(Linear& sum) const {
    Expr atom = variable;
    for (const Expr& factor : factors) atom = atom ? make_operation(Op::Multiply, {atom, factor}) : factor;
    sum.add(atom ? atom : make_index(1), coefficient);
  }

  Expr to_expr() const {
    Linear sum;
    add_to(sum);
    return sum.to_expr();
  }

  /// Returns false if `other` does not divide it.
  bool divide_by(const Monomial& other) {
    if (coefficient % other.coefficient != 0 || !std::ranges::includes(factors, other.factors, by_digest)) return false;
    coefficient /= other.coefficient;
    for (const Expr& factor : other.factors) factors.erase(std::ranges::find(factors, factor));
    return true;
  }

  /// Null if there is none.
  Expr variable;
  std::vector<Expr> factors;
  std::int64_t coefficient;
};

std::vector<Monomial> monomials_of(const Linear& sum) {
  std::vector<Monomial> all;
  for (const auto& [atom, coefficient] : sum.terms) all.emplace_back(atom, coefficient);
  if (sum.constant != 0) all.emplace_back(Expr(), sum.constant);
  return all;
}

bool divides_by_parameters(const Expr& atom, Op op) {
  return atom && atom->op == op && is_parametric(atom[1]) && atom[1]->range.low > 0;
}

}  // namespace

Expr product(const Expr& a, const Expr& b) {
  const std::vector<Monomial> left = monomials_of(Linear::of(a)), right = monomials_of(Linear::of(b));
  if (left.size() * right.size() > kMostTerms) return {};
  Linear sum;
  for (const Monomial& first : left) {
    for (const Monomial& second : right) {
      Monomial both = first;
      if (__builtin_mul_overflow(first.coefficient, second.coefficient, &both.coefficient)) return {};
      both.factors.insert(both.factors.end(), second.factors.begin(), second.factors.end());
      std::ranges::sort(both.factors, by_digest);
      both.add_to(sum);
    }
  }
  return sum.to_expr();
}

Expr division(Op op, const Expr& dividend, const Expr& divisor) {
  if (divisor->range.low <= 0 || !dividend->range.bounded()) return {};
  // Constants are taken out first, which shows that the lanes of a vector have one quotient.
  if (const std::int64_t unit = Extent(divisor).divisor(); unit > 1) {
    const Expr coarse = simplified(op, {dividend / unit, divisor / unit});
    return op == Op::Divide ? coarse : coarse * unit + dividend % unit;
  }
  const Monomial leading =
      std::ranges::max(monomials_of(Linear::of(divisor)), {}, [](const Monomial& term) { return term.factors.size(); });
  Linear multiples;
  for (Monomial& term : monomials_of(Linear::of(dividend))) {
    if (!leading.factors.empty() && term.divide_by(leading)) term.add_to(multiples);
  }
  for (const Expr& whole : {make_index(0), multiples.to_expr(), multiples.to_expr() - 1}) {
    const Expr rest = dividend - whole * divisor;
    if (stays_negative(make_index(-1) - rest) && stays_negative(rest - divisor)) return op == Op::Divide ? whole : rest;
  }
  return {};
}

bool recombine_parametric(Linear& sum) {
  const auto has = [](const Linear& some, const Expr& atom) {
    return std::ranges::count(monomials_of(some), atom, &Monomial::variable) > 0;
  };
  for (Monomial& term : monomials_of(sum)) {
    const Expr remainder = term.variable;
    if (!divides_by_parameters(remainder, Op::Modulo)) continue;
    const Expr quotient = make_operation(Op::Divide, remainder->operands);
    if (!has(sum, quotient)) continue;
    Linear joined = sum;
    joined.add(term.to_expr(), -1);
    term.variable = {};
    joined.add(remainder[0] * term.to_expr(), 1);
    joined.add(quotient * remainder[1] * term.to_expr(), -1);
    if (has(joined, quotient)) continue;
    sum = std::move(joined);
    return true;
  }
  return false;
}

Expr is_negative_without_division(const Linear& sum) {
  Linear rest = sum;
  const auto varies = [](const Linear::Term& term) { return !is_parametric(term.atom); };
  if (std::erase_if(rest.terms, varies) != 1) return {};
  const auto& [atom, coefficient] = *std::ranges::find_if(sum.terms, varies);
  if (!divides_by_parameters(atom, Op::Divide) || std::abs(coefficient) != 1) return {};
  const Expr limit = (coefficient > 0 ? make_index(0) - rest.to_expr() : rest.to_expr() + 1) * atom[1];
  if (!limit->range.bounded()) return {};
  return coefficient > 0 ? less(atom[0], limit) : simplified(Op::LessEqual, {limit, atom[0]});
}

}  // namespace tc::index_rules
