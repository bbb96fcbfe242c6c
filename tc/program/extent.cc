#include "tc/program/extent.h"

#include <fmt/core.h>

#include <numeric>

#include "tc/base/arithmetic.h"
#include "tc/base/error.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc {
namespace {

using Aspect = std::int64_t (Extent::*)() const;

std::vector<std::int64_t> each(Aspect aspect, std::span<const Expr> axes) {
  std::vector<std::int64_t> values;
  for (const Expr& axis : axes) values.push_back((extent_of(axis).*aspect)());
  return values;
}

double product(Aspect aspect, std::span<const Expr> axes) {
  double points = 1;
  for (const Expr& axis : axes) points *= static_cast<double>((extent_of(axis).*aspect)());
  return points;
}

Expr readable(const Expr& expr) {
  Linear sum = Linear::of(expr);
  std::ranges::stable_partition(sum.terms, [](const Linear::Term& term) { return term.coefficient > 0; });
  Expr text;
  const auto append = [&](bool is_negative, const Expr& part) {
    text = text          ? make_operation(is_negative ? Op::Subtract : Op::Add, {text, part})
           : is_negative ? make_operation(Op::Negate, {part})
                         : part;
  };
  for (const auto& [atom, coefficient] : sum.terms) {
    // A parameter with a divisor is called "(N / 8)".
    const std::string divided = fmt::format(" / {})", std::abs(coefficient));
    if (atom->op == Op::Parameter && atom->name.ends_with(divided)) {
      append(coefficient < 0,
             make_variable(0, atom->name.substr(1, atom->name.size() - divided.size() - 1), Type::Index));
      continue;
    }
    std::vector<Expr> operands = atom->operands;
    for (Expr& operand : operands) operand = readable(operand);
    const Expr part = with_operands(atom, std::move(operands));
    append(coefficient < 0,
           std::abs(coefficient) == 1 ? part : make_operation(Op::Multiply, {make_index(std::abs(coefficient)), part}));
  }
  if (sum.constant != 0 || !text) append(sum.constant < 0, make_index(std::abs(sum.constant)));
  return text;
}

}  // namespace

std::string to_string(const Extent& extent) { return to_string(readable(extent.expr())); }

Extent::Extent(const Expr& expr, std::int64_t likely)
    : expr_(expr->range.low == expr->range.high ? Expr() : expr), likely_(likely) {}

Extent::Extent(const Expr& expr) : Extent(expr, value_of(expr)) {}

std::int64_t Extent::divisor() const {
  if (is_fixed()) return likely_;
  const Linear sum = Linear::of(expr_);
  std::int64_t common = sum.constant;
  for (const Linear::Term& term : sum.terms) common = std::gcd(common, term.coefficient);
  return common;
}

std::int64_t Extent::fixed() const {
  if (!is_fixed()) throw MustBeFixed(expr_, "a kernel is unrolled by it");
  return likely_;
}

Extent apply(Op op, const Extent& a, const Extent& b) {
  const std::int64_t likely = apply(op, Scalar{Type::Index, a.likely_}, Scalar{Type::Index, b.likely_}).integer;
  return a.is_fixed() && b.is_fixed() ? Extent(likely) : Extent(simplified(op, {a.expr(), b.expr()}), likely);
}

Expr make_axis(int id, std::string name, const Extent& extent) {
  const Interval range{0, extent.bound() - 1};
  return extent.is_fixed() ? make_variable(id, std::move(name), Type::Index, range)
                           : make_variable(id, std::move(name), range, extent.expr(), extent.likely());
}

std::vector<Extent> extents_of(std::span<const Expr> axes) {
  std::vector<Extent> extents;
  for (const Expr& axis : axes) extents.push_back(extent_of(axis));
  return extents;
}

std::vector<std::int64_t> bounds_of(std::span<const Expr> axes) { return each(&Extent::bound, axes); }

std::vector<std::int64_t> likely_values_of(std::span<const Extent> extents) {
  std::vector<std::int64_t> values;
  for (const Extent& extent : extents) values.push_back(extent.likely());
  return values;
}

Extent product_of(std::span<const Extent> extents) {
  return std::accumulate(extents.begin(), extents.end(), Extent(1), std::multiplies());
}

double points_of(std::span<const Expr> axes) { return product(&Extent::likely, axes); }
double most_points_of(std::span<const Expr> axes) { return product(&Extent::bound, axes); }

}  // namespace tc
