#include "tc/poly/isl.h"

#include <isl/constraint.h>
#include <isl/options.h>

#include <algorithm>

#include "tc/base/error.h"
#include "tc/poly/solver.h"
#include "tc/program/parameters.h"

namespace tc::poly {
namespace {

/// Coalescing is costly, so it waits until the pieces multiply.
isl::set both(const isl::set& a, const isl::set& b) {
  const isl::set common = a.intersect(b);
  return common.n_basic_set() > a.n_basic_set() + b.n_basic_set() ? common.coalesce() : common;
}

Expr plus(const Expr& sum, std::int64_t factor, const Expr& term) {
  if (factor == 0) return sum;
  const bool first = integer_value(sum) == 0;
  const std::int64_t written = first ? factor : std::abs(factor);
  Expr product = written == 1 ? term : make_index(written);
  if (written != 1 && integer_value(term) != 1) product = make_operation(Op::Multiply, {term, product});
  return first ? product : make_operation(factor > 0 ? Op::Add : Op::Subtract, {sum, product});
}

Expr aff_to_expr(const isl::aff& aff, std::span<const Expr> arguments) {
  const isl::val denominator = owned(isl_aff_get_denominator_val(aff.get()));
  const auto factor = [&](isl_dim_type kind, int position) {
    return to_integer(owned(isl_aff_get_coefficient_val(aff.get(), kind, position)).mul(denominator));
  };
  Expr sum = make_index(0);
  for (int i = 0; i < std::ssize(arguments); ++i) sum = plus(sum, factor(isl_dim_in, i), arguments[i]);
  for (int i = 0; i < isl_aff_dim(aff.get(), isl_dim_div); ++i) {
    if (factor(isl_dim_div, i) == 0) continue;
    sum = plus(sum, factor(isl_dim_div, i), aff_to_expr(owned(isl_aff_get_div(aff.get(), i)), arguments));
  }
  sum = plus(sum, to_integer(aff.constant_val().mul(denominator)), make_index(1));
  return denominator.is_one() ? sum : make_operation(Op::Divide, {sum, make_index(to_integer(denominator))});
}

Expr basic_set_to_expr(const isl::basic_set& set, std::span<const Expr> arguments) {
  const std::unique_ptr<isl_constraint_list, decltype(&isl_constraint_list_free)> list(
      isl_basic_set_get_constraint_list(set.get()), isl_constraint_list_free);
  if (!list) isl::exception::throw_last_error(context());
  Expr all;
  for (int i = 0; i < isl_constraint_list_size(list.get()); ++i) {
    const std::unique_ptr<isl_constraint, decltype(&isl_constraint_free)> constraint(
        isl_constraint_list_get_at(list.get(), i), isl_constraint_free);
    const Expr side = aff_to_expr(owned(isl_constraint_get_aff(constraint.get())), arguments);
    const Op op = isl_constraint_is_equality(constraint.get()) == isl_bool_true ? Op::Equal : Op::LessEqual;
    const Expr holds = make_operation(op, {make_index(0), side});
    all = all ? make_operation(Op::And, {all, holds}) : holds;
  }
  return all ? all : make_bool(true);
}

/// Whether the node multiplies or divides by something that varies.
bool is_nonlinear(const Expr& node) {
  const auto varies = [&](int operand) { return node[operand]->newest >= 0 || node[operand]->has_parameters; };
  return (node->op == Op::Multiply && varies(0) && varies(1)) ||
         ((node->op == Op::Divide || node->op == Op::Modulo) && varies(1));
}

bool is_own_dimension(const Expr& node) {
  return node->op == Op::Parameter || (is_parametric(node) && is_nonlinear(node));
}

void collect_parameters(const Expr& node, ExprSet& seen, std::vector<Expr>& found) {
  if (!node->has_parameters || !seen.insert(node).second) return;
  if (is_own_dimension(node)) return found.push_back(node);
  if (node->extent) collect_parameters(node->extent, seen, found);
  for (const Expr& operand : node->operands) collect_parameters(operand, seen, found);
}

}  // namespace

bool is_affine(const Expr& expr) {
  bool affine = tc::is_affine(expr);
  if (affine && expr->has_parameters)
    for_each_node(expr, [&](const Expr& node) { affine = affine && (node->newest < 0 || !is_nonlinear(node)); });
  return affine;
}

Expr to_expr(const isl::set& set, std::span<const Expr> arguments) {
  Expr any;
  result_of(isl_set_compute_divs, set).foreach_basic_set([&](const isl::basic_set& part) {
    const Expr inside = basic_set_to_expr(part, arguments);
    any = any ? make_operation(Op::Or, {any, inside}) : inside;
  });
  return any ? any : make_bool(false);
}

isl::ctx context() {
  thread_local const std::unique_ptr<isl_ctx, decltype(&isl_ctx_free)> owner(
      [] {
        isl_ctx* fresh = isl_ctx_alloc();
        if (fresh == nullptr) throw std::bad_alloc();
        isl_options_set_on_error(fresh, ISL_ON_ERROR_CONTINUE);
        return fresh;
      }(),
      isl_ctx_free);
  return owner.get();
}

isl::set bounded(const isl::set& set, unsigned dimension, const isl::val& low, const isl::val& high) {
  const isl::set above = result_of(isl_set_lower_bound_val, set, isl_dim_set, dimension, low);
  return result_of(isl_set_upper_bound_val, above, isl_dim_set, dimension, high);
}

std::int64_t to_integer(const isl::val& value) {
  if (!value.is_int() || value.abs().ge(Interval::kUnbounded)) {
    isl::exception::throw_error(isl_error_quota, "a number is too large", nullptr, -1);
  }
  return value.num_si();
}

Translator::Translator(std::vector<Expr> variables)
    : variables_(std::move(variables)),
      universe_(isl::space::unit(context()).add_unnamed_tuple(variables_.size()).universe_set()),
      box_(universe_) {
  for (unsigned i = 0; i < variables_.size(); ++i) {
    const Interval& range = variables_[i]->range;
    if (range.bounded()) box_ = bounded(box_, i, isl::val(context(), range.low), isl::val(context(), range.high));
  }
  const auto is_known = [&](const Expr& parameter) { return std::ranges::count(variables_, parameter) > 0; };
  for (const Expr& axis : variables_) {
    if (axis->op == Op::Variable && axis->has_parameters && std::ranges::all_of(parameters_of({&axis, 1}), is_known))
      box_ = box_.intersect(value(axis).lt_set(value(axis->extent)));
  }
}

isl::pw_aff Translator::constant(std::int64_t value) const {
  return universe_.space().zero_aff_on_domain().add_constant(value);
}

isl::pw_aff Translator::value(const Expr& expr) {
  if (const auto known = values_.find(expr); known != values_.end()) return known->second;
  return values_.emplace(expr, translate_value(expr)).first->second;
}

isl::pw_aff Translator::translate_value(const Expr& expr) {
  if (expr->op == Op::Constant) return constant(expr->value.integer);
  if (expr->type == Type::Bool) return choose(expr, constant(1), constant(0));
  switch (is_own_dimension(expr) ? Op::Variable : expr->op) {
    case Op::Variable: {
      const auto position = std::ranges::find(variables_, expr) - variables_.begin();
      ensure(position < std::ssize(variables_), "a variable has no dimension");
      return owned(isl_pw_aff_var_on_domain(isl_local_space_from_space(universe_.space().release()), isl_dim_set,
                                            static_cast<unsigned>(position)));
    }
    case Op::Cast: return value(expr[0]);
    case Op::Negate: return value(expr[0]).neg();
    case Op::Add: return value(expr[0]).add(value(expr[1]));
    case Op::Subtract: return value(expr[0]).sub(value(expr[1]));
    case Op::Multiply: return value(expr[0]).mul(value(expr[1]));
    case Op::Divide:
    case Op::Modulo: return divide(expr);
    case Op::Min: return value(expr[0]).min(value(expr[1])).intersect_domain(box_);
    case Op::Max: return value(expr[0]).max(value(expr[1])).intersect_domain(box_);
    case Op::Select: return choose(expr[0], value(expr[1]), value(expr[2]));
    default: internal_error("an expression is not affine");
  }
}

isl::pw_aff Translator::divide(const Expr& expr) {
  const std::optional<std::int64_t> literal = integer_value(expr[1]);
  const isl::val divisor = literal ? isl::val(context(), *literal) : value(expr[1]).max_val();
  if (!divisor.is_int() || divisor.is_zero()) return constant(0);
  const isl::pw_aff dividend = value(expr[0]);
  const isl::pw_aff quotient = (divisor.is_neg() ? dividend.neg() : dividend).scale_down(divisor.abs()).floor();
  return expr->op == Op::Divide ? quotient : dividend.sub(quotient.scale(divisor));
}

isl::pw_aff Translator::choose(const Expr& condition, const isl::pw_aff& if_true, const isl::pw_aff& if_false) {
  return if_true.intersect_domain(points_where(condition, true))
      .union_add(if_false.intersect_domain(points_where(condition, false)))
      .intersect_domain(box_);
}

isl::set Translator::points_where(const Expr& condition, bool truth) {
  ExprMap<isl::set>& known = conditions_[truth ? 1 : 0];
  if (const auto found = known.find(condition); found != known.end()) return found->second;
  return known.emplace(condition, translate_condition(condition, truth)).first->second;
}

// Negations go down to the comparisons, since the complement of a set is costly.
isl::set Translator::translate_condition(const Expr& condition, bool truth) {
  const auto side = [&](int operand) { return value(condition[operand]); };
  const auto part = [&](int operand) { return points_where(condition[operand], truth); };
  switch (condition->op) {
    case Op::Constant: return is_true(condition) == truth ? universe_ : isl::set::empty(universe_.space());
    case Op::Cast: return truth ? side(0).ne_set(constant(0)) : side(0).eq_set(constant(0));
    case Op::Not: return points_where(condition[0], !truth);
    case Op::And:
    case Op::Min: return truth ? both(part(0), part(1)) : part(0).unite(part(1));
    case Op::Or:
    case Op::Max: return truth ? part(0).unite(part(1)) : both(part(0), part(1));
    case Op::Less: return truth ? side(0).lt_set(side(1)) : side(0).ge_set(side(1));
    case Op::LessEqual: return truth ? side(0).le_set(side(1)) : side(0).gt_set(side(1));
    case Op::Equal:
    case Op::NotEqual: return truth == (condition->op == Op::Equal) ? side(0).eq_set(side(1)) : side(0).ne_set(side(1));
    case Op::Select:
      return both(points_where(condition[0], true), part(1)).unite(both(points_where(condition[0], false), part(2)));
    default: internal_error("a condition is not affine");
  }
}

isl::map Translator::image(std::span<const Expr> values) {
  isl::map map = result_of(isl_map_from_domain, box_);
  for (const Expr& expr : values) {
    map = poly::is_affine(expr) ? result_of(isl_map_flat_range_product, map, value(expr).as_map())
                                : result_of(isl_map_add_dims, map, isl_dim_out, 1);
  }
  return map;
}

Expr to_expr(const isl::pw_aff& function, std::span<const Expr> arguments) {
  const isl::set domain = function.domain();
  Expr chosen;
  function.foreach_piece([&](const isl::set& piece, const isl::multi_aff& affs) {
    const Expr value = aff_to_expr(affs.at(0), arguments);
    chosen = chosen ? make_operation(Op::Select, {to_expr(piece.gist(domain), arguments), value, chosen}) : value;
  });
  return chosen ? chosen : make_index(0);
}

std::vector<Expr> axes_of(std::span<const Expr> exprs, std::vector<Expr> first) {
  for_each_node(exprs, [&](const Expr& node) {
    if (node->op == Op::Variable && std::ranges::find(first, node) == first.end()) first.push_back(node);
  });
  return first;
}

std::vector<Expr> parameters_of(std::span<const Expr> exprs) {
  ExprSet seen;
  std::vector<Expr> found;
  for (const Expr& expr : exprs) collect_parameters(expr, seen, found);
  return found;
}

std::vector<Expr> variables_of(std::span<const Expr> exprs, std::vector<Expr> first) {
  std::vector<Expr> sources = first;
  sources.insert(sources.end(), exprs.begin(), exprs.end());
  std::vector<Expr> all = axes_of(exprs, std::move(first));
  std::ranges::copy(parameters_of(sources), std::back_inserter(all));
  return all;
}

}  // namespace tc::poly
