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
  for (LaunchLoop& loop : list.loops) add(loop.values);
  return numbers;
}

bool has_sound_loops(const LaunchList& list) {
  const auto is_temporary = [&](int row) {
    return row >= 0 && row < std::ssize(list.buffers) && list.buffers[row].role == Role::Temporary;
  };
  std::vector<Interval> open{{0, std::ssize(list.launches) - 1}};
  for (const LaunchLoop& loop : list.loops) {
    while (open.size() > 1 && open.back().high < loop.first) open.pop_back();
    const Interval launches{loop.first, loop.end - std::int64_t{1}};
    const auto is_value = [&](const std::pair<int, int>& use) {
      return launches.contains({use.first, use.first}) && use.second >= 0 &&
             use.second < std::ssize(list.launches[use.first].values);
    };
    if (loop.first >= loop.end || !open.back().contains(launches) || loop.bounds.results.size() != 2 ||
        loop.bounds.parameters.size() != open.size() - 1 + loop.values.size() ||
        !std::ranges::all_of(loop.uses, is_value) || !std::ranges::all_of(loop.swaps, [&](const auto& pair) {
          return is_temporary(pair.first) && is_temporary(pair.second);
        }))
      return false;
    open.push_back(launches);
  }
  return true;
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
