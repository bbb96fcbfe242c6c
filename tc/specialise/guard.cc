#include "tc/specialise/guard.h"

#include <algorithm>

#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc::specialise {

void Guard::assume(const Expr& condition, bool truth, const Expr& culprit, std::string_view reason) {
  if ((value_of(condition) != 0) != truth) throw MustBeFixed(culprit, std::string(reason));
  const Expr plain = Rewriter({})(truth ? condition : negation(condition));
  if (!is_true(plain) && std::ranges::count(conditions, plain) == 0) conditions.push_back(plain);
}

void Guard::assume(const Expr& condition, std::string_view reason) { assume(condition, true, condition, reason); }

bool Guard::decide(const Expr& condition) {
  const bool truth = value_of(condition) != 0;
  assume(condition, truth, condition);
  return truth;
}

void Guard::assume_equal(const Extent& a, const Extent& b) {
  if (a.actual() != b.actual()) assume(make_operation(Op::Equal, {a.actual().expr(), b.actual().expr()}));
}

void Guard::assume_within(const Extent& value, Interval allowed, std::string_view reason) {
  if (value.actual().is_fixed()) return;
  assume(make_operation(Op::LessEqual, {make_index(allowed.low), value.expr()}), reason);
  assume(make_operation(Op::LessEqual, {value.expr(), make_index(allowed.high)}), reason);
}

Expr Guard::exists(const Expr& condition, std::span<const Expr> kept) {
  try {
    return solver_.exists(condition, kept);
  } catch (const poly::Undecided&) {
    throw MustBeFixed(condition, "a subscript is too complex to be proven at other values");
  }
}

}  // namespace tc::specialise
