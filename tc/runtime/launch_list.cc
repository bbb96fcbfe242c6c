#include "tc/runtime/launch_list.h"

#include <algorithm>

namespace tc {

std::vector<std::int64_t*> numbers_of(LaunchList& list) {
  std::vector<std::int64_t*> numbers{&list.workspace_bytes};
  const auto add = [&](auto&... lists) {
    (std::ranges::transform(lists, std::back_inserter(numbers), [](std::int64_t& n) { return &n; }), ...);
  };
  for (BufferSlot& slot : list.buffers) {
    add(slot.layout.shape, slot.layout.strides);
    numbers.push_back(&slot.workspace_offset);
  }
  for (Launch& launch : list.launches) {
    add(launch.grid, launch.values);
    for (TensorMap& map : launch.maps) add(map.extents, map.strides);
  }
  return numbers;
}

std::optional<LaunchList> at_values(const LaunchList& list, std::span<const std::int64_t> values) {
  const std::optional<std::vector<std::int64_t>> results = list.formulas->evaluate(values);
  if (!results) return std::nullopt;
  LaunchList there = list;
  for (auto result = results->begin(); std::int64_t* const number : numbers_of(there)) *number = *result++;
  for (BufferSlot& slot : there.buffers) {
    for (int d = 0; d < slot.layout.rank(); ++d) {
      if (slot.layout.shape[d] == 1) slot.layout.strides[d] = 0;
    }
  }
  for (Launch& launch : there.launches) {
    launch.spans.clear();
    for (const int row : launch.arguments) launch.spans.push_back(there.buffers[row].layout.span());
  }
  return there;
}

}  // namespace tc
