#include "tc/map/ragged/pieces.h"

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/mask_bounds.h"
#include "tc/map/product/product.h"
#include "tc/map/ragged/search.h"
#include "tc/map/ragged/segments.h"

namespace tc::map {
namespace {

/// A smaller product takes less time than the further launches.
constexpr double kFewestTerms = 1 << 18;
constexpr double kFewestRowsInGroup = 2;
/// With few rows in a group, it is quicker to read a matrix for each row up to so many terms.
constexpr double kFewRowsInGroup = 8, kFewestTermsForFewRows = 1 << 26;

/// Most groups should fill a piece at least by half.
std::int64_t rows_in_piece(double mean) { return mean >= 96 ? 128 : mean >= 40 ? 64 : mean >= 12 ? 32 : 16; }

/// Returns the stage's definitions with `axes`, in new temporaries, and those that put the stored ones in place.
std::vector<Definition> reordered(const Group& group, const Stage& stage, const std::vector<Expr>& axes,
                                  ExprMap<Expr> coordinates, const Expr& exists, Tensors& tensors) {
  std::vector<Definition> definitions, writes;
  for (const Definition& old : stage.definitions()) {
    Rewriter rewrite(coordinates);
    Definition& own = definitions.emplace_back(
        define(tensors, tensors[old.tensor].name, axes, rewrite(old.value), old.reducer, old.reduced));
    own.texts = old.texts;
    coordinates.emplace(old.element(), own.element());
    if (group.stored.contains(old.tensor))
      writes.push_back({.tensor = old.tensor,
                        .axes = own.axes,
                        .subscripts = rewrite(old.subscripts),
                        .value = own.element(),
                        .condition = exists});
  }
  definitions.insert(definitions.end(), writes.begin(), writes.end());
  return definitions;
}

}  // namespace

std::optional<Replacement> in_pieces(const Group& group, Tensors& tensors, const Target& target) {
  if (group.stages.size() > 1 || group.stages[0].reductions.empty() || !group.stages[0].free.empty() ||
      reads_what_it_writes(group, tensors))
    return std::nullopt;
  std::optional<Segments> segments = segments_of(group, tensors);
  if (!segments) return std::nullopt;
  const Extent rows = product_of(extents_of(segments->rows));
  const double mean = real(rows.likely()) / real(extent_of(segments->owner).likely());
  if (mean < kFewestRowsInGroup || points_of(group.shared) * points_of(segments->stage.reductions[0].reduced) <
                                       (mean < kFewRowsInGroup ? kFewestTermsForFewRows : kFewestTerms))
    return std::nullopt;
  const std::int64_t size = rows_in_piece(mean);

  // Each segment has its rows in pieces of its own, of which only the last may be short.
  const Expr& segment = segments->segment;
  const Expr end = make_axis(axis_ids::kPiece, "segment", extent_of(segment) + 1);
  const Expr pieces = as_int32((segments->length + (size - 1)) / size);
  const Definition before =
      define(tensors, "pieces_before", {end},
             select(less(segment, end), pieces, identity_for(ReduceOp::Sum, Type::Int32)), ReduceOp::Sum, {segment});
  const Expr piece = make_axis(axis_ids::kPiece + 1, "piece", rows / size + segments->most_filled);
  const auto pieces_before = [&](const Expr& number) { return cast(Type::Index, at(before.element(), end, number)); };
  const Expr passed =
      count_while(less(pieces_before(segment + 1), piece + 1), segment, real(extent_of(piece).likely()), target);
  const Expr own = lower(passed, (extent_of(segment) - 1).expr());
  const Expr done = (piece - pieces_before(own)) * size;
  const Expr left = lower(at(segments->length, segment, own) - done, make_index(size));
  const std::array table{
      define(tensors, "piece_start", {piece}, as_int32(at(segments->start, segment, own) + done)),
      define(tensors, "piece_rows", {piece},
             as_int32(select(segments->fails, make_index(0), higher(left, make_index(0))))),
      define(tensors, "piece_owner", {piece}, as_int32(at(segments->owner_of_segment, segment, own)))};
  Replacement groups{.before = segments->counting};
  groups.before.push_back(group_of(before));
  groups.before.insert(groups.before.end(), segments->sorting.begin(), segments->sorting.end());
  groups.before.push_back(group_of(table));

  const Expr row = make_axis(axis_ids::kPiece + 2, "row", size);
  const Expr exists = less(row, cast(Type::Index, table[1].element()));
  const Expr place = stored_index(cast(Type::Index, table[0].element()) + row, 0, rows - 1);
  ExprMap<Expr> coordinates =
      pair_up(segments->rows, coordinates_of(segments->row_at(place), extents_of(segments->rows)));
  coordinates.emplace(segments->owner, stored_index(table[2].element(), 0, extent_of(segments->owner) - 1));
  std::vector<Expr> axes{piece, row};
  std::ranges::copy_if(group.shared, std::back_inserter(axes),
                       [&](const Expr& axis) { return !contains(segments->rows, axis); });

  // The rows of no group have the identity.
  Stage stage = segments->stage;
  const Expr is_owned = less(make_index(-1), cast(Type::Index, table[2].element()));
  for (Definition& reduction : stage.reductions) {
    Definition result{.tensor = reduction.tensor, .axes = reduction.axes, .subscripts = reduction.subscripts};
    reduction.tensor = add_temporary(tensors, tensors[result.tensor].name, reduction.value->type,
                                     tensors[result.tensor].geometry().shape);
    result.value = select(is_owned, reduction.element(), identity_for(reduction.reducer, reduction.value->type));
    stage.pointwise.insert(stage.pointwise.begin(), std::move(result));
  }
  groups.main = make_group(reordered(group, stage, axes, std::move(coordinates), exists, tensors), group.stored);
  if (!as_product(groups.main, tensors)) return std::nullopt;
  groups.after.emplace_back(group).only_if = segments->fails;
  return groups;
}

}  // namespace tc::map
