#pragma once

#include <functional>

#include "tc/runtime/launch_list.h"

namespace tc {

/// Goes through a list's launches in the order that its loops give them.
class LoopRunner {
 public:
  /// It gets a launch's position and its values. It returns whether to go on.
  using Start = std::function<bool(std::size_t, std::span<const std::int64_t>)>;

  explicit LoopRunner(const LaunchList& list);

  /// Polls for an interruption in every iteration.
  void run(const Start& start) { run(0, static_cast<int>(list_.launches.size()), 0, start); }
  /// The row whose memory this one has at present.
  int memory_of(int row) const { return rows_[row]; }

 private:
  bool run(int first, int end, std::size_t next_loop, const Start& start);
  bool repeat(std::size_t number, const Start& start);

  const LaunchList& list_;
  std::vector<int> rows_;
  std::vector<std::int64_t> indices_;
  std::vector<std::vector<std::int64_t>> values_;
};

}  // namespace tc
