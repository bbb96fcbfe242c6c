#include "tc/group/mask_bounds.h"

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"

namespace tc {
namespace {

/// Sums and small multiples of such values cannot overflow.
constexpr Interval kSmall{-(std::int64_t{1} << 40), std::int64_t{1} << 40};
constexpr std::int64_t kLarge = std::int64_t{1} << 58;

bool is_comparison(Op op) { return op == Op::Less || op == Op::LessEqual || op == Op::Equal || op == Op::NotEqual; }
bool is_whole_number(Type type) { return type != Type::Bool && !is_floating(type); }
bool compares_indices(const Expr& condition) {
  return is_comparison(condition->op) && condition[0]->type == Type::Index;
}

class Lifter {
 public:
  Expr operator()(const Expr& node) {
    if (node->op == Op::Min || node->op == Op::Max)
      return simplified(node->op == Op::Min ? Op::And : Op::Or, node->operands);
    if (!is_comparison(node->op) || is_affine(node) || !is_whole_number(node[0]->type)) return node;
    const Expr a = as_index(node[0]), b = as_index(node[1]);
    const auto around = [](const Expr& other) { return Interval{other->range.low - 1, other->range.high + 1}; };
    if (a || b) return simplified(node->op, {a ? a : clamped(node[0], around(b)), b ? b : clamped(node[1], around(a))});
    // Two values at the same end of the clamp may compare in any way.
    const Expr first = clamped(node[0], {-kLarge, kLarge}), second = clamped(node[1], {-kLarge, kLarge});
    const Expr is_exact = both(less(make_index(-kLarge), first), less(first, kLarge));
    return either(both(is_exact, simplified(node->op, {first, second})),
                  both(negation(is_exact), less(make_index(0), unknown({0, 1}))));
  }

 private:
  /// It clamps in `int64`, so that the result is one atom.
  static Expr clamped(Expr value, const Interval& range) {
    if (value->type == Type::UInt64) value = lower(value, cast(Type::UInt64, make_index(2 * kLarge)));
    const auto number = [](std::int64_t bound) { return cast(Type::Int64, make_index(bound)); };
    return make_cast(Type::Index, lower(higher(cast(Type::Int64, value), number(range.low)), number(range.high)));
  }

  static bool is_linear(const Expr& value) {
    switch (value->op) {
      case Op::Add:
      case Op::Subtract:
      case Op::Negate:
      case Op::Min:
      case Op::Max: return true;
      case Op::Multiply: return value[0]->op == Op::Constant || value[1]->op == Op::Constant;
      case Op::Divide:
      case Op::Modulo: return integer_value(value[1]) > 0;
      case Op::Cast: return is_whole_number(value[0]->type);
      default: return false;
    }
  }

  /// Returns an integer as an `Index`, with its arithmetic too where that cannot wrap; or null if it is not small.
  Expr as_index(const Expr& value) {
    if (const auto found = done_.find(value); found != done_.end()) return found->second;
    Expr index = kSmall.contains(value->range) ? cast(Type::Index, value) : Expr();
    if (is_linear(value) && !(value->type == Type::Index && is_affine(value))) {
      std::vector<Expr> operands;
      for (const Expr& operand : value->operands) operands.push_back(as_index(operand));
      const Expr exact = contains(operands, {})  ? Expr()
                         : value->op == Op::Cast ? operands[0]
                                                 : simplified(value->op, operands);
      if (exact && kSmall.contains(exact->range) && make_variable(0, {}, value->type)->range.contains(exact->range) &&
          (exact->range.low >= 0 || !is_unsigned(value->type))) {
        index = exact;
      } else if (index && value->type == Type::Index) {
        index = clamped(value, value->range);
      }
    }
    return done_[value] = index;
  }

  ExprMap<Expr> done_;
};

/// Bounds expressions over a box, in terms of their other variables.
class Bounds {
 public:
  explicit Bounds(const Box& box) : box_(box) {
    for (const auto& [loop, first, count] : box.ranges)
      places_.emplace(loop, first + make_axis(axis_ids::kMask + static_cast<int>(places_.size()), "offset", count));
  }

  /// Returns `expr` with each range's loop as its first value plus an offset.
  Expr over(const Expr& expr) const { return Rewriter(places_)(expr); }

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
    if (!compares_indices(condition)) return make_bool(false);
    const Expr gap = condition[0] - condition[1];
    const auto below = [&](std::int64_t bound) { return less(highest(gap), bound); };
    const auto from = [&](std::int64_t bound) { return negation(less(lowest(gap), bound)); };
    if (condition->op == Op::Less) return value ? below(0) : from(0);
    if (condition->op == Op::LessEqual) return value ? below(1) : from(1);
    return (condition->op == Op::Equal) == value ? both(below(1), from(0)) : either(below(0), from(1));
  }

 private:
  /// Offsets, unknown values and data all have their ids in one range.
  static bool varies(const Expr& expr) {
    bool found = false;
    for_each_node(expr, [&](const Expr& node) {
      found = found || (node->op == Op::Variable && node->id / axis_ids::kRange == axis_ids::kMask / axis_ids::kRange);
    });
    return found;
  }

  Expr bound_of(const Expr& atom, bool upper) const {
    if (!varies(atom)) return atom;
    if (const auto data = box_.data.find(atom); data != box_.data.end()) return data->second[upper ? 1 : 0];
    const auto of = [&](int operand) { return upper ? highest(atom[operand]) : lowest(atom[operand]); };
    if (atom->op == Op::Divide && integer_value(atom[1]) > 0) return of(0) / atom[1];
    if (atom->op == Op::Min || atom->op == Op::Max) return simplified(atom->op, {of(0), of(1)});
    if (atom->op == Op::Select) return simplified(upper ? Op::Max : Op::Min, {of(1), of(2)});
    return make_index(upper ? atom->range.high : atom->range.low);
  }

  const Box& box_;
  ExprMap<Expr> places_;
};

/// Finds the values of a loop at which a condition may hold for some offsets, as at most two ranges.
class RangeFinder {
 public:
  using Range = VariableRange;
  using Ranges = std::vector<Range>;

  RangeFinder(const Bounds& bounds, Expr loop) : bounds_(bounds), loop_(std::move(loop)) {}

  Ranges where(const Expr& condition, bool value) const {
    if (!mentions(condition, loop_)) return all_if(negation(bounds_.surely(condition, !value)));
    if (condition->op == Op::Not) return where(condition[0], !value);
    if (condition->op == Op::And || condition->op == Op::Or)
      return join((condition->op == Op::And) == value, where(condition[0], value), where(condition[1], value));
    if (!compares_indices(condition)) return all_if(make_bool(true));
    const Expr gap = condition[0] - condition[1];
    const auto below = [&](std::int64_t bound) { return where_negative(gap - bound); };
    const auto from = [&](std::int64_t bound) { return where_negative(make_index(bound - 1) - gap); };
    if (condition->op == Op::Less) return value ? below(0) : from(0);
    if (condition->op == Op::LessEqual) return value ? below(1) : from(1);
    return (condition->op == Op::Equal) == value ? join(true, below(1), from(0)) : all_if(make_bool(true));
  }

 private:
  Ranges all_if(const Expr& condition) const {
    return {{make_index(0), select(condition, extent_of(loop_).expr(), make_index(0))}};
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
    if (!mentions(expr, loop_)) return all_if(less(bounds_.lowest(expr), 0));
    Linear rest = Linear::of(expr);
    const auto has_loop = [&](const Linear::Term& term) { return mentions(term.atom, loop_); };
    const auto [atom, coefficient] = Linear::Term(*std::ranges::find_if(rest.terms, has_loop));
    if (std::erase_if(rest.terms, has_loop) > 1) return all_if(make_bool(true));
    // The condition is `atom < limit` or, for a negative coefficient, `atom >= limit`.
    const Expr least = bounds_.lowest(rest.to_expr());
    const bool upper = coefficient > 0;
    const Expr limit = upper ? (make_index(coefficient - 1) - least) / coefficient : least / -coefficient + 1;
    const auto on = [&](const Expr& value, const Expr& bound) {
      return where_negative(upper ? value - bound : bound - value - 1);
    };
    if (atom == loop_) return {upper ? Range{make_index(0), limit} : Range{limit, extent_of(loop_).expr()}};
    if (atom->op == Op::Divide && integer_value(atom[1]) > 0) return on(atom[0], limit * atom[1]);
    if (atom->op == Op::Min || atom->op == Op::Max)
      return join((atom->op == Op::Max) == upper, on(atom[0], limit), on(atom[1], limit));
    if (atom->op != Op::Select) return all_if(make_bool(true));
    return join(false, join(true, where(atom[0], true), on(atom[1], limit)),
                join(true, where(atom[0], false), on(atom[2], limit)));
  }

  const Bounds& bounds_;
  Expr loop_;
};

}  // namespace

Expr unknown(const Interval& range, int number) {
  return make_variable(axis_ids::kMask + axis_ids::kRange - 1 - number, "unknown", Type::Index, range);
}

Expr with_index_comparisons(const Expr& condition) {
  Lifter lift;
  ExprMap<Expr> done;
  // What lies below a comparison stays as it is written, so that it can be evaluated.
  const std::function<Expr(const Expr&)> visit = [&](const Expr& node) {
    if (const auto found = done.find(node); found != done.end()) return found->second;
    const bool is_logic =
        node->op == Op::Not || node->op == Op::And || node->op == Op::Or || node->op == Op::Min || node->op == Op::Max;
    std::vector<Expr> operands = node->operands;
    for (Expr& operand : operands) operand = is_logic ? visit(operand) : operand;
    return done[node] = lift(is_logic ? simplified(node, std::move(operands)) : node);
  };
  return visit(condition);
}

Expr is_throughout(const Expr& mask, const Box& box, bool value) {
  const Bounds bounds(box);
  return bounds.surely(bounds.over(mask), value);
}

std::vector<VariableRange> live_ranges(const Expr& mask, const Box& box, const Expr& loop) {
  const Bounds bounds(box);
  std::vector<VariableRange> ranges = RangeFinder(bounds, loop).where(bounds.over(mask), true);
  for (auto& [begin, end] : ranges) {
    begin = higher(begin, make_index(0));
    end = lower(end, extent_of(loop).expr());
  }
  return ranges;
}

TileRuns tiles_meeting(std::vector<VariableRange> ranges, std::int64_t size) {
  const Expr zero = make_index(0);
  for (auto& [begin, end] : ranges) {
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

}  // namespace tc
