#pragma once

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tc/group/group.h"
#include "tc/map/common/random.h"

// The search over a mapper's parameters. A mapper says which choices there are, what limits them and what they cost.
namespace tc::map {

/// The limit that a choice breaks, if any.
using Fault = std::optional<std::string>;

/// Returns the values to try for an option: the stated one if there is one, and else the usual ones.
inline std::set<std::int64_t> stated_or(std::optional<std::int64_t> stated, std::set<std::int64_t> usual) {
  return stated ? std::set{*stated} : std::move(usual);
}

/// Ranks choices by their estimated time. Of two that tie, the earlier wins.
template <class Choice>
class Search {
 public:
  /// `fault` is the reason to give if no choice is even considered.
  Search(std::function<Fault(const Choice&)> fault_of, std::function<double(const Choice&)> time_of,
         std::string fault = {})
      : fault_of_(std::move(fault_of)), time_of_(std::move(time_of)), fault_(std::move(fault)) {}

  bool allows(const Choice& choice) {
    Fault fault = fault_of_(choice);
    if (fault) fault_ = std::move(*fault);
    return !fault;
  }

  void consider(const Choice& choice) {
    if (allows(choice)) ranked_.emplace(time_of_(choice), choice);
  }

  /// The limit that was last broken.
  const std::string& fault() const { return fault_; }

  std::optional<Choice> best() const { return ranked_.empty() ? std::nullopt : std::optional(ranked_.begin()->second); }

  /// The best `count` choices among those that take no longer than `limit`.
  std::vector<Choice> finalists(std::size_t count, double limit = std::numeric_limits<double>::infinity()) const {
    std::vector<Choice> found;
    for (const auto& [time, choice] : ranked_) {
      if (found.size() == count || time > limit) break;
      found.push_back(choice);
    }
    return found;
  }

  /// Picks for a tuner one of the best few choices whose estimate is not far behind that of `present`.
  std::optional<Choice> near_best(const Choice& present, Random& random) const {
    const std::vector<Choice> near = finalists(16, 1.3 * time_of_(present));
    return near.empty() ? std::nullopt : std::optional(near[random() % near.size()]);
  }

 private:
  std::function<Fault(const Choice&)> fault_of_;
  std::function<double(const Choice&)> time_of_;
  std::string fault_;
  std::multimap<double, Choice> ranked_;
};

/// For `Mapping::mutated`: the first of some proposals that differs from `present`, or else `present`.
inline KernelSettings first_change(const KernelSettings& present, int attempts,
                                   const std::function<std::optional<KernelSettings>()>& propose) {
  for (int attempt = 0; attempt < attempts; ++attempt) {
    if (std::optional<KernelSettings> next = propose(); next && next != present) return std::move(*next);
  }
  return present;
}

}  // namespace tc::map
