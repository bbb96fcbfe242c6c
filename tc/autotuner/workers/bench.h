#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tc/autotuner/workers/reference.h"
#include "tc/core/executable.h"
#include "tc/core/rewind.h"

namespace tc::autotuner {

/// Where a worker runs candidates: copies of the inputs, room for the outputs, and the right results.
/// Each method throws `Error` if a run fails.
class Bench {
 public:
  /// `inputs` are in the host's memory. What `trusted` makes of them is right, and with `nudge`, so is what it
  /// makes of inputs that differ in their last places.
  Bench(const Executable& trusted, const std::vector<Memory>& inputs, double tolerance, bool nudge);

  /// Comes before the two below. False if the device has no room for the candidate's workspace.
  bool make_room_for(const Executable& candidate);
  /// The microseconds of one call. It takes one sample if told so, or if that is hopeless.
  double time(const Executable& candidate, double hopeless_above, bool once);
  /// Says what is wrong, if anything is, in `max_bytes` of each result.
  std::optional<std::string> check(const Executable& candidate, std::int64_t max_bytes);

 private:
  struct Tensors {
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
  };

  void add_tensors(const Executable& def, const std::vector<Memory>& inputs);
  /// Runs once into the first outputs, with nothing left over from another run.
  void run_from_poison(const Executable& def, const std::vector<const void*>& inputs);
  /// Gives the first inouts the values of the user's, as far as they have at most so many bytes.
  void restore_inouts(const Executable& def, std::int64_t max_bytes) const;
  /// The first byte of an inout or an output among the first tensors.
  char* first_byte_of(const Executable& def, std::size_t row) const;
  std::string download_result(const Executable& def, std::size_t row) const;
  void admit_nudged(const Executable& trusted, const std::vector<Memory>& inputs, int round);
  /// For each sample, the microseconds of one call.
  std::vector<double> burst(const Executable& def, int samples);

  std::shared_ptr<const Device> device_;
  /// The first are the inputs on the host.
  std::vector<Memory> memory_;
  /// Calls take them in turn, so that each finds the device's cache cold.
  std::vector<Tensors> tensors_;
  /// By the row of each inout and output.
  std::map<std::size_t, Reference> references_;
  Rewinder rewinder_;
  Memory workspace_;
  std::int64_t workspace_bytes_ = 0;
  /// In a sample; the same for all candidates, so that all find the cache alike.
  int calls_ = 1;
  std::chrono::steady_clock::time_point rested_by_;
};

}  // namespace tc::autotuner
