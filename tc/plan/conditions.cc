#include "tc/group/division.h"
#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

/// Returns the term with a guard of its own on each read that `outer` kept in bounds; or null if such a guard would
/// give a read further axes.
Expr safe_without(const Expr& outer, const Guarded& inner, const Definition& sum, const Tensors& tensors) {
  const Expr term = inner.term();
  const std::vector<Expr> known = conjuncts_of(all_of(inner.conditions));
  ExprMap<Expr> guarded;
  for (const Expr& read : reads_in(term)) {
    std::vector<Expr> guards;
    for (const Expr& axis : sum.axes) {
      if (!mentions(outer, axis)) continue;
      if (has_checks(read) && !mentions(read, axis)) return {};
      for (std::size_t d = 0; d < read->operands.size(); ++d) {
        if (mentions(read[d], axis))
          guards.push_back(has_checks(read) ? outer : within(read[d], tensors[read->id].size(d)));
      }
    }
    guards = conjuncts_of(all_of(guards));
    // A read in the conditions themselves is not covered by them.
    if (!mentions(all_of(known), read))
      std::erase_if(guards, [&](const Expr& guard) { return contains(known, guard); });
    const Expr guard = has_checks(read) ? outer : all_of(guards);
    if (!is_true(guard)) guarded.emplace(read, select(guard, read, identity_for(ReduceOp::None, read->type)));
  }
  return Rewriter(std::move(guarded))(term);
}

}  // namespace

void hoist_conditions(Dataflow& flow) {
  AxisRenamer renamer(flow);
  std::vector<Definition> definitions;
  for (Definition& definition : flow.definitions) {
    Guarded inner(definition.value, definition.reducer);
    const bool is_product = inner.core->op == Op::Multiply || is_division(inner.core);
    const auto same_for_all = std::ranges::stable_partition(
        inner.conditions, [&](const Expr& condition) { return mentions_any(condition, definition.reduced); });
    if (definition.is_reduction() && definition.reducer == ReduceOp::Sum && is_product && !same_for_all.empty()) {
      const Expr outer = all_of(same_for_all);
      inner.conditions.erase(same_for_all.begin(), same_for_all.end());
      Definition sum = definition;
      if ((sum.value = safe_without(outer, inner, sum, flow.tensors))) {
        sum.tensor = add_temporary(flow.tensors, flow.tensors[sum.tensor].name, sum.value->type, extents_of(sum.axes));
        sum.subscripts = sum.axes;
        definition.value = select(outer, sum.element(), inner.identity);
        definition.reduced.clear();
        definition.reducer = ReduceOp::None;
        definitions.push_back(renamer.with_fresh_axes(sum));
      }
    }
    definitions.push_back(std::move(definition));
  }
  flow.definitions = std::move(definitions);
}

}  // namespace tc
