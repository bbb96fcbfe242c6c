#include "tc/map/chain/cost.h"

#include <cmath>

#include "tc/group/expressions.h"
#include "tc/map/sm90/pipeline.h"

namespace tc::map {
namespace {

constexpr std::int64_t kSamples = 4;
/// A thread stores only pairs of neighbours.
constexpr double kSlotsPerStoredWeight = 6;
constexpr double kSlotsPerSpecialFunction = 8;
constexpr double kSlotsPerLoadedRegister = 24;
/// A mask that reads data is taken to leave this share of the keys, or the smaller one if it differs from row to row.
constexpr double kShareLeftByData = 0.4, kShareLeftToRow = 0.12;

}  // namespace

ChainModel::ChainModel(Chain own_chain, Tensors own_tensors, std::vector<Group> own_packing,
                       std::optional<KeyValues> own_key_values)
    : chain(std::move(own_chain)),
      tensors(std::move(own_tensors)),
      packing(std::move(own_packing)),
      key_values(std::move(own_key_values)),
      common_operands(chain.common_operands()) {
  const std::vector<Expr> terms = chain.terms();
  special_functions = static_cast<double>(chain.weights.size());
  work = static_cast<double>(terms.size()) + 2 * special_functions + 3 * real(chain.pieces - 1);
  for_each_node(terms, [&](const Expr& node) {
    const bool is_special = node->op == Op::Call && instructions_of(node) >= 3;
    special_functions += is_special ? 1 : 0;
    work += instructions_of(node) - (is_special ? 2 : 0);
  });
  std::set<int> on_chip, moved = chain.online.stored;
  const std::vector<Definition> definitions = chain.online.outline().definitions();
  for (const Definition& definition : definitions) on_chip.insert(definition.tensor);
  for (const Definition& definition : definitions) {
    for (const Expr& read : definition.reads()) {
      if (!on_chip.contains(read->id)) moved.insert(read->id);
    }
  }
  for (const OnlineReduction::StoredWeight& stored : chain.online.stored_weights) {
    moved.insert(stored.definition.tensor);
    work += kSlotsPerStoredWeight;
  }
  memory_bytes =
      bytes_of(moved, tensors) * (chain.mask->has_reads && !mentions(chain.mask, chain.row) ? kShareLeftByData : 1);
  for (const OnlineReduction::Total& total : chain.online.totals)
    partial_bytes += points_of(total.definition.axes) * size_of(total.definition.value->type);
  std::vector<Expr> reads = reads_in(terms);
  std::erase_if(reads, [](const Expr& read) { return read->id >= kFirstPlaceholder; });
  key_reads = describe_reads(reads, std::array{chain.row, chain.key}, tensors);
  std::erase_if(key_reads, [&](const Access& read) { return on_chip.contains(read.tensor()) || !read.uses[1]; });
}

double ChainModel::work_tiles(const ChainTiling& tiling) const {
  return real(chain.batches().likely()) * real(tiling.row_tiles(chain).likely()) * real(tiling.slices);
}

double ChainModel::most_work_tiles(const ChainTiling& tiling) const {
  return real(chain.batches().bound()) * real(tiling.row_tiles(chain).bound()) * real(tiling.slices);
}

double ChainModel::live_tiles(const ChainTiling& tiling, std::int64_t row_tile) const {
  const auto [entry, is_new] = live_.try_emplace({tiling.rows(), tiling.keys(), row_tile});
  if (is_new) entry->second = real(tiling.likely_key_tiles(chain, row_tile));
  return entry->second;
}

bool ChainModel::has_data_by_row() const {
  return std::ranges::any_of(conjuncts_of(chain.mask), [&](const Expr& condition) {
    return condition->has_reads && mentions(condition, chain.row);
  });
}

double ChainModel::most_tiles(const ChainTiling& tiling) const {
  const double most = std::max(live_tiles(tiling, 0), live_tiles(tiling, tiling.row_tiles(chain).likely() - 1));
  return std::ceil(most * (has_data_by_row() ? 2 * kShareLeftToRow : 1) / real(tiling.slices));
}

double ChainModel::mean_tiles(const ChainTiling& tiling) const {
  const std::int64_t last = tiling.row_tiles(chain).likely() - 1;
  const bool by_row = has_data_by_row();
  const double share = by_row ? kShareLeftToRow : kShareLeftByData;
  const double edges = by_row ? 1.5 + real(tiling.rows()) / real(tiling.keys()) / 2 : 0.5;
  double sum = 0;
  for (std::int64_t sample = 0; sample < kSamples; ++sample) {
    // The samples come in pairs that mirror each other, which is exact where the count grows evenly.
    const std::int64_t near = (last + 1) * (2 * sample + 1) / (4 * kSamples);
    for (const std::int64_t tile : {near, last - near})
      sum += chain.mask->has_reads ? share * live_tiles(tiling, tile) / real(tiling.slices) + edges
                                   : std::max(1.0, std::ceil(live_tiles(tiling, tile) / real(tiling.slices)));
  }
  return sum / (2 * kSamples);
}

double ChainModel::slots_per_point() const {
  return soft_maximum({work, kSlotsPerSpecialFunction * special_functions}, 2);
}

double ChainModel::slots_for_loads(const ChainTiling& tiling) const {
  return kSlotsPerLoadedRegister * loaded_registers(tiling.scores.points);
}

double ChainModel::insertions(const ChainTiling& tiling) const {
  if (chain.places() == 0) return 0;
  // All keys of the first tile pass. Of tile t, about places / t do in the lane that has the most.
  const double places = real(chain.places()), keys = real(tiling.scores.points[1]), tiles = mean_tiles(tiling);
  const double hits = std::min(keys, 0.5 + (keys + places * std::log(tiles)) / tiles);
  return 2 * real(tiling.scores.points[0]) * (20 + 2 * keys + hits * (keys + 30 + 6 * places));
}

bool ChainModel::needs_copies() const {
  if (needs_copies_) return *needs_copies_;
  bool needs = false;
  for (const Product* product : {&chain.scores, &chain.output}) {
    for (const Operand& operand : product->operands) {
      const bool is_pipelined = product == &chain.scores || operand.side == 1;
      needs = needs || (is_pipelined && !route_of(operand, *product, tensors).tma_tile);
    }
  }
  return needs_copies_.emplace(needs);
}

double ChainModel::loaded_registers(const std::array<std::int64_t, 2>& points) const {
  double registers = 0;
  for (const Access& read : key_reads) {
    const double each = read.steps[1] == 1 ? std::max(2, read.bytes) : std::max(4, read.bytes);
    registers +=
        static_cast<double>(read.sites.size()) * real(read.uses[0] ? points[0] : 1) * real(points[1]) * each / 4;
  }
  return registers;
}

}  // namespace tc::map
