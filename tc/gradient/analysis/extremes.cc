#include "tc/gradient/analysis/extremes.h"

#include <algorithm>
#include <ranges>

namespace tc::gradient {
namespace {

bool gathers(const Statement& statement) {
  bool found = false;
  for_each_read({statement.value}, [&](const Formula& read, bool) {
    found = found || std::ranges::any_of(read->operands, [](const Formula& subscript) { return !subscript->affine; });
  });
  return found;
}

/// The floating tensors that a statement reads within comparisons.
std::set<int> compared_by(const Line& line) {
  Formulas comparisons = nodes_of(line.formulas());
  std::erase_if(comparisons, [](const Formula& node) { return node->op < Op::Less || node->op > Op::NotEqual; });
  std::set<int> tensors;
  for_each_read(comparisons, [&](const Formula& read, bool) {
    if (is_floating(read->type())) tensors.insert(read->tensor());
  });
  return tensors;
}

/// It does not look into loops, and takes each for one that both finds extremes and compares.
class Analysis {
 public:
  const std::set<int>& extremes_in(const Forward& forward, bool takes_extremes) {
    const auto [entry, is_new] = extremes_.try_emplace({&forward, takes_extremes});
    std::set<int>& extremes = entry->second;
    if (!is_new) return extremes;
    for (int input = 0; takes_extremes && input < forward.inputs; ++input) extremes.insert(input);
    for (const Step& step : forward.steps) {
      const bool follows = std::ranges::any_of(step.sources(), [&](int source) { return extremes.contains(source); });
      const std::vector<int> targets = step.line.targets();
      for (std::size_t i = 0; i < targets.size(); ++i) {
        const bool is_extreme =
            step.callee != nullptr
                ? extremes_in(*step.callee, follows).contains(step.callee->outputs[i])
                : step.tape || step.is_extreme() || (!step.is_reduction() && (follows || gathers(step.line.statement)));
        if (is_extreme && is_floating(forward.listing.tensors[targets[i]].type)) extremes.insert(targets[i]);
      }
    }
    return extremes;
  }

  bool compares(const Step& step) {
    if (step.callee == nullptr) return step.tape || !compared_by(step.line).empty();
    const auto [entry, is_new] = compares_.try_emplace(step.callee);
    if (is_new) entry->second = std::ranges::any_of(step.callee->steps, std::bind_front(&Analysis::compares, this));
    return entry->second;
  }

 private:
  std::map<std::pair<const Forward*, bool>, std::set<int>> extremes_;
  std::map<const Forward*, bool> compares_;
};

}  // namespace

std::set<int> compared_extremes(const Forward& forward) {
  Analysis analysis;
  const std::set<int>& extremes = analysis.extremes_in(forward, false);
  std::set<int> compared;
  for (const Step& step : forward.steps | std::views::reverse) {
    const bool passes_on = std::ranges::any_of(step.line.targets(), [&](int id) { return compared.contains(id); });
    const bool takes_all = passes_on || (!step.is_statement() && analysis.compares(step));
    std::ranges::set_intersection(takes_all ? step.sources() : compared_by(step.line), extremes,
                                  std::inserter(compared, compared.end()));
  }
  return compared;
}

}  // namespace tc::gradient
