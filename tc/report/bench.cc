#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "tc/base/error.h"
#include "tc/base/median.h"
#include "tc/report/survey.h"
#include "tc/report/work.h"

namespace tc::report {
namespace {

/// The microseconds that are spent on timing calls, and again on timing their kernels.
constexpr double kBudget = 500'000;

/// A kernel is never repeated by itself: it needs the workspace, and meets the caches, as the one before left them.
class Stopwatch {
 public:
  Stopwatch(const Executable& executable, const Arrays& arrays)
      : executable_(executable),
        arrays_(arrays),
        count_(executable.list().launches.size()),
        estimate_(std::max(1.0, time_first(count_, 1).front())) {}

  std::vector<double> calls() const { return time_first(count_, samples_in(kBudget)); }

  std::vector<double> kernels(double whole) const {
    if (count_ < 2) return std::vector<double>(count_, whole);
    return executable_.device()->on_host() ? by_the_clock() : by_differences(whole);
  }

 private:
  int samples_in(double budget) const { return static_cast<int>(std::clamp(budget / estimate_, 3.0, 101.0)); }

  void run(std::size_t first, std::size_t last, Stream stream) const {
    executable_.run_launches(first, last, arrays_.inputs, arrays_.outputs, arrays_.workspace, stream);
  }

  std::vector<double> time_first(std::size_t count, int samples) const {
    return executable_.device()->time([&](Stream stream) { run(0, count, stream); }, samples);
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
  const Arrays& arrays_;
  std::size_t count_;
  double estimate_;
};

void add_kernel(const PlanKernelProto& planned, double microseconds, const Target& target, BenchProto& result) {
  BenchProto::Kernel& kernel = *result.add_kernels();
  kernel.set_name(planned.name());
  kernel.set_mapper(planned.mapper());
  kernel.set_microseconds(microseconds);
  kernel.set_bytes(planned.bytes());
  kernel.set_flops(planned.flops());
  if (microseconds <= 0) return;
  kernel.set_bandwidth_share(planned.bytes() / microseconds / target.bytes_per_microsecond);
  kernel.set_arithmetic_share(planned.flops() / microseconds /
                              peak_flops_per_microsecond(target, planned.arithmetic()));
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
      if (count == 0 || kernel.microseconds() <= 0) return std::string("-");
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

  const PlanProto plan = survey_of(subject, executable.provenance()).plan;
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
  for (int k = 0; k < plan.kernels_size(); ++k)
    add_kernel(plan.kernels(k), kernels[k], subject.device.target(), result);
  return format == "json" ? to_json(result) : text_of(result);
}

}  // namespace tc::report
