#include "tc/map/chain/key_values.h"

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/common/replacement.h"
#include "tc/map/sm90/operand_packing.h"

namespace tc::map {
namespace {

/// A swizzled tile has a multiple of so many lines.
constexpr std::int64_t kMostValues = 8;
/// A product's own placeholders come before these.
constexpr int kFirstValue = kFirstPlaceholder + 64;

/// Returns the largest floats in the terms that are read or computed for each key, and depend on no row.
std::vector<Expr> values_in(const Chain& chain) {
  std::set<int> on_chip;
  for (const Definition& definition : chain.online.outline().definitions()) on_chip.insert(definition.tensor);
  const auto is_value = [&](const Expr& node) {
    const std::vector<Expr> reads = reads_in(node);
    return node->type == Type::Float && !reads.empty() && mentions(node, chain.key) && !mentions(node, chain.row) &&
           !has_checks(node) &&
           std::ranges::none_of(reads, [&](const Expr& read) { return on_chip.contains(read->id); });
  };
  std::vector<Expr> values;
  ExprSet seen;
  for (std::vector<Expr> open = chain.terms(); !open.empty();) {
    const Expr node = open.back();
    open.pop_back();
    if (!node->has_reads || !seen.insert(node).second) continue;
    if (is_value(node)) {
      values.push_back(node);
    } else {
      open = joined(std::move(open), node->operands);
    }
  }
  return values;
}

}  // namespace

PipelineShape KeyValues::shape(const PipelineShape& keys) { return {keys.tile, kMostValues, keys.depth, keys.readers}; }

void KeyValues::supply(Emitter& emitter, const Pipeline& pipeline, const Expr& count, const Expr& first_key,
                       const KeyTile& tile) const {
  ExprSet seen;
  std::vector<Expr> wanted, reads;
  for (const Point& point : tile.points) {
    const Expr& key = point.axes.at(product.sides[1]);
    if (!seen.insert(key).second) continue;
    for (std::int64_t v = 0; v < std::ssize(placeholders); ++v) {
      wanted.push_back(Rewriter(point.axes)(placeholders[v]));
      reads.push_back(pipeline.element(0, count, key - first_key, make_index(v)));
    }
  }
  const std::vector<Expr> values = emitter.memory().load(reads);
  for (std::size_t i = 0; i < values.size(); ++i) emitter.assume(wanted[i], values[i]);
}

std::optional<KeyValues> stage_key_values(Chain& chain, Tensors& tensors) {
  if (chain.output_totals.empty() || !chain.weights.empty()) return std::nullopt;
  const std::vector<Expr> values = values_in(chain);
  if (values.size() < 2 || values.size() > kMostValues) return std::nullopt;
  const Expr number = make_axis(axis_ids::kChain + 5, "value", std::ssize(values));
  Expr packed = values[0];
  for (std::int64_t v = 1; v < std::ssize(values); ++v) packed = select(less(number, v), packed, values[v]);
  const Definition copy = aligned_copy(packed, axes_in(packed, {chain.batch, number, chain.key}), 1, tensors);
  // No tensor core reads it, so it counts as transformed.
  Operand operand{.side = 1, .transform = copy.element()};
  operand.set_value(copy.element());
  KeyValues staged{{.batch = chain.batch, .k = number, .sides = {chain.row, chain.key}, .operands = {operand}},
                   group_of(copy)};
  if (!route_of(operand, staged.product, tensors).tma_tile) return std::nullopt;

  for (int v = 0; v < std::ssize(values); ++v)
    staged.placeholders.push_back(make_read(kFirstValue + v, Type::Float, {chain.key}));
  Rewriter from_stages(pair_up(values, staged.placeholders));
  for (const std::size_t i : chain.computed_operands())
    chain.output.operands[i].value = from_stages(chain.output.operands[i].value);
  for (auto& [total, weight] : chain.totals) {
    if (!chain.online.has_columns(total)) total.value = from_stages(total.value);
  }
  return staged;
}

}  // namespace tc::map
