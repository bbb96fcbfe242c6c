#include "tc/gradient/analysis/weights.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "tc/gradient/analysis/products.h"

namespace tc::gradient {
namespace {

/// A formula is a DAG, which the search for masks takes as a tree.
constexpr int kDeepest = 12;

/// Whether it has floating reads with different indices, and none with all of `kept`.
bool pairs_elements(const Formula& formula, const std::set<std::string>& kept) {
  std::set<std::string> seen;
  bool covered = false;
  for_each_read({formula}, [&](const Formula& read, bool) {
    covered = covered || std::ranges::includes(read->indices, kept);
    if (is_floating(read->type())) seen.insert(read->indices.begin(), read->indices.end());
  });
  return !covered && !kept.empty() && std::ranges::includes(seen, kept);
}

bool follows_pointwise(const Forward& forward, const Step& step, const std::set<int>& tensors) {
  const auto rank = [&](int tensor) { return forward.listing.tensors[tensor].dimensions.size(); };
  return step.is_statement() && !step.is_reduction() && std::ranges::any_of(step.sources(), [&](int source) {
           return tensors.contains(source) && rank(source) <= rank(step.line.statement.target);
         });
}

/// What the stabilisers are the extremes of, and what that is made from without a reduction.
std::set<int> scores_of(const Forward& forward, const std::set<int>& stabilisers) {
  std::set<int> scores;
  for (const Step& step : std::views::reverse(forward.steps)) {
    const int target = step.line.targets()[0];
    if (stabilisers.contains(target) || (scores.contains(target) && !step.is_reduction())) scores.merge(step.sources());
  }
  return scores;
}

bool is_on_integers(const Formula& condition) {
  return std::ranges::none_of(nodes_of({condition}), [](const Formula& node) { return is_floating(node->type()); });
}

bool is_positive(const Formula& factor) {
  const bool is_root =
      factor->kind == Kind::Builtin && (factor->builtin == Builtin::Sqrt || factor->builtin == Builtin::Rsqrt);
  if (is_root || factor->kind == Kind::Cast) return is_floating(factor->type()) && is_positive(factor[0]);
  return factor->kind == Kind::Size || number_in(factor) > 0;
}

}  // namespace

std::set<int> with_pointwise_readers(const Forward& forward, int tensor) {
  std::set<int> tensors{tensor};
  for (const Step& step : forward.steps) {
    if (follows_pointwise(forward, step, tensors)) tensors.insert(step.line.statement.target);
  }
  return tensors;
}

Weights::Weights(const Forward& forward, const std::set<int>& stabilisers, std::span<const int> overruled) {
  std::set<int> scores = scores_of(forward, stabilisers);
  scores.insert(overruled.begin(), overruled.end());
  const auto has_weights = [&](const Factor& factor) { return are_in(factor.value); };
  for (const Step& step : forward.steps) {
    if (!step.is_statement()) continue;
    const Statement& statement = step.line.statement;
    if (!step.is_reduction() && step.previous < 0 && statement.reducer <= ReduceOp::Sum &&
        forward.listing.covers(statement))
      statements_.emplace(statement.target, &statement);
    const std::set<std::string> kept = forward.listing.read(statement.target, statement.subscripts)->indices;
    const bool starts =
        is_contraction(step) ? scores.contains(statement.target) : pairs_elements(statement.value, kept);
    if (starts || follows_pointwise(forward, step, weights_)) {
      weights_.insert(statement.target);
    } else if (const auto sides = sides_of(step); sides ? std::ranges::any_of(std::views::join(*sides), has_weights)
                                                        : follows_pointwise(forward, step, sums_)) {
      sums_.insert(statement.target);
    }
  }
}

bool Weights::are_in(const Formula& formula) const {
  bool found = pairs_elements(formula, formula->indices);
  for_each_read({formula}, [&](const Formula& read, bool) { found = found || contains(read->tensor()); });
  return found;
}

/// Adds conditions without which the formula has the value, 0 or -inf, in an order in which they can be tested.
void Weights::add_conditions(const Formula& formula, double value, int depth, Formulas& conditions) const {
  if (depth > kDeepest || !is_floating(formula->type())) return;
  const auto go_on = [&](const Formula& part) { add_conditions(part, value, depth + 1, conditions); };
  const auto add = [&](const Formula& condition) {
    if (is_on_integers(condition) && std::ranges::count(conditions, condition) == 0) conditions.push_back(condition);
    return is_on_integers(condition);
  };
  if (formula->kind == Kind::Read && statements_.contains(formula->tensor())) {
    const Statement& statement = *statements_.at(formula->tensor());
    std::map<std::string, Formula> point;
    for (std::size_t d = 0; d < formula->operands.size(); ++d) point.emplace(statement.subscripts[d]->name, formula[d]);
    const auto holds = [&](const Formula& condition) { return value == 0 && add(substituted(condition, point)); };
    const auto is_index = [](const Formula& subscript) { return subscript->kind == Kind::Index; };
    if (std::ranges::all_of(formula->operands, is_index) && std::ranges::all_of(statement.conditions, holds))
      go_on(substituted(statement.value, point));
  } else if (formula->op == Op::Select) {
    if (number_in(formula[2]) == value && add(formula[0])) go_on(formula[1]);
    if (number_in(formula[1]) == value && add(operation(Op::Not, {formula[0]}))) go_on(formula[2]);
  } else if (formula->kind == Kind::Builtin) {
    if (value == 0 && (formula->builtin == Builtin::Exp || formula->builtin == Builtin::Exp2))
      add_conditions(formula[0], -INFINITY, depth + 1, conditions);
  } else if (formula->op == Op::Multiply || formula->op == Op::Divide) {
    if (value == 0 || is_positive(formula[1])) go_on(formula[0]);
    if (formula->op == Op::Multiply && (value == 0 || is_positive(formula[0]))) go_on(formula[1]);
  } else if (formula->kind == Kind::Cast || (value != 0 && (formula->op == Op::Add || formula->op == Op::Subtract))) {
    go_on(formula[0]);
    if (formula->op == Op::Add) go_on(formula[1]);
  }
}

Formula Weights::mask_of(const Formula& formula) const {
  Formulas conditions;
  if (are_in(formula)) add_conditions(formula, 0, 0, conditions);
  Formula mask;
  for (const Formula& condition : conditions) mask = both(mask, condition);
  return mask;
}

Formula Weights::mask_of_exponential(const Formula& formula) const {
  if (formula->kind == Kind::Cast) return mask_of_exponential(formula[0]);
  const Factors factors = factors_of(formula);
  Formula mask;
  for (const auto& [value, divides] : factors) {
    if (divides) continue;
    if (value->kind == Kind::Builtin) mask = both(mask, mask_of(value));
    if (const Formula inner = value->kind == Kind::Cast ? mask_of_exponential(value) : Formula())
      mask = both(mask, inner);
  }
  return mask;
}

}  // namespace tc::gradient
