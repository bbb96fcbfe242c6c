#pragma once

#include "tc/map/emit/combining.h"
#include "tc/map/emit/emitter.h"

namespace tc::map {

/// A thread's running results of a stage's reductions, one for each of its parallel points.
class Accumulators {
 public:
  /// `steps` is how many terms each result will get, one after another.
  Accumulators(Emitter& emitter, std::vector<Definition> reductions, std::span<const Point> points, double steps);

  /// Takes in the terms at each of `steps`, which bind the reduced axes. A step that is not valid changes nothing.
  void add(std::span<const Point> steps);

  /// The variables of a sum's running results, for an instruction that adds to several at once.
  std::vector<Expr> running(std::size_t reduction) const { return running_[reduction].results(); }

  /// Keeps long sums accurate. It is called in a loop, with the steps added since the last call.
  void carry_if_due(std::int64_t steps);

  /// Returns each reduction's states, to be combined with those of other threads.
  std::vector<Partials> partials();
  /// Returns each reduction's result at each point.
  std::vector<std::vector<Expr>> finish();

 private:
  Emitter& emitter_;
  std::vector<Definition> reductions_;
  std::span<const Point> points_;
  std::vector<Partials> running_;
  /// A long `float` sum is carried into a `double` now and then. The lists of the other reductions are empty.
  std::vector<std::vector<Expr>> carried_;
  Expr steps_since_carry_;
};

/// Beyond this many terms, a `float` sum may lose more than 3 parts in 10,000.
constexpr double kLongestFloatSum = 16384;

}  // namespace tc::map
