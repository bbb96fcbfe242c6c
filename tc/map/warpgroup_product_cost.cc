#include <cmath>

#include "tc/map/cost.h"
#include "tc/map/warpgroup_product.h"

namespace tc::map {
namespace {

// Fitted to timings on an H100. Times are in cycles.
constexpr double kStartMicroseconds = 2.4;
constexpr double kClusterMicroseconds = 1.2;
/// For each column of a product; the card slows down under that load.
constexpr double kCyclesPerColumn = 0.545;
/// What a multiprocessor can receive, by itself and in a cluster.
constexpr double kBytesPerCycle = 66;
constexpr double kBytesPerCycleInCluster = 53;
constexpr double kChunkLatency = 1300;
constexpr double kCyclesPerChunk = 130;
constexpr double kCyclesPerTile = 450;
/// For a line of a box that straddles two of the cache.
constexpr double kStraddlingPenalty = 2.3;
/// Lines outside the tensor are far slower than those inside, and hold up the loads behind them.
constexpr double kCyclesPerEmptyElement = 0.17;
constexpr double kCyclesPerCopy = 45;

/// For a tile that is inside the product, or for the last one along each side.
double chunk_cycles(const PipedProduct& piped, const WarpgroupTiling& tiling, const std::array<bool, 2>& is_last) {
  const Product& product = piped.product;
  const double steps = real(std::min(tiling.steps, extent_of(product.step)));
  const double products = std::ceil(steps * piped.element_bytes() / kSliceBytes) *
                          real(tiling.warpgroups * tiling.slabs) * static_cast<double>(product.stage.reductions.size());
  double staged = 0, loading = 0, copies = 0;
  for (std::size_t i = 0; i < product.operands.size(); ++i) {
    const Operand& operand = product.operands[i];
    const Route& route = piped.routes[i];
    const double bytes = real(tiling.pipe().chunk_bytes(operand));
    const std::int64_t width = tiling.pipe().tile[operand.side];
    const double inside =
        is_last[operand.side] ? real((product.extent(operand.side) - 1) % width + 1) / real(width) : 1;
    const double sharers = route.box && operand.side == 1 ? real(tiling.cluster) : 1;
    staged += bytes;
    loading += bytes * inside / sharers / kBytesPerCycle *
               (route.box && !route.box->is_aligned_to_lines() ? kStraddlingPenalty : 1);
    if (route.box && operand.along_steps)
      loading += bytes * (1 - inside) / size_of(operand.value->type) * kCyclesPerEmptyElement;
    if (!route.box) copies += bytes / real(route.lanes * piped.element_bytes() * kernel::kWarpgroupSize);
  }
  const double shared = products * (16 + real(tiling.columns) / 4) + 0.25 * staged / kLineBytes;
  const double receiving = staged / (tiling.cluster > 1 ? kBytesPerCycleInCluster : kBytesPerCycle);
  const double multiplying =
      soft_maximum({std::max(products * real(tiling.columns) * kCyclesPerColumn, shared), std::max(loading, receiving)},
                   8) +
      copies * kCyclesPerCopy / 3;
  // A warpgroup transforms and multiplies in turn, and only another one can fill the gaps.
  const double transforming = piped.transform_work * real(tiling.slabs) * steps / 2;
  const double in_turn = transforming == 0 ? 0
                                           : (0.7 + 0.6 * real(tiling.warpgroups)) * transforming +
                                                 multiplying / real(tiling.warpgroups) + kCyclesPerChunk;
  return soft_maximum({std::max(multiplying + 0.6 * transforming, in_turn), kChunkLatency / (real(tiling.depth) - 1),
                       copies * kCyclesPerCopy, kCyclesPerChunk},
                      8);
}

/// What the block with the most lines outside the tensors spends on them, in which it loads nothing.
double empty_cycles(const PipedProduct& piped, const WarpgroupTiling& tiling) {
  const Product& product = piped.product;
  const std::int64_t steps = tiling.chunks(product) * tiling.steps;

  double elements = 0;
  for (std::size_t i = 0; i < product.operands.size(); ++i) {
    const Operand& operand = product.operands[i];
    const std::int64_t width = tiling.pipe().tile[operand.side];
    const std::int64_t beyond = operand.along_steps ? floor_mod(-product.extent(operand.side), width) : 0;
    if (piped.routes[i].box) elements += real(beyond * steps);
  }
  return elements * kCyclesPerEmptyElement;
}

double mean_chunk_cycles(const PipedProduct& piped, const WarpgroupTiling& tiling, double waves) {
  const double inner = chunk_cycles(piped, tiling, {false, false});
  double mean = inner;
  for (int side = 0; side < 2; ++side) {
    const double count = real(ceil_div(piped.product.extent(side), tiling.pipe().tile[side]));
    const double extra = chunk_cycles(piped, tiling, {side == 0, side == 1}) - inner;
    mean += extra * (extra > 0 ? std::max(1 / count, 1 / waves) : 1 / count);
  }
  return mean;
}

double epilogue_cycles(const PipedProduct& piped, const WarpgroupTiling& tiling) {
  double work = tiling.parts > 1 ? 0 : piped.outer_work;
  double leaving = tiling.parts > 1 ? 1.5 * static_cast<double>(piped.product.stage.reductions.size()) : 0;
  for (const Exits::Exit& exit : piped.exits.exits) {
    if (tiling.parts > 1) break;
    const bool staged = exit.staged && (tiling.columns >= 64 || !piped.exits.as_boxes);
    work += staged && piped.exits.as_boxes ? 0.5 : 1 + 3 / real(exit.lanes);
    leaving += staged ? 0.5 + 1 / real(exit.lanes) : exit.lanes > 1 ? 1.5 : 4;
  }
  // A warpgroup has a warp on each scheduler, which alone cannot issue in every cycle.
  const double results = real(tiling.slabs * tiling.columns) / 2;
  const double inside = std::min(1.0, real(piped.product.extent(0)) / real(tiling.rows()));
  return kCyclesPerTile +
         results * std::max(work * (real(tiling.warpgroups) + 0.6), 6 * leaving * inside * real(tiling.warpgroups));
}

/// What is read again from device memory because the tiles in progress do not cover an operand that the cache cannot
/// hold.
double memory_bytes(const PipedProduct& piped, const WarpgroupTiling& tiling, const Target& target) {
  const Product& product = piped.product;
  const auto [down, across] = tiling.counts(product);
  const double band = real(std::min(tiling.band, down));
  const double together = real(tiling.clusters(product, target));
  const std::array passes{std::max(1.0, real(across) / std::max(1.0, together / band)),
                          real(down) / std::max(band, std::min(real(down), together / real(across)))};
  const std::array held{band / real(down), 1.0};
  const double results = real(extent_of(product.batch)) * real(product.extent(0)) * real(product.extent(1));
  double bytes = tiling.parts > 1 ? 0 : results * piped.outer_bytes;
  for (std::size_t i = 0; i < product.operands.size(); ++i) {
    const int side = product.operands[i].side;
    const double in_use = piped.operand_bytes[i] * held[side] / real(extent_of(product.batch) * tiling.parts);
    const double missing = std::clamp(in_use / real(target.last_level_cache) * 3 - 0.6, 0.0, 1.0);
    bytes += piped.operand_bytes[i] * (1 + missing * (passes[side] - 1));
  }
  return bytes;
}

}  // namespace

double microseconds(const PipedProduct& piped, const WarpgroupTiling& tiling, const Target& target) {
  const Product& product = piped.product;
  const double waves = std::ceil(tiling.jobs(product) / real(tiling.clusters(product, target)));
  const double multiplying = real(tiling.chunks(product)) * mean_chunk_cycles(piped, tiling, waves);
  // An epilogue that has no room for its own values runs one result after another.
  const bool is_cramped = tiling.held_registers(piped) + 72 > tiling.crew(piped).registers() && piped.outer_work > 3;
  const double writing = epilogue_cycles(piped, tiling) * (is_cramped ? 2.2 : 1);
  const double each = tiling.ping_pong ? std::max(1.02 * multiplying + 0.1 * writing, (multiplying + writing) / 2)
                                       : multiplying + writing;
  const double busy = (multiplying + writing + (waves - 1) * each) / target.cycles_per_microsecond;
  const double memory = memory_bytes(piped, tiling, target) / target.bytes_per_microsecond +
                        0.5 * empty_cycles(piped, tiling) / target.cycles_per_microsecond;
  return kStartMicroseconds + (tiling.cluster > 1 ? kClusterMicroseconds : 0) + soft_maximum({busy, memory}, 4);
}

}  // namespace tc::map
