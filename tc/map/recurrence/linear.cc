#include "tc/map/recurrence/linear.h"

#include "tc/group/expressions.h"
#include "tc/map/emit/memory.h"

namespace tc::map {
namespace {

using Semiring = LinearRecurrence::Semiring;
using Row = LinearRecurrence::Row;
using Form = std::vector<Coefficient>;

constexpr std::size_t kMostStates = 8;

Expr number(Type type, int value) { return cast(type, make_index(value)); }

Expr one_of(const Row& row) { return number(row.type, row.semiring == Semiring::Sum ? 1 : 0); }

Expr sum_of(Semiring semiring, const Expr& a, const Expr& b) {
  if (semiring >= Semiring::Fmax) return make_call(semiring == Semiring::Fmax ? Builtin::Fmax : Builtin::Fmin, {a, b});
  return simplified(semiring == Semiring::Sum ? Op::Add : semiring == Semiring::Max ? Op::Max : Op::Min, {a, b});
}

Coefficient times(const Row& row, const Coefficient& a, const Coefficient& b) {
  const Expr present = both(a.present, b.present);
  if (is_false(present)) return {};
  if (a.value == one_of(row) || b.value == one_of(row)) return {a.value == one_of(row) ? b.value : a.value, present};
  return {row.semiring == Semiring::Sum ? a.value * b.value : a.value + b.value, present};
}

Coefficient plus(const Row& row, const Coefficient& a, const Coefficient& b) {
  if (is_false(a.present) || is_false(b.present)) return is_false(a.present) ? b : a;
  const bool fuses = row.semiring == Semiring::Sum && is_floating(row.type) && b.value->op == Op::Multiply;
  const Expr sum = fuses ? fma(b.value[0], b.value[1], a.value) : sum_of(row.semiring, a.value, b.value);
  return {select(a.present, select(b.present, sum, a.value), b.value), either(a.present, b.present)};
}

Coefficient chosen(const Expr& condition, const Coefficient& a, const Coefficient& b) {
  const Expr value = is_false(a.present)   ? b.value
                     : is_false(b.present) ? a.value
                                           : select(condition, a.value, b.value);
  return {value, a.present == b.present ? a.present
                                        : either(both(condition, a.present), both(negation(condition), b.present))};
}

/// A row's constant plus its terms at these states. If it `guards`, a state of 0 gives no term: the product of many
/// factors may have overflowed.
Coefficient row_at(const Row& row, const Form& form, std::span<const Coefficient> states, bool guards) {
  Coefficient total = form.back();
  for (std::size_t j = 0; j < states.size(); ++j) {
    if (is_false(form[j].present)) continue;
    Coefficient term = times(row, form[j], states[j]);
    if (guards && row.semiring == Semiring::Sum && is_floating(row.type) && form[j].value != one_of(row))
      term.present = both(term.present, negation(equal(states[j].value, number(row.type, 0))));
    total = plus(row, total, term);
  }
  return total;
}

LinearMap product_of(std::span<const Row> rows, const LinearMap& earlier, const LinearMap& later, bool guards) {
  LinearMap map(rows.size(), Form(rows.size() + 1));
  Form constants;
  for (const Form& form : earlier) constants.push_back(form.back());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t j = 0; j < rows.size(); ++j) {
      for (std::size_t k = 0; k < rows.size(); ++k)
        map[i][j] = plus(rows[i], map[i][j], times(rows[i], later[i][k], earlier[k][j]));
    }
    map[i].back() = row_at(rows[i], later[i], constants, guards);
  }
  return map;
}

/// Writes an expression as a linear form in the old states, which are placeholders.
class Lineariser {
 public:
  Lineariser(const Row& row, Type state_type, std::span<const Expr> olds)
      : row_(row), state_type_(state_type), olds_(olds) {}

  std::optional<Form> form_of(const Expr& expr) {
    if (const auto known = forms_.find(expr); known != forms_.end()) return known->second;
    std::optional<Form> form = find_form(expr);
    return forms_[expr] = std::move(form);
  }

 private:
  bool has_state(const Expr& expr) const {
    return std::ranges::any_of(reads_in(expr), [](const Expr& read) { return read->id >= kFirstPlaceholder; });
  }

  std::optional<Form> scaled(std::optional<Form> form, const Expr& factor) const {
    if (!form || has_state(factor)) return std::nullopt;
    for (Coefficient& coefficient : *form)
      coefficient = times(row_, coefficient, {cast(row_.type, factor), make_bool(true)});
    return form;
  }

  std::optional<Form> product(const Expr& a, const Expr& b) {
    return has_state(a) ? scaled(form_of(a), b) : scaled(form_of(b), a);
  }

  std::optional<Form> sum(std::optional<Form> a, const std::optional<Form>& b) const {
    if (!a || !b) return std::nullopt;
    for (std::size_t j = 0; j < a->size(); ++j) (*a)[j] = plus(row_, (*a)[j], (*b)[j]);
    return a;
  }

  std::optional<Form> find_form(const Expr& expr) {
    Form form(olds_.size() + 1);
    if (const auto old = std::ranges::find(olds_, expr); old != olds_.end() || !has_state(expr)) {
      form[old - olds_.begin()] = {old != olds_.end() ? one_of(row_) : cast(row_.type, expr), make_bool(true)};
      return form;
    }
    if (expr->type != state_type_ && expr->type != arithmetic_type(state_type_)) return std::nullopt;
    if (expr->op == Op::Cast && is_floating(state_type_) && is_floating(expr[0]->type)) return form_of(expr[0]);
    if (expr->op == Op::Select) {
      const std::optional<Form> a = form_of(expr[1]), b = form_of(expr[2]);
      if (!a || !b || has_state(expr[0])) return std::nullopt;
      for (std::size_t j = 0; j < form.size(); ++j) form[j] = chosen(expr[0], (*a)[j], (*b)[j]);
      return form;
    }
    return row_.semiring == Semiring::Sum ? form_over_sum(expr) : form_over_extreme(expr);
  }

  std::optional<Form> form_over_sum(const Expr& expr) {
    const Expr minus_one = number(row_.type, -1);
    if (expr->op == Op::Call && expr->builtin == Builtin::Fma) return sum(form_of(expr[2]), product(expr[0], expr[1]));
    switch (expr->op) {
      case Op::Add: return sum(form_of(expr[0]), form_of(expr[1]));
      case Op::Subtract: return sum(form_of(expr[0]), scaled(form_of(expr[1]), minus_one));
      case Op::Negate: return scaled(form_of(expr[0]), minus_one);
      case Op::Multiply: return product(expr[0], expr[1]);
      case Op::Divide:
        return is_floating(row_.type) ? scaled(form_of(expr[0]), number(expr->type, 1) / expr[1]) : std::nullopt;
      default: return std::nullopt;
    }
  }

  std::optional<Form> form_over_extreme(const Expr& expr) {
    if (expr->operands.size() == 2 && expr[0]->type == expr->type &&
        (is_floating(row_.type) || row_.semiring < Semiring::Fmax) && expr == sum_of(row_.semiring, expr[0], expr[1]))
      return sum(form_of(expr[0]), form_of(expr[1]));
    // A sum of many steps must not wrap.
    if (!is_floating(row_.type) && size_of(state_type_) == 8) return std::nullopt;
    if (expr->op == Op::Call && expr->builtin == Builtin::Fma) return scaled(form_of(expr[2]), expr[0] * expr[1]);
    if (expr->op == Op::Subtract) return scaled(form_of(expr[0]), simplified(Op::Negate, {cast(row_.type, expr[1])}));
    return expr->op == Op::Add ? product(expr[0], expr[1]) : std::nullopt;
  }

  const Row& row_;
  Type state_type_;
  std::span<const Expr> olds_;
  ExprMap<std::optional<Form>> forms_;
};

/// Follows one iteration. Returns false if a point needs a neighbour. `needed` gets the states whose old values it
/// reads.
bool follow(const Recurrence& recurrence, std::vector<Expr>& values, std::set<std::size_t>& needed) {
  for (const Recurrence::Update* update : recurrence.updates()) {
    ExprMap<Expr> present;
    for (const Recurrence::StateRead& read : update->reads) {
      if (std::ranges::count(read.offsets, 0) < std::ssize(read.offsets)) return false;
      const Expr& value = present[read.placeholder] = values[read.state];
      if (value->op == Op::Read && value->id >= kFirstPlaceholder && value->id < kFirstAlias)
        needed.insert(value->id - kFirstPlaceholder);
    }
    if (update->state) values[*update->state] = Rewriter(std::move(present))(update->stage.pointwise[0].value);
  }
  return true;
}

bool agree(const LinearRecurrence& linear) {
  for (std::size_t i = 0; i < linear.rows.size(); ++i) {
    for (std::size_t j = 0; j < linear.rows.size(); ++j) {
      if (!is_false(linear.step[i][j].present) &&
          (linear.rows[i].semiring != linear.rows[j].semiring || linear.rows[i].type != linear.rows[j].type))
        return false;
    }
  }
  return true;
}

}  // namespace

LinearMap transformed(LinearMap map, const std::function<Expr(const Expr&, std::size_t)>& change) {
  for (std::size_t i = 0; i < map.size(); ++i) {
    for (Coefficient& coefficient : map[i]) {
      for (Expr* part : {&coefficient.value, &coefficient.present}) {
        if (!is_false(coefficient.present) && (*part)->op != Op::Constant) *part = change(*part, i);
      }
    }
  }
  return map;
}

LinearMap chosen(const Expr& condition, LinearMap if_true, const LinearMap& if_false) {
  for (std::size_t i = 0; i < if_true.size(); ++i) {
    for (std::size_t j = 0; j < if_true[i].size(); ++j)
      if_true[i][j] = chosen(condition, if_true[i][j], if_false[i][j]);
  }
  return if_true;
}

LinearMap LinearRecurrence::identity() const {
  LinearMap map(rows.size(), Form(rows.size() + 1));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    map[i][i] = {one_of(rows[i]), make_bool(true)};
    if (rows[i].semiring == Semiring::Sum) map[i].back() = {number(rows[i].type, 0), make_bool(true)};
  }
  return map;
}

LinearMap LinearRecurrence::extended(const std::optional<LinearMap>& run, const LinearMap& next) const {
  return product_of(rows, run.value_or(identity()), next, false);
}

LinearMap LinearRecurrence::composed(const LinearMap& earlier, const LinearMap& later) const {
  return product_of(rows, earlier, later, true);
}

std::vector<Expr> LinearRecurrence::applied(const LinearMap& map, std::span<const Expr> states) const {
  Form given;
  for (const Expr& state : states) given.push_back({state, make_bool(true)});
  std::vector<Expr> results;
  for (std::size_t i = 0; i < rows.size(); ++i) results.push_back(row_at(rows[i], map[i], given, true).value);
  return results;
}

double LinearRecurrence::values_in_map() const {
  double count = 0;
  LinearMap run = step;
  for (std::size_t steps = 1; steps <= rows.size(); steps *= 2) run = composed(run, run);
  for (const Form& form : run) {
    for (const Coefficient& coefficient : form) {
      if (!is_false(coefficient.present))
        count +=
            (coefficient.value == one_of(rows[&form - run.data()]) ? 0 : 1) + (is_true(coefficient.present) ? 0 : 1);
    }
  }
  return count;
}

std::optional<LinearRecurrence> as_linear(const Recurrence& recurrence) {
  std::vector<Expr> values, olds;
  for (const Recurrence::State& state : recurrence.states)
    values.push_back(make_read(kFirstPlaceholder + static_cast<int>(values.size()), state.type, {}));
  const std::vector<Expr> all_olds = values;
  std::set<std::size_t> needed;
  if (recurrence.is_ordered() || !follow(recurrence, values, needed) || needed.empty() || needed.size() > kMostStates)
    return std::nullopt;
  for (const std::size_t state : needed) olds.push_back(all_olds[state]);

  // A state that is only copied suits any semiring, and needs that of the states that it meets.
  constexpr std::array kSemirings{Semiring::Sum, Semiring::Max, Semiring::Min, Semiring::Fmax, Semiring::Fmin};
  for (const Semiring preferred : kSemirings) {
    LinearRecurrence linear;
    for (const std::size_t state : needed) {
      const Type type = recurrence.states[state].type;
      if (type == Type::Bool || recurrence.states[state].has_axes != recurrence.states[*needed.begin()].has_axes)
        return std::nullopt;
      const auto suits = [&](Semiring semiring) {
        const Row row{
            state, semiring,
            semiring != Semiring::Sum && !is_floating(type) && size_of(type) < 8 ? Type::Int64 : arithmetic_type(type)};
        std::optional<Form> form = Lineariser(row, type, olds).form_of(values[state]);
        if (!form) return false;
        Coefficient& constant = form->back();
        const Expr zero = number(row.type, 0);
        if (semiring == Semiring::Sum)
          constant = {constant.value ? select(constant.present, constant.value, zero) : zero, make_bool(true)};
        linear.rows.push_back(row);
        linear.step.push_back(std::move(*form));
        return true;
      };
      if (!suits(preferred) && std::ranges::none_of(kSemirings, suits)) return std::nullopt;
    }
    if (agree(linear)) return linear;
  }
  return std::nullopt;
}

}  // namespace tc::map
