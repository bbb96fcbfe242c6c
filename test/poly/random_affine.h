#pragma once

#include <fmt/core.h>

#include <random>
#include <string>
#include <string_view>

#include "tc/base/arithmetic.h"
#include "tc/program/extent.h"

namespace tc {

/// The text of an affine expression in the one-letter `indices`.
inline std::string random_affine(std::mt19937& random, std::string_view indices, int depth) {
  const auto number = [&] { return static_cast<int>(random() % 9) - 3; };
  if (depth == 0) return {indices[random() % indices.size()]};
  const std::string a = random_affine(random, indices, depth - 1);
  const std::string b = random_affine(random, indices, static_cast<int>(random() % depth));
  switch (random() % 10) {
    case 0: return fmt::format("({} + {})", a, number());
    case 1: return fmt::format("({} * {})", a, number());
    case 2: return fmt::format("({} / {})", a, number());
    case 3: return fmt::format("({} % {})", a, number());
    case 4: return fmt::format("({} - {})", a, b);
    case 5: return fmt::format("min({}, {})", a, b);
    case 6: return fmt::format("max({}, {})", a, number());
    case 7: return fmt::format("({0} > {2} ? {1} : -{0})", a, b, number());
    default: return fmt::format("({} * {} + {})", a, number(), b);
  }
}

/// The value of an affine expression, where the variable with id i is `point[i]`.
inline Scalar value_at(const Expr& expr, const std::vector<std::int64_t>& point) {
  const auto operand = [&](std::size_t position) { return value_at(expr[position], point); };
  switch (expr->op) {
    case Op::Constant: return expr->value;
    case Op::Variable: return {Type::Index, point.at(expr->id)};
    case Op::Cast: return convert(operand(0), expr->type);
    case Op::Select: return operand(operand(0).integer != 0 ? 1 : 2);
    default: return expr->operands.size() == 1 ? apply(expr->op, operand(0)) : apply(expr->op, operand(0), operand(1));
  }
}

/// Calls `action` with the entries of `point` for `axes` set to each of their values.
inline void for_each_value(std::span<const Expr> axes, std::vector<std::int64_t>& point,
                           const std::function<void()>& action) {
  if (axes.empty()) return action();
  for (std::int64_t value = 0; value < extent_of(axes[0]).fixed(); ++value) {
    point.at(axes[0]->id) = value;
    for_each_value(axes.subspan(1), point, action);
  }
}

}  // namespace tc
