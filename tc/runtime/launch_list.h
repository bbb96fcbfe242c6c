#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tc/base/layout.h"
#include "tc/base/operators.h"
#include "tc/base/tensor_map.h"
#include "tc/program/program.h"
#include "tc/runtime/formulas.h"

namespace tc {

/// A row of the table of tensors.
struct BufferSlot {
  std::string name;
  Role role = Role::Temporary;
  Layout layout;
  bool by_value = false;
  ReduceOp accumulator = ReduceOp::None;
  /// Where a temporary lies in the workspace, in bytes; -1 if it never reaches global memory.
  std::int64_t workspace_offset = -1;
  /// Whether it is an input that kernels write.
  bool inout = false;

  /// Whether the caller sees what is written to it.
  bool is_result() const { return role == Role::Output || inout; }
};

/// What is needed, beside its code, to start one kernel.
struct Launch {
  std::string name;
  std::array<std::int64_t, 3> grid{1, 1, 1}, block{1, 1, 1};
  std::int64_t shared_bytes = 0;
  /// For each parameter, its row in the table of tensors.
  std::vector<int> arguments;
  /// Whether the address of the status word follows those and the values.
  bool can_fail = false;
  /// Whether blocks wait for each other, so that all must be resident at once.
  bool cooperative = false;
  /// The last parameters, after the status word.
  std::vector<TensorMap> maps;
  /// The blocks in a cluster, which the kernel's code also states.
  std::int64_t cluster = 1;
  /// What follows from the def's parameters. A kernel may take only the low half of one.
  std::vector<std::int64_t> values;
  /// For the emulator, the indices that each argument has in this launch. Without them it takes those in the code.
  std::vector<Interval> spans;
};

/// A loop that the host runs around some launches.
struct LaunchLoop {
  /// The launches from `first` to before `end`.
  int first = 0, end = 0;
  /// Its two results are the first index and the end. Its parameters are the indices of the loops around it, and then
  /// `values`, which follow from the def's parameters.
  Formulas bounds;
  std::vector<std::int64_t> values;
  /// A launch, and the position among its values of one that is this loop's index.
  std::vector<std::pair<int, int>> uses;
  /// Temporaries that exchange their memory after each iteration.
  std::vector<std::pair<int, int>> swaps;
};

/// A compiled def without its code: kernels that run one after another. There are none if they would write nothing.
struct LaunchList {
  std::string name;
  /// The inputs in the signature's order, the outputs likewise, and then the temporaries.
  std::vector<BufferSlot> buffers;
  std::vector<Launch> launches;
  /// The workspace is aligned to 16 bytes at least, and may hold anything at the start of a call.
  std::int64_t workspace_bytes = 0;
  /// Rows (input, output) that may be the very same array.
  std::vector<std::pair<int, int>> in_place;
  /// Null unless the kernels have parameters. The results are those of `numbers_of`.
  std::shared_ptr<const Formulas> formulas;
  /// Each before those inside it.
  std::vector<LaunchLoop> loops;
};

/// Whether the loops nest, and refer only to what exists.
bool has_sound_loops(const LaunchList& list);

/// Each number that may depend on parameters: sizes and strides, places in the workspace, grids, values and tensor
/// maps.
std::vector<std::int64_t*> numbers_of(LaunchList& list);

/// The list for other values of its parameters. Nothing if its kernels are not right for them.
std::optional<LaunchList> at_values(const LaunchList& list, std::span<const std::int64_t> values);

}  // namespace tc
