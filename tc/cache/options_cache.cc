#include "tc/cache/options_cache.h"

#include <algorithm>
#include <limits>

#include "tc/base/median.h"

namespace tc {

using Values = OptionsCache::CachedEntry::Values;

namespace {

void raise_effort(OptionsCache::CachedEntry& entry, Arithmetic arithmetic, const SearchEffort& effort) {
  SearchEffort& most = arithmetic == Arithmetic{} ? entry.effort : entry.otherEfforts[arithmetic];
  most = {std::max(most.seconds, effort.seconds), std::max(most.candidates, effort.candidates)};
}

}  // namespace

double Values::median() const {
  return recordedRuntimes.empty() ? std::numeric_limits<double>::infinity() : median_of(recordedRuntimes);
}

void OptionsCache::recordRuntime(const Problem& problem, const MappingOptions& options, double microseconds) {
  ++numberCacheAttemps;
  auto entry = std::ranges::find_if(entries_, [&](const CachedEntry& other) {
    return other.key == problem && other.gitVersion == compiler_version();
  });
  if (entry == entries_.end()) entry = entries_.emplace(entry, problem, compiler_version());
  auto values = std::ranges::find(entry->values, options, &Values::mappingOptions);
  if (values == entry->values.end()) values = entry->values.insert(values, {options});
  values->recordedRuntimes.push_back(microseconds);
}

void OptionsCache::recordSearch(const Problem& problem, const SearchEffort& effort, Arithmetic arithmetic) {
  for (CachedEntry& entry : entries_) {
    if (entry.key == problem && entry.gitVersion == compiler_version()) raise_effort(entry, arithmetic, effort);
  }
}

SearchEffort OptionsCache::searchEffort(const Problem& problem, Arithmetic arithmetic) const {
  for (const CachedEntry& entry : entries_) {
    if (entry.key != problem || entry.gitVersion != compiler_version()) continue;
    if (arithmetic == Arithmetic{}) return entry.effort;
    if (entry.otherEfforts.contains(arithmetic)) return entry.otherEfforts.at(arithmetic);
  }
  return {};
}

void OptionsCache::forget(const Problem& problem, const MappingOptions& options) {
  for (CachedEntry& entry : entries_) {
    if (entry.key != problem) continue;
    std::erase_if(entry.values, [&](const Values& values) { return values.mappingOptions == options; });
  }
  std::erase_if(entries_, [](const CachedEntry& entry) { return entry.values.empty(); });
}

std::vector<MappingOptions> OptionsCache::getTopKOptions(const Problem& problem, std::size_t count, bool tf32) const {
  std::vector<MappingOptions> best;
  for (const bool this_version : {true, false}) {
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      if (entry->key != problem || (entry->gitVersion == compiler_version()) != this_version) continue;
      std::vector<Values> ranked = entry->values;
      std::ranges::stable_sort(ranked, {}, &Values::median);
      for (const Values& values : ranked) {
        if (best.size() == count) return best;
        if (allows_tf32(values.mappingOptions) != tf32) continue;
        if (std::ranges::find(best, values.mappingOptions) == best.end()) best.push_back(values.mappingOptions);
      }
    }
  }
  return best;
}

void OptionsCache::pruneKeepTopK(const Problem& problem, std::size_t count) {
  for (const bool tf32 : {false, true}) {
    const std::vector<MappingOptions> ranked = getTopKOptions(problem, SIZE_MAX, tf32);
    for (std::size_t rank = count; rank < ranked.size(); ++rank) forget(problem, ranked[rank]);
  }
}

int OptionsCache::merge(const CachedEntry& other) {
  auto entry = std::ranges::find_if(
      entries_, [&](const CachedEntry& own) { return own.key == other.key && own.gitVersion == other.gitVersion; });
  if (entry == entries_.end()) {
    entries_.push_back(other);
    return static_cast<int>(other.values.size());
  }
  raise_effort(*entry, {}, other.effort);
  for (const auto& [arithmetic, effort] : other.otherEfforts) raise_effort(*entry, arithmetic, effort);
  const std::size_t before = entry->values.size();
  for (const Values& timed : other.values) {
    auto own = std::ranges::find(entry->values, timed.mappingOptions, &Values::mappingOptions);
    if (own == entry->values.end()) own = entry->values.insert(own, {timed.mappingOptions});
    // A time that is here already is taken for the same measurement, so that merging twice changes nothing.
    const std::vector<double> known = own->recordedRuntimes;
    for (const double time : timed.recordedRuntimes) {
      if (std::ranges::find(known, time) == known.end()) own->recordedRuntimes.push_back(time);
    }
  }
  return static_cast<int>(entry->values.size() - before);
}

}  // namespace tc
