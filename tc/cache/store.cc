#include "tc/cache/store.h"

#include <algorithm>

#include "tc/base/hash.h"
#include "tc/cache/directory.h"

namespace tc {
namespace {

/// In a directory, so that trying many options by hand does not make one problem's file slow to read.
constexpr std::size_t kMaxDefsPerFile = 16;

const std::string& file_of(const CacheChoice& choice) {
  if (choice.path.empty()) throw Error("the name of the cache file is empty");
  return choice.path;
}

/// Empty if the def is tuned for no signature on that device.
std::string stamp_of(const OptionsCache& cache, const Problem& problem) {
  std::string text;
  for (const OptionsCache::CachedEntry& entry : cache) {
    if (entry.key.id != problem.id || entry.key.deviceStr != problem.deviceStr) continue;
    OptionsCache alone;
    alone.adopt(entry);
    for (const MappingOptions& best : alone.getTopKOptions(entry.key, 1))
      text += hash_of(entry.key) + entry.gitVersion + best.toString();
  }
  return text.empty() ? text : to_string(digest_of(text));
}

}  // namespace

std::string CacheStore::kernels_path() const {
  return in_directory() ? CacheDirectory(choice_).kernels_file(problem_) : file_of(choice_);
}

std::string CacheStore::options_path() const {
  return in_directory() ? CacheDirectory(choice_).options_file(problem_) : file_of(choice_);
}

const CacheFile& CacheStore::read(const std::string& path) {
  if (path != read_path_) {
    read_file_ = CacheFile::read(path);
    read_path_ = path;
  }
  return read_file_;
}

std::vector<MappingOptions> CacheStore::tuned_options(bool tf32) {
  std::vector<MappingOptions> tuned;
  OptionsCache::withCache([&](const OptionsCache& cache) { tuned = cache.getTopKOptions(problem_, SIZE_MAX, tf32); });
  if (!tuned.empty() || !on_disk()) return tuned;
  return read(options_path()).options.getTopKOptions(problem_, SIZE_MAX, tf32);
}

std::vector<OptionsCache::CachedEntry> CacheStore::history() {
  if (!on_disk()) return {};
  std::vector<OptionsCache::CachedEntry> entries = read(options_path()).options.entries();
  std::erase_if(entries, [&](const OptionsCache::CachedEntry& entry) { return entry.key != problem_; });
  return entries;
}

SearchEffort CacheStore::search_effort(Arithmetic arithmetic) {
  return on_disk() ? read(options_path()).options.searchEffort(problem_, arithmetic) : SearchEffort{};
}

std::vector<Neighbour> CacheStore::nearest_options(std::size_t count, bool tf32) {
  OptionsCache all;
  const auto add = [&](const OptionsCache& cache) {
    for (const OptionsCache::CachedEntry& entry : cache) all.adopt(entry);
  };
  if (in_directory()) {
    const CacheDirectory directory(choice_);
    std::vector<std::string> paths = directory.options_files_of(problem_.id);
    paths.push_back(directory.imports_file());
    for (const std::string& path : paths) {
      try {
        add(CacheFile::read(path).options);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is reported to those whose problem it is
      }
    }
  } else if (on_disk()) {
    add(read(options_path()).options);
  }
  OptionsCache::withCache(add);
  return all.nearest(problem_, count, tf32);
}

void CacheStore::update_options(const std::function<void(OptionsCache&)>& change) {
  OptionsCache::withCache(change);
  if (!on_disk()) return;
  read_path_.clear();
  CacheFile::update(options_path(), [&](CacheFile& file) { change(file.options); });
  if (in_directory()) CacheDirectory(choice_).renew_stamp(problem_.id);
}

std::optional<CompiledDef> CacheStore::find_kernels(const MappingOptions& options) {
  const CudaCache::Key key = CudaCache::Key::of(problem_, options);
  std::optional<CompiledDef> found;
  CudaCache::withCache([&](const CudaCache& cache) { found = cache.retrieveDef(key); });
  if (found || !on_disk()) return found;
  const std::string path = kernels_path();
  found = read(path).kernels.retrieveDef(key);
  if (!found) return found;
  if (in_directory()) CacheDirectory::touch(path);
  CudaCache::withCache([&](CudaCache& cache) { cache.cacheDef(key, *found); });
  return found;
}

void CacheStore::store_kernels(const MappingOptions& options, const CompiledDef& def,
                               const std::optional<std::string>& chosen_at) {
  const CudaCache::Key key = CudaCache::Key::of(problem_, options);
  CudaCache::withCache([&](CudaCache& cache) { cache.cacheDef(key, def, chosen_at); });
  if (!on_disk()) return;
  read_path_.clear();
  const std::string path = kernels_path();
  CacheFile::update(path, [&](CacheFile& file) {
    file.kernels.cacheDef(key, def, chosen_at);
    if (in_directory()) file.kernels.keepLatestDefs(kMaxDefsPerFile);
  });
  if (in_directory()) CacheDirectory::trim_near(path, choice_.max_bytes);
}

std::string CacheStore::stamp() {
  std::string stamp;
  OptionsCache::withCache([&](const OptionsCache& cache) { stamp = stamp_of(cache, problem_); });
  if (in_directory()) return stamp + CacheDirectory(choice_).stamp(problem_.id);
  return on_disk() ? stamp + stamp_of(read(options_path()).options, problem_) : stamp;
}

std::optional<MappingOptions> CacheStore::chosen_options(const std::string& stamp) {
  const CudaCache::Key defaults = CudaCache::Key::of(problem_, {});
  std::optional<MappingOptions> options;
  const auto look_in = [&](const CudaCache& cache) {
    const CudaCache::ListEntry* chosen = cache.chosenFor(problem_);
    if (chosen != nullptr && (choice_.cache_only || chosen->chosenAt == stamp)) {
      options = chosen->key.mappingOptions;
    } else if ((choice_.cache_only || stamp.empty()) &&
               std::ranges::count(cache.lists(), defaults, &CudaCache::ListEntry::key) > 0) {
      options = MappingOptions();
    }
  };
  CudaCache::withCache(look_in);
  if (!options && on_disk()) look_in(read(kernels_path()).kernels);
  return options;
}

}  // namespace tc
