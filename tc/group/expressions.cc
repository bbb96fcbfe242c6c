#include "tc/group/expressions.h"

#include <cmath>

#include "tc/base/arithmetic.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc {
namespace {

double instructions_of_call(Builtin builtin) {
  switch (builtin) {
    case Builtin::Fabs: return 0;
    case Builtin::Fma:
    case Builtin::Fmax:
    case Builtin::Fmin:
    case Builtin::Copysign: return 1;
    case Builtin::Fdivide:
    case Builtin::FastExp2:
    case Builtin::FastReciprocal:
    case Builtin::FastTanh:
    case Builtin::Floor:
    case Builtin::Ceil:
    case Builtin::Rint:
    case Builtin::Trunc: return 3;
    case Builtin::Exp:
    case Builtin::Exp2:
    case Builtin::Rsqrt: return 5;
    case Builtin::Sqrt: return 10;
    case Builtin::Random: return 20;  // where four neighbours share their rounds
    default: return 25;
  }
}

/// The slope of what is computed from indices alone, over the first values of the axis; or `kScattered`.
double measured_slope(const Expr& index, const Expr& axis) {
  const std::int64_t steps = std::min<std::int64_t>(16, axis->range.high);
  const auto value_at = [&](std::int64_t position) {
    return integer_value(Rewriter({}, [&](const Expr& node) {
      if (node->op == Op::Variable && node->type == Type::Index) return make_index(node == axis ? position : 0);
      const auto is_constant = [](const Expr& operand) { return operand->op == Op::Constant; };
      if (node->op != Op::Call || !std::ranges::all_of(node->operands, is_constant)) return node;
      std::vector<Scalar> operands;
      for (const Expr& operand : node->operands) operands.push_back(operand->value);
      return make_constant(tc::apply(node->builtin, operands));
    })(index));
  };
  const std::optional<std::int64_t> first = value_at(0), last = value_at(steps);
  return first && last && *first != *last ? (real(*last) - real(*first)) / real(steps) : kScattered;
}

/// Moves a product's sign into a factor.
Expr as_product(const Expr& expr) {
  return expr->op == Op::Negate && expr[0]->op == Op::Multiply
             ? make_operation(Op::Multiply, {make_operation(Op::Negate, {expr[0][0]}), expr[0][1]})
             : expr;
}

/// Whether the term adds products, as those of complex numbers do. Each can be fused with the running sum. Two that
/// have a factor in common may be the parts of a quotient, which is to be exact.
bool is_sum_of_products(const Expr& term) {
  if (term->op != Op::Call || term->builtin != Builtin::Fma) return false;
  const Expr rest = as_product(term[2]);
  return (rest->op == Op::Multiply || is_sum_of_products(rest)) && !contains(rest->operands, term[0]) &&
         !contains(rest->operands, term[1]);
}

}  // namespace

double instructions_of(const Expr& node) {
  if (node->operands.empty() || node->op == Op::Read || node->op == Op::Negate || node->op == Op::Bitcast) return 0;
  if (node->type == Type::Index && !node->has_reads) return 0;
  // Affine conditions mostly fold, or leave the inner loop.
  if (node->type == Type::Bool && !node->has_reads) return 0.4;
  const double width = node->type == Type::Double ? 2 : 1;
  if (node->op == Op::Call) return width * instructions_of_call(node->builtin);
  return width * (node->op == Op::Divide || node->op == Op::Modulo ? 10 : 1);
}

double vector_instructions(const Expr& node, double lanes) {
  const bool divides = node->op == Op::Divide || node->op == Op::Modulo;
  if (divides) return is_floating(node->type) ? 8 : 14;
  if (node->op == Op::Min || node->op == Op::Max) return 3;
  if (node->op == Op::Cast && is_16_bit_float(node->type)) return 6;
  if (node->op == Op::Popcount || (node->op == Op::Cast && is_8_bit_float(node->type))) return 8 * lanes;
  if (node->op == Op::Cast && is_floating(node[0]->type) && is_integer(node->type)) return 4 * lanes;
  if (node->op != Op::Call) return 1;
  switch (node->builtin) {
    case Builtin::Fma:
    case Builtin::Fabs: return 1;
    case Builtin::Fmin:
    case Builtin::Fmax:
    case Builtin::Fdivide:
    case Builtin::Copysign: return 3;
    case Builtin::Sqrt:
    case Builtin::Rsqrt: return 12;
    case Builtin::Exp:
    case Builtin::Log:
    case Builtin::Tanh:
    case Builtin::Erf: return node->type == Type::Float ? 24 : 30 * lanes;
    case Builtin::Random: return 200;
    default: return 30 * lanes;
  }
}

double instructions_for(const Definition& definition) {
  const bool fuses = definition.reducer == ReduceOp::Sum &&
                     (definition.value->op == Op::Multiply || is_sum_of_products(definition.value));
  // A minimum or a maximum issues at half the rate of a sum.
  const double combining = !definition.is_reduction() || fuses ? 0 : definition.reducer >= ReduceOp::Min ? 1.5 : 1;
  return instructions_in(definition.value) + combining;
}

Expr merge_axes(std::span<const Expr> axes, int id, std::string name, ExprMap<Expr>& coordinates) {
  Extent points = 1;
  for (const Expr& axis : axes) points = points * extent_of(axis);
  Expr all = make_axis(id, std::move(name), points);
  coordinates.merge(pair_up(axes, coordinates_of(all, extents_of(axes))));
  return all;
}

ReduceOp reducer_on(Type type, ReduceOp reducer) {
  if (type == Type::Bool && reducer == ReduceOp::Sum) return ReduceOp::Max;
  if (type == Type::Bool && reducer == ReduceOp::Product) return ReduceOp::Min;
  return reducer;
}

Expr combine(ReduceOp reducer, const Expr& a, const Expr& b) {
  return simplified(operation_of(reducer_on(a->type, reducer)), {a, b});
}

Expr with_term(ReduceOp reducer, const Expr& running, const Expr& term) {
  if (reducer == ReduceOp::Sum && is_floating(term->type) && term->op == Op::Multiply) {
    return make_call(Builtin::Fma, {term[0], term[1], running});
  }
  if (reducer == ReduceOp::Sum && is_sum_of_products(term))
    return make_call(Builtin::Fma, {term[0], term[1], with_term(reducer, running, as_product(term[2]))});
  return combine(reducer, running, term);
}

Expr identity_for(ReduceOp reducer, Type type) { return make_constant(identity_of(reducer, type)); }

bool mentions(const Expr& expr, const Expr& part) {
  if (expr->newest < part->newest) return false;
  bool found = false;
  for_each_node(expr, [&](const Expr& node) { found = found || node == part; });
  return found;
}

bool mentions_any(const Expr& expr, std::span<const Expr> parts) {
  return std::ranges::any_of(parts, [&](const Expr& part) { return mentions(expr, part); });
}

bool has_checks(const Expr& expr) {
  bool found = false;
  for_each_node(expr, [&](const Expr& node) { found = found || node->checked != 0; });
  return found;
}

Expr in_bounds(std::span<const Expr> subscripts, const Tensor& tensor) {
  std::vector<Expr> inside;
  for (std::size_t d = 0; d < subscripts.size(); ++d) inside.push_back(within(subscripts[d], tensor.size(d)));
  return all_of(inside);
}

Expr out_of_bounds(const Expr& access, const Tensors& tensors) {
  std::vector<Expr> inside;
  for (std::size_t d = 0; d < access->operands.size(); ++d) {
    if ((access->checked >> d & 1) != 0) inside.push_back(within(access[d], tensors[access->id].size(d)));
  }
  return negation(all_of(inside));
}

Expr nan_if_failed(const Expr& read, const Expr& value, const Tensors& tensors) {
  if (read->checked == 0 || !is_floating(read->type)) return value;
  return select(out_of_bounds(read, tensors), floating(read->type, NAN), value);
}

Expr without_casts(Expr expr) {
  while (expr->op == Op::Cast) expr = Expr(expr[0]);
  return expr;
}

double instructions_in(const Expr& expr) {
  double count = 0;
  for_each_node(expr, [&](const Expr& node) { count += instructions_of(node); });
  return count;
}

int nodes_in(const Expr& expr) {
  int count = 0;
  for_each_node(expr, [&](const Expr&) { ++count; });
  return count;
}

Expr inline_reads(const Expr& expr, const Definition& producer) {
  return Rewriter({}, [&](const Expr& node) {
    if (node->op != Op::Read || node->id != producer.tensor) return node;
    ExprMap<Expr> point;
    for (std::size_t d = 0; d < producer.subscripts.size(); ++d) {
      if (producer.subscripts[d]->op == Op::Variable) point.emplace(producer.subscripts[d], node[d]);
    }
    return Rewriter(std::move(point))(producer.value);
  })(expr);
}

double likely_trips(const Loop& loop) {
  const Expr trips = at_likely_values(loop.end - loop.begin);
  const auto clamped = [&](std::int64_t count) {
    return real(std::clamp<std::int64_t>(count, 0, extent_of(loop.index).likely()));
  };
  return std::max(1.0, (clamped(trips->range.low) + clamped(trips->range.high)) / 2);
}

double slope_of(const Expr& index, const Expr& axis) {
  double slope = 0;
  for (const auto& [atom, coefficient] : Linear::of(at_likely_values(index)).terms) {
    if (!mentions(atom, axis)) continue;
    const std::int64_t divisor = atom->operands.size() == 2 ? integer_value(atom[1]).value_or(0) : 0;
    double own = kScattered;
    if (atom == axis) {
      own = 1;
    } else if (atom->op == Op::Divide && divisor != 0) {
      own = slope_of(atom[0], axis) / static_cast<double>(divisor);
    } else if (atom->op == Op::Modulo && divisor != 0) {
      own = slope_of(atom[0], axis);
    } else if (is_affine(atom) && nodes_in(atom) < 32) {
      // A condition only chooses among the other operands, or steps from 0 to 1.
      own = 0;
      for (const Expr& operand : atom->operands) {
        if (operand->type == Type::Index) own = std::max(own, std::abs(slope_of(operand, axis)));
      }
    } else if (!atom->has_reads && !atom->has_random) {
      own = measured_slope(atom, axis);
    }
    slope += own * static_cast<double>(coefficient);
  }
  return slope;
}

}  // namespace tc
