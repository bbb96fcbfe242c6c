#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "tc/base/error.h"
#include "tc/base/median.h"
#include "tc/core/overlap.h"
#include "tc/core/rewind.h"
#include "tc/report/limits.h"
#include "tc/report/survey.h"

namespace tc::report {
namespace {

/// The microseconds that are spent on timing calls, and again on timing their kernels.
constexpr double kBudget = 500'000;

/// The caller's arrays, and on a GPU copies of them. Calls take these in turn, so that each finds its own in memory
/// rather than in the cache, as it would in a model.
class Rotation {
 public:
  struct Turn {
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
  };

  Rotation(const Executable& executable, const Arrays& arrays)
      : turns_{{{arrays.inputs.begin(), arrays.inputs.end()}, {arrays.outputs.begin(), arrays.outputs.end()}}} {
    constexpr std::int64_t kMostTurns = 32, kCacheMultiple = 32;
    const Device& device = *executable.device();
    if (device.on_host()) return;
    std::int64_t bytes = 1;
    for (const std::span<const BufferSlot> slots : {executable.inputs(), executable.outputs()}) {
      for (const BufferSlot& slot : slots) bytes += byte_span(slot.layout).size();
    }
    const std::int64_t wanted =
        std::min(kMostTurns, ceil_div(kCacheMultiple * device.target().last_level_cache, bytes));
    try {
      while (std::ssize(turns_) < wanted) turns_.push_back(copy_of(turns_.front(), executable));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): on a crowded device, fewer copies will do
    }
  }

  const std::vector<Turn>& turns() const { return turns_; }

 private:
  Turn copy_of(Turn turn, const Executable& executable) {
    const Device& device = *executable.device();
    for (std::size_t i = 0; i < turn.inputs.size(); ++i) {
      const BufferSlot& slot = executable.inputs()[i];
      if (slot.layout.rank() == 0 || slot.layout.elements() == 0) continue;
      const Interval span = byte_span(slot.layout);
      char* copy = static_cast<char*>(memory_.emplace_back(allocate_tensor(device, slot.layout, slot.name)).get());
      std::string bytes(span.size(), '\0');
      device.download(bytes.data(), static_cast<const char*>(turn.inputs[i]) + span.low, span.size(), nullptr);
      device.upload(copy + span.low, bytes.data(), span.size(), nullptr);
      turn.inputs[i] = copy;
    }
    for (int i = 0; i < std::ssize(turn.outputs); ++i) {
      turn.outputs[i] = memory_.emplace_back(executable.allocate_output(i)).get();
      executable.reset_accumulator(i, turn.outputs[i], nullptr);
    }
    return turn;
  }

  std::vector<Turn> turns_;
  std::vector<Memory> memory_;
};

/// A kernel is never repeated by itself: it needs the workspace, and meets the caches, as the one before left them.
class Stopwatch {
 public:
  Stopwatch(const Executable& executable, const Arrays& arrays)
      : executable_(executable),
        rotation_(executable, arrays),
        rewinder_(executable, arrays.inputs),
        workspace_(arrays.workspace),
        count_(executable.list().launches.size()),
        estimate_(std::max(1.0, turns() * time_first(count_, 1).front())) {}

  double turns() const { return static_cast<double>(rotation_.turns().size()); }

  std::vector<double> calls() const { return time_first(count_, samples_in(kBudget)); }

  std::vector<double> kernels(double whole) const {
    if (count_ < 2) return std::vector<double>(count_, whole);
    return executable_.device()->on_host() ? by_the_clock() : by_differences(whole);
  }

  /// A kernel's time that is no more than this may be nothing but the noise in a difference of two others.
  double resolution(double whole) const {
    constexpr double kNoise = 0.03;
    return executable_.device()->on_host() ? 0 : kNoise * whole;
  }

 private:
  int samples_in(double budget) const { return static_cast<int>(std::clamp(budget / estimate_, 3.0, 101.0)); }

  void run(std::size_t first, std::size_t last, Stream stream) const {
    for (const auto& [inputs, outputs] : rotation_.turns()) {
      if (first == 0) rewinder_.rewind(*executable_.device(), inputs, stream);
      executable_.run_launches(first, last, inputs, outputs, workspace_, stream);
    }
  }

  std::vector<double> time_first(std::size_t count, int samples) const {
    std::vector<double> times = executable_.device()->time([&](Stream stream) { run(0, count, stream); }, samples);
    for (double& time : times) time /= turns();
    return times;
  }

  std::vector<double> by_the_clock() const {
    std::vector<std::vector<double>> samples(count_);
    for (int round = samples_in(kBudget); round > 0; --round) {
      for (std::size_t k = 0; k < count_; ++k) {
        const auto start = std::chrono::steady_clock::now();
        run(k, k + 1, nullptr);
        samples[k].push_back(
            std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
      }
    }
    std::vector<double> times(count_);
    std::ranges::transform(samples, times.begin(), median_of);
    return times;
  }

  /// What each kernel adds to a graph of those before it. Events between them would cost more than a short one.
  std::vector<double> by_differences(double whole) const {
    std::vector<double> times;
    double before = 0;
    for (std::size_t k = 1; k <= count_; ++k) {
      const int samples = samples_in(kBudget / static_cast<double>(count_));
      const double so_far = k == count_ ? whole : std::clamp(median_of(time_first(k, samples)), before, whole);
      times.push_back(so_far - before);
      before = so_far;
    }
    return times;
  }

  const Executable& executable_;
  Rotation rotation_;
  Rewinder rewinder_;
  void* workspace_;
  std::size_t count_;
  double estimate_;
};

BenchProto::Kernel& add_kernel(const PlanKernelProto& planned, double microseconds, BenchProto& result) {
  BenchProto::Kernel& kernel = *result.add_kernels();
  kernel.set_name(planned.name());
  kernel.set_mapper(planned.mapper());
  kernel.set_microseconds(microseconds);
  kernel.set_bytes(planned.bytes());
  kernel.set_flops(planned.flops());
  return kernel;
}

std::string text_of(const BenchProto& result) {
  std::string text =
      fmt::format("{} on {}: {:.2f} us (median of {}, from {:.2f} to {:.2f})\n", result.name(), result.target(),
                  result.microseconds(), result.samples(), result.least_microseconds(), result.most_microseconds());
  if (!result.kernels().empty())
    text += fmt::format("{:>8}{:>11}{:>20}{:>22}  {}\n", "kernel", "us", "bandwidth", "arithmetic", "mapper");
  for (int position = 0; position < result.kernels_size(); ++position) {
    const BenchProto::Kernel& kernel = result.kernels(position);
    const auto rate = [&](double count, std::string_view unit, double share) {
      if (share == 0) return std::string("-");
      return fmt::format("{} {:4.0f}%", amount_of(1e6 * count / kernel.microseconds(), unit), 100 * share);
    };
    text += fmt::format("{:8}{:11.2f}{:>20}{:>22}  {}\n", position, kernel.microseconds(),
                        rate(kernel.bytes(), "B/s", kernel.bandwidth_share()),
                        rate(kernel.flops(), "FLOP/s", kernel.arithmetic_share()), kernel.mapper());
  }
  return text + fmt::format("kernels: {}, {}\noptions: {}\n", result.kernels_size(),
                            result.cache_hit() ? "cache hit" : "compiled", result.options_origin());
}

}  // namespace

std::string bench(const Subject& subject, const Executable& executable, const Arrays& arrays, std::string_view format) {
  const Stopwatch stopwatch(executable, arrays);
  const std::vector<double> calls = stopwatch.calls();
  const std::vector<double> kernels = stopwatch.kernels(median_of(calls));
  executable.check();

  const Survey survey = survey_of(subject, executable.provenance(), Count::Unavoidable);
  const PlanProto& plan = survey.plan;
  ensure(plan.kernels_size() == std::ssize(kernels), "the kernels that were timed are not those of the plan");
  BenchProto result;
  result.set_name(plan.name());
  result.set_target(plan.target());
  result.set_options_origin(plan.options_origin());
  result.set_cache_hit(executable.provenance().cache_hit);
  result.set_microseconds(median_of(calls));
  result.set_least_microseconds(std::ranges::min(calls));
  result.set_most_microseconds(std::ranges::max(calls));
  result.set_samples(static_cast<int>(calls.size()));
  const Limits limits = limits_of(subject.device.target());
  // The cache holds a part of each copy of the arrays, or else all that it can of what the previous kernel left.
  const double cached = limits.cache_capacity / (kernels.size() == 1 ? stopwatch.turns() : 1);
  for (int k = 0; k < plan.kernels_size(); ++k) {
    const PlanKernelProto& planned = plan.kernels(k);
    BenchProto::Kernel& kernel = add_kernel(planned, kernels[k], result);
    if (kernels[k] <= stopwatch.resolution(result.microseconds())) continue;
    kernel.set_bandwidth_share(limits.time_to_move(planned.bytes(), cached) / kernels[k]);
    kernel.set_arithmetic_share(limits.time_to_compute(planned.flops(), survey.double_flops[k], planned.arithmetic()) /
                                kernels[k]);
  }
  return format == "json" ? to_json(result) : text_of(result);
}

}  // namespace tc::report
