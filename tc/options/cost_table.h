#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tc {

/// The constants of the time formula (`tc/map/common/cost.cc`) for one kind of device. Cycles are those of `Target`'s
/// clock. The values here are where a fit starts; `docs/calibration.md` says how a GPU gets its own.
struct CostTable {
  /// A launch takes this long, and longer with warp specialisation or for blocks that start together.
  double launch_microseconds = 1.1;
  double specialisation_microseconds = 1.3;
  double cluster_microseconds = 1.2;
  /// A multiprocessor takes these cycles to start a block, to fetch an instruction of the text for the first time, and
  /// to issue one.
  double cycles_to_start_block = 130;
  double cycles_per_fetch = 0.6;
  double cycles_per_instruction = 0.84;
  /// An instruction takes this long in a thread that has the multiprocessor to itself.
  double latency_per_instruction = 0.45;
  /// These are the cycles for one of what `Demand` counts under a similar name.
  double cycles_per_wgmma_column = 0.545;
  double cycles_per_wavefront = 0.7;
  double cycles_per_cache_byte = 0.015;
  double cycles_per_pipeline_byte = 0.015;
  double cycles_per_scattered_line = 1;
  double cycles_per_unwritten_byte = 0.01;
  double cycles_per_written_line = 2.6;
  /// These scale a demand's own cycles, and the time that device memory takes at the target's rate.
  double waiting_scale = 1;
  double serial_scale = 1;
  double memory_scale = 0.965;
  /// Blocks that start together also load, compute and store together. These shares of what could overlap then do not,
  /// in a kernel of one wave, and in a block that is alone and has one round.
  double lockstep_of_waves = 0.28;
  double lockstep_of_rounds = 0.04;
  /// Each adds at most this share to the time: a large block, pipeline stages that crowd out the first-level cache, and
  /// a multiprocessor without warps to switch to.
  double large_block_penalty = 0.06;
  double small_cache_penalty = 0.08;
  double few_warps_penalty = 0.075;
  /// Issuing slows by these shares for each thousand instructions of text beyond the first, and when a thread wants
  /// twice the registers that it gets.
  double long_code_penalty = 0.025;
  double spill_penalty = 2;
};

/// A number in a struct, and its name in files.
template <class Struct>
struct NamedNumber {
  std::string_view name;
  double Struct::*member;
};
std::span<const NamedNumber<CostTable>> cost_constants();

/// The table in the file that `$TC_COST_TABLE` names, or else the one that was fitted for the architecture, or else
/// an H100's. Throws an `Error` that names a file which is no table.
CostTable cost_table_for(int compute_capability);
/// A digest of the table in `$TC_COST_TABLE`; empty if there is none.
std::string digest_of_given_cost_table();

std::string to_json(const CostTable& table);

}  // namespace tc
