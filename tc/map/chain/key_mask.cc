#include "tc/map/chain/key_mask.h"

#include <cmath>

#include "tc/group/division.h"
#include "tc/group/expressions.h"
#include "tc/group/mask.h"

namespace tc::map {
namespace {

/// Tells whether terms are 0 or infinite whatever they read.
class Vanishing {
 public:
  Vanishing(std::span<const Expr> terms, std::span<const OnlineReduction::Weight> weights, Expr row, Expr key)
      : terms_(terms), weights_(weights), row_(std::move(row)), key_(std::move(key)) {}

  bool is(const Expr& expr, double value) {
    if (expr->op == Op::Constant) return is_floating(expr->type) && expr->value.real == value;
    if (!is_floating(expr->type)) return false;
    const auto key = std::pair(expr->digest, value);
    if (!known_.contains(key)) known_[key] = value == 0 ? is_zero(expr) : is_infinite(expr, value);
    return known_[key];
  }

 private:
  bool is_zero(const Expr& expr) {
    // What belongs to a whole row or key may be a sum that the mask leaves 0.
    if (is_division(expr)) return (is(expr[0], 0) && is_score(expr[1])) || is(expr[1], INFINITY);
    switch (expr->op) {
      case Op::Read: {
        const auto weight = std::ranges::find(weights_, expr, &OnlineReduction::Weight::element);
        return weight != weights_.end() && is(terms_[weight->running_max], weight->rate > 0 ? -INFINITY : INFINITY);
      }
      case Op::Multiply: return is(expr[0], 0) || is(expr[1], 0);
      case Op::Cast:
      case Op::Negate: return is(expr[0], 0);
      case Op::Select: return is(expr[1], 0) && is(expr[2], 0);
      case Op::Call:
        if (expr->builtin == Builtin::FastReciprocal) return is(expr[0], INFINITY);
        return (expr->builtin == Builtin::Exp || expr->builtin == Builtin::Exp2) && is(expr[0], -INFINITY);
      default: return false;
    }
  }

  bool is_infinite_product(const Expr& a, const Expr& b, double value) {
    if (a->op == Op::Constant)
      return b->op != Op::Constant ? is_infinite_product(b, a, value) : a->value.real * b->value.real == value;
    return b->op == Op::Constant && std::isnormal(b->value.real) && is(a, value * b->value.real);
  }

  /// Whether it is a score: it reads nothing, or it varies with the key and is not read for that key alone.
  bool is_score(const Expr& expr) const {
    const auto has_key = [&](const Expr& part) { return mentions(part, key_); };
    return !expr->has_reads ||
           (has_key(expr) && (mentions(expr, row_) || std::ranges::none_of(reads_in(expr), has_key)));
  }

  /// Whether each term of a sum that opposes an infinity, by its sign, is a score.
  bool only_scores_oppose(const Expr& expr, bool opposes, int depth = 0) const {
    constexpr int kDeepest = 8;
    const auto in = [&](int operand, bool flips) {
      return only_scores_oppose(expr[operand], opposes != flips, depth + 1);
    };
    if (depth > kDeepest) return !expr->has_reads;
    if (expr->op == Op::Add || expr->op == Op::Subtract) return in(0, false) && in(1, expr->op == Op::Subtract);
    if (expr->op == Op::Negate) return in(0, true);
    if (expr->op == Op::Call && expr->builtin == Builtin::Fma)
      return only_scores_oppose(expr[0] * expr[1], opposes, depth + 1) && in(2, false);
    if (expr->op == Op::Multiply && expr[1]->op == Op::Constant) return in(0, expr[1]->value.real < 0);
    if (expr->op == Op::Multiply && expr[0]->op == Op::Constant) return in(1, expr[0]->value.real < 0);
    return !opposes || is_score(expr);
  }

  /// Whether an infinity prevails over what is added to it, or subtracted. It does over a score, but not over what
  /// belongs to a whole row or key: that may be an extreme, which is the same infinity if the mask leaves it no term.
  bool is_hidden(const Expr& addend, bool subtracted = false) const {
    return is_score(addend) && only_scores_oppose(addend, subtracted);
  }

  bool is_infinite(const Expr& expr, double value) {
    if (is_division(expr)) return expr[1]->op == Op::Constant && is_infinite_product(expr[0], expr[1], value);
    switch (expr->op) {
      case Op::Add: return (is(expr[0], value) && is_hidden(expr[1])) || (is(expr[1], value) && is_hidden(expr[0]));
      case Op::Subtract:
        return (is(expr[0], value) && is_hidden(expr[1], true)) || (is(expr[1], -value) && is_hidden(expr[0]));
      case Op::Multiply: return is_infinite_product(expr[0], expr[1], value);
      case Op::Cast: return is(expr[0], value);
      case Op::Negate: return is(expr[0], -value);
      case Op::Select: return is(expr[1], value) && is(expr[2], value);
      case Op::Call:
        if (expr->builtin == Builtin::Fma) {
          return (is(expr[2], value) && is_hidden(expr[0] * expr[1])) ||
                 (is_infinite_product(expr[0], expr[1], value) && is_hidden(expr[2]));
        }
        return (expr->builtin == Builtin::Exp || expr->builtin == Builtin::Exp2) && value > 0 && is(expr[0], value);
      default: return false;
    }
  }

  std::span<const Expr> terms_;
  std::span<const OnlineReduction::Weight> weights_;
  Expr row_, key_;
  std::map<std::pair<Digest, double>, bool> known_;
};

std::vector<Expr> assuming(std::span<const Expr> terms, const Expr& condition) {
  return Rewriter(ExprMap<Expr>{{condition, make_bool(true)}, {negation(condition), make_bool(false)}})(terms);
}

/// Returns the conditions on the key in the terms that could be part of a mask: the largest that are affine, and the
/// conjuncts of the largest that read only integers from memory.
std::vector<Expr> conditions_in(std::span<const Expr> terms, const Expr& key, const std::set<int>& on_chip) {
  const auto is_data = [&](const Expr& condition) {
    return condition->has_reads && can_mask(condition) &&
           std::ranges::none_of(reads_in(condition), [&](const Expr& read) { return on_chip.contains(read->id); });
  };
  std::vector<Expr> found;
  for_each_node(terms, [&](const Expr& node) {
    if (node->type == Type::Index) return;
    const bool is_inside = node->type == Type::Bool && (is_affine(node) || (node->op != Op::And && is_data(node)));
    for (const Expr& operand : node->operands) {
      if (is_inside || operand->type != Type::Bool || contains(found, operand) || !mentions(operand, key)) continue;
      if (is_affine(operand) ? can_mask(operand) : operand->op != Op::And && is_data(operand)) found.push_back(operand);
    }
  });
  return found;
}

}  // namespace

Expr extract_mask(std::vector<OnlineReduction::Total>& totals, std::span<const OnlineReduction::Weight> weights,
                  const Expr& row, const Expr& key, const std::set<int>& on_chip) {
  std::vector<Expr> terms;
  for (const OnlineReduction::Total& total : totals) terms.push_back(total.definition.value);
  const auto is_needed = [&](const Expr& condition) {
    const std::vector<Expr> without = assuming(terms, negation(condition));
    Vanishing vanishing(without, weights, row, key);
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Expr identity = identity_for(totals[i].definition.reducer, terms[i]->type);
      const bool is_special = totals[i].definition.reducer != ReduceOp::Product && is_floating(identity->type);
      if (without[i] != identity && !(is_special && vanishing.is(without[i], identity->value.real))) return false;
    }
    return true;
  };
  std::vector<Expr> needed;
  for (const Expr& condition : conditions_in(terms, key, on_chip)) {
    for (const Expr& form : {condition, negation(condition)}) {
      if (is_needed(form)) needed.push_back(form);
    }
  }
  for (const Expr& condition : needed) terms = assuming(terms, condition);
  for (std::size_t i = 0; i < totals.size(); ++i) totals[i].definition.value = terms[i];
  return all_of(needed);
}

}  // namespace tc::map
