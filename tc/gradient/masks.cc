#include "tc/gradient/masks.h"

#include <algorithm>
#include <span>

namespace tc::gradient {

void add_conjuncts(const Formula& condition, Formulas& all) {
  if (condition && condition->op == Op::And) {
    for (const Formula& operand : condition->operands) add_conjuncts(operand, all);
  } else if (condition && std::ranges::count(all, condition) == 0) {
    all.push_back(condition);
  }
}

bool GradientMasks::suits(const Formula& condition, int tensor) const {
  const Indices& dimensions = listing_.tensors[tensor].dimensions;
  return std::ranges::all_of(nodes_of({condition}), [&](const Formula& node) {
    for (std::size_t d = 0; node->kind == Kind::Read && d < node->operands.size(); ++d) {
      const Range* range = range_of(node[d], dimensions);
      if (range == nullptr || !lies_within(*range, listing_.tensors[node->tensor()].dimensions[d].range)) return false;
    }
    return !is_floating(node->type());
  });
}

void GradientMasks::note(const Statement& statement, const Share& share, const Formulas& conjuncts, bool is_all) {
  const int tensor = share.read->tensor();
  std::map<std::string, Formula> own_names;
  for (std::size_t d = 0; d < share.read->operands.size(); ++d) {
    if (share.read[d]->kind != Kind::Index ||
        !own_names.emplace(share.read[d]->name, listing_.element_of(tensor)[d]).second)
      return forget(tensor);
  }
  Mask mask{.is_all =
                is_all &&
                listing_.covers({.target = tensor, .subscripts = share.read->operands, .indices = statement.indices})};
  for (const Formula& conjunct : conjuncts) {
    const Formula renamed = substituted(conjunct, own_names);
    const bool is_kept = std::ranges::includes(share.read->indices, conjunct->indices) && suits(renamed, tensor);
    if (is_kept) mask.conjuncts.push_back(renamed);
    mask.is_all = mask.is_all && is_kept;
  }
  Mask& all = known_.try_emplace(tensor, mask).first->second;
  all.is_all = all.is_all && mask.is_all && all.conjuncts == mask.conjuncts;
  std::erase_if(all.conjuncts, [&](const Formula& one) { return std::ranges::count(mask.conjuncts, one) == 0; });
}

void GradientMasks::pass_on(const Statement& statement, Share& share) {
  Formulas conjuncts;
  for (const Formula& condition : statement.conditions) add_conjuncts(condition, conjuncts);
  add_conjuncts(share.guard, conjuncts);
  const std::size_t tested = conjuncts.size();
  const auto inherited = known_.find(statement.target);
  for (const Formula& conjunct : inherited == known_.end() ? Formulas{} : inherited->second.conjuncts)
    add_conjuncts(listing_.at(statement.target, conjunct, statement.subscripts), conjuncts);
  add_conjuncts(weights_.mask_of_exponential(statement.value), conjuncts);
  Formula guard;
  for (const Formula& conjunct : std::span(conjuncts).subspan(tested)) guard = both(guard, conjunct);
  share.value = only_if(guard, share.value);
  if (weights_.contains(share.read->tensor()))
    note(statement, share, conjuncts, !share.condition && (!share.zeros.unused || explain_zeros(statement.target)));
}

}  // namespace tc::gradient
