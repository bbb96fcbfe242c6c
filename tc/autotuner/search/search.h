#pragma once

#include <vector>

#include "tc/autotuner/search/build_pool.h"
#include "tc/autotuner/search/finals.h"
#include "tc/autotuner/tuner.h"
#include "tc/autotuner/workers/pool.h"

namespace tc::autotuner {

/// The options that change results, as `config.start` has them. They hold for every candidate.
Settings defaults_for(const TuneConfig& config);

/// One run of the tuner: `start`, `search` and `finish`, in that order.
class Search {
 public:
  Search(const Program& program, const std::shared_ptr<const Device>& device, const TuneConfig& config,
         Samples samples = {});

  /// Measures the defaults and `seeds`, whatever that takes. Throws `Error` if the defaults do not run.
  void start(std::span<const void* const> inputs, Stream stream, const std::vector<MappingOptions>& seeds);
  /// Tries new candidates, until the time or the candidates are used up.
  void search();
  /// Times the leaders and what it started from again, in turn, and checks the whole of the winner's outputs.
  TuneResult finish();

  /// Returns the leaders. After `finish`, the winner is first.
  const std::vector<Contender>& ranking() const { return leaders_; }
  /// Returns the whole budget if it was used up or the space was exhausted, and else the time that was spent.
  double seconds_searched() const { return seconds_searched_; }

 private:
  bool has_work() const { return !default_.def->list.launches.empty(); }
  void top_up();
  /// Hands the next candidate to an idle worker, or else waits a little.
  void step();
  void measure(const Candidate& candidate);
  void learn(const Candidate& candidate, const Outcome& outcome, bool checked);
  void note_fault(const Outcome& outcome, const MappingOptions& options);
  /// Gives a worker one task. If `may_abandon`, that ends with the budget.
  Outcome perform(const WorkerPool::Task& task, bool may_abandon);
  /// Waits for the workers' tasks. Returns false if they were abandoned.
  bool await_pool(bool may_abandon);
  void collect();
  void retime();
  void check_winner();

  const Contender& best() const { return leaders_.front(); }
  Seconds elapsed() const { return began_ ? Clock::now() - *began_ : Seconds(0); }
  /// The time for new candidates: the budget, less what `finish` will need.
  Seconds search_time() const;
  /// Returns the time by which timing has to end.
  Seconds deadline() const;
  Seconds full_check_time() const;
  Seconds hang_limit() const;
  /// Tells the caller how things stand. Returns false once the caller has had enough.
  bool report();

  const TuneConfig& config_;
  const std::shared_ptr<const Device> device_;
  const int threads_;
  const bool reorders_;
  const Descriptor inputs_;
  WorkerPool pool_;
  BuildPool build_pool_;
  Random random_;

  Contender default_;
  /// The leaders are sorted fastest first, and have been checked. The incumbents stay, however slow they are.
  std::vector<Contender> leaders_;
  SearchState state_;
  TuneResult result_;
  std::int64_t largest_output_ = 0, output_bytes_ = 0;
  /// So many orders in a row have given nothing new.
  int barren_ = 0;
  /// The budget began to run at this time.
  std::optional<Clock::time_point> began_;
  /// On a host device, measuring stops waiting for the compilers at this time.
  Seconds quiet_by_{0};
  std::optional<Seconds> interrupted_at_;
  double seconds_searched_ = 0;
};

}  // namespace tc::autotuner
