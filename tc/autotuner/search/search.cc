#include "tc/autotuner/search/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tc/autotuner/workers/reference.h"
#include "tc/autotuner/workers/shared_inputs.h"
#include "tc/base/system/interruption.h"
#include "tc/core/overlap.h"

namespace tc::autotuner {
namespace {

using namespace std::chrono_literals;
using Kind = Outcome::Kind;

constexpr std::size_t kLeaders = 8;
/// A candidate this many times slower than the best is no leader, and is not timed with care.
constexpr double kHopelessRatio = 1.2;
/// So many orders in a row that find nothing new mean that the space is exhausted.
constexpr int kBarrenOrders = 32;
/// The finals take about as long as measuring each finalist so many times did, but no more than a share of the budget.
constexpr double kCostOfFinals = 4, kMostForFinish = 0.25;
/// The share of the time for compiling a candidate that may go into choosing it.
constexpr double kThinkingShare = 0.25;
/// What is compared of each output during the search. The winner's are compared whole.
constexpr std::int64_t kSampledBytes = 4 << 20, kAllBytes = std::numeric_limits<std::int64_t>::max();
constexpr double kComparedBytesPerSecond = 5e8;
constexpr Seconds kPause = 50ms, kShortPause = 2ms;
/// How long measuring on the host waits for a straggler among the compilers.
constexpr Seconds kQuietWait = 1s;
constexpr Seconds kShortestHang = 1s, kGraceAfterInterruption = 300ms;

std::vector<DeviceName> devices_for(const Device& device, const TuneConfig& config) {
  std::vector<DeviceName> names;
  for (const int number : device_numbers(config.devices))
    names.push_back(device.on_host() ? name_of(device) : DeviceName{fmt::format("cuda:{}", number)});
  return names.empty() ? std::vector{name_of(device)} : names;
}

bool has_floating_sums(const Program& program) {
  return std::ranges::any_of(program.statements, [](const Statement& statement) {
    return (statement.reducer == ReduceOp::Sum || statement.reducer == ReduceOp::Product || !statement.loops.empty()) &&
           is_floating(statement.value->type);
  });
}

}  // namespace

Settings defaults_for(const TuneConfig& config) {
  if (!config.start) return {};
  return {.exact_math = config.start->settings().exact_math, .allow_tf32 = config.start->settings().allow_tf32};
}

Search::Search(const Program& program, const std::shared_ptr<const Device>& device, const TuneConfig& config,
               Samples samples)
    : config_(config),
      device_(device),
      threads_(config.threads > 0 ? std::min(config.threads, 4 * usable_cores()) : usable_cores()),
      reorders_(has_floating_sums(program)),
      inputs_(make_shared_memory()),
      pool_(config.worker, devices_for(*device, config), device->identity(), inputs_),
      build_pool_(program, defaults_for(config), device, config, threads_, std::move(samples)),
      random_(config.seed ? *config.seed : std::random_device()()),
      state_{defaults_for(config)} {}

void Search::start(std::span<const void* const> inputs, Stream stream, const std::vector<MappingOptions>& seeds) {
  const Candidate built = build_pool_.build_now(MappingOptions(state_.defaults));
  const LaunchList& list = built.def->list;
  default_ = {.options = built.options, .def = built.def, .incumbent = true};
  leaders_ = {default_};
  if (!has_work()) return;
  for (const BufferSlot& slot : list.buffers) {
    if (!slot.is_result()) continue;
    output_bytes_ += byte_span(slot.layout).size();
    largest_output_ = std::max(largest_output_, byte_span(slot.layout).size());
  }
  share_inputs(inputs_, *device_, list, inputs, stream);
  const auto order_seeds = [&] {
    for (const MappingOptions& seed : seeds) build_pool_.order(seed);
  };
  // A GPU takes long to start, which the cores can use.
  if (!device_->on_host()) {
    order_seeds();
    top_up();
  }
  const Outcome outcome =
      pool_.calibrate({built.def, tolerance_of(list, state_.defaults.allow_tf32.value_or(false)), reorders_});
  default_.microseconds = outcome.microseconds;
  default_.cost = outcome.cost;
  leaders_.clear();
  learn(built, outcome, true);
  if (device_->on_host()) {
    order_seeds();
    while (!build_pool_.await_idle(kQuietWait)) check_interruption();
  }
  for (; build_pool_.outstanding_given() > 0 && pool_.size() > 0; check_interruption()) step();
  await_pool(false);
}

void Search::search() {
  began_ = Clock::now();
  seconds_searched_ = config_.seconds;
  while (has_work() && pool_.size() > 0 && elapsed() < search_time()) {
    if (!report() || (config_.max_candidates > 0 && result_.candidates >= config_.max_candidates)) {
      seconds_searched_ = elapsed().count();
      break;
    }
    // What is still compiling or being measured may lead to more.
    if (barren_ < kBarrenOrders) top_up();
    if (build_pool_.outstanding() == 0 && pool_.busy() == 0) break;
    step();
  }
  build_pool_.close();
  await_pool(true);
  if (pool_.size() == 0) seconds_searched_ = 0;
}

void Search::top_up() {
  state_.spent = elapsed() / search_time();
  int wanted = device_->on_host() ? 2 * threads_ : threads_ + threads_ / 4 + pool_.size();
  if (config_.max_candidates > 0) {
    wanted = std::min(wanted, config_.max_candidates - result_.candidates);
    state_.spent = std::max(state_.spent, static_cast<double>(result_.candidates) / config_.max_candidates);
  }
  // Compilers would disturb the timing of kernels that run on the same cores, so there the two take turns.
  if (device_->on_host() && (build_pool_.outstanding() > threads_ / 4 || pool_.busy() > 0)) return;
  if (build_pool_.outstanding() >= wanted) return;
  quiet_by_ = elapsed() + std::min(kQuietWait, search_time() / 4);
  build_pool_.inform(state_);
  while (build_pool_.outstanding() < wanted) build_pool_.order_new(random_());
}

void Search::step() {
  if (pool_.busy() == pool_.size() || build_pool_.outstanding() == 0) return collect();
  const Seconds pause = pool_.busy() > 0 ? kShortPause : kPause;
  if (!device_->on_host() || elapsed() >= quiet_by_ || build_pool_.await_idle(pause)) {
    if (const std::optional<Candidate> candidate = build_pool_.take(pause)) return measure(*candidate);
  }
  collect();
}

void Search::collect() {
  const bool has_time = pool_.busy() == pool_.size() || build_pool_.outstanding() == 0;
  if (const std::optional<std::string> loss = pool_.collect(has_time ? kPause : kShortPause))
    result_.warnings.push_back("a device was lost to the search: " + *loss);
}

void Search::measure(const Candidate& candidate) {
  using State = Candidate::State;
  // New options that the user's limits exclude show that the space is not exhausted.
  barren_ = candidate.state == State::Built || candidate.state == State::BeyondLimits ? 0 : barren_ + 1;
  if (candidate.state == State::Refused && candidate.options == config_.start)
    result_.warnings.push_back("the starting options cannot work: " + candidate.reason);
  if (candidate.state == State::Built || candidate.state == State::Broken) ++result_.candidates;
  if (candidate.state == State::Broken) note_fault({Kind::Failed, candidate.reason}, candidate.options);
  if (candidate.state != State::Built) return;

  const double hopeless = kHopelessRatio * best().microseconds;
  // Only what may win or be kept is worth a check.
  double bar = began_ ? hopeless : INFINITY;
  if (began_ && leaders_.size() >= kLeaders) bar = std::min(bar, leaders_[kLeaders - 1].microseconds);
  const auto task = [def = candidate.def, hopeless, bar, limit = hang_limit()](WorkerPool::Member& member) {
    Outcome timed = member.worker.time(*def, hopeless * member.relative_time, false, limit);
    timed.microseconds /= member.relative_time;
    if (timed.kind != Kind::Done || timed.microseconds >= bar) return timed;
    const Outcome checked = member.worker.check(*def, kSampledBytes, limit);
    return checked.kind == Kind::Done ? timed : checked;
  };
  pool_.assign(task, [this, candidate, bar](const Outcome& outcome) {
    note_fault(outcome, candidate.options);
    if (outcome.kind == Kind::Done) learn(candidate, outcome, outcome.microseconds < bar);
  });
}

void Search::learn(const Candidate& candidate, const Outcome& outcome, bool checked) {
  const double time = outcome.microseconds;
  barren_ = 0;
  std::vector<Trial>& trials = state_.trials;
  trials.insert(std::ranges::upper_bound(trials, time, {}, &Trial::microseconds), {candidate.point, time});
  const Seconds thinking = kThinkingShare * candidate.cost;
  state_.thinking_time = trials.size() == 1 ? thinking : 0.8 * state_.thinking_time + 0.2 * thinking;
  build_pool_.inform(state_);
  if (config_.measured) config_.measured({candidate.options, time, candidate.point->estimate, candidate.cost.count()});
  if (!checked) return;
  leaders_.insert(std::ranges::upper_bound(leaders_, time, {}, &Contender::microseconds),
                  {candidate.options, candidate.def, time, outcome.cost, !began_});
  double bar = kHopelessRatio * best().microseconds;
  if (leaders_.size() > kLeaders) bar = std::min(bar, leaders_[kLeaders - 1].microseconds);
  std::erase_if(leaders_, [&](const Contender& leader) { return !leader.incumbent && leader.microseconds > bar; });
}

void Search::note_fault(const Outcome& outcome, const MappingOptions& options) {
  const auto is_the_same = [&](const DroppedCandidate& other) {
    return other.options == options && other.reason == outcome.reason;
  };
  if (outcome.is_fault() && std::ranges::none_of(result_.dropped, is_the_same))
    result_.dropped.push_back({options, outcome.reason});
}

bool Search::await_pool(bool may_abandon) {
  while (pool_.busy() > 0) {
    report();
    if (may_abandon && elapsed() > deadline()) {
      pool_.abandon();
      return false;
    }
    collect();
  }
  return true;
}

Outcome Search::perform(const WorkerPool::Task& task, bool may_abandon) {
  Outcome result{Kind::Abandoned};
  if (pool_.size() == 0) return result;
  pool_.assign(task, [&](const Outcome& outcome) { result = outcome; });
  await_pool(may_abandon);
  return result;
}

TuneResult Search::finish() {
  retime();
  check_winner();
  // Times from different rounds may contradict the ranking.
  for (Contender& leader : leaders_) leader.microseconds = std::max(leader.microseconds, best().microseconds);
  result_.options = best().options;
  result_.best_time = best().microseconds;
  result_.default_time = std::ranges::find(leaders_, default_.def, &Contender::def)->microseconds;
  return result_;
}

void Search::retime() {
  const auto hopeless =
      std::ranges::upper_bound(leaders_, kHopelessRatio * best().microseconds, {}, &Contender::microseconds);
  Finals finals({leaders_.begin(), hopeless});
  if (device_->on_host() && finals.next() != nullptr) build_pool_.await_idle(2 * kPause);
  while (const Contender* const next = finals.next()) {
    // To abandon a task costs the worker, which the winner's check may need.
    if (elapsed() + next->cost > deadline()) break;
    const auto task = [next, limit = hang_limit()](WorkerPool::Member& member) {
      Outcome outcome = member.worker.time(*next->def, INFINITY, true, limit);
      outcome.microseconds /= member.relative_time;
      return outcome;
    };
    const Outcome outcome = perform(task, true);
    if (outcome.kind == Kind::Done) {
      finals.record(outcome.microseconds);
    } else if (outcome.is_fault() && next->def != default_.def) {
      note_fault(outcome, next->options);
      finals.disqualify();
    } else {
      break;
    }
  }
  std::vector<Contender> ranked = finals.ranking();
  ranked.insert(ranked.end(), hopeless, leaders_.end());
  leaders_ = std::move(ranked);
}

void Search::check_winner() {
  // A winner is never returned half checked, so this alone may overrun the budget.
  while (largest_output_ > kSampledBytes && best().def != default_.def) {
    const auto task = [def = best().def, limit = hang_limit() + 10 * full_check_time()](WorkerPool::Member& member) {
      return member.worker.check(*def, kAllBytes, limit);
    };
    const Outcome outcome = perform(task, false);
    if (outcome.kind == Kind::Done) return;
    note_fault(outcome, best().options);
    leaders_.erase(leaders_.begin());
  }
}

Seconds Search::search_time() const {
  Seconds finals = 2 * kPause;
  for (const Contender& leader : leaders_) {
    if (leader.microseconds <= kHopelessRatio * best().microseconds) finals += kCostOfFinals * leader.cost;
  }
  const Seconds budget(config_.seconds);
  return budget - std::min(kMostForFinish * budget, finals + full_check_time());
}

Seconds Search::deadline() const {
  const Seconds budget(config_.seconds), end = std::max(search_time(), budget - full_check_time());
  return interrupted_at_ ? std::min(end, *interrupted_at_ + kGraceAfterInterruption) : end;
}

Seconds Search::full_check_time() const {
  return Seconds(largest_output_ > kSampledBytes ? static_cast<double>(output_bytes_) / kComparedBytesPerSecond : 0);
}

Seconds Search::hang_limit() const { return kShortestHang + 20 * default_.cost; }

bool Search::report() {
  if (!began_ || !config_.progress || interrupted_at_) return !interrupted_at_;
  const TuneProgress progress{.candidates = result_.candidates,
                              .dropped = static_cast<int>(result_.dropped.size()),
                              .default_time = default_.microseconds,
                              .best_time = best().microseconds,
                              .seconds_left = std::max(0.0, config_.seconds - elapsed().count())};
  if (!config_.progress(progress)) interrupted_at_ = elapsed();
  return !interrupted_at_;
}

}  // namespace tc::autotuner
