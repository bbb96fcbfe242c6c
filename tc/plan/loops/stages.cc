#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/passes.h"
#include "tc/plan/writes.h"
#include "tc/poly/solver.h"

namespace tc::loops {
namespace {

class StageMaker {
 public:
  StageMaker(const Node& kernel, Planning& planning)
      : kernel_(kernel), planning_(planning), tensors_(planning.tensors), group_{kernel.shared} {}

  std::optional<Group> make() && {
    if (!add(kernel_.body)) return std::nullopt;
    for (const int tensor : written_by(kernel_.body)) {
      if (!kernel_.on_chip.contains(tensor)) group_.stored.insert(tensor);
    }
    int operations = 0;
    for (const Definition& definition : group_.definitions()) operations += 4 + operations_in(definition);
    if (operations > 2 * most_operations(*planning_.target)) return std::nullopt;
    return std::move(group_);
  }

 private:
  bool add(std::span<const Node> nodes) {
    return std::ranges::all_of(nodes, [&](const Node& node) {
      if (node.is_statement()) return add(node.statement);
      group_.schedule += node.schedule;
      loops_.push_back(node.loop);
      const bool is_added = add(node.body);
      loops_.pop_back();
      return is_added;
    });
  }

  std::vector<Expr> own_axes(const Statement& statement, bool in_subscripts) const {
    std::vector<Expr> axes = axes_where(statement, in_subscripts);
    std::erase_if(axes, [&](const Expr& axis) { return contains(kernel_.shared, axis); });
    return axes;
  }

  bool is_one_to_one(const Statement& statement, const std::vector<Expr>& free) const {
    std::vector<Expr> known = kernel_.shared;
    for (const Loop& loop : loops_) known.push_back(loop.index);
    std::ranges::copy_if(statement.subscripts, std::back_inserter(known), poly::is_affine);
    try {
      return poly::Solver().determines(known, free);
    } catch (const poly::Undecided&) {
      return false;
    }
  }

  void add_stage(const Statement& statement, const std::vector<Expr>& free, const Expr& element, const Expr& value,
                 const Expr& condition, std::optional<Definition> reduction = {}) {
    Stage& stage = group_.stages.emplace_back(Stage{.free = free, .loops = loops_});
    if (reduction) std::tie(stage.reduced, stage.reductions) = std::pair(reduction->reduced, std::vector{*reduction});
    stage.pointwise.push_back({.tensor = element->id,
                               .axes = joined(kernel_.shared, free),
                               .subscripts = element->operands,
                               .value = value,
                               .scatter = true,
                               .checked = element->checked,
                               .condition = condition});
    if (!statement.text.empty()) stage.pointwise[0].texts = {statement.text};
  }

  /// Returns an element of a new temporary for each point. It lies as the target's does, if that is on chip.
  Expr temporary_for(const Statement& statement, const std::vector<Expr>& free, Type type, bool like_target) {
    const Tensor& target = tensors_[statement.target];
    const std::vector<Expr> axes = joined(kernel_.shared, free);
    return like_target ? planning_.read(add_temporary(tensors_, target.name, type, target.geometry().shape),
                                        statement.subscripts)
                       : planning_.read(add_temporary(tensors_, target.name, type, extents_of(axes)), axes);
  }

  /// Returns what a condition says of the results alone.
  Expr condition_on_results(const Statement& statement, std::span<const Expr> reduced) const {
    if (reduced.empty()) return statement.condition;
    Expr condition = make_bool(true);
    for (const Expr& conjunct : conjuncts_of(statement.condition)) {
      if (!mentions_any(conjunct, reduced) && !has_checks(conjunct)) condition = both(condition, conjunct);
    }
    if (condition == statement.condition) return condition;
    return all_of(std::array{condition, in_bounds(statement.subscripts, tensors_[statement.target])});
  }

  bool add(const Statement& statement) {
    const std::vector<Expr> free = own_axes(statement, true), reduced = own_axes(statement, false);
    const Expr element = element_of(statement, tensors_);
    const bool is_injective = is_one_to_one(statement, free), reduces = statement.reducer != ReduceOp::None;
    if (reduces ? !is_injective || (has_checks(element) && !reduced.empty() && !is_true(statement.condition))
                : !reduced.empty())
      return false;
    const bool covers_all = is_whole(statement, tensors_[statement.target].geometry().shape),
               clears = statement.resets && !covers_all;
    const auto has_hazard = [&](std::span<const Expr> exprs) {
      return std::ranges::any_of(reads_in(exprs), [&](const Expr& read) {
        return read->id == statement.target &&
               (clears || !reduced.empty() || (!free.empty() && (read != element || !is_injective)));
      });
    };
    if (has_hazard(joined({statement.condition}, statement.subscripts)) ||
        (clears && !kernel_.on_chip.contains(statement.target)))
      return false;

    const Type type = statement.value->type;
    Expr value = statement.value, condition = condition_on_results(statement, reduced);
    std::optional<Definition> reduction;
    if (!reduced.empty()) {
      value = temporary_for(statement, free, type, false);
      reduction = {.tensor = value->id,
                   .axes = value->operands,
                   .subscripts = value->operands,
                   .reduced = reduced,
                   .reducer = statement.reducer,
                   .value = select(statement.condition, statement.value, identity_for(statement.reducer, type))};
    }
    if (has_hazard({&statement.value, 1})) {
      const bool like_target = kernel_.on_chip.contains(statement.target) && is_injective &&
                               std::ranges::all_of(statement.subscripts, is_affine) && statement.checked == 0;
      const Expr next = temporary_for(statement, free, type, like_target);
      add_stage(statement, free, next, value, condition, std::exchange(reduction, {}));
      value = next;
    }
    const Expr identity = identity_for(statement.reducer, element->type);
    if (clears) {
      const std::vector<Extent> shape = tensors_[statement.target].geometry().shape;
      const std::vector<Expr> inner = planning_.new_element(std::span(shape).subspan(kernel_.shared.size()));
      add_stage(statement, without_units(inner), planning_.read(statement.target, joined(kernel_.shared, inner)),
                identity, make_bool(true));
    }
    if (reduces && !statement.resets) value = combine(statement.reducer, cast(type, element), value);
    value = cast(element->type, value);
    if (statement.resets && covers_all) value = select(std::exchange(condition, make_bool(true)), value, identity);
    add_stage(statement, free, element, value, condition, std::move(reduction));
    return true;
  }

  const Node& kernel_;
  Planning& planning_;
  Tensors& tensors_;
  Group group_;
  std::vector<Loop> loops_;
};

}  // namespace

std::optional<Group> group_of(const Node& kernel, Planning& planning) { return StageMaker(kernel, planning).make(); }

}  // namespace tc::loops
