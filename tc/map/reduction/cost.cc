#include <cmath>
#include <numeric>

#include "tc/map/reduction/rows.h"

namespace tc::map {
namespace {

constexpr double kShuffleLatency = 30;
constexpr double kCooperativeBarrierLatency = 3500;
constexpr double kLongPitch = 4096;

class Estimator {
 public:
  Estimator(const Rows& rows, const RowLayout& layout, const Target& target)
      : rows_(rows), layout_(layout), target_(target) {
    demand_.blocks =
        static_cast<double>(ceil_div(rows.count().likely(), layout.rows_per_block()) * layout.cooperative_blocks);
    demand_.threads = static_cast<double>(layout.threads());
    demand_.instructions = demand_.code = 20;
  }

  Demand run() && {
    const bool held = is_held();
    const auto own_rows = static_cast<double>(layout_.repeats * layout_.run);
    for (const RowStage& stage : rows_.stages) {
      const std::int64_t steps = steps_of(stage);
      const double elements = own_rows * static_cast<double>(steps * layout_.lanes);
      const double batches = std::ceil(static_cast<double>(steps) / static_cast<double>(layout_.unroll));
      const double masked =
          stage.length().divisor() % (layout_.cooperative_blocks * layout_.across * layout_.lanes) != 0 ||
                  layout_.shifts(rows_)
              ? 3 * own_rows * static_cast<double>(layout_.lanes)
              : 0;
      double instructions =
          elements * (stage.work - (held ? stage.repeated_work : 0)) + masked + (held ? masks_for_lengths(stage) : 0);
      double words = 0;
      const auto is_operand = [](const Access& access) { return !access.is_write && access.uses[0] && access.uses[1]; };
      for (const Access& access : stage.accesses) {
        const bool again = !access.is_write && !seen_.emplace(access.tensor(), access.steps).second;
        if (again && held) {
          const double shifted = (alignments_of(access) - 1) * elements;
          demand_.wavefronts += shifted * access.bytes / 4;
          instructions += shifted;
          continue;
        }
        const double requests = add_access(access, stage, again);
        instructions += requests * (!access.is_regular                                          ? 5
                                    : access.periods[0] != 0 && access.most_lanes < layout_.run ? 3
                                                                                                : 1.5);
        if (!access.is_write) words += std::max(requests, elements * access.bytes / 4 * (access.uses[1] ? 1 : 0));
      }
      if (words > 0) demand_.waiting += batches * kMemoryLatency;
      // A row that is chosen by data is asked for once its subscript has come.
      const auto is_chosen_row = [](const Access& access) {
        return access.steps[1] == 1 && std::ranges::any_of(access.sites[0]->operands,
                                                           [](const Expr& subscript) { return subscript->has_reads; });
      };
      if (std::ranges::any_of(stage.accesses, is_chosen_row)) demand_.waiting += kMemoryLatency;
      if (stage.live && stage.live->reads_data()) demand_.waiting += kMemoryLatency;
      demand_.rounds = std::max(demand_.rounds, batches);
      // Only beside other blocks is a second operand worth counting: elsewhere the compiler has registers to spare.
      const double operands =
          layout_.cooperative_blocks > 1 ? (1 + real(std::ranges::count_if(stage.accesses, is_operand))) / 2 : 1;
      const double kept = held && rows_.passes() > 1 ? elements * std::max(1.0, operands) : 0;
      kept_ = std::max(kept_, kept);
      demand_.registers =
          std::max(demand_.registers, 18 + own_rows + std::max(kept, std::min(words / batches, 64.0)) +
                                          (kept > 0 && layout_.lanes < rows_.most_lanes ? words / 4 : 0));
      demand_.instructions += instructions;
      demand_.code += instructions / batches * (batches > 1 ? 2 : 1);
      if (!stage.crosses) add_combining(stage, own_rows);
    }
    if (!rows_.crossing().empty()) add_slices();
    if (layout_.cooperative_blocks > 1) {
      // Room for blocks that no whole cooperative group fills stays idle.
      const int resident = blocks_to_compile_for(demand_, target_);
      const std::int64_t turns =
          ceil_div(rows_.count().likely(), cooperative_groups_of(rows_, layout_, target_, resident));
      if (turns > 1) demand_.blocks = static_cast<double>(turns * resident * target_.processors);
    }
    demand_.slowdown = slowdown();
    return demand_;
  }

 private:
  /// Running results across the rows take registers, and each slice of them is written and read again.
  void add_slices() {
    const RowStage& stage = rows_.stages.back();
    const double positions = real(steps_of(stage) * layout_.lanes);
    double words = 0;
    for (const Definition& reduction : rows_.crossing()) words += registers_for(reduction.value);
    // Two operands are held as floats, and what all rows have in common stays in registers too.
    demand_.registers =
        std::max(demand_.registers, 24 + positions * (2 * real(layout_.repeats) + 0.5)) + positions * words;
    const std::int64_t blocks = persistent_blocks_of(rows_, layout_, target_, blocks_to_compile_for(demand_, target_));
    demand_.memory_bytes += 2 * real(blocks * layout_.outer * stage.length().likely()) * 4 * words;
  }

  bool is_held() const { return rows_.likely_range() == 0 && layout_.steps(rows_, rows_.longest()) <= layout_.unroll; }

  /// Registers that hold a row are computed on, however much of them it fills.
  std::int64_t steps_of(const RowStage& stage) const {
    // The last batch of a variable range is half empty on average.
    if (stage.live) return std::max(layout_.unroll, layout_.steps(rows_, stage.live->likely) + layout_.unroll / 2);
    return layout_.steps(rows_, is_held() ? stage.length().bound() : stage.length().likely());
  }

  /// Each element of a row in registers needs a test if only some lengths have it.
  double masks_for_lengths(const RowStage& stage) const {
    return real(stage.length().bound() - stage.length().least()) * real(layout_.repeats * layout_.run) /
           real(layout_.cooperative_blocks * layout_.across);
  }

  double slowdown() const {
    // A cooperative group runs at the pace of its slowest block, and has nothing to do while it waits for that.
    if (layout_.cooperative_blocks > 1)
      return (1.12 + 0.002 * real(layout_.cooperative_blocks)) * (1 + 0.004 * std::max(0.0, kept_ - 64));
    // The assembler keeps fewer loads in flight the more a thread has to hold.
    const std::int64_t held =
        layout_.repeats * layout_.run * layout_.lanes * std::min(layout_.unroll, layout_.steps(rows_, rows_.longest()));
    const double crowding = 1 + 0.002 * static_cast<double>(std::max<std::int64_t>(0, held - 32));
    // Down the columns of a long and odd pitch, memory is the faster the more of a column one block reads at once.
    const double scattering = has_odd_pitch_ ? 1 + 0.02 * std::log2(std::max(1.0, 32 / real(layout_.across))) : 1;
    // A kernel runs at the pace of its longest rows, which may be many times the mean.
    const double batches = real(layout_.steps(rows_, rows_.likely_range())) / real(layout_.unroll);
    return crowding * scattering * (rows_.likely_range() > 0 ? (1 + 0.04 * std::min(batches, 32.0)) * divergence() : 1);
  }

  /// A warp, and less so a block, waits for the longest of the different ranges that it has.
  double divergence() const {
    const auto ranges_in = [&](std::int64_t threads) {
      return std::log2(std::max(1.0, real(threads / layout_.across * layout_.run) / rows_.rows_per_range));
    };
    return 1 + 0.2 * ranges_in(kWarpSize) + 0.04 * ranges_in(layout_.threads());
  }

  /// Sites that lie a whole number of a thread's steps apart share their loads, as the halves of a rotation may.
  /// Returns how many sets of such sites there are.
  double alignments_of(const Access& access) const {
    const std::int64_t gaps = std::ssize(access.sites) - 1;
    const auto is_shifted = [&](const Access::Dimension& dimension) {
      return dimension.slopes[1] == 1 && dimension.spread >= gaps * layout_.lanes &&
             dimension.spread % (gaps * layout_.across * layout_.lanes) != 0;
    };
    return gaps > 0 && std::ranges::any_of(access.dimensions, is_shifted) ? real(gaps + 1) : 1;
  }

  /// Returns how many requests a thread makes.
  double add_access(const Access& access, const RowStage& stage, bool again) {
    const auto aligned = [&](std::int64_t run, double other_step) {
      return std::gcd(std::gcd(std::gcd(run, access.most_lanes), static_cast<std::int64_t>(other_step)), access.offset);
    };
    std::int64_t lanes = access.steps[0] == 1 ? aligned(layout_.run, access.steps[1]) : 1;
    if (access.steps[1] == 1) lanes = layout_.shifts(rows_) ? layout_.lanes : aligned(layout_.lanes, access.steps[0]);
    const double pitch = std::abs(access.steps[1]) * access.bytes;
    has_odd_pitch_ |= access.steps[0] == 1 && access.is_regular && pitch > kLongPitch &&
                      std::fmod(pitch, kVectorBytes) != 0 && stage.likely_length() > 32;
    // A subscript that wraps along the row comes back to elements that the thread has.
    const std::int64_t period = access.jumps[1] == 0 && is_held() ? access.periods[1] : 0;
    const std::int64_t steps =
        period == 0 ? steps_of(stage)
                    : std::min(steps_of(stage), period / std::gcd(period, layout_.across * layout_.lanes));
    const double along = real(steps * layout_.lanes) * alignments_of(access);
    double requests =
        (access.uses[0] ? static_cast<double>(layout_.repeats * layout_.run) : 1) * (access.uses[1] ? along : 1);
    requests /= static_cast<double>(lanes);
    // Where the subscript is a quotient, neighbours share an element.
    if (access.uses[0] && access.steps[0] == 0) requests /= static_cast<double>(layout_.run);
    if (access.uses[1] && access.steps[1] == 0) requests /= static_cast<double>(layout_.lanes);

    LaneOffsets offsets{};
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const std::int64_t row =
          (lane / (layout_.columns * layout_.across) * layout_.columns + lane % layout_.columns) * layout_.run;
      const std::int64_t position = lane / layout_.columns % layout_.across * layout_.lanes;
      offsets[lane] = access.bytes * static_cast<std::int64_t>(std::abs(access.offset_along(0, row)) +
                                                               std::abs(access.offset_along(1, position)));
    }
    const WarpRequest warp = cost_of_request(offsets, lanes * access.bytes, false);
    demand_.wavefronts += requests * warp.wavefronts;

    const Footprint in_block = footprint_of(
        access, std::array{layout_.rows_per_block(), ceil_div(stage.likely_length(), layout_.cooperative_blocks)});
    const double block_bytes = in_block.sector_bytes(access);
    const double fresh =
        access.is_write ? 1
                        : std::min(1.0, in_block.elements / (demand_.threads * requests * static_cast<double>(lanes)));
    add_requests(demand_, warp, demand_.threads / kWarpSize * requests * fresh, access.is_write);
    const bool stays_in_first_level = !access.uses[0] && block_bytes < 0x1p15;
    if (!access.is_write) demand_.cache_bytes += stays_in_first_level ? block_bytes / 8 : block_bytes;
    const double in_flight =
        block_bytes * std::min(demand_.blocks, target_.processors * resident_blocks(demand_, target_));
    const double missed =
        again ? std::clamp(3 * in_flight / static_cast<double>(target_.last_level_cache) - 0.5, 0.0, 1.0) : 1;
    demand_.memory_bytes +=
        missed *
        compulsory_bytes(access, std::array{rows_.count().likely(), stage.live && stage.live->reads_data()
                                                                        ? stage.length().likely()
                                                                        : stage.likely_length()}) *
        locality_penalty(access, in_block);
    return requests;
  }

  void add_combining(const RowStage& stage, double own_rows) {
    const double values = own_rows * static_cast<double>(stage.stage.reductions.size());
    const auto in_warp = static_cast<double>(layout_.sharers().in_warp());
    const double warps = static_cast<double>(layout_.across) / in_warp;
    const double rounds = std::log2(in_warp) + (warps == 1   ? 0
                                                : warps <= 8 ? warps / 2
                                                             : std::ceil(warps / in_warp) + std::log2(in_warp));
    const double once = own_rows * (4 + stage.work_once + 8 * static_cast<double>(stage.once.size()));
    demand_.instructions += 2 * values * rounds + once;
    demand_.code += 2 * values * rounds + once;
    demand_.wavefronts += values * rounds;
    if (values > 0)
      demand_.waiting += kShuffleLatency * std::min(rounds, 10.0) + (warps > 1 ? kBarrierLatency + 4 * warps : 0);
    if (values > 0 && layout_.cooperative_blocks > 1) demand_.waiting += kCooperativeBarrierLatency;
    for (const Access& access : stage.once) {
      demand_.memory_bytes += compulsory_bytes(access, std::array<std::int64_t, 2>{rows_.count().likely(), 1});
      demand_.cache_bytes +=
          std::max<double>(kSectorBytes, static_cast<double>(layout_.rows_per_block() * access.bytes));
    }
  }

  const Rows& rows_;
  const RowLayout& layout_;
  const Target& target_;
  Demand demand_;
  /// The most registers that a stage takes for the row.
  double kept_ = 0;
  bool has_odd_pitch_ = false;
  /// The tensors that earlier stages have read, and by what steps.
  std::set<std::pair<int, std::vector<double>>> seen_;
};

}  // namespace

Demand demand_of(const Rows& rows, const RowLayout& layout, const Target& target) {
  return Estimator(rows, layout, target).run();
}

}  // namespace tc::map
