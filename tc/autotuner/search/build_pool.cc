#include "tc/autotuner/search/build_pool.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <set>
#include <thread>

#include "tc/autotuner/search/search_space.h"
#include "tc/autotuner/workers/compilers.h"
#include "tc/base/system/stack.h"
#include "tc/core/build.h"
#include "tc/cpu/compiler.h"
#include "tc/program/parameters.h"

namespace tc::autotuner {
namespace {

constexpr int kAttemptsPerOrder = 12;

/// These count the running threads of all build pools, and name the process that has them: a fork's child has none.
std::atomic<int> running_threads = 0;
std::atomic<int> their_process = 0;

/// A compiler that is still running must not see its library's static objects destroyed.
void await_threads() {
  while (their_process == ::getpid() && running_threads > 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

/// The same sources are another candidate if they are launched differently.
Digest fingerprint(const PrintedDef& def) {
  std::string text = "kernels: ";
  for (std::size_t k = 0; k < def.sources.size(); ++k) {
    const Launch& launch = def.lowered.list.launches[k];
    text += fmt::format("{} {} {} {};", to_string(digest_of(def.sources[k])), fmt::join(launch.grid, ","),
                        fmt::join(launch.block, ","), launch.shared_bytes);
  }
  return digest_of(text);
}

Digest fingerprint(const MappingOptions& options) { return digest_of(options.toProtobufSerializedString()); }

struct Order {
  std::optional<MappingOptions> options;
  std::uint64_t seed = 0;
};

}  // namespace

struct BuildPool::Shared final : Space {
  Shared(Program program, const Settings& defaults, std::shared_ptr<const Device> device, const TuneConfig& config,
         Samples samples)
      : program(std::move(program)),
        samples(std::move(samples)),
        device(std::move(device)),
        space(this->program, defaults, this->device->target()),
        max_unroll(config.max_unroll),
        min_threads(this->device->target().is_gpu() ? config.min_threads : 0),
        compilers(config.worker, [this] { return !closed; }),
        state(std::make_shared<const SearchState>(SearchState{defaults})) {}

  Settings explore(const Settings& parent, Random& random) const override {
    return unrolled_less(space.explore(parent, random));
  }
  Settings mutate(const Settings& parent, Random& random) const override {
    return unrolled_less(space.mutate(parent, random));
  }
  Settings cross(const Settings& parent, const Settings& other, Random& random) const override {
    return space.cross(parent, other, random);
  }

  Point locate(const Settings& settings) const override {
    const SearchSpace::Forecast forecast = space.forecast(settings);
    return {settings, Features(forecast.complete), forecast.microseconds, forecast.demands};
  }

  bool is_new(const Settings& settings) const override {
    const Digest digest = fingerprint(MappingOptions(settings));
    const std::lock_guard lock(mutex);
    return !seen.contains(digest);
  }

  /// Marks the digest as seen, and returns false if it was claimed before.
  bool claim(const Digest& digest) {
    const std::lock_guard lock(mutex);
    return seen.insert(digest).second;
  }

  /// Clamps unrolling to the user's limit. Under a tight limit nearly every draw would break it, and the search would
  /// take its space for empty.
  Settings unrolled_less(Settings settings) const {
    for (auto& [group, own] : settings.overrides) {
      if (max_unroll > 0 && own.unroll > max_unroll) own.unroll = max_unroll;
    }
    return settings;
  }

  bool is_within_limits(const Settings& settings, const LaunchList& list) const {
    const auto unrolls_too_much = [&](const auto& entry) { return max_unroll > 0 && entry.second.unroll > max_unroll; };
    const auto has_enough_threads = [&](const Launch& launch) {
      double threads = 1;
      for (std::size_t d = 0; d < launch.grid.size(); ++d)
        threads *= static_cast<double>(launch.grid[d] * launch.block[d]);
      return threads >= min_threads;
    };
    return std::ranges::none_of(settings.overrides, unrolls_too_much) &&
           std::ranges::any_of(list.launches, has_enough_threads);
  }

  /// Compiles as `Device::compile` does, but stops when the pool closes.
  std::string compile(const kernel::Kernel& kernel, const std::string& source) {
    const std::string name = name_of(*device).name;
    if (name.starts_with("cuda")) return compilers.compile(source, device->target().compute_capability);
    return name == "cpu" ? cpu::compile(source, device->target().instructions, [this] { return !closed; })
                         : device->compile(kernel, source);
  }

  Candidate build(const MappingOptions& options, bool is_given, int threads) {
    const Clock::time_point began = Clock::now();
    Candidate candidate{Candidate::State::Repeated, options};
    if (!claim(fingerprint(options))) return candidate;
    const PrintedDef printed = print_def(program, options.settings(), *device);
    if (!is_given && !is_within_limits(options.settings(), printed.lowered.list))
      return {Candidate::State::BeyondLimits, options};
    if (!claim(fingerprint(printed)) || closed) return candidate;
    candidate.state = Candidate::State::Built;
    CompiledDef built = builder.build(printed, threads);
    candidate.def =
        std::make_shared<const CompiledDef>(samples.empty() ? std::move(built) : at_samples(built, samples));
    candidate.cost = Clock::now() - began;
    candidate.point = std::make_shared<const Point>(locate(options.settings()));
    return candidate;
  }

  Candidate try_to_build(const Settings& settings, bool is_given) {
    MappingOptions options;
    try {
      options = MappingOptions(settings);
      return build(options, is_given, 1);
    } catch (const OptionsError& error) {
      return {Candidate::State::Refused, options, error.what()};
    } catch (const MustBeFixed& error) {
      return {Candidate::State::Refused, options, fmt::format("a size would have to be fixed, since {}", error.what())};
    } catch (const std::exception& error) {
      return {Candidate::State::Broken, options, error.what()};
    }
  }

  Candidate invent(std::uint64_t seed) {
    Random random(seed);
    Candidate nothing;
    for (int attempt = 0; attempt < kAttemptsPerOrder && !closed; ++attempt) {
      std::unique_lock lock(mutex);
      const std::shared_ptr<const SearchState> now = state;
      lock.unlock();
      try {
        for (const Settings& settings : propose(*this, *now, attempt, random)) {
          Candidate candidate = try_to_build(settings, false);
          if (candidate.state == Candidate::State::Built || candidate.state == Candidate::State::Broken || closed)
            return candidate;
          if (candidate.state == Candidate::State::BeyondLimits) nothing = std::move(candidate);
        }
      } catch (const MustBeFixed&) {  // NOLINT(bugprone-empty-catch): that mapper is for fixed sizes
      } catch (const std::exception& error) {
        return {Candidate::State::Broken, {}, fmt::format("a mapper failed before it had options: {}", error.what())};
      }
    }
    return nothing;
  }

  void work() {
    std::unique_lock lock(mutex);
    while (true) {
      ordered.wait(lock, [&] { return closed || !orders.empty(); });
      if (closed) return;
      const Order order = std::move(orders.front());
      orders.pop_front();
      lock.unlock();
      Candidate candidate = order.options ? try_to_build(order.options->settings(), true) : invent(order.seed);
      lock.lock();
      (order.options ? given : invented).push_back(std::move(candidate));
      finished.notify_all();
    }
  }

  void add(Order order) {
    const std::lock_guard lock(mutex);
    orders.push_back(std::move(order));
    ordered.notify_one();
  }

  const Program program;
  const Samples samples;
  const std::shared_ptr<const Device> device;
  const SearchSpace space;
  const int max_unroll, min_threads;
  std::atomic<bool> closed = false;
  Compilers compilers;
  Builder builder{std::bind_front(&Shared::compile, this)};

  /// The mutex guards what follows.
  mutable std::mutex mutex;
  std::condition_variable ordered, finished;
  std::shared_ptr<const SearchState> state;
  std::deque<Order> orders;
  std::deque<Candidate> given, invented;
  /// These are the fingerprints of all options so far, and of the kernels that they became.
  std::set<Digest> seen;
};

BuildPool::BuildPool(Program program, const Settings& defaults, std::shared_ptr<const Device> device,
                     const TuneConfig& config, int threads, Samples samples) {
  with_large_stack([&] {
    shared_ = std::make_shared<Shared>(std::move(program), defaults, std::move(device), config, std::move(samples));
  });
  if (their_process.exchange(::getpid()) != ::getpid()) running_threads = 0;
  for (int t = 0; t < threads; ++t) {
    ++running_threads;
    try {
      std::thread([shared = shared_]() mutable {
        with_large_stack([&] { std::exchange(shared, nullptr)->work(); });
        --running_threads;
      }).detach();
    } catch (const std::system_error& error) {
      --running_threads;
      if (t == 0) throw Error(fmt::format("cannot start a thread for the tuner: {}", error.what()));
      break;
    }
  }
}

BuildPool::~BuildPool() {
  close();
  // Exit handlers run last first, so this one comes before those of every library that has been loaded so far.
  std::atexit(await_threads);
  with_large_stack([&] { shared_.reset(); });
}

Candidate BuildPool::build_now(const MappingOptions& options) {
  Candidate candidate;
  with_large_stack([&] { candidate = shared_->build(options, true, 0); });
  return candidate;
}

void BuildPool::order(const MappingOptions& options) {
  shared_->add({options});
  ++outstanding_;
  ++outstanding_given_;
}

void BuildPool::order_new(std::uint64_t seed) {
  shared_->add({.seed = seed});
  ++outstanding_;
}

void BuildPool::inform(SearchState state) {
  auto latest = std::make_shared<const SearchState>(std::move(state));
  const std::lock_guard lock(shared_->mutex);
  shared_->state.swap(latest);
}

std::optional<Candidate> BuildPool::take(Seconds pause) {
  std::unique_lock lock(shared_->mutex);
  std::deque<Candidate>& ready = outstanding_given_ > 0 ? shared_->given : shared_->invented;
  if (!shared_->finished.wait_for(lock, pause, [&] { return !ready.empty(); })) return {};
  Candidate candidate = std::move(ready.front());
  ready.pop_front();
  --outstanding_;
  if (outstanding_given_ > 0) --outstanding_given_;
  return candidate;
}

bool BuildPool::await_idle(Seconds pause) {
  std::unique_lock lock(shared_->mutex);
  return shared_->finished.wait_for(
      lock, pause, [&] { return std::ssize(shared_->given) + std::ssize(shared_->invented) == outstanding_; });
}

void BuildPool::close() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closed = true;
  shared_->ordered.notify_all();
}

}  // namespace tc::autotuner
