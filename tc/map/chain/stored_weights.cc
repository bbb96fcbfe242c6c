#include "tc/map/chain/stored_weights.h"

#include <cmath>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/common/replacement.h"

namespace tc::map {

StoredWeights::StoredWeights(const Chain& chain, std::int64_t keys_in_tile, Tensors& tensors)
    : keys_in_tile_(keys_in_tile),
      tile_(make_axis(axis_ids::kChain + 7, "tile", ceil_div(extent_of(chain.key), keys_in_tile))) {
  const OnlineReduction& online = chain.online;
  Expr key = make_index(0);
  for (const Expr& axis : online.keys) key = key * extent_of(axis) + axis;
  Rewriter in_loops(chain.coordinates);
  for (const auto& [weight, number, factor, value, power] : online.stored_weights) {
    const Definition& maximum = online.totals[online.weights[number].running_max].definition;
    const Definition kept = define(tensors, "running_max", joined(online.shared, {&tile_, 1}), maximum.element());
    weights_.push_back(weight.rewritten(std::ref(in_loops)));
    maxima_.push_back(kept.rewritten(std::ref(in_loops)));

    Tensor view = tensors[weight.tensor];
    std::tie(view.role, view.alias_of) = std::tuple(Role::Temporary, weight.tensor);
    const Expr stored =
        cast(factor->type, make_read(tensors.add(std::move(view)), weight.value->type, weight.subscripts));
    const auto factor_at = [&](const Expr& reference) { return at(factor, maximum.element(), reference); };
    // A weight of 0 gives what the least of all scores would, even beside an infinite one.
    const Expr rescaled =
        select(equal(stored, floating(stored->type, 0)), factor_at(identity_for(maximum.reducer, maximum.value->type)),
               stored * floating(stored->type, std::exp2(online.headroom)) *
                   factor_at(at(kept.element(), tile_, key / keys_in_tile)));
    Definition result = weight;
    result.value = Rewriter(ExprMap<Expr>{{power, cast(power->type, rescaled)}})(value);
    rescaling_.push_back(group_of(result));
  }
}

void StoredWeights::prepare(Emitter& emitter) const {
  for (const std::vector<Definition>* all : {&weights_, &maxima_}) {
    for (const Definition& definition : *all) emitter.memory().will_write(definition.tensor);
  }
}

std::set<int> StoredWeights::tensors() const {
  std::set<int> all;
  for (const Definition& weight : weights_) all.insert(weight.tensor);
  return all;
}

void StoredWeights::store(Emitter& emitter, const Chain& chain, const KeyTile& tile, std::vector<Point> rows,
                          std::span<const std::vector<Expr>> running_maxima) const {
  emitter.builder().when(weights_.empty() ? make_bool(false) : tile.counts, [&] {
    for (Point& row : rows) row.axes.emplace(tile_, tile.points[0].axes.at(chain.key) / keys_in_tile_);
    for (std::size_t n = 0; n < maxima_.size(); ++n) {
      emitter.remember(maxima_[n], rows, running_maxima[n]);
      emitter.write(maxima_[n], rows, emitter.memory().global(maxima_[n].tensor));
    }
    if (tile.write_weights) return tile.write_weights();
    emitter.compute(weights_, tile.points);
    for (const Definition& weight : weights_)
      emitter.write(weight, tile.points, emitter.memory().global(weight.tensor));
  });
}

}  // namespace tc::map
