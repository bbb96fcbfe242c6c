#include "tc/map/recurrence/layout.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "tc/group/expressions.h"
#include "tc/map/emit/accumulators.h"

namespace tc::map {
namespace {

constexpr double kMostRegisters = 232, kMostValuesOnCpu = 64, kMostInstructions = 12000;

bool is_power_of_two(std::int64_t value) { return std::has_single_bit(static_cast<std::uint64_t>(value)); }

/// What one tile of a stream asks of a thread.
struct Traffic {
  double elements = 1, instructions = 1, wavefronts = 1, locality = 1;
};

Traffic traffic_of(const RecurrenceModel::Stream& stream, const Recurrence& recurrence,
                   const RecurrenceLayout& layout) {
  const std::vector<std::int64_t> box = layout.box(recurrence);
  Traffic traffic;
  // The bytes that are contiguous in a thread, and in a block.
  double own = stream.bytes, in_block = stream.bytes;
  const auto add = [&](double step, std::int64_t count, std::int64_t threads) {
    if (step != 0) traffic.elements *= real(count);
    if (std::abs(step) == own) own *= real(count);
    if (std::abs(step) == in_block) in_block *= real(count * threads);
  };
  for (std::size_t d = box.size(); d-- > 0;) add(stream.along_axes[d], box[d], layout.members[d]);
  const bool time_is_inner = std::abs(stream.along_time) < std::abs(stream.along_points);
  if (time_is_inner) add(stream.along_time, layout.run, layout.segments * layout.repeats);
  add(stream.along_points, layout.width, layout.columns * layout.sets);
  if (!time_is_inner) add(stream.along_time, layout.run, layout.segments * layout.repeats);
  if (stream.along_time != 0) traffic.elements *= real(layout.repeats);
  const std::int64_t vector = std::gcd<std::int64_t>(std::llround(own), kVectorBytes);
  traffic.instructions = traffic.elements * stream.bytes / real(vector);
  traffic.locality = 1 + 12 / std::max<double>(8, in_block) +
                     (stream.writes && own > kVectorBytes ? 0.15 * std::log2(own / kVectorBytes) : 0);

  LaneOffsets offsets{};
  for (std::int64_t lane = 0; lane < kWarpSize; ++lane) {
    std::int64_t rest = lane % layout.threads();
    double offset = 0;
    const auto digit = [&](std::int64_t count) { return real(std::exchange(rest, rest / count) % count); };
    for (std::size_t d = box.size(); d-- > 0;)
      offset += digit(layout.members[d]) *
                (real(box[d]) * stream.along_axes[d] - (layout.lags(recurrence) ? stream.along_time : 0));
    offset += digit(layout.columns) * real(layout.width) * stream.along_points;
    offset += digit(layout.segments) * real(layout.run) * std::abs(stream.along_time);
    offsets[lane] = std::llround(std::abs(offset + real(rest * layout.columns * layout.width) * stream.along_points));
  }
  traffic.wavefronts = traffic.instructions * cost_of_request(offsets, vector, false).wavefronts;
  return traffic;
}

/// The values that a thread has from its neighbours in each step.
double halo_of(const RecurrenceModel& model, const RecurrenceLayout& layout) {
  const std::vector<std::int64_t> box = layout.box(model.recurrence);
  const auto points = real(layout.box_points(model.recurrence));
  double values = 0;
  for (const Recurrence::Update* update : model.recurrence.updates(true)) {
    for (const Recurrence::StateRead& read : update->reads) {
      double inside = 1;
      for (std::size_t d = 0; d < read.offsets.size(); ++d)
        inside *= layout.members[d] > 1 ? std::max(0.0, 1 - real(std::abs(read.offsets[d])) / real(box[d])) : 1;
      values += points * (1 - inside);
    }
  }
  return values * real(layout.width);
}

}  // namespace

std::int64_t RecurrenceLayout::team() const {
  return std::accumulate(members.begin(), members.end(), std::int64_t{1}, std::multiplies{});
}

std::vector<std::int64_t> RecurrenceLayout::box(const Recurrence& recurrence) const {
  std::vector<std::int64_t> sizes = bounds_of(recurrence.axes);
  for (std::size_t d = 0; d < sizes.size(); ++d) sizes[d] = ceil_div(sizes[d], members[d]);
  return sizes;
}

std::int64_t RecurrenceLayout::box_points(const Recurrence& recurrence) const {
  const std::vector<std::int64_t> sizes = box(recurrence);
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies{});
}

std::vector<Extent> RecurrenceLayout::counts(const Recurrence& recurrence) const {
  std::vector<Extent> sizes = extents_of(recurrence.group.shared);
  if (!sizes.empty()) sizes.back() = ceil_div(sizes.back(), width);
  return sizes;
}

Extent RecurrenceLayout::blocks(const Recurrence& recurrence) const {
  return ceil_div(product_of(counts(recurrence)), sets * columns) * cooperative_blocks;
}

RecurrenceModel::RecurrenceModel(Recurrence own, const Context& context)
    : recurrence(std::move(own)),
      linear(as_linear(recurrence)),
      trips(likely_trips(recurrence.loop)),
      map_values(linear ? linear->values_in_map() : 0),
      reach(recurrence.axes.size()) {
  const std::vector<Expr>& shared = recurrence.group.shared;
  const auto add_access = [&](const Expr& access, bool writes, bool repeats) {
    if (access->id >= kFirstPlaceholder) return;
    const Tensor& tensor = context.tensors[access->id];
    const Expr offset = flat_index(access->operands, tensor.layout.strides);
    const int bytes = size_of(access->type);
    Stream stream{slope_of(offset, recurrence.loop.index) * bytes,
                  shared.empty() ? 0 : slope_of(offset, shared.back()) * bytes,
                  {},
                  bytes,
                  writes};
    for (const Expr& axis : recurrence.axes) stream.along_axes.push_back(slope_of(offset, axis) * bytes);
    if (repeats && stream.along_time != 0) streams.push_back(std::move(stream));
  };
  std::set<std::pair<int, bool>> moved;
  for (const auto* sweeps : {&recurrence.prologue, &recurrence.body, &recurrence.epilogue}) {
    for (const Recurrence::Sweep& sweep : *sweeps) {
      for (const Recurrence::Update& update : sweep.updates) {
        const bool repeats = sweeps == &recurrence.body;
        if (!update.state) moved.emplace(update.stage.pointwise[0].tensor, true);
        if (!update.state) add_access(update.stage.pointwise[0].element(), true, repeats);
        for (const Definition& definition : update.stage.definitions()) {
          for (const Expr& read : definition.reads()) {
            if (read->id < kFirstPlaceholder) moved.emplace(read->id, false);
            add_access(read, false, repeats);
          }
          if (!repeats) continue;
          const double terms = definition.is_reduction() ? points_of(update.stage.reduced) : 1;
          const bool has_axes = update.has_axes || (update.reduces_axes && definition.is_reduction());
          (has_axes ? work_per_point : work_once) += terms * (instructions_for(definition) + (terms > 1 ? 4 : 0));
          for_each_node(definition.value, [&](const Expr& node) {
            special_functions +=
                node->op == Op::Call && instructions_of(node) >= 3 && has_axes == !recurrence.axes.empty() ? terms : 0;
          });
        }
        reductions += update.reduces_axes ? 1 : 0;
        for (const Recurrence::StateRead& read : update.reads) {
          for (std::size_t d = 0; repeats && d < read.offsets.size(); ++d)
            reach[d] = {std::max(reach[d][0], -read.offsets[d]), std::max(reach[d][1], read.offsets[d])};
        }
      }
    }
  }
  const double points = points_of(shared) * points_of(recurrence.axes);
  for (const auto& [tensor, writes] : moved)
    memory_bytes += std::min(bytes_of(context.tensors[tensor]), (trips + 1) * points * 8);
}

Fault RecurrenceModel::fault_of(const RecurrenceLayout& layout, const Context& context) const {
  const Target& target = context.target;
  std::vector<std::int64_t> sizes = layout.members;
  sizes.insert(sizes.end(), {layout.sets, layout.segments, layout.columns, layout.width, layout.repeats, layout.run});
  if (std::ranges::max(sizes) > 1024 || !std::ranges::all_of(sizes, is_power_of_two))
    return "all sizes are powers of two, up to 1024";
  if (layout.threads() > target.max_threads_per_block)
    return fmt::format("a block has at most {} threads", target.max_threads_per_block);
  if (target.is_gpu() ? layout.threads() % kWarpSize != 0 && layout.threads() > 1
                      : layout.threads() > 1 && layout.columns != target.max_threads_per_block)
    return target.is_gpu() ? "the threads must make whole warps of 32" : "the lanes of a CPU are the columns";
  if (layout.scans() && !linear) return "only a recurrence that is linear in its states is a scan";
  if (!layout.scans() && layout.repeats * layout.cooperative_blocks > 1)
    return "only a scan has repeats, or cooperative blocks";
  if (layout.width * layout.columns * layout.sets > 1 && recurrence.group.shared.empty())
    return "there is only one independent point";
  if (layout.segments / layout.segments_in_warp() > 16) return "a scan has at most 16 warps along its steps";
  if (most_points_of(recurrence.axes) / real(layout.team()) > 256) return "a thread's states do not fit its registers";
  if (layout.lags(recurrence)) {
    if (context.settings.outer_schedule.allow_skewing == false)
      return "a wavefront takes skewing, which the options forbid";
    if (reductions > 0 || reach[0][1] > 0 || reach[0][0] > layout.box(recurrence)[0])
      return "in a wavefront, a thread reads only from the one before it";
  }
  const Demand demand = demand_of(layout, target);
  if (demand.registers > (target.is_gpu() ? std::min(kMostRegisters, kRegisters / demand.threads) : kMostValuesOnCpu) ||
      demand.code > kMostInstructions)
    return "a thread's states and steps do not fit its registers";
  if (demand.shared_bytes > real(target.max_shared_per_block))
    return "what the threads exchange does not fit in shared memory";
  if (layout.cooperative_blocks > 1 &&
      (layout.sets > 1 || layout.cooperative_blocks > layout.segments ||
       layout.blocks(recurrence).bound() > std::int64_t{target.processors} * blocks_to_compile_for(demand, target)))
    return "cooperative blocks have one set, are no more than the segments, and must all be resident at once";
  return std::nullopt;
}

Demand RecurrenceModel::demand_of(const RecurrenceLayout& layout, const Target& target) const {
  const double box = real(layout.box_points(recurrence)), width = real(layout.width),
               steps = real(layout.repeats * layout.run), team = real(layout.team());
  const double tiles =
      std::ceil((trips + (layout.lags(recurrence) ? team - 1 : 0)) / real(layout.tile() * layout.cooperative_blocks));
  double states = 0, halo = halo_of(*this, layout);
  for (const Recurrence::State& state : recurrence.states)
    states += state.is_carried ? width * (state.has_axes ? box : 1) * std::max(1, size_of(state.type) / 4) : 0;
  double widest = 4;
  for (const Recurrence::State& state : recurrence.states) widest = std::max<double>(widest, size_of(state.type));
  const double shuffles = reductions * std::log2(team);
  const double step =
      width * (box * work_per_point + work_once + 2 * shuffles) + 2 * halo + (layout.lags(recurrence) ? states + 8 : 0);
  Demand demand{.blocks = real(layout.blocks(recurrence).likely()),
                .threads = real(layout.threads()),
                .registers = 20 + states + std::min(halo, states) * 0.6,
                .instructions = 12 + steps * step,
                .wavefronts = steps * (width * shuffles + 2 * halo),
                .rounds = tiles};
  demand.shared_bytes =
      2 * widest * halo * demand.threads + (team > kWarpSize ? reductions * width * steps * demand.threads : 0);
  double locality = 1;
  for (const Stream& stream : streams) {
    const Traffic traffic = traffic_of(stream, recurrence, layout);
    const bool is_gathered =
        !target.is_gpu() && layout.columns > 1 && stream.along_points != 0 && stream.along_points != stream.bytes;
    demand.instructions += !target.is_gpu() ? traffic.elements * (is_gathered ? 2 * real(layout.columns) : 1)
                                            : 1.5 * traffic.instructions + (stream.bytes < 4 ? traffic.elements : 0);
    demand.wavefronts += traffic.wavefronts;
    demand.registers += traffic.elements * stream.bytes / 4 * (stream.writes ? 0.3 : 1) +
                        (layout.prefetches && !stream.writes ? traffic.elements * std::max(1, stream.bytes / 4) : 0);
    if (layout.prefetches && !stream.writes) demand.instructions += traffic.elements;
    locality += (traffic.locality - 1) / static_cast<double>(streams.size());
  }
  // One step waits for the one before it, and a tile for its loads.
  const double chain =
      recurrence.is_ordered() ? box * std::min(work_per_point, 3.0) : std::min(work_per_point + work_once, 8.0);
  const double loading = streams.empty()                                ? 0
                         : layout.prefetches || layout.lags(recurrence) ? 0.15 * kMemoryLatency
                                                                        : kMemoryLatency;
  demand.waiting = loading + steps * (4 * chain + (halo > 0 ? kBarrierLatency * (team > kWarpSize ? 2 : 1) : 0));
  if (layout.scans()) {
    const double maps = map_values * width * (recurrence.states[linear->rows[0].state].has_axes ? box : 1);
    const double levels = std::log2(real(layout.segments_in_warp())),
                 warps = real(layout.segments / layout.segments_in_warp());
    const double sweeps = layout.cooperative_blocks > 1 ? 2 : 1;
    demand.instructions +=
        maps * (steps + (real(layout.repeats) + sweeps - 1) * (5 * levels + 3) + (warps > 1 ? 3 * warps * sweeps : 0));
    demand.wavefronts += maps * (real(layout.repeats) * levels + (warps > 1 ? warps : 0));
    demand.registers += maps * (1 + real(layout.repeats) + (special_functions > 0 ? 0.7 * steps : 0));
    demand.shared_bytes += 2 * 8 * (sweeps + 1) * maps * demand.threads / real(layout.segments_in_warp());
    demand.waiting +=
        40 * levels + (warps > 1 ? 2 * kBarrierLatency + 15 * warps : 0) +
        (sweeps - 1) * ((layout.prefetches ? 3 : 6) * kMemoryLatency + 8 * real(layout.cooperative_blocks));
    // The assembler overlaps less the more a thread holds between the two sweeps.
    demand.slowdown = 1 + 0.003 * std::max(0.0, steps * width * box - 32);
  }
  demand.code = demand.instructions + 4 * states;
  // A multiprocessor starts one warp's special function in two cycles, which is as long as eight instructions take.
  if (target.is_gpu()) demand.instructions = std::max(demand.instructions, 8 * steps * width * box * special_functions);
  if (!target.is_gpu())
    std::tie(demand.instructions, demand.waiting, demand.wavefronts) =
        std::tuple(std::max(demand.instructions, 8 * steps * chain), 0, 0);
  for (double* const count : {&demand.instructions, &demand.wavefronts, &demand.waiting}) *count *= tiles;
  demand.instructions += 6 * states;
  if (target.is_gpu()) demand.waiting += 2 * kMemoryLatency;
  demand.memory_bytes = memory_bytes * locality;
  // Steps in order would add too many terms to one float.
  if (target.is_gpu() && linear && !layout.scans() && trips > kLongestFloatSum) demand.slowdown = 4;
  return demand;
}

}  // namespace tc::map
