#include "tc/core/lowering/workspace.h"

#include <algorithm>
#include <map>

#include "tc/base/error.h"

namespace tc {

namespace {

/// The first and the last launch during which each row has to keep its memory.
std::map<int, Interval> lifetimes_in(const LaunchList& list) {
  std::map<int, Interval> lifetimes;
  for (std::int64_t launch = 0; launch < std::ssize(list.launches); ++launch) {
    for (const int row : list.launches[launch].arguments)
      lifetimes.try_emplace(row, Interval{launch, launch}).first->second.high = launch;
  }
  const auto hull = [](Interval& own, const Interval& other) {
    own = {std::min(own.low, other.low), std::max(own.high, other.high)};
  };
  for (const LaunchLoop& loop : list.loops) {
    const Interval launches{loop.first, loop.end - 1};
    for (auto& [row, lifetime] : lifetimes) {
      if (lifetime.low <= launches.high && launches.low <= lifetime.high) hull(lifetime, launches);
    }
    for (const auto& [one, other] : loop.swaps) {
      for (const int row : {one, other})
        lifetimes.try_emplace(row, launches).first->second.high = std::ssize(list.launches) - 1;
    }
  }
  return lifetimes;
}

}  // namespace

Extent bytes_in_workspace(Type type, const Geometry& geometry) {
  constexpr std::int64_t kAlignment = 256;
  const auto [first, last] = geometry.ends();
  return round_up(max(last - first + 1, 1) * size_of(type), kAlignment);
}

std::vector<std::pair<int, std::vector<int>>> workspace_order(const LaunchList& list) {
  const std::map<int, Interval> lifetimes = lifetimes_in(list);
  std::vector<std::pair<int, std::vector<int>>> order;
  for (const auto& [row, lifetime] : lifetimes) {
    if (list.buffers[row].workspace_offset >= 0) order.emplace_back(row, std::vector<int>());
  }
  std::ranges::stable_sort(order, {}, [&](const auto& entry) { return list.buffers[entry.first].workspace_offset; });
  for (auto above = order.begin(); above != order.end(); ++above) {
    const Interval& own = lifetimes.at(above->first);
    for (auto below = order.begin(); below != above; ++below) {
      const Interval& other = lifetimes.at(below->first);
      if (other.low <= own.high && own.low <= other.high) above->second.push_back(below->first);
    }
  }
  return order;
}

void plan_workspace(LaunchList& list) {
  const std::map<int, Interval> lifetimes = lifetimes_in(list);
  const auto bytes_of = [&](int row) {
    const Layout& layout = list.buffers[row].layout;
    return bytes_in_workspace(layout.type, Geometry::of(layout)).fixed();
  };
  std::map<std::int64_t, int> live;
  for (std::int64_t launch = 0; launch < std::ssize(list.launches); ++launch) {
    std::vector<int> rows = list.launches[launch].arguments;
    for (const auto& [row, lifetime] : lifetimes) {
      if (lifetime.low == launch) rows.push_back(row);
    }
    for (const int row : rows) {
      BufferSlot& slot = list.buffers[row];
      if (slot.role != Role::Temporary || slot.workspace_offset >= 0) continue;
      std::int64_t offset = 0;
      for (const auto& [start, other] : live) {
        if (offset + bytes_of(row) <= start) break;
        offset = start + bytes_of(other);
      }
      if (offset > std::int64_t{1} << 60)
        throw Error("tensor '" + slot.name + "' does not fit in memory beside the other temporaries");
      slot.workspace_offset = offset;
      live.emplace(offset, row);
      list.workspace_bytes = std::max(list.workspace_bytes, offset + bytes_of(row));
    }
    std::erase_if(live, [&](const auto& entry) { return lifetimes.at(entry.second).high == launch; });
  }
}

}  // namespace tc
