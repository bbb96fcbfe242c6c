#include "tc/core/lowering/host_loops.h"

#include "tc/base/error.h"
#include "tc/core/lowering/list_formulas.h"
#include "tc/program/parameters.h"

namespace tc {
namespace {

/// `indices` has the ids of the parameters for the loops around it. The def's parameters that it needs go to `values`.
Formulas bounds_of(const Loop& loop, std::span<const int> indices, std::vector<Expr>& values) {
  Rewriter renumber({}, [&](const Expr& node) {
    if (node->op != Op::Parameter) return node;
    auto position = std::ranges::find(indices, node->id) - indices.begin();
    if (position == std::ssize(indices)) {
      position += std::ssize(values);
      values.push_back(node);
    }
    return make_parameter(static_cast<int>(position), node->name, node->range, node->value.integer);
  });
  const std::vector<Expr> bounds = renumber(std::array{loop.begin, loop.end});
  FormulaWriter writer(std::vector(indices.size() + values.size(), Parameter{}), {});
  for (const Expr& bound : bounds) writer.formulas.results.push_back(writer.add(bound));
  return std::move(writer.formulas);
}

}  // namespace

std::vector<std::vector<Expr>> add_loops(LaunchList& list, std::span<const PlanLoop> loops,
                                         const std::map<int, int>& starts, std::span<const kernel::Kernel> kernels) {
  std::vector<std::vector<Expr>> all_values;
  std::vector<int> ends, indices;
  for (const PlanLoop& planned : loops) {
    if (planned.first == planned.end) continue;
    for (; !ends.empty() && ends.back() <= planned.first; ends.pop_back()) indices.pop_back();
    std::vector<Expr>& values = all_values.emplace_back();
    LaunchLoop& loop = list.loops.emplace_back(LaunchLoop{.first = starts.at(planned.first),
                                                          .end = starts.at(planned.end),
                                                          .bounds = bounds_of(planned.loop, indices, values),
                                                          .swaps = planned.swaps});
    for (const Expr& value : values) loop.values.push_back(value_of(value));
    ends.push_back(planned.end);
    indices.push_back(kFirstLaunchIndex + planned.loop.index->id);
    for (int launch = loop.first; launch < loop.end; ++launch) {
      ensure(std::ranges::none_of(kernels[launch].grid, has_launch_index, &Extent::expr),
             "a grid depends on a loop's index");
      int position = 0;
      for (const kernel::Buffer& buffer : kernels[launch].buffers) {
        if (buffer.formula && buffer.formula->op == Op::Parameter && buffer.formula->id == indices.back())
          loop.uses.emplace_back(launch, position);
        position += buffer.formula ? 1 : 0;
      }
    }
  }
  return all_values;
}

}  // namespace tc
