#include "tc/group/narrow_factors.h"
#include "tc/plan/passes.h"

namespace tc {

void hoist_common_factors(Dataflow& flow, bool exact) {
  AxisRenamer renamer(flow);
  std::vector<Definition> definitions;
  for (Definition& definition : flow.definitions) {
    const bool is_sum = definition.is_reduction() && definition.reducer == ReduceOp::Sum && !definition.pinned;
    const Factors factors = is_sum ? factors_of(definition.value, definition.reduced) : Factors{};
    if (factors.are_narrow() && factors.has_common() && (!exact || factors.are_exact_in(Type::Half))) {
      Definition sum = definition;
      sum.tensor = add_temporary(flow.tensors, flow.tensors[sum.tensor].name, sum.value->type, extents_of(sum.axes));
      sum.subscripts = sum.axes;
      sum.value = factors.varying[0] * factors.varying[1];
      definition.value = factors.scaled(sum.element());
      definition.reduced.clear();
      definition.reducer = ReduceOp::None;
      definitions.push_back(renamer.with_fresh_axes(sum));
    }
    definitions.push_back(std::move(definition));
  }
  flow.definitions = std::move(definitions);
}

}  // namespace tc
