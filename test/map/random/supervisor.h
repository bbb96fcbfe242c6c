#pragma once

#include <functional>
#include <string>
#include <vector>

#include "test/map/random/campaign.h"

// A campaign in worker processes, which may crash or hang.
namespace tc::test {

struct Supervision {
  /// Starts a process that calls `serve`.
  std::vector<std::string> worker;
  int workers = 1;
  /// No seed starts later than that.
  double seconds = 1e6;
  /// A worker that says nothing for so long hangs.
  double seconds_of_silence = 60;
  /// Is given each failure as soon as it is shrunk, one at a time.
  std::function<void(const std::string&)> on_failure;
};

/// The end of a worker is a failure of its seed. After any failure a new worker goes on, since a GPU may not recover.
Tally supervise(const Supervision& supervision, const Seeds& seeds);

/// Takes seeds from standard input until that ends, and writes their events to standard output.
void serve(const Campaign& campaign);

}  // namespace tc::test
