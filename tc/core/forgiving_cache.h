#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <vector>

#include "tc/cache/store.h"

namespace tc {

/// The cache as `compile` sees it: trouble there costs only time, so it becomes a warning and ends the cache's use.
class ForgivingCache {
 public:
  ForgivingCache(const CacheChoice& choice, Problem problem)
      : store_(choice, std::move(problem)), strict_(choice.cache_only) {}

  template <class Action>
  void attempt(const Action& action) {
    if (!warnings_.empty()) return;
    try {
      action(store_);
    } catch (const Error& error) {
      if (strict_) throw;
      warnings_.push_back(fmt::format("going on without the cache: {}", error.what()));
    }
  }

  std::optional<MappingOptions> best_options() {
    std::vector<MappingOptions> tuned;
    attempt([&](CacheStore& store) { tuned = store.tuned_options(); });
    return tuned.empty() ? std::nullopt : std::optional(tuned.front());
  }

  std::string stamp() {
    std::string stamp;
    attempt([&](CacheStore& store) { stamp = store.stamp(); });
    return stamp;
  }

  std::optional<MappingOptions> chosen_options(const std::string& stamp) {
    std::optional<MappingOptions> chosen;
    attempt([&](CacheStore& store) { chosen = store.chosen_options(stamp); });
    return chosen;
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  CacheStore store_;
  bool strict_;
  std::vector<std::string> warnings_;
};

}  // namespace tc
