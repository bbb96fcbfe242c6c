#include "tc/report/limits.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

namespace tc::report {
namespace {

Limits limits_of_gpu(const Target& target) {
  // The multiply-adds of a multiprocessor in a cycle, and how far the clock can rise above the target's.
  struct Rates {
    int capability;
    double floats, doubles, halves, boost;
  };
  constexpr auto kGpus = std::to_array<Rates>({{70, 64, 32, 512, 1},
                                               {75, 64, 2, 512, 1.2},
                                               {80, 64, 32, 1024, 1},
                                               {87, 128, 2, 1024, 1},
                                               {100, 128, 64, 4096, 1},
                                               {103, 128, 2, 4096, 1}});
  // An H100's target has the clock that it keeps under load, and its highest is 1,980 MHz.
  const Rates hopper{90, 128, 64, 2048, std::max(1.0, 1980 / target.cycles_per_microsecond)};
  const auto* known = std::ranges::find(kGpus, target.compute_capability, &Rates::capability);
  const Rates rates = target.compute_capability == hopper.capability ? hopper
                      : known != kGpus.end()                         ? *known
                                                                     : Rates{0, 128, 2, 512, 1.2};
  const double cycles = target.processors * target.cycles_per_microsecond * rates.boost;
  // A target has the bandwidth that kernels reach, which is nine tenths of the nominal one.
  constexpr double kReached = 0.9, kCacheBytesPerCycle = 128;
  return {.float_flops = 2 * rates.floats * cycles,
          .double_flops = 2 * rates.doubles * cycles,
          .tensor_core_flops = 2 * rates.halves * cycles,
          .cache_bytes = kCacheBytesPerCycle * cycles,
          .memory_bytes = target.bytes_per_microsecond / kReached,
          .cache_capacity = static_cast<double>(target.last_level_cache)};
}

/// From the fastest of many short runs of additions, each of which waits a cycle for the one before.
double cycles_per_microsecond() {
  constexpr int kRuns = 200, kAdditions = 1 << 16;
  double fastest = 0;
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    std::uint64_t sum = run;
#pragma GCC unroll 16
    for (int i = 0; i < kAdditions; ++i) {
      sum += sum;
      asm volatile("" : "+r"(sum));
    }
    const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
    fastest = std::max(fastest, kAdditions / spent.count());
  }
  return fastest;
}

/// A system does not tell how fast its memory is, so beyond their own caches the limit is what the cores can take in.
Limits limits_of_cpu(const Target& target) {
  constexpr double kAccessesPerCycle = 3, kOuterBytesPerCycle = 32, kLargestOwnCache = 4 << 20;
  const double cycles = target.processors * cycles_per_microsecond();
  // Cores have two units for multiply-adds, or up to four if their vectors have 16 bytes.
  const double lanes = 4 << static_cast<int>(widest_instruction_set()), multiply_adds = std::max(16.0, 2 * lanes);
  return {.float_flops = 2 * multiply_adds * cycles,
          .double_flops = multiply_adds * cycles,
          .cache_bytes = kAccessesPerCycle * sizeof(float) * multiply_adds / 2 * cycles,
          .memory_bytes = kOuterBytesPerCycle * cycles,
          .cache_capacity = kLargestOwnCache * target.processors};
}

}  // namespace

double Limits::time_to_move(double bytes, double cached) const {
  return std::max(bytes / cache_bytes, (bytes - cached) / memory_bytes);
}

double Limits::time_to_compute(double flops, double doubles, std::string_view arithmetic) const {
  if (arithmetic == "64-bit") return doubles / (2 * double_flops);
  if (arithmetic == "8-bit") return flops / (2 * tensor_core_flops);
  if (arithmetic == "16-bit") return flops / tensor_core_flops;
  if (arithmetic == "tf32") return 2 * flops / tensor_core_flops;
  return std::max(flops / float_flops, doubles / double_flops);
}

Limits limits_of(const Target& target) { return target.is_gpu() ? limits_of_gpu(target) : limits_of_cpu(target); }

}  // namespace tc::report
