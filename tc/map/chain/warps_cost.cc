#include "tc/map/chain/warps.h"
#include "tc/map/product/mma_atom.h"

namespace tc::map {
namespace {

/// The registers that a thread needs beside its accumulators and what it loads, and the most that it can have.
constexpr double kOtherRegisters = 40, kMostRegisters = 255;
/// A warp takes turns at multiplying and at its totals, and few others are there to fill the gaps.
constexpr double kStalls = 0.3, kStallsInLockstep = 0.2;
/// An `ldmatrix.x4` takes four passes.
constexpr double kPassesPerFragment = 4;

double bytes_of_side(const Product& product, int side, const ProductTiling& tiling) {
  std::int64_t bytes = 0;
  for (const Operand& operand : product.operands)
    bytes += operand.side == side ? tiling.stage_layout(operand).size() * size_of(operand.value->type) : 0;
  return real(bytes);
}

/// The bytes that a block fetches for a tile of keys.
double tile_bytes(const ChainModel& model, const ChainTiling& tiling) {
  const Chain& chain = model.chain;
  return bytes_of_side(chain.scores, 1, tiling.scores) +
         (model.common_operands.empty() ? bytes_of_side(chain.output, 1, output_tiling_in_warps(chain, tiling)) : 0);
}

double shared_bytes(const ChainModel& model, const ChainTiling& tiling) {
  return bytes_of_side(model.chain.scores, 0, tiling.scores) +
         real(key_stages_in_warps(model)) * tile_bytes(model, tiling);
}

double registers_of(const ChainModel& model, const ChainTiling& tiling) {
  const Chain& chain = model.chain;
  const auto [rows, keys] = tiling.scores.points;
  // A piece of an operand takes half the registers of the scores that it replaces.
  const std::int64_t halves =
      std::max(2 * std::ssize(chain.scores.stage.reductions), chain.pieces * std::ssize(chain.computed_operands()));
  return kOtherRegisters + model.loaded_registers(tiling.scores.points) +
         real(rows *
              (keys * halves / 2 + output_tiling_in_warps(chain, tiling).points[1] * std::ssize(chain.output_totals) +
               std::ssize(chain.totals) + 2 * chain.places()));
}

}  // namespace

ProductTiling output_tiling_in_warps(const Chain& chain, const ChainTiling& tiling) {
  ProductTiling second = tiling.scores;
  second.points[1] = round_up(extent_of(chain.column).bound(), 2 * MmaAtom::kN) / second.threads[1];
  second.tile_k = tiling.keys();
  return second;
}

std::int64_t key_stages_in_warps(const ChainModel& model) {
  return model.chain.output_totals.empty() || !model.common_operands.empty() ? 2 : 1;
}

bool runs_in_warps(const ChainModel& model, const ChainTiling& tiling, const Target& target) {
  const Chain& chain = model.chain;
  const ProductTiling& scores = tiling.scores;
  if (scores.operation != TileOperation::Mma || scores.tile_k < extent_of(chain.scores.k).bound() ||
      (size_of(chain.scores.atom.left) > 2 && !chain.scores.atom.counts_bits()) ||
      (!chain.output_totals.empty() && !chain.output.atom.takes_accumulators()))
    return false;
  const double most = std::min(kMostRegisters, kRegisters / real(scores.thread_count()));
  return registers_of(model, tiling) <= most && shared_bytes(model, tiling) <= real(target.max_shared_per_block);
}

Demand demand_in_warps(const ChainModel& model, const ChainTiling& tiling, const Target& target) {
  const Chain& chain = model.chain;
  const double tiles = model.mean_tiles(tiling), threads = real(tiling.scores.thread_count());
  const double rows = real(tiling.scores.points[0]), keys = real(tiling.keys());
  const double columns = real(output_tiling_in_warps(chain, tiling).tile(1) * std::ssize(chain.output_totals));
  // K counts as that of a 16-bit atom with as many instructions.
  const double k = real(16 * ceil_div(extent_of(chain.scores.k).likely(), chain.scores.atom.k()) *
                        std::ssize(chain.scores.stage.reductions));
  // These are for one warp and one tile of keys.
  const double products = rows / 2 * keys * (k + columns * real(chain.pieces)) / (16 * MmaAtom::kN);
  const double fragments = (keys * (k + columns) + 8 * rows * k) / (16 * 16);
  const double loads = model.loaded_registers(tiling.scores.points), bytes = tile_bytes(model, tiling);
  const double update = rows * keys / 4 * model.slots_per_point() + model.insertions(tiling) +
                        model.slots_for_loads(tiling) + 16 * rows + 40;
  const double others = update + fragments + 3 * bytes / kVectorBytes / threads;
  const double multiplying = products * MmaAtom().slots();
  // A load has the time of one product to arrive, or of two if it has two stages.
  const double waits = real(3 - key_stages_in_warps(model));
  const double waiting = waits * std::max(kBarrierLatency, kMemoryLatency - (multiplying + others) / waits);
  Demand demand{
      .blocks = model.work_tiles(tiling),
      .threads = threads,
      .registers = std::min(registers_of(model, tiling), kMostRegisters / 1.1),
      .shared_bytes = shared_bytes(model, tiling),
      .instructions = tiles * (multiplying + others) + 60 * rows + rows * columns,
      .wavefronts = tiles * (loads + fragments * kPassesPerFragment + bytes / kLineBytes * kWarpSize / threads),
      .waiting = 2 * kMemoryLatency + tiles * waiting,
      .cache_bytes = tiles * bytes,
      .rounds = tiles,
      .memory_bytes = model.memory_bytes,
      .code = products + others + 60 * rows,
      .stalls = kStalls};
  // The warps of one block all multiply at the same time, and then all update their totals.
  if (resident_blocks(demand, target) == 1) demand.stalls += kStallsInLockstep;
  // Uneven work ends with the longest block.
  const double blocks_per_processor = std::ceil(demand.blocks / target.processors);
  if (chain.mask->has_reads)
    demand.serial +=
        (waiting + (multiplying + others) * std::ceil(threads / 128)) * model.most_tiles(tiling) / blocks_per_processor;
  return demand;
}

}  // namespace tc::map
