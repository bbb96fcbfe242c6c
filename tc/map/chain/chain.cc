#include "tc/map/chain/chain.h"

#include <utility>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/reductions/packed_keys.h"
#include "tc/group/reductions/wide_columns.h"
#include "tc/map/common/replacement.h"
#include "tc/map/product/tensor_cores.h"
#include "tc/program/parameters.h"

namespace tc::map {
namespace {

/// More rows than this would fill no tile better, and would blur a mask's edges.
constexpr double kEnoughRows = 256;
constexpr double kFewRows = 128;
/// From this length on, little is lost if each layer ends with a partial tile of keys.
constexpr std::int64_t kLongKey = 64;

/// Returns the reads that a tile of rows should share, such as attention's K and V.
std::vector<Expr> reads_of_keys(const OnlineReduction& online) {
  std::vector<Expr> operands, others;
  for (const Definition& score : online.scores) operands = joined(std::move(operands), score.reads());
  for (const OnlineReduction::Total& total : online.totals) {
    for (const Expr& read : total.definition.reads()) {
      const auto lacks = [&](const Expr& axis) { return !mentions(read, axis); };
      if (mentions_any(read, online.columns)) operands.push_back(read);
      if (std::ranges::any_of(online.shared, lacks)) others.push_back(read);
    }
  }
  std::vector<Expr>& reads = operands.empty() ? others : operands;
  std::erase_if(reads, [&](const Expr& read) { return !mentions_any(read, online.keys); });
  return reads;
}

/// Sorts the shared axes into the batch and the rows. While rows are few, an axis that the reads only see divided by a
/// constant is cut in two: with K(h / 4, j, d), four heads share a tile.
struct SortedAxes {
  std::vector<Expr> batch, rows;
  ExprMap<Expr> digits;

  explicit SortedAxes(const OnlineReduction& online) {
    const std::vector<Expr> reads = reads_of_keys(online);
    for (auto axis = online.shared.rbegin(); axis != online.shared.rend(); ++axis) {
      if (points_of(rows) < kEnoughRows && is_unseen(*axis, reads)) {
        rows.insert(rows.begin(), *axis);
      } else if (points_of(rows) >= kFewRows || !cut(*axis, reads)) {
        batch.insert(batch.begin(), *axis);
      }
    }
  }

  static bool is_unseen(const Expr& axis, std::span<const Expr> reads) {
    return std::ranges::none_of(reads, [&](const Expr& read) { return mentions(read, axis); });
  }

  bool cut(const Expr& axis, std::span<const Expr> reads) {
    std::int64_t base = 0;
    for_each_node(reads, [&](const Expr& node) {
      if (node->op == Op::Divide && node[0] == axis) base = integer_value(node[1]).value_or(0);
    });
    if (base < 2 || base >= extent_of(axis).bound() || extent_of(axis).divisor() % base != 0) return false;
    const int id = axis_ids::kDigits + 2 * static_cast<int>(digits.size());
    const Expr high = make_axis(id, axis->name, extent_of(axis) / base);
    const Expr low = make_axis(id + 1, axis->name, base);
    if (!is_unseen(low, Rewriter(ExprMap<Expr>{{axis, high * base + low}})(reads))) return false;
    digits.emplace(axis, high * base + low);
    batch.insert(batch.begin(), high);
    rows.insert(rows.begin(), low);
    return true;
  }
};

/// Returns the outer keys if they are better as layers, which leaves a mask and the operands a plain axis to go along.
std::vector<Expr> layers_of(const OnlineReduction& online) {
  const std::vector<Expr> outer(online.keys.begin(), online.keys.end() - 1);
  bool suits = extent_of(online.keys.back()).likely() >= kLongKey && product_of(extents_of(outer)).is_fixed() &&
               !online.scores.empty() && online.stored_weights.empty();
  for (const OnlineReduction::Total& total : online.totals) {
    suits = suits && !total.definition.sorts();
    for_each_node(total.definition.value, [&](const Expr& node) {
      const bool is_on_integers = node->type == Type::Bool && can_mask(node);
      suits = suits && !(is_on_integers && mentions_any(node, outer));
    });
  }
  return suits ? outer : std::vector<Expr>{};
}

/// A term with columns: its factor without them, the other, and the part of a guard around both that depends on the
/// row. The rest of that guard goes into both, since 0 times an infinity is not 0.
struct Factors {
  Expr computed, streamed, row_guard;
};

std::optional<Factors> factors_of(const Expr& term, const Chain& chain, const Tensors& tensors) {
  const Guarded guarded(term, ReduceOp::Sum);
  if (guarded.core->op != Op::Multiply) return std::nullopt;
  const bool is_swapped = mentions(guarded.core[0], chain.column);
  if (mentions(guarded.core[is_swapped ? 1 : 0], chain.column)) return std::nullopt;
  std::array<std::vector<Expr>, 2> by_row;
  for (const Expr& condition : guarded.conditions) {
    if ((!is_affine(condition) && !can_mask(condition)) || mentions(condition, chain.column)) return std::nullopt;
    by_row[mentions(condition, chain.row) ? 1 : 0].push_back(condition);
  }
  const Expr& streamed = guarded.core[is_swapped ? 0 : 1];
  if (!by_row[1].empty() && needs_guards(streamed, tensors)) return std::nullopt;
  return Factors{select(all_of(guarded.conditions), guarded.core[is_swapped ? 1 : 0], guarded.identity),
                 select(all_of(by_row[0]), streamed, guarded.identity), all_of(by_row[1])};
}

/// Finds the chain's mask, and returns the totals with columns. Only their first factors can be masked. A term that has
/// no two such factors is masked as a whole, and clears `has_factors`.
std::optional<Stage> mask_and_output(Chain& chain, const Tensors& tensors, bool& has_factors) {
  std::vector<Expr> streamed;
  for (std::size_t i = 0; i < chain.totals.size(); ++i) {
    Definition& total = chain.totals[i].definition;
    if (!chain.online.has_columns(total) || total.sorts()) continue;
    if (total.reducer != ReduceOp::Sum) return std::nullopt;
    const Factors factors = factors_of(total.value, chain, tensors).value_or(Factors{total.value, {}, make_bool(true)});
    chain.output_totals.push_back(i);
    total.value = factors.computed;
    streamed.push_back(factors.streamed);
    has_factors = has_factors && factors.streamed;
    chain.row_guards.push_back(factors.row_guard);
  }
  std::set<int> on_chip;
  for (const Definition& definition : chain.online.outline().definitions()) on_chip.insert(definition.tensor);
  chain.mask = extract_mask(chain.totals, chain.weights, chain.row, chain.key, on_chip);
  Stage output;
  for (std::size_t m = 0; m < streamed.size(); ++m) {
    Definition& total = chain.totals[chain.output_totals[m]].definition;
    if (streamed[m]) total.value = total.value * streamed[m];
    output.reductions.push_back(total);
  }
  return output;
}

bool differs_by_layer(const Expr& value, const Chain& chain) {
  const Expr layer = make_axis(axis_ids::kChain + 6, "layer", chain.layers);
  return mentions(at(value, chain.batch, chain.batch / chain.layers * chain.layers + layer), layer);
}

/// Makes a second product fit for any terms, such as `w(i,j) * (X(i,c) - Y(j,c))` in the gradient of a distance. Zeros
/// do not silence those, so one more computed operand tells which keys count. Returns false if the rest of a term
/// depends on the key.
bool guard_terms(Product& output, const Chain& chain) {
  const int number = kFirstPlaceholder + static_cast<int>(output.operands.size());
  const Expr counts = make_read(number, Type::Float, {chain.row});
  output.operands.push_back({.side = 0, .value = floating(Type::Float, 1), .placeholder = counts});
  for (Definition& sum : output.stage.reductions) {
    if (mentions(sum.value, chain.key) || differs_by_layer(sum.value, chain) || has_checks(sum.value)) return false;
    sum.value = select(less(floating(Type::Float, 0), counts), sum.value, identity_for(ReduceOp::Sum, sum.value->type));
  }
  return true;
}

Expr clamped(const Expr& index, std::int64_t low, std::int64_t high) {
  return simplified(Op::Min, {simplified(Op::Max, {index, make_index(low)}), make_index(high)});
}

std::optional<Chain> chain_of(const Group& group, const Context& context, bool may_have_layers) {
  std::optional<OnlineReduction> online =
      as_online_reduction(group, context.tensors, context.settings.exact_math.value_or(false), true);
  if (!online || most_points_of(online->shared) > 0x1p30 || most_points_of(online->keys) > 0x1p30) return std::nullopt;
  split_wide_columns(*online, context.tensors);
  const SortedAxes sorted(*online);
  const std::vector<Expr> inner = online->scores.empty() ? std::vector<Expr>{} : online->scores[0].reduced;
  const std::vector<Expr> layers = may_have_layers ? layers_of(*online) : std::vector<Expr>{},
                          batch = joined(sorted.batch, layers);
  const std::span<const Expr> keys = std::span(online->keys).subspan(layers.size());
  Chain chain{.online = *online, .layers = product_of(extents_of(layers)).fixed()};
  chain.batch = merge_axes(batch, axis_ids::kChain, "batch", chain.coordinates);
  chain.row = merge_axes(sorted.rows, axis_ids::kChain + 1, "row", chain.coordinates);
  chain.key = merge_axes(keys, axis_ids::kChain + 2, "key", chain.coordinates);
  chain.column = merge_axes(online->columns, axis_ids::kChain + 3, "column", chain.coordinates);
  for (const auto& [axis, value] : sorted.digits) chain.coordinates.emplace(axis, Rewriter(chain.coordinates)(value));
  // A score's reduced axes may be the variables of something else.
  ExprMap<Expr> with_k;
  const Expr k = merge_axes(inner, axis_ids::kChain + 4, "k", with_k);
  with_k.insert(chain.coordinates.begin(), chain.coordinates.end());

  Rewriter in_loops(chain.coordinates);
  for (const auto& [definition, weight] : online->totals)
    chain.totals.push_back({definition.rewritten(std::ref(in_loops)), weight});
  for (const auto& [element, running_max, rate, scale] : online->weights)
    chain.weights.push_back({in_loops(element), running_max, rate, scale ? in_loops(scale) : scale});
  bool has_factors = true;
  std::optional<Stage> output = mask_and_output(chain, context.tensors, has_factors);
  const auto cannot_sort = [&](const OnlineReduction::Total& total) {
    return total.definition.sorts() && (!chain.output_totals.empty() || !chain.ranked_by(total.definition).score);
  };
  if (!output || std::ranges::any_of(chain.totals, cannot_sort)) return std::nullopt;
  // Nothing would be stored for the tiles that a mask rules out.
  if (!online->stored_weights.empty() && (!is_true(chain.mask) || !chain.output_totals.empty())) return std::nullopt;

  const auto product = [&](const Expr& reduced, const Expr& columns, Stage stage, std::span<const Expr> k_axes,
                           std::span<const Expr> column_axes) {
    return with_operands_found({.batch = chain.batch,
                                .k = reduced,
                                .sides = {chain.row, columns},
                                .stage = std::move(stage),
                                .batch_axes = batch,
                                .k_axes = joined({}, k_axes),
                                .side_axes = {sorted.rows, joined({}, column_axes)}},
                               context.tensors);
  };
  std::optional<Product> first =
      product(k, chain.key, Stage{.reductions = online->scores}.rewritten(Rewriter(with_k)), inner, keys);
  std::optional<Product> second = product(chain.key, chain.column, std::move(*output), keys, online->columns);
  if (!first || !second || mentions(chain.mask, chain.column)) return std::nullopt;
  if (!has_factors) second->bound_reads(context.tensors);
  // The rows' operands are staged once for all layers.
  for (const Operand& operand : first->operands) {
    if (operand.side == 0 && differs_by_layer(operand.value, chain)) return chain_of(group, context, false);
  }
  const auto is_on_chip = [&](const Expr& read) {
    return std::ranges::count(chain.weights, read, &OnlineReduction::Weight::element) > 0 ||
           std::ranges::count(online->scores, read->id, &Definition::tensor) > 0;
  };
  for (const Operand& operand : second->operands) {
    if (operand.side == 1 && std::ranges::any_of(reads_in(operand.value), is_on_chip)) return std::nullopt;
  }
  for (std::size_t r = 0; r < chain.output_totals.size(); ++r) {
    const auto [left, right] = second->factors_of(r);
    const std::optional<std::size_t> weight = chain.totals[chain.output_totals[r]].weight;
    if (weight && chain.weights[*weight].rate == 0) return std::nullopt;
    second->pads_with_zeros =
        second->pads_with_zeros && second->operands[left].side == 0 && second->operands[right].side == 1;
  }
  second->pads_with_zeros = second->pads_with_zeros && has_factors;
  if (!second->pads_with_zeros && !guard_terms(*second, chain)) return std::nullopt;
  // Only what comes from 16-bit operands may be rounded twice.
  const auto is_narrow = [](const Product& form) { return size_of(form.atom.left) <= 2; };
  if (!online->stored_weights.empty() && (first->operands.empty() || !for_tensor_cores(*first, context, is_narrow)))
    return std::nullopt;
  std::tie(chain.scores, chain.output) = std::tie(*first, *second);
  return chain;
}

}  // namespace

std::vector<std::size_t> Chain::computed_operands() const {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < output.operands.size(); ++i) {
    if (output.operands[i].side == 0) positions.push_back(i);
  }
  return positions;
}

std::map<std::size_t, std::size_t> Chain::common_operands() const {
  if (extent_of(scores.k) != extent_of(column)) return {};
  Rewriter as_column(ExprMap<Expr>{{scores.k, column}});
  std::map<std::size_t, std::size_t> originals;
  for (std::size_t i = 0; i < output.operands.size(); ++i) {
    const Operand& streamed = output.operands[i];
    if (streamed.side == 0) continue;
    const auto same = std::ranges::find_if(scores.operands, [&](const Operand& operand) {
      return operand.side == 1 && operand.k_major != streamed.k_major && as_column(operand.value) == streamed.value;
    });
    if (same == scores.operands.end()) return {};
    originals.emplace(i, same - scores.operands.begin());
  }
  return originals;
}

Chain::Ranked Chain::ranked_by(const Definition& total) const {
  const Guarded guarded(total.value, total.reducer);
  return {has_checks(total.value) ? Expr() : float_behind(guarded.core, key), all_of(guarded.conditions)};
}

std::int64_t Chain::places() const {
  return extent_of(column).bound() *
         std::ranges::count_if(totals, &Definition::sorts, &OnlineReduction::Total::definition);
}

std::vector<Expr> Chain::terms() const {
  std::vector<Expr> all;
  for (const OnlineReduction::Total& total : totals) {
    if (!online.has_columns(total.definition)) all.push_back(total.definition.value);
    if (!total.definition.sorts()) continue;
    const auto [score, condition] = ranked_by(total.definition);
    all.insert(all.end(), {score, condition});
  }
  for (const std::size_t i : computed_operands()) all.push_back(output.operands[i].value);
  return all;
}

Stage Chain::finishing(const OnlineReduction& form, bool columns) const {
  Stage stage;
  for (const OnlineReduction::Total& total : form.totals) {
    if (form.has_columns(total.definition) == columns) stage.reductions.push_back(total.definition);
  }
  for (const Definition& definition : form.finishing) {
    if (form.has_columns(definition) == columns) stage.pointwise.push_back(definition);
  }
  return stage.rewritten(Rewriter(coordinates));
}

std::optional<Chain> as_chain(const Group& group, const Context& context) { return chain_of(group, context, true); }

std::int64_t ChainTiling::likely_key_tiles(const Chain& chain, std::int64_t row_tile) const {
  std::vector<Expr> affine = conjuncts_of(Rewriter(ExprMap<Expr>{{chain.batch, make_index(0)}})(chain.mask));
  std::erase_if(affine, [](const Expr& condition) { return condition->has_reads; });
  const Box box{{{chain.row, make_index(row_tile * rows()), std::min(rows(), extent_of(chain.row).bound())}}};
  const Expr count = tiles_meeting(live_ranges(all_of(affine), box, chain.key), keys()).count();
  return at_likely_values(count)->range.high * chain.layers;
}

TileMask ChainTiling::tile_mask(const Chain& chain, Tensors& tensors) const {
  const double per_key = real(extent_of(chain.scores.k).likely() + extent_of(chain.column).likely());
  return {chain.mask,
          {{chain.batch}, {chain.row, rows()}, {chain.key, keys()}},
          points_of(std::array{chain.batch, chain.row, chain.key}) * per_key,
          tensors};
}

std::vector<Expr> ChainKernel::digits_of(const Expr& unit, const Extent& row_tiles) const {
  if (!chain.mask->has_reads)
    return coordinates_of(unit, std::array<Extent, 3>{chain.batches(), row_tiles, tiling.slices});
  // The first slices have the most work, so all of them come first.
  std::vector<Expr> digits = coordinates_of(unit, std::array<Extent, 3>{tiling.slices, chain.batches(), row_tiles});
  std::ranges::rotate(digits, digits.begin() + 1);
  return digits;
}

WorkTile::WorkTile(Emitter& emitter, const ChainKernel& kernel, const Expr& own_batch, Expr row_tile, Expr own_slice)
    : batch(own_batch * kernel.chain.layers),
      first_row(row_tile * kernel.tiling.rows()),
      slice(std::move(own_slice)),
      emitter_(emitter),
      kernel_(kernel),
      row_tile_(std::move(row_tile)),
      live_(kernel.mask.live_tiles(emitter, std::array{batch, row_tile_})) {
  kernel::Builder& builder = emitter.builder();
  const bool is_uneven = kernel.chain.mask->has_reads;
  const std::int64_t slices = kernel.tiling.slices;
  const Extent key_tiles = kernel.tiling.key_tiles(kernel.chain);
  const std::int64_t all = key_tiles.bound();
  const Expr count = builder.let("live", live_.count * kernel.chain.layers, {0, all});
  // Where rows differ in their keys, slices have one length, and a row has only as many as it needs.
  const Extent length = ceil_div(key_tiles, slices);
  begin_ = is_uneven ? slice * length : count * slice / slices;
  const Expr own = is_uneven ? lower(count - begin_, length.expr()) : count * (slice + 1) / slices - begin_;
  has_keys =
      !is_uneven && count->range.low >= slices ? make_bool(true) : builder.let("has_keys", less(make_index(0), own));
  tiles = builder.let("tiles", clamped(own, 1, ceil_div(all, slices)));
  is_live = is_uneven ? std::exchange(has_keys, make_bool(true)) : make_bool(true);
}

Expr WorkTile::first_key(const Expr& n) const {
  const std::int64_t keys = kernel_.tiling.keys();
  const std::int64_t last = ceil_div(extent_of(kernel_.chain.key).bound(), keys) - 1;
  return emitter_.builder().let(
             "key_tile", select(has_keys, live_.nth((begin_ + n) / kernel_.chain.layers), make_index(0)), {0, last}) *
         keys;
}

Expr WorkTile::batch_of(const Expr& n) const { return batch + (begin_ + n) % kernel_.chain.layers; }

Expr WorkTile::is_full(const Expr& first_key, const Expr& from_row, std::int64_t rows) const {
  const Chain& chain = kernel_.chain;
  const std::int64_t keys = kernel_.tiling.keys();
  const Expr holds = kernel_.mask.is_full(emitter_, std::array{batch, row_tile_, first_key / keys},
                                          {{chain.row, from_row, rows}, {chain.key, first_key, keys}});
  return all_of(std::array{has_keys, less(first_key + (keys - 1), extent_of(chain.key)), holds});
}

WorkTile work_tile_of_block(Emitter& emitter, const ChainKernel& kernel) {
  const Extent row_tiles = kernel.tiling.row_tiles(kernel.chain);
  const std::vector<Expr> digits = kernel.digits_of(emitter.builder().block_index(), row_tiles);
  // The rows with the most keys come first: the later ones under a causal mask, and the earlier ones in its transpose.
  const auto keys_at = [&](std::int64_t tile) { return kernel.tiling.likely_key_tiles(kernel.chain, tile); };
  const bool is_reversed =
      keys_at(0) <= 2 * keys_at(row_tiles.likely() - 1) || keys_at(0) <= keys_at(row_tiles.likely() / 2);
  return {emitter, kernel, digits[0], is_reversed ? (row_tiles - 1).expr() - digits[1] : digits[1], digits[2]};
}

}  // namespace tc::map
