#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tc/options/mapping_options.h"
#include "tc/runtime/device.h"
#include "tc/runtime/launch_list.h"

namespace tc {

class StatusWord;

/// How an executable came about.
struct Provenance {
  /// What it was compiled with; nothing is set if those were the defaults.
  MappingOptions options;
  /// Whether its kernels were found in the cache.
  bool cache_hit = false;
  /// Whether the caller gave no options, and tuned ones were found in the cache.
  bool tuned = false;
  /// Trouble with the cache, which cost only time. The library prints nothing: these are for the caller to show.
  std::vector<std::string> warnings;
  /// Whether the caller gave no options, and those of a tuned signature near this one were taken.
  bool borrowed = false;
};

/// A def's kernels, loaded on a device. It never changes, and may be called from many threads. It may be destroyed
/// while its kernels are queued on a GPU, or are in a graph: they stay loaded for as long as that needs.
class Executable {
 public:
  /// `code` has an element for each launch. Throws `Error` if the device refuses a binary.
  Executable(std::shared_ptr<const Device> device, LaunchList list, std::vector<KernelCode> code,
             Provenance provenance = {});
  /// With kernels that are loaded already.
  Executable(std::shared_ptr<const Device> device, LaunchList list, std::vector<std::unique_ptr<LoadedKernel>> kernels,
             std::vector<std::string> sources);
  /// The kernels of `general`, with a list that `at_values` has made of its own.
  Executable(const Executable& general, LaunchList list, Provenance provenance);

  const std::shared_ptr<const Device>& device() const { return device_; }
  const LaunchList& list() const { return list_; }
  const Provenance& provenance() const { return provenance_; }
  /// The source of each launch's kernel.
  const std::vector<std::string>& sources() const { return loaded_->sources; }
  std::span<const BufferSlot> inputs() const { return {list_.buffers.data(), input_count_}; }
  std::span<const BufferSlot> outputs() const { return {list_.buffers.data() + input_count_, output_count_}; }

  /// Starts the kernels. On a GPU it neither allocates nor waits, and can be captured in a graph.
  ///
  /// Each pointer is the address of element 0 of an array with its slot's layout, in the device's memory; but that of a
  /// `by_value` scalar is in the host's, and that of an integer or bool scalar or of an empty array is not used.
  /// An inout is among the inputs, and is written.
  /// `workspace` has `list().workspace_bytes` bytes, aligned to 16, which no other call uses meanwhile.
  ///
  /// Throws `Error` for a null or misaligned pointer, for a result that overlaps another array (unless `in_place`
  /// allows it), and for a failed run-time check: this call's on a host device, and on a GPU an earlier call's.
  /// Throws `Interrupted` if a host device was.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs, void* workspace, Stream stream) const;
  /// The same, but trusts the pointers.
  void run_unchecked(std::span<const void* const> inputs, std::span<void* const> outputs, void* workspace,
                     Stream stream) const;

  /// The same for the launches from `first` to before `last`, which need what the earlier ones have just left. A loop
  /// runs whole, in the place of its last launch.
  void run_launches(std::size_t first, std::size_t last, std::span<const void* const> inputs,
                    std::span<void* const> outputs, void* workspace, Stream stream) const;

  /// Throws, once, if a run-time check has failed on a GPU, in this executable or in one that is gone. It sees the
  /// calls that have finished: synchronise first.
  void check() const;

  /// Keeps memory that calls on a GPU use for as long as the kernels.
  void keep_with_kernels(Memory memory) const;

  /// Sets output `index`, if it is an accumulator, to its reducer's identity, without waiting.
  void reset_accumulator(int index, void* output, Stream stream) const;

  /// Memory for output `index`, pointing at element 0. Throws an `Error` that names the tensor if there is not enough.
  Memory allocate_output(int index) const;
  /// Null if none is needed. Throws an `Error` that names the largest temporary if there is not enough.
  Memory allocate_workspace() const;

 private:
  /// What all values of the parameters share.
  struct Loaded {
    std::vector<std::string> sources;
    /// Null on a host device. It is destroyed after what it keeps, and so can release that at once.
    std::unique_ptr<QueuedWork> queued;
    std::vector<std::shared_ptr<LoadedKernel>> kernels;
    /// Null on a host device, where each call has a word of its own, and if no kernel can fail.
    std::shared_ptr<StatusWord> status;
  };

  void follow_kernels();
  void measure_arguments();
  void check_pointers(std::span<const void* const> inputs, std::span<void* const> outputs, void* workspace) const;
  void check_overlap(int row, int output_row, std::int64_t distance) const;

  std::shared_ptr<const Device> device_;
  LaunchList list_;
  Provenance provenance_;
  std::shared_ptr<Loaded> loaded_ = std::make_shared<Loaded>();
  std::size_t input_count_ = 0, output_count_ = 0;
  /// For each input and output, the bytes that it covers from element 0 on; empty if kernels never reach its memory.
  std::vector<Interval> footprints_;
};

/// "input", "inout", "output" or "temporary".
std::string_view kind_of(const BufferSlot& slot);

/// Whether it is an integer or bool scalar input, whose memory no kernel reads.
bool is_compile_time(const BufferSlot& slot);

/// Memory for an array of that layout, pointing at element 0. Throws an `Error` with `name` if there is not enough.
Memory allocate_tensor(const Device& device, const Layout& layout, const std::string& name);

/// The message for a workspace that cannot be had, for callers with an allocator of their own.
std::string describe_workspace_shortage(const LaunchList& list);

}  // namespace tc
