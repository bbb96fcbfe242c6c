#include <cmath>

#include "tc/group/expressions.h"
#include "tc/map/chain/blocks.h"

namespace tc::map {
namespace {

constexpr std::int64_t kMostAccumulators = 176;

std::int64_t pipeline_bytes(const Product& product, const ProductTiling& tiling, std::int64_t k) {
  std::int64_t bytes = 0;
  for (Operand operand : product.operands) {
    // Either order may be the one that is staged.
    std::int64_t most = 0;
    for (const bool k_major : {false, true}) {
      operand.k_major = k_major;
      most = std::max(most, tiling.stage_layout(operand).size());
    }
    bytes += std::min(tiling.depth, ceil_div(k, tiling.tile_k)) * most * size_of(operand.value->type);
  }
  return bytes;
}

std::int64_t shared_bytes(const Chain& chain, const ChainTiling& tiling) {
  std::int64_t bytes = std::max(pipeline_bytes(chain.scores, tiling.scores, extent_of(chain.scores.k).bound()),
                                pipeline_bytes(chain.output, output_tiling(chain, tiling), tiling.keys()));
  for (const std::size_t i : chain.computed_operands()) {
    const Type type = chain.output.operands[i].value->type;
    const auto [lines, pitch] = p_tile_shape(tiling, type);
    bytes += lines * pitch * size_of(type);
  }
  return bytes;
}

/// Returns the registers that a thread's accumulators take.
std::int64_t accumulators_of(const Product& product, const ProductTiling& tiling) {
  std::int64_t count = 0;
  for (const Definition& reduction : product.stage.reductions)
    count += tiling.points[0] * tiling.points[1] * registers_for(reduction.value);
  return count;
}

/// Adds `runs` runs of one of the products, each over a K of length `k`.
void add_product(Demand& demand, const Product& product, const ProductTiling& tiling, double k, double runs) {
  if (product.operands.empty()) return;
  const bool on_tensor_cores = tiling.operation == TileOperation::Mma;
  const double slots_per_term = (product.atom.slots() + 6.3) / real(4 * product.atom.k());
  double per_k = 0, loads = 0;
  for (const Definition& reduction : product.stage.reductions)
    per_k +=
        real(tiling.points[0] * tiling.points[1]) * (on_tensor_cores ? slots_per_term : instructions_for(reduction));
  for (const Operand& operand : product.operands) {
    const double bytes = size_of(operand.value->type);
    const double copied = real(tiling.tile(operand.side)) / demand.threads;
    const bool in_vectors = operand.read && (on_tensor_cores || !operand.k_major);
    loads += on_tensor_cores ? real(tiling.points[operand.side] * tiling.lanes()[operand.side]) * bytes / 128
                             : std::max(1.0, real(tiling.points[operand.side]) * 0.8);
    loads += copied * (in_vectors ? bytes / 2 : 3);
    per_k += copied * (in_vectors ? bytes / 4 : 4) + (on_tensor_cores ? 0.1 : 0.25) * real(tiling.points[operand.side]);
    demand.cache_bytes += runs * k * real(tiling.tile(operand.side)) * bytes;
  }
  const double k_tiles = std::ceil(k / real(tiling.tile_k));
  demand.instructions += runs * (k_tiles * (real(tiling.tile_k) * per_k + 20) + 30);
  demand.wavefronts += runs * k * loads;
  demand.waiting +=
      runs * (kMemoryLatency + k_tiles * std::max(kBarrierLatency, kMemoryLatency / real(tiling.depth - 1) -
                                                                       real(tiling.tile_k) * per_k));
  demand.code += real(tiling.k_in_code()) * per_k * (on_tensor_cores ? 0.5 : 1.2);
}

}  // namespace

ProductTiling output_tiling(const Chain& chain, const ChainTiling& tiling) {
  ProductTiling second = tiling.scores;
  const bool on_tensor_cores = second.operation == TileOperation::Mma;
  const std::int64_t columns = ceil_div(extent_of(chain.column).bound(), second.threads[1]);
  second.points[1] = on_tensor_cores || columns > 2 ? round_up(columns, 4) : columns;
  second.tile_k = std::min<std::int64_t>(tiling.keys(), on_tensor_cores                   ? 32
                                                        : second.points[0] * columns > 48 ? 8
                                                                                          : 16);
  second.depth = 3;
  return second;
}

std::pair<std::int64_t, std::int64_t> p_tile_shape(const ChainTiling& tiling, Type type) {
  const std::int64_t vector = kVectorBytes / size_of(type);
  const int across = tiling.scores.operation == TileOperation::Mma ? 0 : 1;
  return {tiling.scores.tile(across), (ceil_div(tiling.scores.tile(1 - across), vector) | 1) * vector};
}

const char* fault_in_sizes(const ChainModel& model, const ChainTiling& tiling) {
  const ProductTiling& scores = tiling.scores;
  const bool on_tensor_cores = scores.operation == TileOperation::Mma;
  if (std::max({scores.threads[0], scores.points[0], scores.points[1], scores.tile_k, scores.depth}) > 256 ||
      scores.thread_count() > 512) {
    return "a block has at most 512 threads, and no size may be above 256";
  }
  if (scores.threads[1] != (on_tensor_cores ? 4 : 8) || scores.thread_count() % kWarpSize != 0)
    return "a row has 8 threads, or 4 on tensor cores, and the threads make whole warps";
  if (on_tensor_cores && (scores.points[0] % 2 != 0 || scores.points[1] % 4 != 0 ||
                          scores.tile_k % std::max<std::int64_t>(16, model.chain.scores.instruction_k()) != 0))
    return "on tensor cores a thread has a multiple of 2 rows and of 4 keys, and a K tile is a multiple of 16 and of "
           "32 bytes";
  if (scores.tile_k < 2 || scores.depth < 2) return "a pipeline has at least 2 stages, and a K tile is at least 2 long";
  return model.most_work_tiles(tiling) < 0x1p31 ? nullptr : "a grid has fewer than 2^31 blocks";
}

const char* fault_in_blocks(const ChainModel& model, const ChainTiling& tiling, const Target& target) {
  const Chain& chain = model.chain;
  const ProductTiling& scores = tiling.scores;
  if (chain.pieces > 1) return "weights that are not rounded to 16 bits need one K tile that covers K";
  const std::int64_t results = std::max(accumulators_of(chain.scores, scores), scores.points[0] * scores.points[1]);
  if (results + accumulators_of(chain.output, output_tiling(chain, tiling)) + scores.points[0] * chain.places() >
      kMostAccumulators)
    return "a thread's results do not fit its registers";
  return shared_bytes(chain, tiling) > target.max_shared_per_block ? "the pipeline stages do not fit in shared memory"
                                                                   : nullptr;
}

Demand demand_in_blocks(const ChainModel& model, const ChainTiling& tiling) {
  const Chain& chain = model.chain;
  const ProductTiling& scores = tiling.scores;
  const ProductTiling second = output_tiling(chain, tiling);
  const double tiles = model.mean_tiles(tiling);
  const double points = real(scores.points[0] * scores.points[1]);
  const double rows = real(scores.points[0]);
  const double loads = model.loaded_registers(scores.points);
  const double update =
      points * model.work + model.insertions(tiling) + loads + rows * (chain.output_totals.empty() ? 6 : 16);
  Demand demand{.blocks = model.work_tiles(tiling),
                .threads = real(scores.thread_count()),
                .registers = 48 + 1.25 * std::max(points, real(accumulators_of(chain.scores, scores))) +
                             real(accumulators_of(chain.output, second)) +
                             rows * real(std::ssize(chain.totals) + 2 * chain.places()) + std::min(loads, 32.0) +
                             (chain.output_totals.empty() ? 0 : 24),
                .shared_bytes = real(shared_bytes(chain, tiling)),
                .instructions = tiles * update + 60 * rows + 4 * real(accumulators_of(chain.output, second)),
                .wavefronts = tiles * loads,
                .waiting = kMemoryLatency * (1 + (loads > 0 ? tiles : 0)),
                .rounds = tiles,
                .memory_bytes = model.memory_bytes,
                .code = update + 60 * rows};
  add_product(demand, chain.scores, scores, real(extent_of(chain.scores.k).likely()), tiles);
  add_product(demand, chain.output, second, real(tiling.keys()), tiles);
  // Uneven work ends with the longest block.
  if (chain.mask->has_reads)
    demand.serial += demand.waiting / tiles * real(ceil_div(tiling.key_tiles(chain).likely(), tiling.slices)) / 2;
  return demand;
}

}  // namespace tc::map
