#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tc/options/cost_table.h"

namespace tc {

constexpr int kWarpSize = 32;

/// The vectors of a CPU. The portable ones have 16 bytes, and are NEON's or SSE2's where there are such.
enum class InstructionSet : std::uint8_t { Portable, Avx2, Avx512 };

/// What the mappers know about a device. A CPU is a device whose blocks have a thread for each `float` of a vector.
struct Target {
  /// "sm_90", or "cpu".
  std::string name;
  /// 90 for sm_90; 0 for a CPU.
  int compute_capability = 0;
  /// Multiprocessors, or cores.
  int processors = 1;
  int max_threads_per_block = 1;
  int max_threads_per_processor = 1;
  int max_blocks_per_processor = 1;
  /// In bytes. A CPU block's shared memory is scratch space in its core's cache.
  std::int64_t max_shared_per_block = 0;
  std::int64_t shared_per_processor = 0;
  std::int64_t last_level_cache = 0;
  double bytes_per_microsecond = 0;
  double cycles_per_microsecond = 0;
  CostTable costs;
  /// Of a CPU.
  InstructionSet instructions = InstructionSet::Portable;
  int vector_registers = 0;

  bool is_gpu() const { return compute_capability > 0; }
  bool copies_asynchronously() const { return compute_capability >= 80; }
  bool has_mma() const { return compute_capability >= 80; }
  bool has_fp8_mma() const { return compute_capability >= 89; }
  /// Other GPUs have these two instructions as well, but are no faster with them.
  bool has_double_mma() const {
    return compute_capability == 80 || compute_capability == 90 || compute_capability == 100;
  }
  bool has_bit_mma() const { return has_mma() && compute_capability <= 90; }
  /// Later architectures have other instructions in its place.
  bool has_wgmma() const { return compute_capability == 90; }
};

/// The usual device of that architecture ("sm_90" is an H100), or "cpu". Throws `Error` for any other name.
Target target_named(std::string_view name);

/// This machine's processor, with those vectors. "cpu" has the widest that it runs, or those that
/// `$TC_CPU_INSTRUCTIONS` names.
Target cpu_target(InstructionSet instructions);
InstructionSet widest_instruction_set();
/// "portable", "avx2" or "avx512".
std::string_view name_of(InstructionSet instructions);

/// The cores on which this process may run, or as many as the quota of its control group keeps busy.
int usable_cores();

}  // namespace tc
