#include "tc/autotuner/calibration/fit.h"

#include <cmath>

#include "tc/base/system/interruption.h"

namespace tc::autotuner {
namespace {

/// A mapper compares candidates of one job, so an error that they all share counts less.
constexpr double kWeightOfSharedError = 0.25;
/// This holds a constant near its start unless the timings speak against that.
constexpr double kWeightOfStart = 0.004;
/// Errors beyond this logarithm count in proportion, and not squared.
constexpr double kLargeError = 0.05;
constexpr double kFirstStep = 0.25, kLastStep = 0.002;

struct Sample {
  double estimate = 0, time = 0;
};

/// Returns the samples of each job.
std::map<int, std::vector<Sample>> samples_of(const CostTable& table, const Recording& recording) {
  Target target = recording.target;
  target.costs = table;
  std::map<int, std::vector<Sample>> jobs;
  for (const auto& [job, time, kernels] : recording.timings) {
    Sample& sample = jobs[job].emplace_back(0, time);
    for (const map::Demand& demand : kernels) sample.estimate += map::microseconds(demand, target);
  }
  return jobs;
}

double fastest(std::span<const Sample> samples) { return std::ranges::min(samples, {}, &Sample::time).time; }

/// The pseudo-Huber loss.
double loss_of(double error) { return std::hypot(error, kLargeError) - kLargeError; }

double loss_of(std::span<const Sample> job) {
  // What is far from the fastest is seldom in the running.
  const auto weight_of = [best = fastest(job)](const Sample& sample) { return std::pow(best / sample.time, 2); };
  double weights = 0, shared = 0, own = 0;
  for (const Sample& sample : job) {
    weights += weight_of(sample);
    shared += weight_of(sample) * std::log(sample.estimate / sample.time);
  }
  shared /= weights;
  for (const Sample& sample : job) own += weight_of(sample) * loss_of(std::log(sample.estimate / sample.time) - shared);
  return own / weights + kWeightOfSharedError * loss_of(shared);
}

double loss_of(const CostTable& table, const Recording& recording) {
  const std::map<int, std::vector<Sample>> jobs = samples_of(table, recording);
  double loss = 0;
  for (const auto& [job, samples] : jobs) loss += loss_of(samples) / static_cast<double>(jobs.size());
  for (const auto& [name, member] : cost_constants())
    loss += kWeightOfStart * std::pow(std::log(table.*member / CostTable().*member), 2);
  return loss;
}

}  // namespace

Accuracy accuracy_of(const CostTable& table, const Recording& recording) {
  const std::map<int, std::vector<Sample>> jobs = samples_of(table, recording);
  double error = 0, regret = 0;
  for (const auto& [job, samples] : jobs) {
    for (const auto& [estimate, time] : samples) error += std::abs(std::log(estimate / time));
    regret += std::log(std::ranges::min(samples, {}, &Sample::estimate).time / fastest(samples));
  }
  return {std::exp(error / static_cast<double>(recording.timings.size())),
          std::exp(regret / static_cast<double>(jobs.size()))};
}

// A compass search over the constants' logarithms: the formula has kinks, and is cheap.
CostTable fit_cost_table(const Recording& recording) {
  CostTable best;
  double least = loss_of(best, recording);
  for (double step = kFirstStep; step > kLastStep;) {
    const double before = least;
    for (const auto& [name, member] : cost_constants()) {
      check_interruption();
      for (const double change : {step, -step}) {
        CostTable next = best;
        next.*member = rounded(best.*member * std::exp(change));
        if (const double loss = loss_of(next, recording); loss < least) std::tie(best, least) = std::tie(next, loss);
      }
    }
    if (least == before) step /= 2;
  }
  return best;
}

}  // namespace tc::autotuner
