#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tc/base/layout.h"
#include "tc/base/operators.h"
#include "tc/base/tensor_map.h"
#include "tc/program/program.h"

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
  /// Whether the address of the status word follows those.
  bool can_fail = false;
  /// Whether blocks wait for each other, so that all must be resident at once.
  bool cooperative = false;
  /// The last parameters, after the status word.
  std::vector<TensorMap> maps;
  /// The blocks in a cluster, which the kernel's code also states.
  std::int64_t cluster = 1;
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
};

}  // namespace tc
