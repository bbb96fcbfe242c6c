#include "tc/map/affine/staging.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

constexpr std::int64_t kMostUnrolledCopies = 16;
/// Up to this many zeros beyond the edge of a tensor are staged, which spares the reads their predicates.
constexpr std::int64_t kWidestHalo = 8;

/// Whether two conjunctions are made of the same bounds.
bool are_equivalent(const Expr& a, const Expr& b) {
  return all_of(std::array{a, b}) == all_of({&a, 1}) && all_of(std::array{b, a}) == all_of({&b, 1});
}

/// The constant and the terms of `subscript` that move within the tile, and the others.
std::pair<Interval, Linear> split_subscript(const Expr& subscript) {
  Linear inner = Linear::of(subscript);
  Linear outer{inner.terms, 0};
  std::erase_if(outer.terms, [](const Linear::Term& term) { return term.atom->newest >= axis_ids::kStaging; });
  inner.add(outer, -1);
  return {inner.range(), outer};
}

}  // namespace

BoxLayout lay_out_box(std::span<const BoxSide> sides, int bytes, std::int64_t lanes, std::int64_t lead) {
  BoxLayout layout{.strides = {1}};
  std::size_t& last = layout.row_sides = 0;
  while (last + 1 < sides.size() && sides[0].stride == 1 && sides[last].extent == sides[last].size &&
         sides[last + 1].stride == sides[last].stride * sides[last].size) {
    layout.strides.push_back(sides[++last].stride);
  }
  layout.row_length = round_up(lead + layout.strides[last] * sides[last].extent, lanes);
  ++last;
  const std::int64_t vector = kVectorBytes / bytes;
  layout.elements = layout.row_length;
  for (std::size_t side = last; side < sides.size(); ++side) {
    const bool is_short = layout.elements < vector && lanes == 1;
    if (sides[side].extent > 1 && !is_short) layout.elements = (ceil_div(layout.elements, vector) | 1) * vector;
    layout.strides.push_back(layout.elements);
    layout.elements *= sides[side].extent;
    layout.rows *= sides[side].extent;
  }
  layout.elements = round_up(layout.elements, vector);
  return layout;
}

std::vector<std::int64_t> k_tile_iterations(const Tiling& tiling) {
  std::vector<std::int64_t> iterations;
  iterations.reserve(tiling.parallel.size() + tiling.reduced.size());
  for (const Tiling::Parallel& cut : tiling.parallel) iterations.push_back(cut.pass_extent());
  for (const Tiling::Reduced& cut : tiling.reduced) iterations.push_back(cut.k_tile);
  return iterations;
}

std::vector<std::int64_t> thread_iterations(const Tiling& tiling) {
  std::vector<std::int64_t> iterations;
  iterations.reserve(tiling.parallel.size() + tiling.reduced.size());
  for (const Tiling::Parallel& cut : tiling.parallel) iterations.push_back(cut.run);
  for (const Tiling::Reduced& cut : tiling.reduced) iterations.push_back(cut.unrolled);
  return iterations;
}

bool is_worth_staging(const Access& access, const StageModel& model, const Tiling& tiling) {
  if (!tiling.staged || !access.is_regular || access.dimensions.empty() || model.internal.contains(access.tensor())) {
    return false;
  }
  if (!tiling.reduced.empty() || access.sites.size() > 1) return true;
  for (std::size_t loop = tiling.parallel.size(); loop-- > 0;) {
    if (tiling.parallel[loop].threads > 1) return std::abs(access.steps[loop]) > 1;
  }
  return false;
}

Stager::Stager(Emitter& emitter, const Context& context, const StageModel& model, const Tiling& tiling,
               std::span<const Expr> origins, bool unroll_copies)
    : emitter_(emitter), context_(context), unroll_copies_(unroll_copies) {
  const std::vector<std::int64_t> iterations = k_tile_iterations(tiling);
  ExprMap<Expr> offsets;
  for (int loop = 0; loop < std::ssize(iterations); ++loop) {
    const bool is_parallel = loop < std::ssize(origins);
    if (!is_parallel)
      k_tiles_.push_back(make_axis(axis_ids::kKTile + loop, "k_tile",
                                   tiling.staged ? ceil_div(model.extent(loop), iterations[loop]) : 1));
    const Expr origin = is_parallel ? origins[loop] : k_tiles_.back() * iterations[loop];
    offsets.emplace(model.band.loops[loop], origin + make_axis(axis_ids::kStaging + loop, "offset", iterations[loop]));
  }
  if (context.target.copies_asynchronously()) {
    depth_ = static_cast<std::int64_t>(std::min(static_cast<double>(tiling.depth), points_of(k_tiles_)));
  }
  Rewriter at_offsets(std::move(offsets));
  kernel::Builder& builder = emitter.builder();
  for (const Access& access : model.inner) {
    if (!is_worth_staging(access, model, tiling)) continue;
    Operand operand = measure(access, at_offsets);
    const std::int64_t elements = operand.layout.elements * depth_;
    if (operand.sides.empty() || builder.shared_top() + elements * access.bytes > model.shared_budget) continue;
    operand.buffer =
        builder.add_shared(context.tensors[access.tensor()].name + "_tile", access.sites[0]->type, elements);
    operand.alias = kFirstAlias + operand.buffer;
    operands_.push_back(std::move(operand));
  }
}

/// The operand's box, or one without sides if it is absurdly large.
Stager::Operand Stager::measure(const Access& access, Rewriter& at_offsets) const {
  const Layout& tensor = context_.tensors[access.tensor()].layout;
  const auto [shape, strides] = context_.tensors[access.tensor()].geometry();
  Operand operand{.access = &access};
  std::vector<std::int64_t> extents;
  double elements = 1;
  for (int d = 0; d < tensor.rank(); ++d) {
    auto [reach, outer] = split_subscript(at_offsets(access.sites[0][d]));
    for (const Expr& site : access.sites) {
      const auto [other_reach, other_outer] = split_subscript(at_offsets(site[d]));
      reach = other_outer.terms == outer.terms ? hull(reach, other_reach) : Interval{};
    }
    if (outer.terms.empty() && !Interval{-kWidestHalo, shape[d].bound() + kWidestHalo}.contains(reach))
      reach = {std::max<std::int64_t>(reach.low, 0), std::min(reach.high, shape[d].bound() - 1)};
    if (!reach.bounded() || reach.size() <= 0) return {};
    outer.constant = reach.low;
    operand.origin.push_back(outer.to_expr());
    extents.push_back(reach.size());
    elements *= static_cast<double>(reach.size());
    if (tensor.strides[d] != 0) operand.order.push_back(d);
  }
  if (elements > 0x1p24) return {};
  std::ranges::stable_sort(operand.order, {}, [&](int d) { return std::abs(tensor.strides[d]); });
  for (const int d : operand.order) {
    // A side that starts elsewhere is not whole, whatever its extent. Nor is one whose size varies, and no side runs on
    // into one whose stride does.
    const bool may_be_whole = integer_value(operand.origin[d]) == 0;
    operand.sides.push_back({shape[d].is_fixed() && (may_be_whole || extents[d] != shape[d]) ? shape[d].fixed() : -1,
                             strides[d].is_fixed() ? strides[d].fixed() : -strides[d].divisor(), extents[d]});
  }
  const std::size_t row_sides = lay_out_box(operand.sides, access.bytes).row_sides;
  const int last = operand.order[row_sides - 1];
  std::int64_t lanes = operand.sides[0].stride == 1 ? kVectorBytes / access.bytes : 1;
  lanes = std::gcd(std::gcd(lanes, tensor.misalignment / access.bytes), (shape[last] * strides[last]).divisor());
  for (std::size_t side = row_sides; side < operand.sides.size(); ++side)
    lanes = std::gcd(lanes, operand.sides[side].stride);
  const Congruence start = congruence_of(Linear::of(operand.origin[last] * strides[last]), lanes);
  operand.lanes = start.modulus;
  operand.lead = start.remainder;
  operand.layout = lay_out_box(operand.sides, access.bytes, operand.lanes, operand.lead);
  return operand;
}

std::vector<Definition> Stager::redirected(std::span<const Definition> definitions) const {
  ExprMap<Expr> copies, inside;
  for (const Operand& operand : operands_) {
    for (const Expr& site : operand.access->sites) {
      std::vector<Expr> subscripts;
      for (const int d : operand.order) subscripts.push_back(site[d]);
      const Expr copy = make_read(operand.alias, site->type, subscripts);
      copies.emplace(site, copy);
      for (std::size_t side = 0; side < subscripts.size(); ++side) {
        subscripts[side] = within(subscripts[side], context_.tensors[site->id].size(operand.order[side]));
      }
      inside.emplace(copy, all_of(subscripts));
    }
  }
  // A copy is zero outside its tensor, so padding with zeros needs no guard.
  Rewriter redirect(std::move(copies), [&](const Expr& node) {
    if (node->op != Op::Select || !inside.contains(node[1]) || node[2] != identity_for(ReduceOp::Sum, node->type))
      return node;
    return are_equivalent(node[0], inside.at(node[1])) ? node[1] : node;
  });
  std::vector<Definition> result;
  for (const Definition& definition : definitions) result.push_back(definition.rewritten(std::ref(redirect)));
  return result;
}

bool Stager::is_asynchronous(const Operand& operand) const {
  return context_.target.copies_asynchronously() && operand.lanes * operand.access->bytes >= 4;
}

void Stager::copy(const Operand& operand, std::span<const Expr> k_tile, const Expr& pipeline_stage) {
  kernel::Builder& builder = emitter_.builder();
  const Array& source = emitter_.memory().global(operand.access->tensor());
  const BoxLayout& layout = operand.layout;
  const std::vector<Expr> origin = Rewriter(pair_up(k_tiles_, k_tile))(operand.origin);
  const int last = operand.order[layout.row_sides - 1];
  const std::int64_t unit = layout.strides[layout.row_sides - 1];
  std::vector<std::int64_t> extents;
  for (std::size_t side = operand.sides.size(); side-- > layout.row_sides;)
    extents.push_back(operand.sides[side].extent);
  extents.push_back(layout.row_length / operand.lanes);
  const std::int64_t vectors = layout.rows * extents.back();
  const int lanes = static_cast<int>(operand.lanes);

  std::vector<std::function<void()>> stores;
  const auto copy_vector = [&](const Expr& round) {
    const Expr number = round * builder.thread_count() + builder.thread_number();
    const std::vector<Expr> place = coordinates_of(number, extents);
    const Expr along_row = origin[last] * unit - operand.lead + place.back() * operand.lanes;
    Expr to = pipeline_stage * layout.elements + place.back() * operand.lanes;
    Expr from = along_row * source.strides[operand.order[0]];
    std::vector<Expr> inside{within(along_row, source.shape[last] * unit)};
    for (std::size_t side = layout.row_sides; side < operand.sides.size(); ++side) {
      const int d = operand.order[side];
      const Expr& offset = place[operand.sides.size() - 1 - side];
      to = to + offset * layout.strides[side];
      from = from + (origin[d] + offset) * source.strides[d];
      inside.push_back(within(origin[d] + offset, source.shape[d]));
    }
    const Expr needed = less(number, vectors);
    if (is_asynchronous(operand)) {
      return builder.when(needed, [&] {
        builder.copy_async({lanes, operand.buffer, source.buffer, to, from, all_of(inside)});
      });
    }
    const std::vector<Expr> values = builder.load(source.buffer, from, lanes, both(needed, all_of(inside)));
    stores.emplace_back([=, &builder, &operand] { builder.store(operand.buffer, to, values, needed); });
  };
  const auto flush = [&] {
    for (const auto& store : std::exchange(stores, {})) store();
  };
  const std::int64_t rounds = ceil_div(vectors, builder.thread_count());
  if (unroll_copies_ && rounds <= kMostUnrolledCopies) {
    for (std::int64_t round = 0; round < rounds; ++round) copy_vector(make_index(round));
    return flush();
  }
  builder.loop("copy", rounds, [&](const Expr& round) {
    copy_vector(round);
    flush();
  });
}

void Stager::expose(std::span<const Expr> k_tile, const Expr& pipeline_stage) {
  Rewriter at_k_tile(pair_up(k_tiles_, k_tile));
  for (const Operand& operand : operands_) {
    Array array{.buffer = operand.buffer,
                .strides = {operand.layout.strides.begin(), operand.layout.strides.end()},
                .start = pipeline_stage * operand.layout.elements + operand.lead};
    for (std::size_t side = 0; side < operand.sides.size(); ++side) {
      array.origin.push_back(at_k_tile(operand.origin[operand.order[side]]));
      array.shape.emplace_back(operand.sides[side].extent);
    }
    emitter_.memory().place(operand.alias, std::move(array));
  }
}

void Stager::for_each_k_tile(const std::function<void(std::span<const Expr>)>& body) {
  kernel::Builder& builder = emitter_.builder();
  const std::vector<Extent> counts = extents_of(k_tiles_);
  const Extent total = product_of(counts);
  const bool waits = std::ranges::any_of(operands_, [&](const Operand& operand) { return is_asynchronous(operand); });
  const auto fetch = [&](const Expr& number) {
    builder.when(less(number, total), [&] {
      for (const Operand& operand : operands_) copy(operand, coordinates_of(number, counts), number % depth_);
    });
    if (waits) builder.append({kernel::AsyncCommit{}});
  };
  if (depth_ > 1) builder.loop("ahead", depth_ - 1, fetch);
  builder.loop("k_tile", total, [&](const Expr& number) {
    if (depth_ == 1) fetch(number);
    if (waits) builder.append({kernel::AsyncWait{static_cast<int>(std::max<std::int64_t>(0, depth_ - 2))}});
    // In a pipeline, this barrier also says that everyone has left the pipeline stage that is refilled next.
    if (!empty()) builder.barrier();
    if (depth_ > 1) fetch(number + (depth_ - 1));
    const std::vector<Expr> k_tile = coordinates_of(number, counts);
    expose(k_tile, number % depth_);
    body(k_tile);
    if (!empty() && depth_ == 1 && total.bound() > 1) builder.barrier();
  });
}

}  // namespace tc::map
