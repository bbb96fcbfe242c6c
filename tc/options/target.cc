#include "tc/options/target.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "tc/base/error.h"
#include "tc/base/system/affinity.h"
#include "tc/options/quota.h"

namespace tc {
namespace {

constexpr std::int64_t kKiB = 1024;
constexpr std::int64_t kMiB = 1024 * kKiB;

struct Gpu {
  int capability, processors, threads_per_processor, blocks_per_processor, block_kib, processor_kib, cache_mib;
  double bytes_per_microsecond, cycles_per_microsecond;
};

constexpr auto kGpus = std::to_array<Gpu>({
    {70, 80, 2048, 32, 96, 96, 6, 0.82e6, 1530},       // V100
    {75, 40, 1024, 16, 64, 64, 4, 0.28e6, 1590},       // T4
    {80, 108, 2048, 32, 163, 164, 40, 1.8e6, 1410},    // A100
    {86, 82, 1536, 16, 99, 100, 6, 0.85e6, 1695},      // RTX 3090
    {87, 16, 1536, 16, 163, 164, 4, 0.18e6, 1300},     // AGX Orin
    {89, 128, 1536, 24, 99, 100, 72, 0.92e6, 2520},    // RTX 4090
    {90, 132, 2048, 32, 227, 228, 50, 3.0e6, 1755},    // H100
    {100, 148, 2048, 32, 227, 228, 126, 7.0e6, 1965},  // B200
    {103, 148, 2048, 32, 227, 228, 126, 7.0e6, 2030},  // B300
    {120, 170, 1536, 24, 99, 100, 96, 1.6e6, 2410},    // RTX 5090
});

/// A launch is a call, and a cluster is threads that are awake. A core overlaps about half of its waiting for memory.
constexpr CostTable kCpuCosts{.launch_microseconds = 0.3,
                              .cluster_microseconds = 2,
                              .cycles_to_start_block = 0,
                              .memory_scale = 1,
                              .lockstep_of_waves = 0.5,
                              .lockstep_of_rounds = 0,
                              .large_block_penalty = 0,
                              .small_cache_penalty = 0,
                              .few_warps_penalty = 0};

InstructionSet chosen_instruction_set() {
  const char* const chosen = std::getenv("TC_CPU_INSTRUCTIONS");
  const InstructionSet widest = widest_instruction_set();
  if (chosen == nullptr || *chosen == 0) return widest;
  std::string known;
  for (const InstructionSet set : {InstructionSet::Portable, InstructionSet::Avx2, InstructionSet::Avx512}) {
    if (set > widest) break;
    if (name_of(set) == chosen) return set;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", name_of(set));
  }
  throw Error(fmt::format("$TC_CPU_INSTRUCTIONS is '{}', but this processor runs: {}", chosen, known));
}

}  // namespace

InstructionSet widest_instruction_set() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return InstructionSet::Portable;
  const bool wide =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? InstructionSet::Avx512 : InstructionSet::Avx2;
#else
  return InstructionSet::Portable;
#endif
}

std::string_view name_of(InstructionSet instructions) {
  return std::array{"portable", "avx2", "avx512"}[static_cast<int>(instructions)];
}

// The caches and speeds are typical ones, so that machines with equally many cores get the same kernels.
Target cpu_target(InstructionSet instructions) {
#ifdef __x86_64__
  const int registers = instructions == InstructionSet::Avx512 ? 32 : 16;
#else
  const int registers = 32;
#endif
  const int cores = usable_cores();
  return {.name = "cpu",
          .processors = cores,
          .max_threads_per_block = 4 << static_cast<int>(instructions),
          .max_shared_per_block = 8 * kMiB,
          .shared_per_processor = 512 * kKiB,
          .last_level_cache = 16 * kMiB,
          .bytes_per_microsecond = 1.0e4 * std::min(cores, 8),
          .cycles_per_microsecond = 3000,
          .costs = kCpuCosts,
          .instructions = instructions,
          .vector_registers = registers};
}

int usable_cores() {
  static const int quota = cores_in_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  const std::optional<cpu_set_t> cores = cores_of_process();
  const long count = cores ? CPU_COUNT(&*cores) : ::sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::clamp<long>(count, 1, quota));
}

Target target_named(std::string_view name) {
  if (name == "cpu") return cpu_target(chosen_instruction_set());
  std::string known;
  for (const Gpu& gpu : kGpus) {
    const std::string own = fmt::format("sm_{}", gpu.capability);
    if (name == own) {
      return {.name = own,
              .compute_capability = gpu.capability,
              .processors = gpu.processors,
              .max_threads_per_block = 1024,
              .max_threads_per_processor = gpu.threads_per_processor,
              .max_blocks_per_processor = gpu.blocks_per_processor,
              .max_shared_per_block = gpu.block_kib * kKiB,
              .shared_per_processor = gpu.processor_kib * kKiB,
              .last_level_cache = gpu.cache_mib * kMiB,
              .bytes_per_microsecond = gpu.bytes_per_microsecond,
              .cycles_per_microsecond = gpu.cycles_per_microsecond,
              .costs = cost_table_for(gpu.capability)};
    }
    known += own + ", ";
  }
  throw Error(fmt::format("unknown target '{}': the targets are {}and cpu", name, known));
}

}  // namespace tc
