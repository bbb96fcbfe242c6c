#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tc/map/common/cost.h"
#include "tc/options/settings.h"

namespace tc::autotuner {

/// Settings as numbers, whatever their mappers are: sizes by their logarithms, and other choices by their names.
class Features {
 public:
  Features() = default;
  /// Takes the features from the fusion strategy and the overrides.
  explicit Features(const Settings& complete);

  /// An option adds 1 if it is wholly different, and half of that if a size is doubled.
  double distance_to(const Features& other) const;
  /// Settings that differ only in sizes have the same family.
  std::uint64_t family() const { return family_; }

 private:
  struct Value {
    std::uint64_t key;
    float value;
  };

  /// The values are sorted by key.
  std::vector<Value> values_;
  std::uint64_t family_ = 0;
};

/// A place in the search space.
struct Point {
  Settings settings;
  Features features;
  /// The cost model estimates this many microseconds.
  double estimate = 0;
  /// What each kernel asks of the device.
  std::vector<map::Demand> demands;
};

struct Trial {
  std::shared_ptr<const Point> point;
  double microseconds = 0;
};

/// Predicts times from those measured so far: a Gaussian process that corrects the logarithm of the cost model's.
class Surrogate {
 public:
  /// Describes the logarithm of a time divided by the best one so far.
  struct Prediction {
    double mean, deviation;
  };

  /// `trials` are fastest first, and not empty.
  explicit Surrogate(std::span<const Trial> trials);

  Prediction predict(const Point& point) const;

 private:
  double log_estimate(const Point& point) const;
  double covariance(const Point& a, const Point& b) const;
  /// The covariances of `point` with the points so far, divided by their Cholesky factor.
  std::vector<double> project(const Point& point) const;

  double best_estimate_;
  std::vector<std::shared_ptr<const Point>> points_;
  /// The rows of the Cholesky factor, and the residuals divided by it.
  std::vector<std::vector<double>> factor_;
  std::vector<double> residuals_;
  double scale_ = 0;
};

}  // namespace tc::autotuner
