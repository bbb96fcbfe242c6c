#include "tc/map/chain/key_mask.h"

#include <cmath>

#include "tc/group/axis_ids.h"
#include "tc/group/division.h"
#include "tc/group/expressions.h"

namespace tc::map {
namespace {

constexpr int kLargestMask = 200;

Expr lower(const Expr& a, const Expr& b) { return simplified(Op::Min, {a, b}); }
Expr higher(const Expr& a, const Expr& b) { return simplified(Op::Max, {a, b}); }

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

/// Bounds affine expressions over all values of some *offsets*, in terms of their other variables.
class Bounds {
 public:
  /// Returns `expr` with each range's loop as its first value plus an offset.
  Expr over(const Expr& expr, std::span<const LoopRange> ranges) {
    ExprMap<Expr> places;
    for (const auto& [loop, first, count] : ranges) {
      offsets_.push_back(make_axis(axis_ids::kMask + static_cast<int>(offsets_.size()), "offset", count));
      places.emplace(loop, first + offsets_.back());
    }
    return Rewriter(std::move(places))(expr);
  }

  Expr lowest(const Expr& expr) const { return make_index(0) - highest(make_index(0) - expr); }

  Expr highest(const Expr& expr) const {
    const Linear sum = Linear::of(expr);
    Expr total = make_index(sum.constant);
    for (const auto& [atom, coefficient] : sum.terms) total = total + bound_of(atom, coefficient > 0) * coefficient;
    return total;
  }

  Expr surely(const Expr& condition, bool value) const {
    if (!varies(condition)) return value ? condition : negation(condition);
    if (condition->op == Op::Not) return surely(condition[0], !value);
    if (condition->op == Op::And || condition->op == Op::Or) {
      const bool needs_both = (condition->op == Op::And) == value;
      return simplified(needs_both ? Op::And : Op::Or, {surely(condition[0], value), surely(condition[1], value)});
    }
    if (condition->op == Op::Select || condition[0]->type != Type::Index) return make_bool(false);
    const Expr gap = condition[0] - condition[1];
    const auto below = [&](std::int64_t bound) { return less(highest(gap), bound); };
    const auto from = [&](std::int64_t bound) { return negation(less(lowest(gap), bound)); };
    if (condition->op == Op::Less) return value ? below(0) : from(0);
    if (condition->op == Op::LessEqual) return value ? below(1) : from(1);
    return (condition->op == Op::Equal) == value ? both(below(1), from(0)) : either(below(0), from(1));
  }

 private:
  bool varies(const Expr& expr) const { return mentions_any(expr, offsets_); }

  Expr bound_of(const Expr& atom, bool upper) const {
    if (!varies(atom)) return atom;
    const auto of = [&](int operand) { return upper ? highest(atom[operand]) : lowest(atom[operand]); };
    if (atom->op == Op::Divide && integer_value(atom[1]) > 0) return of(0) / atom[1];
    if (atom->op == Op::Min || atom->op == Op::Max) return simplified(atom->op, {of(0), of(1)});
    if (atom->op == Op::Select) return simplified(upper ? Op::Max : Op::Min, {of(1), of(2)});
    return make_index(upper ? atom->range.high : atom->range.low);
  }

  std::vector<Expr> offsets_;
};

/// Finds the keys at which a condition may hold for some offsets, as at most two ranges.
class KeyRanges {
 public:
  struct Range {
    Expr begin, end;
  };
  using Ranges = std::vector<Range>;

  KeyRanges(const Bounds& bounds, Expr key) : bounds_(bounds), key_(std::move(key)) {}

  Ranges where(const Expr& condition, bool value) const {
    if (!mentions(condition, key_)) return all_if(negation(bounds_.surely(condition, !value)));
    if (condition->op == Op::Not) return where(condition[0], !value);
    if (condition->op == Op::And || condition->op == Op::Or)
      return join((condition->op == Op::And) == value, where(condition[0], value), where(condition[1], value));
    if (condition->op == Op::Select || condition[0]->type != Type::Index) return all_if(make_bool(true));
    const Expr gap = condition[0] - condition[1];
    const auto below = [&](std::int64_t bound) { return where_negative(gap - bound); };
    const auto from = [&](std::int64_t bound) { return where_negative(make_index(bound - 1) - gap); };
    if (condition->op == Op::Less) return value ? below(0) : from(0);
    if (condition->op == Op::LessEqual) return value ? below(1) : from(1);
    return (condition->op == Op::Equal) == value ? join(true, below(1), from(0)) : all_if(make_bool(true));
  }

 private:
  Ranges all_if(const Expr& condition) const {
    return {{make_index(0), select(condition, extent_of(key_).expr(), make_index(0))}};
  }

  static Ranges join(bool needs_both, const Ranges& first, const Ranges& second) {
    Ranges all = needs_both ? Ranges{} : first;
    for (const Range& b : second) {
      if (!needs_both) all.push_back(b);
      for (const Range& a : needs_both ? first : Ranges{})
        all.push_back({higher(a.begin, b.begin), lower(a.end, b.end)});
    }
    for (; all.size() > 2; all.pop_back()) {
      Range& wider = all[all.size() - 2];
      wider = {lower(wider.begin, all.back().begin), higher(wider.end, all.back().end)};
    }
    return all;
  }

  Ranges where_negative(const Expr& expr) const {
    if (!mentions(expr, key_)) return all_if(less(bounds_.lowest(expr), 0));
    Linear rest = Linear::of(expr);
    const auto has_key = [&](const Linear::Term& term) { return mentions(term.atom, key_); };
    const auto [atom, coefficient] = Linear::Term(*std::ranges::find_if(rest.terms, has_key));
    if (std::erase_if(rest.terms, has_key) > 1) return all_if(make_bool(true));
    // The condition is `atom < limit` or, for a negative coefficient, `atom >= limit`.
    const Expr least = bounds_.lowest(rest.to_expr());
    const bool upper = coefficient > 0;
    const Expr limit = upper ? (make_index(coefficient - 1) - least) / coefficient : least / -coefficient + 1;
    const auto on = [&](const Expr& value, const Expr& bound) {
      return where_negative(upper ? value - bound : bound - value - 1);
    };
    if (atom == key_) return {upper ? Range{make_index(0), limit} : Range{limit, extent_of(key_).expr()}};
    if (atom->op == Op::Divide && integer_value(atom[1]) > 0) return on(atom[0], limit * atom[1]);
    if (atom->op == Op::Min || atom->op == Op::Max)
      return join((atom->op == Op::Max) == upper, on(atom[0], limit), on(atom[1], limit));
    if (atom->op != Op::Select) return all_if(make_bool(true));
    return join(false, join(true, where(atom[0], true), on(atom[1], limit)),
                join(true, where(atom[0], false), on(atom[2], limit)));
  }

  const Bounds& bounds_;
  Expr key_;
};

/// Returns the largest subexpressions of the terms that are affine conditions on the key.
std::vector<Expr> conditions_in(std::span<const Expr> terms, const Expr& key) {
  std::vector<Expr> found;
  for_each_node(terms, [&](const Expr& node) {
    if (node->type == Type::Index || (node->type == Type::Bool && is_affine(node))) return;
    for (const Expr& operand : node->operands) {
      if (operand->type != Type::Bool || contains(found, operand) || !is_affine(operand) || !mentions(operand, key))
        continue;
      bool is_moderate = nodes_in(operand) <= kLargestMask;
      for_each_node(operand, [&](const Expr& part) {
        is_moderate = is_moderate && Interval{-(1LL << 40), 1LL << 40}.contains(part->range);
      });
      if (is_moderate) found.push_back(operand);
    }
  });
  return found;
}

}  // namespace

Expr extract_mask(std::vector<OnlineReduction::Total>& totals, std::span<const OnlineReduction::Weight> weights,
                  const Expr& row, const Expr& key) {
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
  for (const Expr& condition : conditions_in(terms, key)) {
    for (const Expr& form : {condition, negation(condition)}) {
      if (is_needed(form)) needed.push_back(form);
    }
  }
  for (const Expr& condition : needed) terms = assuming(terms, condition);
  for (std::size_t i = 0; i < totals.size(); ++i) totals[i].definition.value = terms[i];
  return all_of(needed);
}

Expr holds_throughout(const Expr& mask, std::span<const LoopRange> ranges) {
  Bounds bounds;
  return bounds.surely(bounds.over(mask, ranges), true);
}

KeyTiles live_tiles(const Expr& mask, const LoopRange& rows, const Expr& key, std::int64_t size) {
  Bounds bounds;
  const Expr condition = bounds.over(mask, {&rows, 1});
  KeyRanges::Ranges ranges = KeyRanges(bounds, key).where(condition, true);
  const Expr zero = make_index(0);
  for (auto& [begin, end] : ranges) {
    begin = higher(begin, zero);
    end = lower(end, extent_of(key).expr());
    // An empty range stays empty.
    end = select(less(begin, end), (end + (size - 1)) / size, zero);
    begin = begin / size;
  }
  const auto length = [&](const Expr& begin, const Expr& end) { return higher(end - begin, zero); };
  if (ranges.size() == 1) return {{ranges[0].begin, zero}, {length(ranges[0].begin, ranges[0].end), zero}};
  const Expr in_order = less(ranges[0].begin, ranges[1].begin);
  const Expr first = lower(ranges[0].begin, ranges[1].begin);
  const Expr first_end = select(in_order, ranges[0].end, ranges[1].end);
  const Expr second = higher(higher(ranges[0].begin, ranges[1].begin), first_end);
  return {{first, second}, {length(first, first_end), length(second, select(in_order, ranges[1].end, ranges[0].end))}};
}

}  // namespace tc::map
