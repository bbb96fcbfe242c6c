#include "tc/map/loop/teams.h"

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

std::map<int, std::vector<std::int64_t>> kept_tensors(const Group& group, const Tensors& tensors) {
  std::map<int, std::vector<std::int64_t>> kept;
  for (const Stage& stage : group.stages) {
    const int tensor = stage.pointwise[0].tensor;
    if (group.stored.contains(tensor) || kept.contains(tensor)) continue;
    std::vector<std::int64_t>& shape = kept[tensor];
    for (int d = static_cast<int>(group.shared.size()); d < tensors[tensor].layout.rank(); ++d)
      shape.push_back(tensors[tensor].size(d).bound());
  }
  return kept;
}

}  // namespace tc::map
