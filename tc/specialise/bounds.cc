#include "tc/specialise/bounds.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/program/parameters.h"

namespace tc::specialise {
namespace {

using lang::Dependence;
using lang::Node;
using lang::NodeId;

/// `And` or `Or` of conditions that read nothing.
Expr join(Op op, const Expr& a, const Expr& b) {
  if (a == b) return a;
  return b->op == Op::Constant ? make_decided(op, {b, a}) : make_decided(op, {a, b});
}

}  // namespace

bool has_points(const Statement& statement) {
  const auto is_empty = [](const Expr& axis) { return extent_of(axis).bound() == 0; };
  return std::ranges::none_of(statement.axes, is_empty) &&
         std::ranges::none_of(statement.loops, is_empty, &Loop::index);
}

BoundsChecker::BoundsChecker(ExactBuilder& exact, Solver& solver, const Statement& statement,
                             std::span<const NodeId> roots, std::span<const NodeId> conditions)
    : exact_(exact), solver_(solver), statement_(statement) {
  for (const Loop& loop : statement.loops)
    points_.possible = points_.sure = join(Op::And, points_.sure, loop.has_index());
  for (const NodeId condition : conditions) {
    add_reach(condition, points_);
    points_ = reach_under(condition, true, points_);
  }
  for (const NodeId root : roots) add_reach(root, points_);
  for (auto id = static_cast<NodeId>(exact.nodes().size()); id-- > 0;) {
    if (!reaches_.contains(id)) continue;
    const Node& node = exact.nodes()[id];
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (exact.nodes()[node.operands[i]].dependence != Dependence::Data) continue;
      const Reach& reach = reaches_.at(id);
      add_reach(node.operands[i],
                node.guards(i) ? reach_under(node.operands[0], node.op != Op::Or && i == 1, reach) : reach);
    }
  }
}

void BoundsChecker::add_reach(NodeId id, const Reach& reach) {
  Reach& all = reaches_.emplace(id, reach).first->second;
  all = {join(Op::Or, all.sure, reach.sure), join(Op::Or, all.possible, reach.possible)};
}

Reach BoundsChecker::reach_under(NodeId id, bool truth, const Reach& reach) {
  const Expr guard = implied_by(id, truth);
  const bool affine = exact_.nodes()[id].dependence != Dependence::Data;
  return {affine ? join(Op::And, reach.sure, guard) : make_bool(false), join(Op::And, reach.possible, guard)};
}

Expr BoundsChecker::implied_by(NodeId id, bool truth) {
  std::unordered_map<NodeId, Expr>& known = implied_[truth ? 1 : 0];
  if (const auto found = known.find(id); found != known.end()) return found->second;
  const Node& node = exact_.nodes()[id];
  Expr implied = make_bool(true);
  if (node.dependence != Dependence::Data) {
    implied = truth ? exact_.build(id) : make_decided(Op::Not, {exact_.build(id)});
  } else if (node.op == Op::Not) {
    implied = implied_by(node.operands[0], !truth);
  } else if (node.op == Op::And || node.op == Op::Or) {
    implied = join((node.op == Op::And) == truth ? Op::And : Op::Or, implied_by(node.operands[0], truth),
                   implied_by(node.operands[1], truth));
  }
  known.emplace(id, implied);
  return implied;
}

std::string BoundsChecker::describe(const Witness& witness) const {
  std::vector<std::string> values;
  for (const auto& [axis, value] : witness) {
    const auto loop = std::ranges::find(statement_.loops, axis, &Loop::index);
    values.push_back(fmt::format(
        "{} = {}", axis->name,
        loop != statement_.loops.end() ? loop->origin + loop->step * value : value + statement_.origin[axis->id]));
  }
  return values.empty() ? "" : fmt::format(" at {}", fmt::join(values, ", "));
}

bool BoundsChecker::needs_check(const lang::Name& tensor, std::size_t dimension, const Bounds& bounds, const Node& node,
                                const Expr& position, const Reach& reach) {
  const Range valid = bounds.here();
  const Extent size = bounds.size().actual();
  if (!has_points(statement_) || Interval{0, size.least() - 1}.contains(position->range)) return false;
  if (node.dependence == Dependence::Data) return true;
  const auto [before, after] = Bounds{0, size}.faults_of(position);
  const Expr outside = join(Op::Or, before, after), may_fail = join(Op::And, reach.possible, outside);
  if (may_fail->has_parameters) {
    Guard& guard = exact_.frame().guard;
    if (!guard.decide(guard.exists(may_fail))) return false;
    guard.assume_never(join(Op::And, reach.sure, outside));
    return true;
  }
  try {
    if (!solver_.find_point(may_fail)) return false;
    for (const Expr& fault : {after, before}) {
      if (reach.sure->has_parameters) throw MustBeFixed(reach.sure, "it decides whether an access is out of bounds");
      const std::optional<Witness> witness = solver_.find_point(join(Op::And, reach.sure, fault));
      if (!witness) continue;
      exact_.frame().source.fail(
          tensor.span,
          fmt::format(
              "'{}' is accessed out of bounds: dimension {} has size {} (range {}:{}), and its subscript is {}{}",
              tensor.text, dimension, valid.size(), valid.low, valid.high,
              fault == after ? "past the end" : "before the start", describe(*witness)));
    }
  } catch (const Undecided&) {
    return true;
  }
  return true;
}

}  // namespace tc::specialise
