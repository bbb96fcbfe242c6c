#include "tc/map/chain/running_totals.h"

#include <cmath>
#include <map>
#include <numbers>

#include "tc/group/expressions.h"
#include "tc/group/reductions/rescale.h"
#include "tc/map/chain/stored_weights.h"
#include "tc/map/emit/accumulators.h"
#include "tc/map/emit/combining.h"

namespace tc::map {
namespace {

/// A reference that lags spares most tiles the rescaling of the accumulators.
constexpr double kLongestLag = OnlineReduction::kLag * std::numbers::ln2;
/// Up to this exponent, rounding the running maximum times its rate errs no more than rounding a score does.
constexpr double kLargestOffset = 1024;

/// Returns a value of 16 bits as a float that rounds to it.
Expr unrounded(const Expr& value) {
  if (!is_16_bit_float(value->type)) return value;
  return value->op == Op::Cast && value[0]->type == Type::Float ? value[0] : cast(Type::Float, value);
}

/// Converts a small index to a float by adding a constant to what neighbouring keys have in common. A conversion for
/// each key would compete with the exponentials for the special function unit.
Expr as_float(const Expr& index) {
  if (index->op == Op::Min || index->op == Op::Max)
    return simplified(index->op, {as_float(index[0]), as_float(index[1])});
  const std::int64_t constant = Linear::of(index).constant;
  const Expr common = index - constant;
  constexpr Interval kExact{-(1 << 24), 1 << 24};
  if (constant == 0 || !kExact.contains(index->range) || !kExact.contains(common->range) ||
      !kExact.contains({constant, constant}))
    return cast(Type::Float, index);
  return cast(Type::Float, common) + floating(Type::Float, static_cast<double>(constant));
}

Expr with_fewer_conversions(const Expr& node) {
  if (node->op != Op::Cast || node->type != Type::Float) return node;
  const Expr& from = node[0]->op == Op::Cast && is_integer(node[0]->type) && node[0]->range == node[0][0]->range &&
                             node[0]->range.bounded()
                         ? node[0][0]
                         : node[0];
  return from->type == Type::Index ? as_float(from) : node;
}

Expr magnitude(const Expr& value) { return make_call(Builtin::Fabs, {value}); }

}  // namespace

RunningTotals::RunningTotals(Emitter& emitter, const ChainKernel& kernel, std::vector<Point> rows, int lane_bits)
    : emitter_(emitter),
      builder_(emitter.builder()),
      kernel_(kernel),
      chain_(kernel.chain),
      rows_(std::move(rows)),
      lane_bits_(lane_bits),
      is_exact_(kernel.context.settings.exact_math.value_or(false)),
      states_(chain_.totals.size()),
      corrections_(chain_.weights.size()) {
  for (const OnlineReduction::Weight& weight : chain_.weights) states_[weight.running_max].is_running_max = true;
  for (const std::size_t total : chain_.output_totals) {
    if (const auto weight = chain_.totals[total].weight)
      states_[chain_.weights[*weight].running_max].is_row_wide = true;
  }
  for (const OnlineReduction::StoredWeight& stored : chain_.online.stored_weights)
    states_[chain_.weights[stored.weight].running_max].is_row_wide = true;
  kernel.stored_weights.prepare(emitter);
  for (std::size_t t = 0; t < states_.size(); ++t) {
    State& state = states_[t];
    const Definition& total = chain_.totals[t].definition;
    if (total.sorts()) lists_.emplace_back(emitter, chain_, total, rows_.size(), lane_bits);
    const auto ties = [&](const OnlineReduction::Weight& weight) {
      return weight.running_max == t && weight.rate == 0;
    };
    // The largest weight that is stored should be 1, which is exact.
    state.lags = state.is_row_wide && !is_exact_ && chain_.online.stored_weights.empty() &&
                 std::ranges::none_of(chain_.weights, ties);
    for (std::size_t r = 0; r < rows_.size() && !chain_.online.has_columns(total); ++r) {
      const Expr identity = identity_for(total.reducer, total.value->type);
      state.running.push_back(builder_.assignable(state.is_running_max ? "running_max" : "running", identity));
      state.reference.push_back(state.lags ? builder_.assignable("reference", identity) : state.running.back());
    }
  }
  emitter_.prefetch(joined(chain_.terms(), {&chain_.mask, 1}), rows_, chain_.key);
  for (const OnlineReduction::Weight& weight : chain_.weights) {
    if (!weight.scale) continue;
    for (Expr& scale : scales_[weight.scale] = emitter_.evaluate({&weight.scale, 1}, rows_)[0])
      scale = builder_.let("scale", scale);
  }
}

void RunningTotals::prefetch(const KeyTile& tile) { emitter_.prefetch(chain_.terms(), tile.points); }

void RunningTotals::evaluate(std::span<const TileTerm> tile_terms, const KeyTile& tile) {
  std::vector<Point> points = tile.points;
  std::vector<Expr> terms;
  for (const TileTerm& own : tile_terms) terms.push_back(own.term);
  // What the mask reads is otherwise loaded only for the tiles that are not full.
  if (std::ranges::any_of(terms, has_checks)) {
    const std::vector<Point> counted = tile.counted(emitter_, chain_);
    for (std::size_t p = 0; p < points.size(); ++p) points[p].valid = both(points[p].valid, counted[p].valid);
  }
  std::vector<std::vector<Expr>> values = emitter_.evaluate(terms, points);
  Rewriter cheaper({}, with_fewer_conversions);
  for (std::vector<Expr>& own : values) own = cheaper(own);
  std::vector<const TileTerm*> masked;
  for (std::size_t c = 0; c < tile_terms.size(); ++c) {
    // A weight is 0 by itself where the term of its running maximum has been masked.
    const auto weight = std::ranges::find(chain_.weights, without_casts(terms[c]), &OnlineReduction::Weight::element);
    const bool needs_mask = !is_true(tile.is_full) && (weight == chain_.weights.end() || weight->rate == 0);
    if (needs_mask) masked.push_back(&tile_terms[c]);
    std::map<std::size_t, Expr> of_row;
    for (std::size_t p = 0; p < points.size(); ++p) {
      Expr& term = of_row[tile_terms[c].is_once_a_row ? tile.rows[p] : p];
      if (!term) term = needs_mask ? builder_.assignable("term", values[c][p]) : builder_.let("term", values[c][p]);
      tile_terms[c].values->push_back(term);
    }
  }
  builder_.when(masked.empty() ? make_bool(false) : negation(tile.is_full), [&] {
    const std::vector<Point> counted = tile.counted(emitter_, chain_);
    for (const TileTerm* own : masked) {
      ExprMap<Expr> counts;
      for (std::size_t p = 0; p < points.size(); ++p) {
        Expr& any = counts[(*own->values)[p]];
        any = any ? either(any, counted[p].valid) : counted[p].valid;
      }
      for (const Expr& term : *own->values) {
        if (const auto any = counts.extract(term)) builder_.assign(term, select(any.mapped(), term, own->identity));
      }
    }
  });
}

/// Reduces the values of each row. Two sequences of operations go side by side, which halves the wait for each result.
std::vector<Expr> RunningTotals::folded(std::size_t total, std::span<const Expr> values, const KeyTile& tile) const {
  const ReduceOp reducer = chain_.totals[total].definition.reducer;
  std::vector<std::array<Expr, 2>> halves(rows_.size());
  ExprSet seen;
  for (std::size_t p = 0; p < values.size(); ++p) {
    if (reducer >= ReduceOp::Min && values[p]->op == Op::Variable && !seen.insert(values[p]).second) continue;
    auto& [next, other] = halves[tile.rows[p]];
    next = next ? combine(reducer, next, values[p]) : values[p];
    std::swap(next, other);
  }
  std::vector<Expr> results;
  results.reserve(halves.size());
  for (const auto& [first, second] : halves) results.push_back(first ? combine(reducer, first, second) : second);
  return results;
}

Expr RunningTotals::across_lanes(ReduceOp reducer, const Expr& value) {
  Partials partials{reducer_for(reducer, value->type), {{builder_.let("own", value)}}};
  combine_lanes(builder_, partials, lane_bits_);
  return partials.results()[0];
}

Expr RunningTotals::correction(const OnlineReduction::Weight& weight, std::size_t row, const Expr& from,
                               const Expr& to) {
  return builder_.let("correction", weight_of(from, finite_running_max(to, weight.rate), weight.rate,
                                              scale_of(weight, row), is_exact_));
}

Expr RunningTotals::corrected(std::size_t total, std::size_t row, const Expr& value) const {
  const auto& [definition, weight] = chain_.totals[total];
  return weight ? rescaled(value, definition.reducer, corrections_[*weight][row]) : value;
}

void RunningTotals::raise_running_max(std::size_t total, std::span<const Expr> tile_maxima) {
  State& state = states_[total];
  const ReduceOp reducer = chain_.totals[total].definition.reducer;
  std::vector<Expr> before;
  Expr is_behind = make_bool(!state.lags);
  for (std::size_t r = 0; r < rows_.size(); ++r) {
    before.push_back(builder_.let("before", state.reference[r]));
    builder_.assign(
        state.running[r],
        combine(reducer, state.running[r], state.is_row_wide ? across_lanes(reducer, tile_maxima[r]) : tile_maxima[r]));
    for (const OnlineReduction::Weight& weight : chain_.weights) {
      if (!state.lags || weight.running_max != total) continue;
      const Expr lag = magnitude(state.running[r] - before[r]);
      is_behind = either(is_behind, less(floating(lag->type, kLongestLag / std::abs(weight.rate)),
                                         weight.scale ? lag * scale_of(weight, r) : lag));
    }
  }
  const Expr catches_up = builder_.vote(is_behind);
  if (state.is_row_wide) is_stale_ = either(is_stale_, catches_up);
  for (std::size_t r = 0; r < rows_.size(); ++r)
    builder_.assign(state.reference[r], select(catches_up, state.running[r], before[r]));
  for (std::size_t w = 0; w < chain_.weights.size(); ++w) {
    if (chain_.weights[w].running_max != total) continue;
    corrections_[w].clear();
    for (std::size_t r = 0; r < rows_.size(); ++r)
      corrections_[w].push_back(correction(chain_.weights[w], r, before[r], state.reference[r]));
  }
}

void RunningTotals::supply(const Expr& element, const std::string& name, std::span<const Expr> values,
                           const KeyTile& tile) {
  // If there is only one row, the points beyond it name its elements too.
  ExprSet seen;
  for (std::size_t p = 0; p < values.size(); ++p) {
    const Expr read = Rewriter(tile.points[p].axes)(element);
    if (seen.insert(read).second) emitter_.assume(read, builder_.let(name, cast(element->type, values[p])));
  }
}

void RunningTotals::supply_weights(std::size_t running_max, std::vector<Expr> values, const KeyTile& tile) {
  const State& state = states_[running_max];
  std::vector<OnlineReduction::Weight> weights = chain_.weights;
  std::erase_if(weights, [&](const OnlineReduction::Weight& weight) { return weight.running_max != running_max; });
  std::vector<Expr> bases;
  const auto power =
      std::ranges::find_if(weights, [](const OnlineReduction::Weight& weight) { return weight.rate != 0; });
  for (const Expr& reference : state.reference) {
    bases.push_back(power != weights.end() ? builder_.assignable("base", finite_running_max(reference, power->rate))
                                           : reference);
  }
  // Beside tensor cores every instruction counts, so the subtraction joins the multiplication by the rate.
  const bool fuses = !is_exact_ && kernel_.tiling.scores.operation != TileOperation::Registers && weights.size() == 1 &&
                     weights[0].rate != 0 && values[0]->type == Type::Float;
  const double rate = weights[0].rate * std::numbers::log2e;
  std::vector<Expr> scales(bases.size(), floating(Type::Float, rate));
  const int headroom = chain_.online.headroom;
  if (fuses) {
    Expr is_huge = make_bool(false);
    for (std::size_t r = 0; r < bases.size(); ++r) {
      const Expr own = scale_of(weights[0], r);
      if (own) scales[r] = builder_.let("rate", own * scales[r]);
      is_huge = either(is_huge, less(floating(Type::Float, kLargestOffset / std::abs(rate)),
                                     magnitude(own ? bases[r] * own : bases[r])));
    }
    for (Expr& value : values) value = builder_.assignable("score", value);
    builder_.when(builder_.vote(is_huge), [&] {
      for (std::size_t p = 0; p < values.size(); ++p) builder_.assign(values[p], values[p] - bases[tile.rows[p]]);
      for (const Expr& base : bases) builder_.assign(base, floating(Type::Float, 0));
    });
    const Expr start = floating(Type::Float, -headroom);
    for (std::size_t r = 0; r < bases.size(); ++r)
      bases[r] = builder_.let("offset", fma(bases[r], simplified(Op::Negate, {scales[r]}), start));
  }
  for (const OnlineReduction::Weight& weight : weights) {
    std::vector<Expr> own;
    for (std::size_t p = 0; p < values.size(); ++p) {
      const Expr& base = (weight.rate == 0 ? state.running : bases)[tile.rows[p]];
      own.push_back(
          fuses ? make_call(Builtin::FastExp2, {fma(values[p], scales[tile.rows[p]], base)})
                : with_headroom(weight_of(values[p], base, weight.rate, scale_of(weight, tile.rows[p]), is_exact_),
                                headroom));
    }
    supply(weight.element, "weight", own, tile);
  }
}

std::vector<std::vector<Expr>> RunningTotals::add(const KeyTile& tile, std::span<const std::vector<Expr>> scores) {
  for (std::size_t s = 0; s < scores.size(); ++s)
    supply(chain_.scores.stage.reductions[s].element(), "score", scores[s], tile);
  for (RunningList& list : lists_) list.add(tile);
  const std::vector<std::size_t> computed = chain_.computed_operands();
  std::vector<std::vector<Expr>> values(states_.size()), operands(computed.size());
  std::vector<TileTerm> running_maxima, others;
  for (std::size_t t = 0; t < states_.size(); ++t) {
    const Definition& total = chain_.totals[t].definition;
    if (states_[t].running.empty()) continue;
    (states_[t].is_running_max ? running_maxima : others)
        .push_back({total.value, identity_for(total.reducer, total.value->type), &values[t],
                    !states_[t].is_running_max && total.value->op == Op::Constant && total.reducer >= ReduceOp::Min});
  }
  for (std::size_t i = 0; i < computed.size(); ++i) {
    const Expr term = unrounded(chain_.output.operands[computed[i]].value);
    others.push_back({term, identity_for(ReduceOp::Sum, term->type), &operands[i]});
  }
  is_stale_ = make_bool(false);
  evaluate(running_maxima, tile);
  for (std::size_t t = 0; t < states_.size(); ++t) {
    if (!states_[t].is_running_max) continue;
    raise_running_max(t, folded(t, values[t], tile));
    supply_weights(t, values[t], tile);
  }
  std::vector<std::vector<Expr>> references;
  for (const OnlineReduction::StoredWeight& stored : chain_.online.stored_weights)
    references.push_back(states_[chain_.weights[stored.weight].running_max].reference);
  kernel_.stored_weights.store(emitter_, chain_, tile, owned_rows(), references);
  evaluate(others, tile);
  for (std::size_t t = 0; t < states_.size(); ++t) {
    if (states_[t].is_running_max || states_[t].running.empty()) continue;
    const std::vector<Expr> own = folded(t, values[t], tile);
    for (std::size_t r = 0; r < rows_.size(); ++r) {
      const Expr& running = states_[t].running[r];
      const Expr next = combine(chain_.totals[t].definition.reducer, corrected(t, r, running), own[r]);
      // Beside the special functions this is free, which it would not be after the wait for a product.
      const bool anchors = next->type == Type::Float && kernel_.tiling.scores.operation == TileOperation::Wgmma;
      builder_.assign(running, anchors ? builder_.anchored("next", next) : next);
    }
  }
  return operands;
}

void RunningTotals::rescale(std::span<const std::vector<Expr>> accumulators, std::span<const std::size_t> rows) {
  builder_.when(is_stale_, [&] {
    for (std::size_t m = 0; m < accumulators.size(); ++m) {
      for (std::size_t i = 0; i < rows.size(); ++i)
        builder_.assign(accumulators[m][i], corrected(chain_.output_totals[m], rows[i], accumulators[m][i]));
    }
  });
}

void RunningTotals::supply_alone(const KeyTile& tile) {
  ExprMap<Expr> operands;
  for (const Operand& operand : chain_.scores.operands)
    operands.emplace(operand.placeholder,
                     cast(operand.placeholder->type, cast(arithmetic_type(operand.value->type), operand.value)));
  const std::vector<Definition> scores = chain_.scores.stage.rewritten(Rewriter(std::move(operands))).reductions;
  Accumulators sums(emitter_, scores, tile.points, 1);
  builder_.loop("k", scores.empty() ? 0 : extent_of(chain_.scores.k), [&](const Expr& k) {
    sums.add(std::array{Point{{{chain_.scores.k, k}}, make_bool(true)}});
  });
  const std::vector<std::vector<Expr>> totals = sums.finish();
  for (std::size_t s = 0; s < scores.size(); ++s) supply(scores[s].element(), "score", totals[s], tile);
  for (const OnlineReduction::Weight& weight : chain_.weights) {
    if (weight.rate == 0) continue;
    const Definition& maximum = chain_.totals[weight.running_max].definition;
    const Expr term = select(chain_.mask, maximum.value, identity_for(maximum.reducer, maximum.value->type));
    std::vector<Expr> values = emitter_.evaluate({&term, 1}, tile.points)[0];
    for (std::size_t r = 0; r < values.size(); ++r) {
      const Expr base = finite_running_max(states_[weight.running_max].reference[r], weight.rate);
      values[r] = with_headroom(weight_of(values[r], base, weight.rate, scale_of(weight, r), is_exact_),
                                chain_.online.headroom);
    }
    supply(weight.element, "weight", values, tile);
  }
}

void RunningTotals::redo_if_spoilt(const WorkTile& work, std::span<const std::vector<Expr>> accumulators,
                                   std::span<const Point> points) {
  Expr is_spoilt = make_bool(false);
  std::vector<Expr> sums, terms;
  for (std::size_t m = 0; m < accumulators.size(); ++m) {
    if (is_true(chain_.row_guards[m])) continue;
    const Expr& term = chain_.totals[chain_.output_totals[m]].definition.value;
    terms.push_back(select(both(chain_.mask, chain_.row_guards[m]), term, identity_for(ReduceOp::Sum, term->type)));
    sums = joined(std::move(sums), accumulators[m]);
  }
  for (const Expr& sum : sums) is_spoilt = either(is_spoilt, negation(equal(sum, sum)));
  builder_.when(is_spoilt, [&] {
    for (const Expr& sum : sums) builder_.assign(sum, identity_for(ReduceOp::Sum, sum->type));
    builder_.loop("n", make_index(0), select(work.has_keys, work.tiles, make_index(0)), 1, [&](const Expr& n) {
      const Expr first = work.first_key(n);
      builder_.loop(
          "key", first, lower(first + kernel_.tiling.keys(), extent_of(chain_.key).expr()), 1, [&](const Expr& key) {
            const std::array at_key{Point{{{chain_.batch, work.batch_of(n)}, {chain_.key, key}}, make_bool(true)}};
            supply_alone({all_pairs(rows_, at_key)});
            const std::vector<std::vector<Expr>> values = emitter_.evaluate(terms, all_pairs(points, at_key));
            for (std::size_t i = 0; i < sums.size(); ++i)
              builder_.assign(sums[i], sums[i] + values[i / points.size()][i % points.size()]);
          });
    });
  });
}

std::vector<Point> RunningTotals::owned_rows() const {
  std::vector<Point> owned = rows_;
  for (int bit = 1; bit < kWarpSize; bit *= 2) {
    for (Point& point : owned)
      point.valid = both(point.valid, less(builder_.thread_number() / bit % 2, (lane_bits_ & bit) != 0 ? 1 : 2));
  }
  return owned;
}

void RunningTotals::finish() {
  std::vector<std::vector<Expr>> results(states_.size());
  for (std::size_t t = 0; t < states_.size(); ++t) {
    const State& state = states_[t];
    const Definition& total = chain_.totals[t].definition;
    for (std::size_t r = 0; r < state.running.size(); ++r) {
      const Expr own = corrected(t, r, state.running[r]);
      results[t].push_back(state.is_row_wide ? builder_.let("row_total", own) : across_lanes(total.reducer, own));
    }
    if (!state.running.empty()) emitter_.remember(total, rows_, results[t]);
    for (std::size_t w = 0; w < chain_.weights.size(); ++w) {
      if (chain_.weights[w].running_max != t) continue;
      corrections_[w].clear();
      for (std::size_t r = 0; r < rows_.size(); ++r)
        corrections_[w].push_back(correction(chain_.weights[w], r, state.reference[r], results[t][r]));
    }
  }
  for (RunningList& list : lists_) list.finish(rows_);
  const std::vector<Point> owned = owned_rows();
  emitter_.check(Rewriter(chain_.coordinates)(kernel_.online.checks), owned);
  emitter_.finish(chain_.finishing(kernel_.online, false), owned);
  if (!chain_.output_totals.empty() || chain_.online.columns.empty()) return;
  std::vector<Point> columns;
  for (std::int64_t c = 0; c < extent_of(chain_.column).bound(); ++c)
    columns.push_back({{{chain_.column, make_index(c)}}, less(make_index(c), extent_of(chain_.column))});
  emitter_.finish(chain_.finishing(kernel_.online, true), all_pairs(owned, columns));
}

std::vector<std::vector<Expr>> RunningTotals::results(std::span<const std::vector<Expr>> accumulators,
                                                      std::span<const std::size_t> rows) const {
  std::vector<std::vector<Expr>> all(accumulators.size());
  for (std::size_t m = 0; m < all.size(); ++m) {
    for (std::size_t i = 0; i < rows.size(); ++i)
      all[m].push_back(corrected(chain_.output_totals[m], rows[i], accumulators[m][i]));
  }
  return all;
}

}  // namespace tc::map
