#include "tc/group/reductions/split_k.h"

#include <utility>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/reductions/rescale.h"
#include "tc/program/simplify.h"

namespace tc {
namespace {

/// Returns the length of a slice: near `extent / slices`, and if possible a divisor that keeps vectors aligned.
Extent slice_length(const Extent& whole, std::int64_t slices) {
  if (slices == 1) return whole;
  const std::int64_t extent = whole.likely(), wanted = ceil_div(extent, slices);
  const std::int64_t granule = wanted >= 256 ? 32 : wanted >= 32 ? 8 : 1;
  const std::int64_t rounded = round_up(wanted, granule);
  // A slice keeps its length at all sizes, so that its subscripts are affine. Their number varies.
  if (!whole.is_fixed()) return rounded;
  for (std::int64_t length = rounded, tries = 0; length * 5 >= wanted * 4 && tries < 4096; length -= granule, ++tries) {
    if (extent % length == 0) return length;
  }
  return std::min(rounded, extent);
}

/// Expresses the reduced axes, as `point`, by the axes that count `slices` and the `rest` that each slice reduces.
struct Cut {
  std::vector<Expr> slices, rest, point;
  Expr in_range = make_bool(true);

  Cut(const std::vector<Expr>& reduced, std::int64_t count, int& next_axis) {
    const auto add_axis = [&](std::vector<Expr>& axes, const std::string& name, const Extent& extent) {
      if (extent == 1) return make_index(0);
      return axes.emplace_back(make_axis(next_axis++, name, extent));
    };
    for (const Expr& axis : reduced) {
      const Extent extent = extent_of(axis), length = slice_length(extent, count);
      const Expr slice = add_axis(slices, axis->name + "_slice", length == extent ? 1 : ceil_div(extent, length));
      point.push_back(slice * length + add_axis(rest, axis->name, length));
      in_range = both(in_range, less(point.back(), extent));
      count = length == 1 ? ceil_div(count, extent.likely()) : 1;
    }
  }
};

/// Slices each of the totals, which have the shared `axes` or, if those are not given, their own. When a total with a
/// weight is combined, its slices are rescaled from their own running maximum to the overall one.
std::vector<SlicedReduction> slice_totals(const OnlineReduction& online, const std::vector<Expr>& slices,
                                          const std::vector<Expr>* axes, Tensors& tensors) {
  std::vector<SlicedReduction> sliced;
  for (const auto& [whole, weight] : online.totals) {
    Definition& total =
        sliced.emplace_back(slice_reduction(whole, slices, axes != nullptr ? *axes : whole.axes, tensors)).total;
    if (!weight) continue;
    const OnlineReduction::Weight& by = online.weights[*weight];
    const Expr overall = finite_running_max(sliced[by.running_max].total.element(), by.rate);
    total.value = rescaled(total.value, whole.reducer,
                           weight_of(sliced[by.running_max].partial.element(), overall, by.rate, by.scale));
  }
  return sliced;
}

class Splitter {
 public:
  Splitter(const Group& group, std::int64_t slices, Tensors& tensors)
      : group_(group), slices_(slices), tensors_(tensors) {
    for (const Definition& definition : group.definitions()) {
      for (const Expr& axis : joined(definition.axes, definition.reduced))
        next_axis_ = std::max(next_axis_, axis->id + 1);
    }
  }

  std::vector<Piece> run() && {
    for (const Stage& stage : group_.stages) {
      if (!stage.free.empty()) {
        finish_pass();
        lists_.push_back({stage.pointwise, false});
        continue;
      }
      for (const Definition& reduction : stage.reductions) add_reduction(reduction);
      pass_.insert(pass_.end(), stage.pointwise.begin(), stage.pointwise.end());
    }
    finish_pass();
    return to_pieces();
  }

 private:
  struct List {
    std::vector<Definition> definitions;
    bool partial = false;
  };

  /// Returns the definitions as totals over one set of keys and what finishes them, if one pass can compute them.
  std::optional<OnlineReduction> in_one_pass(const std::vector<Definition>& definitions, Tensors& tensors) const {
    OnlineReduction plain{.shared = group_.shared};
    bool is_dependent = false;
    for (const Definition& definition : definitions) {
      if (definition.is_reduction()) {
        if (plain.keys.empty()) plain.keys = definition.reduced;
        if (extents_of(plain.keys) != extents_of(definition.reduced)) return std::nullopt;
        for (const Expr& read : definition.reads()) is_dependent = is_dependent || plain.stored.contains(read->id);
        Rewriter rename(pair_up(definition.reduced, plain.keys));
        plain.totals.push_back({definition.rewritten(std::ref(rename))});
      } else {
        plain.finishing.push_back(definition);
      }
      plain.stored.insert(definition.tensor);
    }
    return is_dependent ? as_online_reduction(make_group(definitions, plain.stored), tensors, true) : plain;
  }

  void add_reduction(const Definition& reduction) {
    std::vector<Definition> longer = pass_;
    longer.push_back(reduction);
    Tensors trial = tensors_;
    if (std::ranges::none_of(pass_, &Definition::is_reduction) || !in_one_pass(longer, trial)) finish_pass();
    pass_.push_back(reduction);
  }

  void finish_pass() {
    if (pass_.empty()) return;
    const OnlineReduction online = in_one_pass(std::exchange(pass_, {}), tensors_).value();
    const Cut cut(online.keys, slices_, next_axis_);
    const std::vector<SlicedReduction> sliced = slice_totals(online, cut.slices, &group_.shared, tensors_);
    ExprMap<Expr> weights;
    for (const auto& [element, running_max, rate, scale] : online.weights) {
      const Definition& maximum = sliced[running_max].partial;
      const Expr weight = weight_of(maximum.value, finite_running_max(maximum.element(), rate), rate, scale);
      weights.emplace(element, with_headroom(weight, online.headroom));
    }
    Rewriter weigh(std::move(weights)), in_slice(pair_up(online.keys, cut.point));
    List partial{.partial = true}, combining;
    for (auto [slice, total] : sliced) {
      slice.value = select(cut.in_range, in_slice(weigh(slice.value)), identity_for(slice.reducer, slice.value->type));
      slice.reduced = cut.rest;
      if (!slice.is_reduction()) slice.reducer = ReduceOp::None;
      partial.definitions.push_back(std::move(slice));
      combining.definitions.push_back(std::move(total));
    }
    std::ranges::copy(online.finishing, std::back_inserter(combining.definitions));
    if (!sliced.empty()) lists_.push_back(std::move(partial));
    lists_.push_back(std::move(combining));
  }

  std::vector<Piece> to_pieces() const {
    std::vector<Piece> pieces;
    std::set<int> needed = group_.stored;
    for (auto list = lists_.rbegin(); list != lists_.rend(); ++list) {
      std::set<int> stored;
      for (const Definition& definition : list->definitions) {
        if (needed.contains(definition.tensor)) stored.insert(definition.tensor);
      }
      for (const Definition& definition : list->definitions) {
        for (const Expr& read : definition.reads()) needed.insert(read->id);
      }
      pieces.push_back({make_group(list->definitions, std::move(stored)), list->partial});
    }
    std::ranges::reverse(pieces);
    return pieces;
  }

  const Group& group_;
  std::int64_t slices_;
  Tensors& tensors_;
  int next_axis_ = 0;
  std::vector<List> lists_;
  /// The definitions of the present pass over the data, with the pointwise ones that run once a row.
  std::vector<Definition> pass_;
};

}  // namespace

SlicedReduction slice_reduction(const Definition& whole, const std::vector<Expr>& slices, std::span<const Expr> axes,
                                Tensors& tensors) {
  Definition partial = whole, total = whole;
  partial.axes = partial.subscripts = joined(slices, axes);
  partial.tensor = add_temporary(tensors, tensors[whole.tensor].name, whole.value->type, extents_of(partial.axes));
  total.reduced = slices;
  if (!total.is_reduction()) total.reducer = ReduceOp::None;
  total.value = partial.element();
  if (whole.sorts()) {
    const Expr entry = total.reduced.emplace_back(make_axis(axis_ids::kSlice + 1, "entry", extent_of(whole.place())));
    total.value = Rewriter(ExprMap<Expr>{{whole.place(), entry}})(total.value);
  }
  return {std::move(partial), std::move(total)};
}

bool can_split(const Group& group) {
  const auto reduces = [](const Stage& stage) { return !stage.reductions.empty(); };
  return !group.has_loops() && std::ranges::any_of(group.stages, reduces) &&
         std::ranges::none_of(group.stages, [&](const Stage& stage) { return reduces(stage) && !stage.free.empty(); });
}

std::vector<Piece> split_reductions(const Group& group, std::int64_t slices, Tensors& tensors) {
  return Splitter(group, slices, tensors).run();
}

Group split_online_reduction(OnlineReduction& online, const Expr& slice, Tensors& tensors) {
  std::vector<Definition> stores, combining;
  for (const auto& [partial, total] : slice_totals(online, {slice}, nullptr, tensors)) {
    // The pass has reduced the slice's keys already, so what is left is to store the result.
    stores.push_back(
        {.tensor = partial.tensor, .axes = total.axes, .subscripts = partial.subscripts, .value = total.element()});
    combining.push_back(total);
  }
  combining.insert(combining.end(), online.finishing.begin(), online.finishing.end());
  Group completion = make_group(combining, std::exchange(online.stored, {}));
  for (const Definition& definition : stores) online.stored.insert(definition.tensor);
  online.finishing = std::move(stores);
  return completion;
}

}  // namespace tc
