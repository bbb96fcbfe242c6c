#pragma once

#include <memory>
#include <random>

#include "tc/map/common/cost.h"
#include "tc/options/settings.h"
#include "tc/options/target.h"
#include "tc/program/program.h"

namespace tc {

/// The settings that are worth trying for a program. It may be used from many threads at once, and its methods recurse
/// as `lower` does. They throw `OptionsError` where a step leads to settings that cannot work.
class SearchSpace {
 public:
  struct Forecast {
    /// These settings have an override for every group, which says what its mapper would choose.
    Settings complete;
    double microseconds = 0;
    std::vector<map::Demand> demands;
  };

  /// The choices that change results, such as `exact_math`, must be as in `start` in all settings that it is given.
  SearchSpace(const Program& program, const Settings& start, const Target& target);
  ~SearchSpace();

  /// Returns `parent` with another fusion, or with one group mapped afresh by a choice that the cost model thinks well
  /// of.
  Settings explore(const Settings& parent, std::mt19937_64& random) const;
  /// Returns `parent` with a small change to one group.
  Settings mutate(const Settings& parent, std::mt19937_64& random) const;
  /// Returns `parent` with some of `other`'s choices, for the groups that they have in common.
  Settings cross(const Settings& parent, const Settings& other, std::mt19937_64& random) const;
  Forecast forecast(const Settings& settings) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tc
