#include "tc/map/ragged/chunks.h"

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/map/product/product.h"
#include "tc/map/ragged/search.h"

namespace tc::map {
namespace {

/// A row is long if it has the terms of two chunks.
constexpr std::int64_t kFewestTerms = 256;
/// A chunk has at least so many terms for all its columns together.
constexpr double kLeastWork = 2048;
constexpr std::int64_t kFewestChunks = 32, kEnoughChunks = 512;
/// The mean work of a chunk in the two kernels that reduce long rows, where most chunks have none.
constexpr std::int64_t kLikelyTerms = 32, kLikelyChunks = 16;

class Chunker {
 public:
  Chunker(const Group& group, Expr row, std::vector<Expr> bounds, VariableRange range, std::int64_t size,
          Tensors& tensors)
      : groups_{.main = group},
        stage_(groups_.main.stages[0]),
        axis_(stage_.reduced[0]),
        row_(std::move(row)),
        columns_(group.shared),
        bounds_(std::move(bounds)),
        range_(std::move(range)),
        size_(size),
        tensors_(tensors),
        chunk_(make_axis(axis_ids::kChunk, "chunk", max(extent_of(axis_) / size, 1))),
        first_((range_.begin + (size - 1)) / size),
        last_(range_.end / size),
        is_long_(negation(less(range_.end - range_.begin, 2 * size))) {
    std::erase(columns_, row_);
  }

  Replacement run(const Target& target) && {
    const Expr next_begin = at(range_.begin, row_, row_ + 1);
    const Definition unsorted = define(
        tensors_, "unsorted", {},
        either(less(range_.end, range_.begin), both(less(row_ + 1, extent_of(row_)), less(next_begin, range_.end))),
        ReduceOp::Max, {row_});
    const Definition owner = define(tensors_, "owner", {chunk_}, as_int32(owner_of_chunk(target)));
    groups_.before = {group_of(unsorted), group_of(owner)};
    const std::vector<Definition> totals = add_totals(owner.element());
    leave_ends(both(negation(unsorted.element()), is_long_), totals);
    return std::move(groups_);
  }

 private:
  /// The long row in which the chunk lies, or -1.
  Expr owner_of_chunk(const Target& target) const {
    const Expr passed =
        count_while(less(range_.end, chunk_ * size_ + 1), row_, real(extent_of(chunk_).likely()), target);
    const Expr row = lower(passed, (extent_of(row_) - 1).expr());
    const Expr is_inside = all_of(std::array{is_long_, negation(less(chunk_, first_)), less(chunk_, last_)});
    return select(at(is_inside, row_, row), row, make_index(-1));
  }

  /// Returns the definitions that have, at a long row's first chunk, the results of all its chunks.
  std::vector<Definition> add_totals(const Expr& owner) {
    const Expr is_owned = less(make_index(-1), cast(Type::Index, owner));
    const Expr row = stored_index(owner, 0, extent_of(row_) - 1);
    const Expr offset = make_axis(axis_ids::kChunk + 1, axis_->name, size_);
    const Expr other = make_axis(axis_ids::kChunk + 2, "chunk", extent_of(chunk_));
    const Expr is_of_row =
        all_of(std::array{is_owned, equal(chunk_, at(first_, row_, row)), negation(less(other, at(first_, row_, row))),
                          less(other, at(last_, row_, row))});
    const std::vector<Expr> axes = joined({chunk_}, columns_);
    Rewriter in_chunk(ExprMap<Expr>{{row_, row}, {axis_, chunk_ * size_ + offset}});
    std::vector<Definition> partials, totals;
    for (const Definition& reduction : stage_.reductions) {
      const std::string name = tensors_[reduction.tensor].name;
      const Expr identity = identity_for(reduction.reducer, reduction.value->type);
      partials.push_back(define(tensors_, name, axes,
                                select(is_owned, in_chunk(assuming_all(reduction.value, bounds_)), identity),
                                reduction.reducer, {offset}));
      partials.back().texts = reduction.texts;
      totals.push_back(define(tensors_, name, axes,
                              select(is_of_row, at(partials.back().element(), chunk_, other), identity),
                              reduction.reducer, {other}));
    }
    groups_.before.insert(groups_.before.end(), {group_of(partials), group_of(totals)});
    groups_.before.end()[-2].likely_steps = kLikelyTerms;
    groups_.before.back().likely_steps = kLikelyChunks;
    return totals;
  }

  void leave_ends(const Expr& is_cut, std::span<const Definition> totals) {
    const Expr none = extent_of(axis_).expr();
    const Expr is_left = either(less(axis_, select(is_cut, first_ * size_, none)),
                                negation(less(axis_, select(is_cut, last_ * size_, none))));
    std::vector<Definition> results;
    for (std::size_t r = 0; r < totals.size(); ++r) {
      Definition& ends = stage_.reductions[r];
      const Expr identity = identity_for(ends.reducer, ends.value->type);
      Definition result{.tensor = ends.tensor, .axes = ends.axes, .subscripts = ends.subscripts};
      ends.tensor =
          add_temporary(tensors_, tensors_[ends.tensor].name, identity->type, tensors_[ends.tensor].geometry().shape);
      ends.value = select(is_left, ends.value, identity);
      // Outside the tensor, the read touches no memory.
      const Expr middle = at(totals[r].element(), chunk_, select(is_cut, first_, make_index(-1)));
      result.value = combine(ends.reducer, ends.element(), select(is_cut, middle, identity));
      results.push_back(std::move(result));
    }
    stage_.pointwise.insert(stage_.pointwise.begin(), results.begin(), results.end());
    groups_.main.likely_steps =
        std::clamp<std::int64_t>(extent_of(axis_).likely() / extent_of(row_).likely(), 2, size_);
  }

  Replacement groups_;
  Stage& stage_;
  Expr axis_, row_;
  std::vector<Expr> columns_;
  /// The conditions that make the range.
  std::vector<Expr> bounds_;
  VariableRange range_;
  std::int64_t size_;
  Tensors& tensors_;
  Expr chunk_;
  /// A row's range has the chunks from `first_` up to `last_` whole.
  Expr first_, last_, is_long_;
};

}  // namespace

std::optional<Replacement> in_chunks(const Group& group, Tensors& tensors, const Target& target) {
  const Stage& stage = group.stages[0];
  if (!target.is_gpu() || group.stages.size() > 1 || stage.reduced.size() != 1 || !stage.free.empty())
    return std::nullopt;
  const Expr& axis = stage.reduced[0];
  std::vector<Expr> bounds = mask_of(group, stage);
  std::erase_if(bounds, [&](const Expr& condition) { return !condition->has_reads || !is_bound_on(condition, axis); });
  const std::vector<VariableRange> ranges = live_ranges(with_index_comparisons(all_of(bounds)), {}, axis);
  const auto& [begin, end] = ranges[0];
  const std::vector<Expr> rows = axes_in(make_operation(Op::Less, {begin, end}), group.shared);
  if (ranges.size() > 1 || !begin->has_reads || !end->has_reads || rows.size() != 1 || as_product(group, tensors))
    return std::nullopt;
  std::int64_t size = kFewestTerms;
  while (real(size) * points_of(group.shared) / points_of(rows) < kLeastWork) size *= 2;
  if (extent_of(axis).likely() < kFewestChunks * size) return std::nullopt;
  const Extent length = extent_of(axis);
  // Rows of a few times the mean length are no burden, as long as there are enough rows.
  while (size < 8 * length.likely() / extent_of(rows[0]).likely() && 2 * size * kEnoughChunks <= length.likely())
    size *= 2;
  return Chunker(group, rows[0], bounds, {stored_index(begin, 0, length), stored_index(end, 0, length)}, size, tensors)
      .run(target);
}

}  // namespace tc::map
