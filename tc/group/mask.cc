#include "tc/group/mask.h"

#include <cmath>
#include <map>
#include <numeric>
#include <optional>

#include "tc/group/division.h"
#include "tc/group/expressions.h"
#include "tc/program/parameters.h"

namespace tc {
namespace {

constexpr int kLargestMask = 200;
constexpr int kDeepestFactor = 6;
/// Bounds are worth their instructions on a loop of so many steps, if they leave at most this share of it.
constexpr std::int64_t kShortestLoop = 32, kShortestLoopWithData = 4;
constexpr double kLargestShare = 0.8;

/// Appends the guards of a product's factors. The language permits dropping a term where one of them fails.
void add_guards_of_factors(const Expr& factor, std::vector<Expr>& guards, int depth = 0) {
  const Guarded guarded(factor, ReduceOp::Sum);
  guards = joined(std::move(guards), guarded.conditions);
  const Expr& core = guarded.core;
  if (depth == kDeepestFactor || (core->op != Op::Multiply && core->op != Op::Cast && core->op != Op::Negate)) return;
  for (const Expr& operand : core->operands) {
    if (operand->type != Type::Bool) add_guards_of_factors(operand, guards, depth + 1);
  }
}

std::vector<Expr> guards_of(const Definition& reduction) {
  const bool is_any = reduction.value->type == Type::Bool && reducer_on(Type::Bool, reduction.reducer) == ReduceOp::Max;
  const Guarded guarded(
      is_any ? make_operation(Op::Select, {reduction.value, make_bool(true), make_bool(false)}) : reduction.value,
      reduction.reducer);
  std::vector<Expr> guards = guarded.conditions;
  if (reduction.reducer == ReduceOp::Sum && !has_checks(guarded.core)) add_guards_of_factors(guarded.core, guards);
  return guards;
}

/// The conjuncts that hold wherever something is used, or nothing if it is not used at all.
using Uses = std::optional<std::vector<Expr>>;

void add_use(Uses& uses, const std::vector<Expr>& guards) {
  if (!uses) uses = guards;
  std::erase_if(*uses, [&](const Expr& guard) { return !contains(guards, guard); });
}

/// Finds where the results of a stage matter.
std::map<int, Uses> uses_of_results(const Group& group, const Stage& stage) {
  std::map<int, Uses> uses;
  for (const int tensor : group.passed_between_stages()) uses[tensor].emplace();
  for (const Definition& definition : stage.definitions()) {
    if (group.stored.contains(definition.tensor)) add_use(uses[definition.tensor], conjuncts_of(definition.condition));
  }
  for (auto reader = stage.pointwise.rbegin(); reader != stage.pointwise.rend(); ++reader) {
    std::vector<Expr> nodes;
    for_each_node(reader->roots(), [&](const Expr& node) { nodes.push_back(node); });
    ExprMap<Uses> reached;
    for (const Expr& root : reader->roots()) reached[root].emplace();
    if (!contains(reader->subscripts, reader->value))
      reached[reader->value] = uses[reader->tensor].value_or(std::vector<Expr>{});
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      const std::vector<Expr> guards = reached[*node].value_or(std::vector<Expr>{});
      if ((*node)->op == Op::Read) add_use(uses[(*node)->id], guards);
      for (std::size_t i = 0; (*node)->has_reads && i < (*node)->operands.size(); ++i) {
        const bool is_guarded = (*node)->op == Op::Select && i > 0 && guards.size() < kLargestMask;
        add_use(reached[(*node)[i]],
                is_guarded ? joined(guards, conjuncts_of(i == 1 ? (*node)[0] : negation((*node)[0]))) : guards);
      }
    }
  }
  return uses;
}

/// The mean number of steps in ranges that read nothing, over a few points that are spread evenly.
double mean_steps(std::span<const VariableRange> ranges) {
  constexpr int kSamples = 16;
  Expr steps = make_index(0);
  for (const auto& [begin, end] : ranges) steps = steps + higher(end - begin, make_index(0));
  steps = at_likely_values(steps);
  std::vector<Expr> axes;
  for_each_node(steps, [&](const Expr& node) {
    if (node->op == Op::Variable) axes.push_back(node);
  });
  double sum = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    ExprMap<Expr> point;
    for (const Expr& axis : axes) {
      const double place = std::fmod((sample + 0.5) * std::sqrt(2.0 + 1.1 * real(std::ssize(point))), 1.0);
      point.emplace(axis, make_index(static_cast<std::int64_t>(place * real(extent_of(axis).likely()))));
    }
    sum += real(Rewriter(std::move(point))(steps)->range.high);
  }
  return sum / kSamples;
}

/// How many different ranges there are: as many as the elements that their bounds read.
double count_of(const VariableRange& range) {
  double most = 1;
  for (const Expr& read : reads_in(std::array{range.begin, range.end})) {
    double elements = 1;
    for (const Expr& subscript : read->operands) {
      if (!subscript->has_reads) elements *= real(Extent(highest(subscript)).likely() - subscript->range.low + 1);
    }
    most = std::max(most, elements);
  }
  return most;
}

}  // namespace

std::vector<Expr> conjuncts_of(const Expr& condition) {
  std::vector<Expr> conjuncts;
  ExprSet seen;
  for (std::vector<Expr> open{condition}; !open.empty();) {
    const Expr next = open.back();
    open.pop_back();
    if (is_true(next) || !seen.insert(next).second) continue;
    next->op == Op::And ? open.insert(open.end(), {next[1], next[0]}) : conjuncts.insert(conjuncts.end(), next);
  }
  return conjuncts;
}

bool can_mask(const Expr& condition) {
  int nodes = 0;
  bool can = !condition->has_random;
  for_each_node(condition, [&](const Expr& node) {
    const bool is_huge =
        node->type == Type::Index && !node->has_reads && !Interval{-(1LL << 40), 1LL << 40}.contains(node->range);
    can = can && ++nodes <= kLargestMask && node->checked == 0 && !is_floating(node->type) && !is_huge;
  });
  return can;
}

bool needs_guards(const Expr& expr, const Tensors& tensors) {
  return std::ranges::any_of(reads_in(expr), [&](const Expr& read) {
    return !std::ranges::equal(
        read->operands, tensors[read->id].geometry().shape,
        [](const Expr& subscript, const Extent& size) { return is_true(within(subscript, size)); });
  });
}

bool is_bound_on(const Expr& condition, const Expr& loop) {
  const Expr bound = with_index_comparisons(condition);
  if ((bound->op != Op::Less && bound->op != Op::LessEqual) || bound[0]->type != Type::Index) return false;
  const Expr gap = bound[0] - bound[1];
  const std::int64_t coefficient = Linear::of(gap).coefficient_of(loop);
  return std::abs(coefficient) == 1 && !mentions(gap - loop * coefficient, loop);
}

Expr assuming_all(const Expr& expr, std::span<const Expr> conditions) {
  ExprMap<Expr> known;
  for (const Expr& condition : conditions) known.emplace(condition, make_bool(true));
  return Rewriter(std::move(known))(expr);
}

Guarded::Guarded(Expr term, ReduceOp reducer) : core(std::move(term)), identity(identity_for(reducer, core->type)) {
  while (core->op == Op::Select && (core[2] == identity || core[1] == identity)) {
    const bool is_first = core[2] == identity;
    const std::vector<Expr> own = conjuncts_of(is_first ? core[0] : negation(core[0]));
    const auto checking = std::ranges::find_if(own, has_checks);
    conditions.insert(conditions.end(), own.begin(), checking);
    core = Expr(core[is_first ? 1 : 2]);
    if (checking == own.end()) continue;
    core = select(std::accumulate(checking, own.end(), make_bool(true), both), core, identity);
    break;
  }
}

std::vector<Expr> mask_of(const Group& group, const Stage& stage) {
  if (stage.reductions.empty()) return {};
  std::map<int, Uses> uses = uses_of_results(group, stage);
  Uses mask;
  for (const Definition& reduction : stage.reductions)
    add_use(mask, joined(guards_of(reduction), uses[reduction.tensor].value_or(std::vector<Expr>{})));
  const std::vector<Definition> own = stage.definitions();
  std::vector<Expr> conjuncts;
  for (const Expr& condition : mask.value()) {
    const bool reads_result = std::ranges::any_of(reads_in(condition), [&](const Expr& read) {
      return std::ranges::count(own, read->id, &Definition::tensor) > 0;
    });
    if (!reads_result && can_mask(condition) && !contains(conjuncts, condition)) conjuncts.push_back(condition);
  }
  return conjuncts;
}

bool LiveLoops::Loop::reads_data() const {
  return std::ranges::any_of(ranges,
                             [](const VariableRange& range) { return range.begin->has_reads || range.end->has_reads; });
}

bool LiveLoops::Loop::depends_on(const Expr& axis) const {
  return std::ranges::any_of(
      ranges, [&](const VariableRange& range) { return mentions(range.begin, axis) || mentions(range.end, axis); });
}

LiveLoops::LiveLoops(const Group& group, const Stage& stage, std::span<const Expr> reduced) {
  std::vector<Expr> conjuncts = mask_of(group, stage);
  if (conjuncts.empty()) return;
  mask = all_of(conjuncts);
  const std::vector<Expr> written = conjuncts;
  for (Expr& conjunct : conjuncts) conjunct = with_index_comparisons(conjunct);
  for (std::size_t depth = 0; depth < reduced.size(); ++depth) {
    const Expr& loop = reduced[depth];
    Box inner;
    for (const Expr& other : reduced.subspan(depth + 1))
      inner.ranges.push_back({other, make_index(0), extent_of(other).bound()});
    const auto ranges_by = [&](const auto& takes) {
      std::vector<Expr> taken;
      std::ranges::copy_if(conjuncts, std::back_inserter(taken), takes);
      return live_ranges(all_of(taken), inner, loop);
    };
    Loop live{ranges_by([](const Expr&) { return true; })};
    const double all = real(extent_of(loop).likely());
    if (points_of(reduced.subspan(depth)) < real(live.reads_data() ? kShortestLoopWithData : kShortestLoop)) continue;
    double steps = std::min(all, mean_steps(ranges_by([](const Expr& conjunct) { return !conjunct->has_reads; })));
    if (!live.reads_data() && steps > kLargestShare * all) continue;
    // Ranges with both bounds in memory are taken to divide the loop among them.
    const VariableRange data =
        ranges_by([&](const Expr& conjunct) { return conjunct->has_reads && mentions(conjunct, loop); })[0];
    if (group.likely_steps > 0 && live.reads_data()) {
      steps = std::min(steps, real(group.likely_steps));
    } else if (data.begin->has_reads && data.end->has_reads) {
      steps = std::min(steps, std::max(2.0, all / count_of(data)));
    } else if (data.begin->has_reads || data.end->has_reads) {
      steps /= 2;
    }
    live.likely = std::max<std::int64_t>(2, std::llround(steps));
    // There are at most two ranges, so only a single alternative is settled.
    const bool has_one_alternative = std::ranges::count_if(written, [&](const Expr& conjunct) {
                                       return mentions(conjunct, loop) && !is_bound_on(conjunct, loop);
                                     }) == 1;
    std::ranges::copy_if(written, std::back_inserter(live.settled), [&](const Expr& conjunct) {
      if (reduced.size() > 1) return false;
      return is_bound_on(conjunct, loop) || (conjunct->op == Op::Or && has_one_alternative &&
                                             is_bound_on(conjunct[0], loop) && is_bound_on(conjunct[1], loop));
    });
    // A loop inside one that has bounds needs its own only for what those leave out.
    const bool adds = loops.empty() ||
                      std::ranges::any_of(conjuncts, [&](const Expr& conjunct) { return mentions(conjunct, loop); }) ||
                      std::ranges::any_of(reduced.first(depth),
                                          [&](const Expr& outer) { return !find(outer) && live.depends_on(outer); });
    if (adds) loops.emplace(loop, std::move(live));
    // What the bounds of this loop have settled is not counted again.
    std::erase_if(conjuncts, [&](const Expr& conjunct) {
      return !conjunct->has_reads && !mentions_any(conjunct, reduced.subspan(depth + 1));
    });
  }
}

double likely_terms(const Group& group, const Stage& stage) {
  const LiveLoops live(group, stage, stage.reduced);
  double terms = 1;
  for (const Expr& loop : stage.reduced) terms *= real(live.likely_steps(loop));
  return terms;
}

}  // namespace tc
