#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tc/core/compile.h"
#include "tc/options/dynamic.h"

namespace tc {

struct TuneProgress {
  /// Candidates that were run, those that were dropped among them.
  int candidates = 0;
  int dropped = 0;
  /// In microseconds.
  double default_time = 0, best_time = 0;
  double seconds_left = 0;
};

/// A candidate that was timed.
struct TuneMeasurement {
  MappingOptions options;
  /// In microseconds; the second is the cost model's.
  double time = 0, estimate = 0;
  double compile_seconds = 0;
};

struct TuneConfig {
  /// Counts from when the worker has the inputs, and has measured the options that the search starts from.
  double seconds = 10;
  /// For compiling; 0 is one for each core.
  int threads = 0;
  /// Without one, each search differs.
  std::optional<std::uint64_t> seed;
  /// The most candidates to run beside the default; 0 is no limit.
  int max_candidates = 0;
  /// Tried first, beside the defaults and the cache's best. Its `exact_math` and `allow_tf32` hold for all candidates.
  std::optional<MappingOptions> start;
  /// A command that calls `worker_main`.
  std::vector<std::string> worker{"tensorc", "worker"};
  /// Called on the thread that called `tune`, after each candidate and several times a second while the budget runs.
  /// Returning false ends the search, and keeps the best so far.
  std::function<bool(const TuneProgress&)> progress;
  /// Called on the same thread.
  std::function<void(const TuneMeasurement&)> measured;
  /// The GPUs that measure, as in "0,2", which must be of the device's kind; empty for the device itself. For a device
  /// on the host, each number is a worker on that device.
  std::string devices;
  /// How many of the problem's stored options it starts from, and how many of its neighbours'.
  int restored = 4;
  /// How many options the cache keeps for the problem.
  int kept = 4;
  /// Limits on the candidates that the search makes up; 0 is none. The threads are those of a GPU's largest launch.
  int max_unroll = 0, min_threads = 0;
  /// With dynamic sizes, a candidate's time is the sum of its times at a few values across their intervals.
  Dynamic dynamic;
};

/// A candidate that hung, faulted or gave a wrong result, which is a fault of the compiler.
struct DroppedCandidate {
  MappingOptions options;
  std::string reason;
};

struct TuneResult {
  /// The fastest options, which may be the defaults, and their kernels.
  MappingOptions options;
  std::shared_ptr<const Executable> executable;
  /// In microseconds.
  double default_time = 0, best_time = 0;
  int candidates = 0;
  std::vector<DroppedCandidate> dropped;
  /// Trouble with the cache or the starting options, for the caller to show.
  std::vector<std::string> warnings;
};

/// Searches for the fastest options, and records them and their kernels in the cache.
///
/// `device` comes from `open_device`. `inputs` are as for `Executable::run`, and are only read, after the work on
/// `stream`. Throws `Error` if the def does not run with its default options, and before it searches if a cache file
/// cannot be understood.
TuneResult tune(const lang::CheckedDef& def, const Signature& signature, const std::shared_ptr<const Device>& device,
                std::span<const void* const> inputs, const TuneConfig& config = {}, const CacheChoice& cache = {},
                Stream stream = nullptr);

/// The signature with the parameters that a search is over, under which it records its result.
Signature signature_to_tune(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                            const TuneConfig& config);

/// Whether the cache has the result of a search that this compiler ran with such arithmetic, for all of such a budget.
bool is_tuned(const lang::CheckedDef& def, const Signature& signature, const Device& device, const TuneConfig& config,
              const CacheChoice& cache);

/// The numbers in `TuneConfig::devices`. Throws `Error` if it is no list of distinct ones.
std::vector<int> device_numbers(std::string_view list);

/// Compiles or measures candidates for `tune`, with which it talks through standard input and output. Returns an exit
/// status.
int worker_main();

}  // namespace tc
