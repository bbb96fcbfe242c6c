#include "tc/map/sm90/transform.h"

#include <numeric>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"

namespace tc::map {
namespace {

Expr index_of(const Expr& read, const Tensors& tensors) {
  return flat_index(read->operands, tensors[read->id].geometry().strides);
}

/// The part of an index that depends on a loop is `stride` times `element`.
struct Progress {
  Expr element = make_index(0);
  std::int64_t stride = 0;
};

Progress progress_along(const Expr& index, const Expr& loop) {
  std::vector<Linear::Term> terms = Linear::of(index).terms;
  std::erase_if(terms, [&](const Linear::Term& term) { return !mentions(term.atom, loop); });
  Progress progress;
  for (const Linear::Term& term : terms) progress.stride = std::gcd(progress.stride, term.coefficient);
  for (const auto& [atom, coefficient] : terms)
    progress.element = progress.element + atom * (coefficient / progress.stride);
  return progress;
}

/// Returns no subdivision unless the loop has one.
Subdivision subdivision_of(const Expr& index, const Expr& loop) {
  constexpr std::int64_t kPeriod = Subdivision::kPeriod;
  Subdivision own{2, loop, progress_along(index, loop).element};
  const std::int64_t elements = integer_value(own.element_at(make_index(kPeriod))).value_or(0);
  if (elements <= 0 || elements >= kPeriod || kPeriod % elements != 0) return {};
  own.per_element = kPeriod / elements;
  const Expr period = make_axis(axis_ids::kElement, "period", ceil_div(extent_of(loop), kPeriod) + 1);
  const Expr within = make_axis(axis_ids::kElement + 1, "within", kPeriod);
  const bool ends_evenly = own.element == loop / own.per_element || extent_of(loop).divisor() % kPeriod == 0 ||
                           is_true(less(own.element, ceil_div(extent_of(loop), own.per_element)));
  const bool repeats = own.element_at(period * kPeriod + within) == period * elements + own.element_at(within) &&
                       Interval{0, elements - 1}.contains(own.element_at(within)->range);
  return ends_evenly && repeats ? own : Subdivision{};
}

/// Returns the staged read's values at the points.
std::vector<Expr> staged_values(Emitter& emitter, const Product& product, std::size_t number, const Pipeline& pipeline,
                                const Expr& k_tile, const FragmentRange& range, std::span<const Point> points) {
  const Operand& operand = product.operands[number];
  const Type type = operand.read->type;
  std::vector<Expr> values;
  if (size_of(type) == 2 && size_of(product.atom.left) == 2 &&
      operand.along_k.per_element * operand.along_side.per_element == 1) {
    for (std::int64_t k = range.k; k < range.k + range.length; k += product.atom.k()) {
      for (const Expr& pair : pipeline.load_fragments(number, k_tile, range.row, k)) {
        for (const Expr& half : {pair, simplified(Op::ShiftRight, {pair, cast(Type::UInt32, make_index(16))})})
          values.push_back(type == Type::UInt16 ? cast(type, half) : make_bitcast(type, cast(Type::UInt16, half)));
      }
    }
    return values;
  }
  for (const Point& point : points) {
    values.push_back(pipeline.element(number, k_tile, point.axes.at(product.sides[0]) - range.origin.sides[0],
                                      point.axes.at(product.k) - range.origin.k));
  }
  // Points that share an element share its load.
  std::vector<Expr> distinct;
  ExprSet seen;
  std::ranges::copy_if(values, std::back_inserter(distinct),
                       [&](const Expr& read) { return seen.insert(read).second; });
  return Rewriter(pair_up(distinct, emitter.memory().load(distinct)))(values);
}

}  // namespace

std::optional<TmaTile> tma_tile_for_transform(const Operand& operand, const Product& product, const Tensors& tensors) {
  Expr index = index_of(operand.read, tensors);
  std::array loops{product.sides[operand.side], product.k};
  for (int i = 0; i < 2; ++i) {
    const Subdivision& own = i == 0 ? operand.along_side : operand.along_k;
    if (own.per_element == 1) continue;
    // A tile has to start at a multiple of 16 bytes.
    if ((i == 1) == operand.k_major &&
        Subdivision::kPeriod / own.per_element * size_of(operand.read->type) % kVectorBytes != 0)
      return std::nullopt;
    loops[i] = make_axis(axis_ids::kElement + i, "element", ceil_div(extent_of(own.loop), own.per_element));
    index = index + (loops[i] - own.element) * progress_along(index, own.loop).stride;
  }
  return as_tma_tile(operand.read, loops[operand.k_major ? 1 : 0], loops[operand.k_major ? 0 : 1], tensors, index);
}

std::optional<Operand> as_transform(const Operand& operand, const Product& product, const Tensors& tensors) {
  if (operand.side != 0 || size_of(operand.value->type) > 2 || (operand.read && size_of(operand.value->type) == 2))
    return std::nullopt;
  Operand raw = operand;
  raw.transform = operand.value;
  std::vector<Expr> reads = reads_in(operand.value);
  // A table is read through what is staged.
  raw.set_value(std::ranges::max(reads, {}, [&](const Expr& read) {
    return std::pair(std::ranges::all_of(read->operands, is_affine), tensors[read->id].layout.elements());
  }));
  if (!raw.is_plain() || size_of(raw.value->type) > 4 || raw.value->type == Type::Bool) return std::nullopt;
  const Expr index = index_of(raw.read, tensors);
  raw.along_k = subdivision_of(index, product.k);
  raw.along_side = subdivision_of(index, product.sides[0]);
  for (const bool k_major : {operand.k_major, !operand.k_major}) {
    raw.k_major = k_major;
    if (tma_tile_for_transform(raw, product, tensors)) return raw;
  }
  return std::nullopt;
}

// Beyond the product's edges a K tile has zeros, which the transform's other reads must not take for the tensor's.
Expr transform_of(const Operand& operand, const Product& product) {
  const Expr own = make_read(operand.placeholder->id, operand.read->type, {product.sides[0], product.k});
  return Rewriter(ExprMap<Expr>{{operand.read, own}})(operand.transform);
}

std::vector<Point> FragmentRange::points(const Product& product, const Expr& lane) const {
  const AccumulatorTile rows{{{product.batch, origin.batch}}, {origin.sides[0] + row, origin.k}};
  return rows.points({product.sides[0], product.k}, lane, k, length, product.atom.a());
}

std::vector<Expr> transformed(Emitter& emitter, const Product& product, std::size_t operand, const Pipeline& pipeline,
                              const Expr& k_tile, const FragmentRange& range) {
  const Operand& staged = product.operands[operand];
  const std::vector<Point> points = range.points(product, emitter.builder().thread_number() % kWarpSize);
  const std::vector<Expr> raw = staged_values(emitter, product, operand, pipeline, k_tile, range, points);
  const Expr own = make_read(staged.placeholder->id, staged.read->type, {product.sides[0], product.k});
  for (std::size_t p = 0; p < points.size(); ++p) emitter.assume(Rewriter(points[p].axes)(own), raw[p]);
  const Expr transform = transform_of(staged, product);
  std::vector<Expr> values = emitter.evaluate({&transform, 1}, points)[0];
  std::vector<Expr> fragments;
  const std::int64_t run = product.atom.a().run;
  // Where K ends between two fragments, each is computed whole.
  const bool is_even = extent_of(product.k).divisor() % run == 0;
  for (std::size_t p = 0; p < points.size(); ++p) {
    const Expr counts = less(points[p].axes.at(product.k), extent_of(product.k));
    if (!is_even) values[p] = select(counts, values[p], identity_for(ReduceOp::Sum, values[p]->type));
    if ((p + 1) % run != 0) continue;
    const Expr fragment = product.atom.packed(emitter.builder(), std::span(values).subspan(p + 1 - run, run))[0];
    fragments.push_back(is_even && !is_true(counts) ? emitter.builder().pack({select(
                                                          counts, fragment, identity_for(ReduceOp::Sum, Type::UInt32))})
                                                    : fragment);
  }
  return fragments;
}

}  // namespace tc::map
