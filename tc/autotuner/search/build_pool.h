#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tc/autotuner/search/samples.h"
#include "tc/autotuner/search/strategy.h"
#include "tc/autotuner/tuner.h"
#include "tc/autotuner/workers/protocol.h"

namespace tc::autotuner {

/// Says what became of one order to the build pool.
struct Candidate {
  enum class State {
    Built,
    Repeated,      ///< Nothing was found whose kernels are new.
    BeyondLimits,  ///< Its options are new, but unroll more or have fewer threads than the user allows.
    Refused,       ///< Its options cannot work.
    Broken,        ///< The compiler failed on it.
  };

  State state = State::Repeated;
  MappingOptions options;
  std::string reason;
  std::shared_ptr<const CompiledDef> def;
  std::shared_ptr<const Point> point;
  /// Compiling the candidate took this long.
  Seconds cost{0};
};

/// Makes candidates, on several threads. Its methods serve one thread.
class BuildPool {
 public:
  BuildPool(Program program, const Settings& defaults, std::shared_ptr<const Device> device, const TuneConfig& config,
            int threads, Samples samples = {});
  BuildPool(const BuildPool&) = delete;
  BuildPool& operator=(const BuildPool&) = delete;
  /// A thread cannot be interrupted, so one that is still working is not waited for until the process exits.
  ~BuildPool();

  /// Builds on this thread and all cores. Throws whatever `compile` would.
  Candidate build_now(const MappingOptions& options);

  /// Orders a candidate with these options.
  void order(const MappingOptions& options);
  /// Orders a candidate that the strategy proposes, by how things stand when a thread gets to it.
  void order_new(std::uint64_t seed);
  void inform(SearchState state);

  /// Returns nothing if no candidate is ready within `pause`. Those with given options come first.
  std::optional<Candidate> take(Seconds pause);
  /// Whether every order has its candidate within `pause`.
  bool await_idle(Seconds pause);
  /// Ends the work that can be ended, and begins no more.
  void close();

  /// These count the orders whose candidates have not been taken, and those among them that have given options.
  int outstanding() const { return outstanding_; }
  int outstanding_given() const { return outstanding_given_; }

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  int outstanding_ = 0, outstanding_given_ = 0;
};

}  // namespace tc::autotuner
