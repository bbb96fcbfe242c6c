#include "tc/cache/cuda_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/cache/options_cache.h"

namespace tc {
namespace {

/// Whether each tensor map is of an array among the launch's arguments, with elements of its size.
bool maps_fit(const Launch& launch, const LaunchList& list) {
  return std::ranges::all_of(launch.maps, [&](const TensorMap& map) {
    if (map.array < 0 || map.array >= std::ssize(launch.arguments)) return false;
    const BufferSlot& slot = list.buffers[launch.arguments[map.array]];
    return !slot.by_value && size_of(slot.layout.type) == map.element_bytes;
  });
}

}  // namespace

CudaCache::Key CudaCache::Key::of(const Problem& problem, const MappingOptions& options) {
  return {problem.id, options, problem.inputs, problem.outputs, problem.deviceStr, compiler_version()};
}

CudaCache::CachedEntry::CachedEntry(const std::string& id, const std::string& kernelSpecializedName,
                                    const std::vector<int>& kernelParameters, const Grid& grid, const Block& block,
                                    const MappingOptions& mappingOptions, const std::vector<KeyTensor>& inputs,
                                    const std::vector<KeyTensor>& outputs, const std::string& cudaSource,
                                    const std::string& deviceStr)
    : key{id, mappingOptions, inputs, outputs, deviceStr, compiler_version()},
      values{cudaSource, kernelSpecializedName, kernelParameters, grid, block} {}

CudaCache::CachedEntry::CachedEntry(const std::string& id, const std::string& kernelSpecializedName,
                                    const std::vector<int>& kernelParameters, const Grid& grid, const Block& block,
                                    const MappingOptions& mappingOptions, const TensorList& inputs,
                                    const TensorList& outputs, const std::string& cudaSource,
                                    const std::string& deviceStr)
    : CachedEntry(id, kernelSpecializedName, kernelParameters, grid, block, mappingOptions, inputs.tensors,
                  outputs.as_outputs(), cudaSource, deviceStr) {}

CudaCache::ListEntry::ListEntry(Key key, LaunchList whole)
    : key(std::move(key)), list(std::move(whole)), launchCount(static_cast<int>(list.launches.size())) {
  list.launches.clear();
}

const CudaCache::CachedEntry* CudaCache::find(const Key& key, int position) const {
  const auto found = std::ranges::find_if(
      entries_, [&](const CachedEntry& entry) { return entry.values.position == position && entry.key == key; });
  return found == entries_.end() ? nullptr : &*found;
}

template <class Predicate>
void CudaCache::removeIf(const Predicate& doomed) {
  std::erase_if(entries_, [&](const CachedEntry& entry) { return doomed(entry.key); });
  std::erase_if(lists_, [&](const ListEntry& entry) { return doomed(entry.key); });
}

void CudaCache::cacheKernel(CachedEntry entry) {
  ++numberCacheAttemps;
  const CachedEntry* present = find(entry.key, entry.values.position);
  if (present == nullptr) {
    entries_.push_back(std::move(entry));
  } else if (present->values != entry.values) {
    throw CacheEntrySameKeyDifferentValue(
        fmt::format("the cache holds another kernel than '{}' under the same key", entry.values.kernelSpecializedName));
  }
}

const CudaCache::CachedEntry::Values* CudaCache::retrieveKernel(const Key& key, int position) const {
  ++numberAttemptedRetrievals;
  const CachedEntry* found = find(key, position);
  if (found == nullptr) return nullptr;
  ++numberSuccessfulRetrievals;
  return &found->values;
}

void CudaCache::cacheDef(const Key& key, const CompiledDef& def, const std::optional<std::string>& chosenAt) {
  const Problem problem = key.problem();
  removeIf([&](const Key& other) { return other.mappingOptions == key.mappingOptions && other.problem() == problem; });
  for (int position = 0; position < std::ssize(def.code); ++position) {
    const Launch& launch = def.list.launches[position];
    CachedEntry entry(key.id, launch.name, launch.arguments, launch.grid, launch.block, key.mappingOptions, key.inputs,
                      key.outputs, def.code[position].source, key.deviceStr);
    entry.key.gitVersion = key.gitVersion;
    entry.values.binary = def.code[position].binary;
    entry.values.position = position;
    entry.values.sharedBytes = launch.shared_bytes;
    entry.values.canFail = launch.can_fail;
    entry.values.cooperative = launch.cooperative;
    entry.values.maps = launch.maps;
    entry.values.cluster = launch.cluster;
    entry.values.launchValues = launch.values;
    cacheKernel(std::move(entry));
  }
  for (ListEntry& other : lists_) {
    if (chosenAt && other.key.gitVersion == key.gitVersion && other.key.problem() == problem) other.chosenAt.reset();
  }
  lists_.emplace_back(key, def.list).chosenAt = chosenAt;
}

const CudaCache::ListEntry* CudaCache::chosenFor(const Problem& problem) const {
  const auto found = std::ranges::find_if(lists_, [&](const ListEntry& entry) {
    return entry.chosenAt && entry.key.gitVersion == compiler_version() && entry.key.problem() == problem;
  });
  return found == lists_.end() ? nullptr : &*found;
}

std::optional<CompiledDef> CudaCache::retrieveDef(const Key& key) const {
  const auto entry = std::ranges::find(lists_, key, &ListEntry::key);
  if (entry == lists_.end()) return {};
  CompiledDef def{entry->list};
  const auto is_row = [&](int row) { return row >= 0 && row < std::ssize(def.list.buffers); };
  for (int position = 0; position < entry->launchCount; ++position) {
    const CachedEntry::Values* kernel = retrieveKernel(key, position);
    if (kernel == nullptr || !std::ranges::all_of(kernel->kernelParameters, is_row)) return {};
    def.list.launches.push_back({.name = kernel->kernelSpecializedName,
                                 .grid = kernel->grid,
                                 .block = kernel->block,
                                 .shared_bytes = kernel->sharedBytes,
                                 .arguments = kernel->kernelParameters,
                                 .can_fail = kernel->canFail,
                                 .cooperative = kernel->cooperative,
                                 .maps = kernel->maps,
                                 .cluster = kernel->cluster,
                                 .values = kernel->launchValues});
    if (!maps_fit(def.list.launches.back(), def.list)) return {};
    def.code.push_back({kernel->cudaSource, kernel->binary});
  }
  if (!has_sound_loops(def.list)) return {};
  if (def.list.formulas && def.list.formulas->results.size() != numbers_of(def.list).size()) return {};
  return def;
}

void CudaCache::removeEntriesNotInOptionsCache(const OptionsCache& options) {
  removeIf([&](const Key& key) {
    const std::vector<MappingOptions> tuned =
        options.getTopKOptions(key.problem(), SIZE_MAX, allows_tf32(key.mappingOptions));
    return std::ranges::find(tuned, key.mappingOptions) == tuned.end();
  });
}

void CudaCache::keepLatestDefs(std::size_t count) {
  if (lists_.size() > count) lists_.erase(lists_.begin(), lists_.end() - static_cast<std::ptrdiff_t>(count));
  std::erase_if(entries_, [&](const CachedEntry& entry) {
    return std::ranges::find(lists_, entry.key, &ListEntry::key) == lists_.end();
  });
}

void CudaCache::clear() { *this = {}; }

}  // namespace tc
