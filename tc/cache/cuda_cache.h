#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tc/base/error.h"
#include "tc/cache/key.h"
#include "tc/cache/process_cache.h"
#include "tc/options/mapping_options.h"
#include "tc/runtime/device.h"
#include "tc/runtime/launch_list.h"

namespace tc {

class CudaCacheEntryProto;
class CudaCacheProto;
class LaunchListEntryProto;
class OptionsCache;

/// All that is needed to load and run a def.
struct CompiledDef {
  LaunchList list;
  /// One for each launch.
  std::vector<KernelCode> code;
};

class __attribute__((visibility("default"))) CacheEntrySameKeyDifferentValue : public Error {
 public:
  using Error::Error;
};

/// Compiled kernels in memory, for every back end in spite of the name, which is that of 2018. It serves one thread.
/// The protobuf messages are in "proto/tc_cache.pb.h"; making anything from one that is not valid throws `Error`.
class CudaCache : public ProcessCache<CudaCache> {
 public:
  using Grid = std::array<std::int64_t, 3>;
  using Block = std::array<std::int64_t, 3>;

  /// One kernel.
  struct CachedEntry {
    /// The kernels of one def share a key.
    struct Key {
      std::string id;
      MappingOptions mappingOptions;
      std::vector<KeyTensor> inputs;
      std::vector<KeyTensor> outputs;
      std::string deviceStr;
      std::string gitVersion;

      /// With this compiler's version.
      static Key of(const Problem& problem, const MappingOptions& options);
      Problem problem() const { return {id, inputs, outputs, deviceStr}; }
      bool operator==(const Key&) const = default;
    };

    struct Values {
      std::string cudaSource;
      std::string kernelSpecializedName;
      /// For each parameter, its row in the table of tensors.
      std::vector<int> kernelParameters;
      Grid grid{1, 1, 1};
      Block block{1, 1, 1};
      std::string binary;
      /// Among the def's launches.
      int position = 0;
      std::int64_t sharedBytes = 0;
      bool canFail = false;
      bool cooperative = false;
      std::vector<TensorMap> maps;
      std::int64_t cluster = 1;
      /// As `Launch::values`.
      std::vector<std::int64_t> launchValues;

      bool operator==(const Values&) const = default;
    };

    /// With this compiler's version.
    CachedEntry(const std::string& id, const std::string& kernelSpecializedName,
                const std::vector<int>& kernelParameters, const Grid& grid, const Block& block,
                const MappingOptions& mappingOptions, const std::vector<KeyTensor>& inputs,
                const std::vector<KeyTensor>& outputs, const std::string& cudaSource, const std::string& deviceStr);
    /// The same for pointers to `DLTensor`. It keeps their types, shapes, strides and alignment, and reads no element.
    CachedEntry(const std::string& id, const std::string& kernelSpecializedName,
                const std::vector<int>& kernelParameters, const Grid& grid, const Block& block,
                const MappingOptions& mappingOptions, const TensorList& inputs, const TensorList& outputs,
                const std::string& cudaSource, const std::string& deviceStr);
    CachedEntry(const CudaCacheEntryProto& proto);  // NOLINT(google-explicit-constructor)
    CudaCacheEntryProto toProtobuf() const;

    bool operator==(const CachedEntry&) const = default;

    Key key;
    Values values;
  };
  using Key = CachedEntry::Key;

  /// A def's launch list, less the launches, which its kernels' entries describe.
  struct ListEntry {
    ListEntry(Key key, LaunchList whole);
    explicit ListEntry(const LaunchListEntryProto& proto);
    LaunchListEntryProto toProtobuf() const;

    Key key;
    LaunchList list;
    int launchCount = 0;
    /// Set if these kernels serve a caller who gives no options for a problem that is not tuned: the stamp that the
    /// def's tuned options had when that was decided.
    std::optional<std::string> chosenAt;
  };

  CudaCache() = default;
  explicit CudaCache(const CudaCacheProto& proto);
  CudaCacheProto toProtobuf() const;

  /// Ignores a repeat, and throws `CacheEntrySameKeyDifferentValue` if that key and position have other values.
  void cacheKernel(CachedEntry entry);
  /// Null for a miss. The pointer is good until the cache changes.
  const CachedEntry::Values* retrieveKernel(const Key& key, int position = 0) const;

  /// Takes the place of whatever was compiled with these options for this problem, by any version. With `chosenAt`, it
  /// also becomes the problem's one chosen def.
  void cacheDef(const Key& key, const CompiledDef& def, const std::optional<std::string>& chosenAt = {});
  /// Nothing unless the launch list and all its kernels are here.
  std::optional<CompiledDef> retrieveDef(const Key& key) const;
  /// This version's def for the problem that has `chosenAt`, or null. The pointer is good until the cache changes.
  const ListEntry* chosenFor(const Problem& problem) const;

  /// The kernel is for the default device, and its `id` is the caller's choice, so `compile` never finds it.
  void cacheKernel(const std::string& id, const MappingOptions& options, const TensorList& inputs,
                   const TensorList& outputs, const std::string& specializedName, const std::vector<int>& parameters,
                   const std::string& source, const Grid& grid, const Block& block);
  /// Null for a miss. By a def's name it also finds what `compile` stored, if that is a single kernel.
  std::unique_ptr<SourceKernel> retrieveKernel(const std::string& id, const MappingOptions& options,
                                               const TensorList& inputs, const TensorList& outputs) const;

  /// Adds an entry as a file has it, without looking for another with its key.
  void adopt(CachedEntry entry) { entries_.push_back(std::move(entry)); }
  void adopt(ListEntry entry) { lists_.push_back(std::move(entry)); }

  /// Keeps only the kernels that were compiled with tuned options.
  void removeEntriesNotInOptionsCache(const OptionsCache& options);
  /// Keeps only the `count` defs that were cached last.
  void keepLatestDefs(std::size_t count);

  /// Oldest first.
  const std::vector<CachedEntry>& entries() const { return entries_; }
  const std::vector<ListEntry>& lists() const { return lists_; }
  /// The number of kernels.
  std::size_t size() const { return entries_.size(); }
  void clear();

 private:
  const CachedEntry* find(const Key& key, int position) const;
  template <class Predicate>
  void removeIf(const Predicate& doomed);

  std::vector<CachedEntry> entries_;
  std::vector<ListEntry> lists_;
};

}  // namespace tc
