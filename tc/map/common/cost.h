#pragma once

#include <array>
#include <span>

#include "tc/kernel/registers.h"
#include "tc/map/common/access.h"

namespace tc::map {

/// What a kernel asks of a device. A persistent block counts once, with all its tiles.
struct Demand {
  double blocks = 1;
  double threads = 1;
  double registers = 16;
  double shared_bytes = 0;
  /// The instructions that one thread executes.
  double instructions = 0;
  /// The cycles for which one warp occupies the first-level cache or shared memory.
  double wavefronts = 0;
  /// The cycles for which one block only waits for memory or for barriers.
  double waiting = 0;
  /// The bytes of the sectors that one block reads from the second-level cache, and of those that it writes.
  double cache_bytes = 0, written_bytes = 0;
  /// For one block, these count the lines that its loads miss in beyond those that contiguous loads would, the bytes
  /// that its stores leave unwritten in the sectors that they touch, and the lines that its stores touch.
  double scattered_lines = 0, unwritten_bytes = 0, written_lines = 0;
  /// How many times a block loads and then computes. The more, the better these overlap.
  double rounds = 1;

  /// The bytes that the whole grid moves to and from device memory.
  double memory_bytes = 0;
  /// The instructions in the kernel's text.
  double code = 0;
  /// The issue slots lost for each instruction, because operands are loaded just before they are needed.
  double stalls = 0;
  /// The warpgroups that only load. With one, loading and computing overlap by design, and not by other blocks' chance.
  double producers = 0;
  /// The blocks that have to start together.
  double cluster = 1;
  /// For one block: the columns of its `wgmma`s, by `wgmma_columns`, and the bytes that fill its pipelines.
  double wgmma_columns = 0, pipeline_bytes = 0;
  /// The cycles of a block's work that nothing overlaps but device memory, such as a persistent block's epilogues.
  double serial = 0;
  /// The factor by which the kernel is slower for reasons that only its mapper knows.
  double slowdown = 1;

  /// Appends what the same threads do next.
  void add(const Demand& stage);
};

std::span<const NamedNumber<Demand>> demand_fields();

using kernel::kRegisters;

/// These latencies are in cycles.
constexpr double kMemoryLatency = 700;
constexpr double kBarrierLatency = 40;

constexpr std::int64_t kLineBytes = 128;

/// Returns a little more than the largest value, since resources never overlap perfectly. It is the p-norm for p =
/// `sharpness`, a power of two.
double soft_maximum(std::initializer_list<double> values, int sharpness);

/// The turns that so many workers take for the jobs. Where their number varies, the last turn is as full as it is on
/// average around the likely number, so that no tiling wins by fitting just that one.
double waves_of(const Extent& jobs, std::int64_t workers);

/// The address that each lane accesses, in bytes from any line's start.
using LaneOffsets = std::array<std::int64_t, kWarpSize>;

/// What one load or store of a warp costs.
struct WarpRequest {
  double wavefronts = 1, sector_bytes = 0, useful_bytes = 0;
  int lines = 1;
};

WarpRequest cost_of_request(LaneOffsets offsets, std::int64_t vector_bytes, bool shared);

/// Adds `count` such requests of a block to global memory. For loads, `count` is those that miss the first-level cache.
void add_requests(Demand& demand, const WarpRequest& request, double count, bool is_write);

/// How many of the kernel's blocks a multiprocessor could hold at once.
double resident_blocks(const Demand& demand, const Target& target);

/// The blocks that a multiprocessor will hold at once, which is promised to the assembler. Left to itself it saves
/// registers, by keeping fewer loads in flight or even by spilling.
int blocks_to_compile_for(Demand demand, const Target& target);

/// Returns the columns that a `wgmma` of that N counts as. A narrow one waits for its operands from shared memory.
inline double wgmma_columns(std::int64_t n, bool a_in_registers) {
  return std::max(real(n), ((a_in_registers ? 8 : 16) + real(n) / 4) / 0.545);
}

/// The cycles for which a multiprocessor issues, and those that it takes for all of the demand that can overlap.
double issuing_cycles(const Demand& demand, const Target& target);
double overlapped_cycles(const Demand& demand, const Target& target);

/// The time formula: the kernel's time, launch included. Its constants are the target's `CostTable`.
double microseconds(const Demand& demand, const Target& target);

/// Foretells a helper kernel that moves these bytes, before it is mapped.
inline double streaming_microseconds(double bytes, const Target& target) {
  return microseconds({.waiting = 3 * kMemoryLatency, .memory_bytes = bytes}, target);
}

/// The factor by which a mapper shuns a kernel with more than `most` instructions in its text. NVRTC takes about 0.25 s
/// for each thousand.
inline double penalty_for_code(const Demand& demand, double most) { return std::max(1.0, demand.code / most); }

/// The bytes that reach device memory when the loops make these iterations and every sector is moved once.
double compulsory_bytes(const Access& access, std::span<const std::int64_t> iterations);

/// Device memory is slower by this factor when a block takes it in short stretches.
double locality_penalty(const Access& access, const Footprint& in_block);

}  // namespace tc::map
