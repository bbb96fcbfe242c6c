#include "tc/map/team/teams.h"

#include <bit>

#include "tc/group/expressions.h"

namespace tc::map {
namespace {

std::int64_t threads_for(const Expr& axis, std::int64_t most) {
  return std::min(most, static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent_of(axis).likely()))));
}

/// Whether what the results do not share lies contiguous along the reduced axis.
bool reads_along_terms(const Stage& stage, const Tensors& tensors) {
  return std::ranges::any_of(stage.reductions[0].reads(), [&](const Expr& read) {
    const Expr offset = flat_index(read->operands, tensors[read->id].layout.strides);
    return std::abs(slope_of(offset, stage.reduced.back())) == 1 &&
           (stage.free.empty() || mentions(read, stage.free.back()));
  });
}

}  // namespace

Spread::Spread(const Stage& stage, std::int64_t team, const Context& context) : free(stage.free.size(), 1) {
  constexpr std::int64_t kLanesForASector = 8, kTermsPerLane = 4;
  const bool is_gpu = context.target.is_gpu();
  if (!stage.reduced.empty() && reads_along_terms(stage, context.tensors) &&
      extent_of(stage.reduced.back()).likely() >= (is_gpu ? kLanesForASector * kTermsPerLane : team))
    reduced = is_gpu ? std::min(team, kLanesForASector) : team;
  std::int64_t left = team / reduced;
  for (std::size_t d = free.size(); d-- > 0;) {
    free[d] = is_gpu ? threads_for(stage.free[d], left) : left;
    left /= free[d];
  }
  if (stage.reduced.empty() || (!is_gpu && !free.empty())) return;
  // Warps combine their results in shared memory, which serves once between two barriers.
  const bool is_one_pass = std::ranges::equal(free, bounds_of(stage.free), std::greater_equal{});
  reduced = is_gpu ? std::max(reduced, threads_for(stage.reduced.back(),
                                                   std::min(reduced * left, is_one_pass ? team : kWarpSize)))
                   : team;
}

bool keeps_its_list(const Stage& stage, const Group& group) {
  const Definition& write = stage.pointwise[0];
  const auto writes_too = [&](const Stage& other) { return other.pointwise[0].tensor == write.tensor; };
  return stage.sorts() && write.value == stage.reductions[0].element() &&
         write.subscripts == stage.reductions[0].subscripts && is_true(write.condition) &&
         !group.stored.contains(write.tensor) && std::ranges::count_if(group.stages, writes_too) == 1;
}

Group with_a_stage_each(const Group& group, Tensors& tensors) {
  // A tensor on chip gets the shared axes first, and then those of its dimensions that are listed here.
  std::map<int, std::pair<int, std::vector<std::size_t>>> on_chip;
  Rewriter redirect({}, [&](const Expr& node) {
    if (node->op != Op::Read || !on_chip.contains(node->id)) return node;
    std::vector<Expr> subscripts = group.shared;
    std::uint32_t checked = 0;
    for (const std::size_t d : on_chip[node->id].second) {
      checked |= (node->checked >> d & 1) << subscripts.size();
      subscripts.push_back(node[d]);
    }
    return make_read(on_chip[node->id].first, node->type, std::move(subscripts), checked);
  });
  const std::vector<Definition> definitions = group.definitions();
  std::set<int> checked;
  for (const Definition& definition : definitions) {
    for (const Expr& read : definition.reads()) {
      if (read->checked != 0) checked.insert(read->id);
    }
  }
  Group staged{.shared = group.shared, .stored = group.stored};
  for (Definition write : definitions) {
    const std::string name = tensors[write.tensor].name;
    Stage& stage = staged.stages.emplace_back(Stage{.free = write.axes, .reduced = write.reduced});
    std::erase_if(stage.free, [&](const Expr& axis) { return contains(group.shared, axis); });
    write.value = redirect(write.value);
    if (write.is_reduction()) {
      Definition& total = stage.reductions.emplace_back(write);
      total.axes = total.subscripts = joined(group.shared, stage.free);
      total.tensor = add_temporary(tensors, name, total.value->type, extents_of(total.axes));
      std::tie(write.value, write.reducer) = std::pair(total.element(), ReduceOp::None);
      write.reduced.clear();
    }
    if (!group.stored.contains(write.tensor)) {
      std::vector<Expr> element = group.shared;
      std::vector<std::size_t> inner;
      for (std::size_t d = 0; d < write.subscripts.size(); ++d) {
        if (contains(stage.free, write.subscripts[d]) ||
            (checked.contains(write.tensor) && !contains(group.shared, write.subscripts[d])))
          element.push_back(write.subscripts[inner.emplace_back(d)]);
      }
      const int kept = add_temporary(tensors, name, write.value->type, extents_of(element));
      on_chip[std::exchange(write.tensor, kept)] = {kept, std::move(inner)};
      write.subscripts = std::move(element);
    }
    write.scatter = true;
    stage.pointwise.push_back(std::move(write));
  }
  return staged;
}

std::map<int, std::vector<std::int64_t>> kept_tensors(const Group& group, const Tensors& tensors) {
  std::map<int, std::vector<std::int64_t>> kept;
  for (const Stage& stage : group.stages) {
    const int tensor = stage.pointwise[0].tensor;
    if (group.stored.contains(tensor) || kept.contains(tensor) || keeps_its_list(stage, group)) continue;
    std::vector<std::int64_t>& shape = kept[tensor];
    for (int d = static_cast<int>(group.shared.size()); d < tensors[tensor].layout.rank(); ++d)
      shape.push_back(tensors[tensor].size(d).bound());
  }
  return kept;
}

}  // namespace tc::map
