#include "tc/runtime/launch_loops.h"

#include <numeric>

#include "tc/base/system/interruption.h"

namespace tc {

LoopRunner::LoopRunner(const LaunchList& list) : list_(list), rows_(list.buffers.size()) {
  std::iota(rows_.begin(), rows_.end(), 0);
  for (const Launch& launch : list.launches) values_.push_back(launch.values);
}

bool LoopRunner::run(int first, int end, std::size_t next_loop, const Start& start) {
  for (int launch = first; launch < end;) {
    while (next_loop < list_.loops.size() && list_.loops[next_loop].first < launch) ++next_loop;
    const bool is_loop = next_loop < list_.loops.size() && list_.loops[next_loop].first == launch;
    if (!(is_loop ? repeat(next_loop, start) : start(launch, values_[launch]))) return false;
    launch = is_loop ? list_.loops[next_loop].end : launch + 1;
  }
  return true;
}

bool LoopRunner::repeat(std::size_t number, const Start& start) {
  const LaunchLoop& loop = list_.loops[number];
  std::vector<std::int64_t> given = indices_;
  given.insert(given.end(), loop.values.begin(), loop.values.end());
  const std::vector<std::int64_t> bounds = loop.bounds.evaluate(given).value();
  for (indices_.push_back(bounds[0]); indices_.back() < bounds[1]; ++indices_.back()) {
    check_interruption();
    for (const auto& [launch, position] : loop.uses) values_[launch][position] = indices_.back();
    if (!run(loop.first, loop.end, number + 1, start)) return false;
    for (const auto& [one, other] : loop.swaps) std::swap(rows_[one], rows_[other]);
  }
  indices_.pop_back();
  return true;
}

}  // namespace tc
