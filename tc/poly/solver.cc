#include "tc/poly/solver.h"

#include <algorithm>
#include <utility>

#include "tc/poly/enumerate.h"
#include "tc/poly/isl.h"
#include "tc/program/extent.h"
#include "tc/program/simplify.h"

namespace tc::poly {
namespace {

/// To enumerate: so few that isl would be no faster.
constexpr std::int64_t kFewOperations = 20'000;
constexpr std::int64_t kFar = std::int64_t{1} << 62;

/// Whether no variable occurs twice, and each operation is monotonic. Then `expr->range` is tight.
bool is_monotonic_tree(const Expr& expr, ExprSet& seen) {
  switch (expr->op) {
    case Op::Constant: return true;
    case Op::Variable: return seen.insert(expr).second;
    case Op::Negate:
    case Op::Add:
    case Op::Subtract:
    case Op::Multiply:
    case Op::Divide:
    case Op::Min:
    case Op::Max:
      return std::ranges::all_of(expr->operands, [&](const Expr& operand) { return is_monotonic_tree(operand, seen); });
    default: return false;
  }
}

bool is_monotonic_tree(const Expr& expr) {
  ExprSet seen;
  return is_monotonic_tree(expr, seen);
}

/// The values of one operand that keep an operation within `allowed`, whatever the value of the other operand.
/// Unbounded if there is no simple answer.
Interval allowed_for_operand(const Expr& expr, std::size_t operand, Interval allowed) {
  const auto negated = [](Interval interval, bool negate) { return negate ? -interval : interval; };
  if (expr->op == Op::Negate) return -allowed;
  const Interval other = expr[1 - operand]->range;
  if (expr->op == Op::Add || expr->op == Op::Subtract) {
    const bool subtracts = expr->op == Op::Subtract;
    const Interval added = negated(other, subtracts && operand == 0);
    return negated(allowed + Interval{-added.low, -added.high}, subtracts && operand == 1);
  }
  const std::int64_t factor = std::abs(other.low);
  if (factor == 0 || (expr->op != Op::Multiply && expr->op != Op::Divide)) return {};
  if (expr->op == Op::Multiply) {
    return negated({-floor_div(-allowed.low, factor), floor_div(allowed.high, factor)}, other.low < 0);
  }
  const Interval low = Interval{allowed.low, allowed.low} * Interval{factor, factor};
  const Interval high = Interval{allowed.high, allowed.high} * Interval{factor, factor};
  return negated(Interval{low.low, high.high} + Interval{0, factor - 1}, other.low < 0);
}

/// Undoes the operations of a monotonic tree, from its root down to `unknown`, its only unbounded variable.
std::optional<Range> fit_by_intervals(Expr expr, const Expr& unknown, Range valid) {
  if (!is_monotonic_tree(expr)) return std::nullopt;
  Interval allowed{valid.low, valid.high - 1};
  while (!expr->operands.empty() && allowed.bounded()) {
    const auto unbounded = [](const Expr& operand) { return !operand->range.bounded(); };
    if (std::ranges::count_if(expr->operands, unbounded) != 1) return std::nullopt;
    const std::size_t operand = unbounded(expr[0]) ? 0 : 1;
    allowed = allowed_for_operand(expr, operand, allowed);
    expr = Expr(expr[operand]);
  }
  if (expr != unknown || !allowed.bounded()) return std::nullopt;
  return Range{std::clamp(allowed.low, -kFar, kFar), std::clamp(allowed.high + 1, -kFar, kFar)};
}

std::int64_t clamped(const isl::val& value) { return to_integer(value.max(-kFar).min(kFar)); }

/// { [u] : for all v, low <= subscript(u, v) < high }
std::optional<Range> fit_by_isl(const Expr& subscript, const Expr& unknown, Range valid) {
  const std::vector<Expr> variables = variables_of({&subscript, 1}, {unknown});
  Translator translator(variables);
  const auto never = [&](const Expr& fault) {
    const isl::set faulty = translator.points_where(fault).intersect(translator.box());
    return result_of(isl_set_project_out, faulty, isl_dim_set, 1, variables.size() - 1).complement();
  };
  const isl::set high_enough = never(make_operation(Op::Less, {subscript, make_index(valid.low)}));
  const isl::set low_enough = never(make_operation(Op::LessEqual, {make_index(valid.high), subscript}));
  const isl::set fitting = high_enough.intersect(low_enough);
  if (fitting.is_empty()) {
    // An empty index counts as its lower bound in later rounds, so keep that where there is one.
    for (const isl::set& side : {high_enough, low_enough}) {
      if (const isl::val low = side.dim_min_val(0); low.is_int()) return Range{clamped(low), clamped(low)};
    }
    return Range{};
  }
  const isl::val first = fitting.dim_min_val(0);
  const isl::val last = fitting.dim_max_val(0);
  if (!first.is_int() || !last.is_int()) return std::nullopt;
  if (!bounded(fitting.space().universe_set(), 0, first, last).is_subset(fitting)) return std::nullopt;
  return Range{clamped(first), clamped(last.add(1))};
}

/// Whether the first `arguments` expressions decide the values of the others.
bool is_function(Enumeration& all, std::size_t arguments) {
  const auto digest = [](std::span<const std::int64_t> values) {
    return digest_of({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  };
  std::vector<std::pair<Digest, Digest>> graph;
  all.run([&](std::span<const std::int64_t> values) {
    graph.emplace_back(digest(values.first(arguments)), digest(values.subspan(arguments)));
    return true;
  });
  std::ranges::sort(graph);
  const auto conflict = [](const auto& a, const auto& b) { return a.first == b.first && a.second != b.second; };
  return std::ranges::adjacent_find(graph, conflict) == graph.end();
}

}  // namespace

bool is_line_in(const Expr& subscript, const Expr& axis) {
  if (subscript->op == Op::Negate) return is_line_in(subscript[0], axis);
  if (subscript->op != Op::Add && subscript->op != Op::Subtract && subscript->op != Op::Multiply) {
    return subscript == axis;
  }
  const std::size_t operand = integer_value(subscript[0]) ? 1 : 0;
  const std::optional<std::int64_t> other = integer_value(subscript[1 - operand]);
  return other && (subscript->op != Op::Multiply || other != 0) && is_line_in(subscript[operand], axis);
}

std::vector<std::size_t> linked_subscripts(std::span<const Expr> subscripts, std::vector<Expr> axes) {
  std::vector<std::vector<Expr>> variables;
  for (const Expr& subscript : subscripts) variables.push_back(axes_of({&subscript, 1}));
  std::vector<std::size_t> linked;
  for (std::size_t a = 0; a < axes.size(); ++a) {
    for (std::size_t d = 0; d < subscripts.size(); ++d) {
      if (std::ranges::count(variables[d], axes[a]) == 0) continue;
      linked.push_back(d);
      axes = axes_of(std::exchange(variables[d], {}), std::move(axes));
    }
  }
  return linked;
}

template <class Question>
std::optional<std::invoke_result_t<Question>> Solver::ask_isl(const Question& question, const Enumeration* fallback) {
  const std::int64_t cost = fallback != nullptr ? fallback->cost() : Interval::kUnbounded;
  if (cost <= kFewOperations) return std::nullopt;
  const bool can_enumerate = cost <= operations_left_;
  if (auto answer = budget_.ask(question, can_enumerate)) return answer;
  if (!can_enumerate) throw Undecided();
  operations_left_ -= cost;
  return std::nullopt;
}

std::optional<Range> Solver::values_that_fit(const Expr& subscript, const Expr& unknown, Range valid) {
  if (const std::optional<Range> range = fit_by_intervals(subscript, unknown, valid)) return range;
  return *ask_isl([&] { return fit_by_isl(subscript, unknown, valid); });
}

Range Solver::range_of(const Expr& expr) {
  if (is_monotonic_tree(expr)) return {expr->range.low, expr->range.high + 1};
  const auto question = [&] {
    const isl::set image = Translator(variables_of({&expr, 1})).image({&expr, 1}).range();
    return Range{to_integer(image.dim_min_val(0)), to_integer(image.dim_max_val(0)) + 1};
  };
  Enumeration all({&expr, 1});
  if (const std::optional<Range> range = ask_isl(question, &all)) return *range;
  Interval values{Interval::kUnbounded, -Interval::kUnbounded};
  all.run([&](std::span<const std::int64_t> value) {
    values = hull(values, {value[0], value[0]});
    return true;
  });
  return {values.low, values.high + 1};
}

std::optional<Witness> Solver::find_point(const Expr& condition) {
  if (is_false(condition) || impossible_.contains(condition)) return std::nullopt;
  const std::vector<Expr> variables = variables_of({&condition, 1});
  const auto witness_at = [&](const auto& coordinate) {
    Witness witness;
    for (int i = 0; i < std::ssize(variables); ++i) witness.emplace_back(variables[i], coordinate(i));
    return witness;
  };
  const auto question = [&]() -> std::optional<Witness> {
    Translator translator(variables);
    const isl::set points = translator.points_where(condition).intersect(translator.box());
    if (points.is_empty()) return std::nullopt;
    const isl::multi_val point = points.sample_point().multi_val();
    return witness_at([&](int i) { return to_integer(point.at(i)); });
  };
  std::vector<Expr> wanted = variables;
  wanted.push_back(condition);
  Enumeration all(wanted);
  std::optional<Witness> witness;
  if (const auto answer = ask_isl(question, &all)) {
    witness = *answer;
  } else {
    all.run([&](std::span<const std::int64_t> values) {
      if (values.back() != 0) witness = witness_at([&](int i) { return values[i]; });
      return !witness;
    });
  }
  if (!witness) impossible_.insert(condition);
  return witness;
}

Expr Solver::exists(const Expr& condition, std::span<const Expr> kept) {
  // The simplifier knows the extents, and settles most.
  if (Expr plain = Rewriter({})(condition); plain->op == Op::Constant) return plain;
  std::vector<Expr> variables = variables_of({&condition, 1}, {kept.begin(), kept.end()});
  const std::size_t eliminated =
      std::ranges::count(variables, Op::Variable, [](const Expr& one) { return one->op; }) - kept.size();
  const auto question = [&] {
    Translator translator(variables);
    const auto projected = [&](const isl::set& set) {
      return result_of(isl_set_project_out, set, isl_dim_set, kept.size(), eliminated);
    };
    const isl::set points = projected(translator.points_where(condition).intersect(translator.box()));
    std::vector<Expr> rest = variables;
    rest.erase(rest.begin() + std::ssize(kept),
               rest.begin() + std::ssize(kept) + static_cast<std::ptrdiff_t>(eliminated));
    return to_expr(points.gist(projected(translator.box())).coalesce(), rest);
  };
  return Rewriter({})(*ask_isl(question));
}

Interval Solver::values_where(const Expr& parameter, const Expr& condition) {
  const std::vector<Expr> variables = parameters_of(std::array{parameter, condition});
  return *ask_isl([&] {
    Translator translator(variables);
    const isl::set points = translator.points_where(condition).intersect(translator.box());
    return Interval{to_integer(points.dim_min_val(0)), to_integer(points.dim_max_val(0))};
  });
}

bool Solver::determines(std::span<const Expr> subscripts, std::span<const Expr> axes) {
  std::vector<Expr> open;
  for (const Expr& axis : axes) {
    const auto is_line = [&](const Expr& subscript) { return is_line_in(subscript, axis); };
    if (extent_of(axis).bound() > 1 && std::ranges::none_of(subscripts, is_line)) open.push_back(axis);
  }
  if (open.empty()) return true;
  std::vector<Expr> given;
  for (const std::size_t d : linked_subscripts(subscripts, open)) given.push_back(subscripts[d]);
  std::ranges::copy(parameters_of(given), std::back_inserter(given));
  const auto question = [&] {
    Translator translator(variables_of(given, open));
    return translator.image(given).reverse().apply_range(translator.image(open)).is_single_valued();
  };
  std::vector<Expr> wanted = given;
  wanted.insert(wanted.end(), open.begin(), open.end());
  Enumeration all(wanted);
  const std::optional<bool> determined = ask_isl(question, &all);
  return determined ? *determined : is_function(all, given.size());
}

}  // namespace tc::poly
