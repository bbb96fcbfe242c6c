#include "tc/map/common/cost.h"

#include <cmath>

#include "tc/group/expressions.h"

namespace tc::map {
namespace {

/// A multiprocessor has this many warp schedulers, as on an H100.
constexpr double kSchedulers = 4;

constexpr auto kFields = std::to_array<NamedNumber<Demand>>({
    {"blocks", &Demand::blocks},
    {"threads", &Demand::threads},
    {"registers", &Demand::registers},
    {"shared_bytes", &Demand::shared_bytes},
    {"instructions", &Demand::instructions},
    {"wavefronts", &Demand::wavefronts},
    {"waiting", &Demand::waiting},
    {"cache_bytes", &Demand::cache_bytes},
    {"written_bytes", &Demand::written_bytes},
    {"scattered_lines", &Demand::scattered_lines},
    {"unwritten_bytes", &Demand::unwritten_bytes},
    {"written_lines", &Demand::written_lines},
    {"rounds", &Demand::rounds},
    {"memory_bytes", &Demand::memory_bytes},
    {"code", &Demand::code},
    {"stalls", &Demand::stalls},
    {"producers", &Demand::producers},
    {"cluster", &Demand::cluster},
    {"wgmma_columns", &Demand::wgmma_columns},
    {"pipeline_bytes", &Demand::pipeline_bytes},
    {"serial", &Demand::serial},
    {"slowdown", &Demand::slowdown},
});
static_assert(kFields.size() * sizeof(double) == sizeof(Demand));

double warps_of(const Demand& demand) { return std::ceil(demand.threads / kWarpSize); }

/// The banks serve 128 bytes of lanes at a time, or twice that if the lanes want the same in pairs. Lanes served
/// together that want different words of one bank take a pass each.
int bank_passes(const LaneOffsets& offsets, int word) {
  const auto paired_at = [&](int distance) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (offsets[lane] != offsets[lane ^ distance]) return false;
    }
    return true;
  };
  const int together =
      std::min<int>(kWarpSize, static_cast<int>(kLineBytes) / word * (paired_at(1) || paired_at(2) ? 2 : 1));
  int passes = 0;
  for (int first = 0; first < kWarpSize; first += together) {
    std::array<int, kWarpSize> in_bank{};
    for (int lane = first; lane < first + together; ++lane) {
      if (std::find(&offsets[first], &offsets[lane], offsets[lane]) == &offsets[lane])
        ++in_bank[offsets[lane] >> 2 & (kWarpSize - 1)];
    }
    passes += std::ranges::max(in_bank);
  }
  return passes;
}

/// The cycles for which each part of one multiprocessor is busy, and how its blocks follow each other.
struct Load {
  double blocks, resident, waves, warps;
  double issuing, multiplying, first_level, second_level, latency, overlapped;

  Load(const Demand& demand, const Target& target)
      : blocks(std::ceil(demand.blocks / target.processors)),
        resident(blocks_to_compile_for(demand, target)),
        waves((blocks / resident + std::ceil(blocks / resident)) / 2),
        warps(warps_of(demand)) {
    const CostTable& costs = target.costs;
    const double allowed_registers = std::min(255.0, kRegisters / (warps * kWarpSize));
    const double spills = 1 + costs.spill_penalty * std::max(0.0, demand.registers / allowed_registers - 1);
    const double fetching = 1 + costs.long_code_penalty * std::max(0.0, demand.code / 1000 - 1);
    issuing = blocks / resident * (std::ceil(resident * warps / kSchedulers) + 0.15) * demand.instructions *
              costs.cycles_per_instruction * (1 + demand.stalls) * spills * fetching;
    multiplying = blocks * demand.wgmma_columns * costs.cycles_per_wgmma_column;
    first_level = blocks * warps * demand.wavefronts * costs.cycles_per_wavefront;
    second_level = blocks * ((demand.cache_bytes + demand.written_bytes) * costs.cycles_per_cache_byte +
                             demand.pipeline_bytes * costs.cycles_per_pipeline_byte +
                             demand.scattered_lines * costs.cycles_per_scattered_line +
                             demand.unwritten_bytes * costs.cycles_per_unwritten_byte +
                             demand.written_lines * costs.cycles_per_written_line);
    latency = waves * (demand.waiting * costs.waiting_scale + demand.instructions * costs.latency_per_instruction);
    overlapped = soft_maximum(
        {std::max(issuing, multiplying), first_level, second_level, latency, blocks * costs.cycles_to_start_block},
        demand.producers > 0 ? 8 : 4);
  }
};

}  // namespace

double soft_maximum(std::initializer_list<double> values, int sharpness) {
  double sum = 0;
  for (double value : values) {
    for (int power = 1; power < sharpness; power *= 2) value *= value;
    sum += value;
  }
  for (int power = 1; power < sharpness; power *= 2) sum = std::sqrt(sum);
  return sum;
}

double waves_of(const Extent& jobs, std::int64_t workers) {
  if (jobs.is_fixed()) return real(ceil_div(jobs.likely(), workers));
  constexpr int kSamples = 12;
  constexpr double kSpread = 0.6;
  const double likely = real(jobs.likely());
  const double least = std::max(real(jobs.least()), (1 - kSpread) * likely),
               most = std::min(real(jobs.bound()), (1 + kSpread) * likely);
  double waves_per_job = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const double count = std::max(1.0, least + (most - least) * (sample + 0.5) / kSamples);
    waves_per_job += std::ceil(count / real(workers)) / count / kSamples;
  }
  return std::max(1.0, waves_per_job * likely);
}

std::span<const NamedNumber<Demand>> demand_fields() { return kFields; }

void Demand::add(const Demand& stage) {
  threads = std::max(threads, stage.threads);
  registers = std::max(registers, stage.registers);
  shared_bytes = std::max(shared_bytes, stage.shared_bytes);
  instructions += stage.instructions;
  wavefronts += stage.wavefronts;
  waiting += stage.waiting;
  cache_bytes += stage.cache_bytes;
  written_bytes += stage.written_bytes;
  scattered_lines += stage.scattered_lines;
  unwritten_bytes += stage.unwritten_bytes;
  written_lines += stage.written_lines;
  rounds = std::max(rounds, stage.rounds);
  memory_bytes += stage.memory_bytes;
  code += stage.code;
}

WarpRequest cost_of_request(LaneOffsets offsets, std::int64_t vector_bytes, bool shared) {
  const int word = static_cast<int>(std::max<std::int64_t>(4, vector_bytes));
  for (std::int64_t& offset : offsets) offset &= -word;
  const int passes = bank_passes(offsets, word);
  if (!std::ranges::is_sorted(offsets)) std::ranges::sort(offsets);
  const auto words = std::unique(offsets.begin(), offsets.end()) - offsets.begin();
  int lines = 0;
  int sectors = 0;
  for (int i = 0; i < words; ++i) {
    const std::int64_t changed = i == 0 ? kLineBytes : offsets[i] ^ offsets[i - 1];
    lines += changed >= kLineBytes ? 1 : 0;
    sectors += changed >= kSectorBytes ? 1 : 0;
  }
  return {std::max<double>(passes, shared ? 0 : 0.25 + 0.75 * lines), static_cast<double>(sectors * kSectorBytes),
          static_cast<double>(std::min<std::int64_t>(words * word, kWarpSize * vector_bytes)), lines};
}

void add_requests(Demand& demand, const WarpRequest& request, double count, bool is_write) {
  // The ragged end of a contiguous request is not waste.
  if (!is_write) {
    demand.scattered_lines += count * std::max(0.0, request.lines - request.useful_bytes / kLineBytes - 1);
    return;
  }
  demand.unwritten_bytes += count * std::max(0.0, request.sector_bytes - request.useful_bytes - kSectorBytes);
  demand.written_bytes += count * request.sector_bytes;
  demand.written_lines += count * request.lines;
}

double resident_blocks(const Demand& demand, const Target& target) {
  const double threads = warps_of(demand) * kWarpSize;
  const double blocks =
      std::min({static_cast<double>(target.max_blocks_per_processor), target.max_threads_per_processor / threads,
                kRegisters / (threads * 8 * std::ceil(demand.registers / 8)),
                static_cast<double>(target.shared_per_processor) / (demand.shared_bytes + 1024)});
  return std::max(1.0, std::floor(blocks));
}

int blocks_to_compile_for(Demand demand, const Target& target) {
  demand.registers = std::max(demand.registers + 6, 1.1 * demand.registers);
  return static_cast<int>(std::min(resident_blocks(demand, target), std::ceil(demand.blocks / target.processors)));
}

double issuing_cycles(const Demand& demand, const Target& target) { return Load(demand, target).issuing; }
double overlapped_cycles(const Demand& demand, const Target& target) { return Load(demand, target).overlapped; }

double microseconds(const Demand& demand, const Target& target) {
  const CostTable& costs = target.costs;
  const Load load(demand, target);
  const double serial = load.blocks * demand.serial * costs.serial_scale;
  const double memory =
      costs.memory_scale * demand.memory_bytes / target.bytes_per_microsecond * target.cycles_per_microsecond;
  double cycles = soft_maximum({load.overlapped + serial, memory}, 4);
  if (demand.producers == 0) {
    const double in_turn =
        std::max(load.issuing, load.first_level) + std::max(load.second_level, memory) + load.latency + serial;
    const double in_lockstep =
        costs.lockstep_of_waves / load.waves + costs.lockstep_of_rounds / (load.resident * std::sqrt(demand.rounds));
    const double penalties =
        costs.large_block_penalty * demand.threads / target.max_threads_per_block +
        costs.small_cache_penalty *
            std::pow(load.resident * demand.shared_bytes / real(target.shared_per_processor), 3) +
        costs.few_warps_penalty * (1 - load.resident * load.warps * kWarpSize / target.max_threads_per_processor);
    cycles = cycles * (1 + penalties) + in_lockstep * std::max(0.0, in_turn - cycles);
  }
  const double launch = costs.launch_microseconds + (demand.producers > 0 ? costs.specialisation_microseconds : 0) +
                        (demand.cluster > 1 ? costs.cluster_microseconds : 0);
  return (launch + (cycles + costs.cycles_per_fetch * demand.code) / target.cycles_per_microsecond) * demand.slowdown;
}

double compulsory_bytes(const Access& access, std::span<const std::int64_t> iterations) {
  return footprint_of(access, iterations).sector_bytes(access);
}

double locality_penalty(const Access& access, const Footprint& in_block) {
  return 1 + 16 / std::max<double>(kSectorBytes, in_block.stretch * access.bytes);
}

}  // namespace tc::map
