#pragma once

#include <optional>

#include "tc/group/mask.h"
#include "tc/map/common/cost.h"
#include "tc/map/emit/combining.h"
#include "tc/map/emit/emitter.h"

// The `reduction` mapper sees a group as rows: one loop over all shared axes, and in each stage one along the row.
namespace tc::map {

/// A row of up to this many elements is held by one block.
constexpr std::int64_t kLongRow = 16384;

struct RowStage {
  /// The definitions, in terms of the row's number and of `position`.
  Stage stage;
  /// The position along the row; null in a stage that runs once a row.
  Expr position;
  /// Whether its reductions go across the rows, with a result for each position. It then has nothing else.
  bool crosses = false;
  /// The stage's axes in terms of the row and the position.
  ExprMap<Expr> coordinates;
  /// What is accessed along the row, described for the loops (row, position).
  std::vector<Access> accesses;
  /// The instructions for each element, how many of those an earlier stage has too, and the instructions for each row.
  double work = 0, repeated_work = 0, work_once = 0;
  /// What is accessed once a row.
  std::vector<Access> once;

  /// What a mask leaves of the row, if that is worth the bounds of a loop.
  std::optional<LiveLoops::Loop> live;

  Extent length() const { return position ? extent_of(position) : 1; }
  std::int64_t likely_length() const { return live ? live->likely : length().likely(); }
};

struct Rows {
  /// A stage recomputes what it needs of an earlier stage's pointwise results. In a row that is held in registers,
  /// that finds the very same values.
  std::vector<RowStage> stages;
  Expr row;
  /// The group, for the tensors that it writes and stores.
  Group group;
  /// How many elements a row's start lies past a 16-byte boundary, if that is alike in all that is accessed along it
  /// and not always 0. Else null.
  Expr misalignment;
  /// The elements in 16 bytes of the largest tensor that is read.
  std::int64_t most_lanes = 1;
  /// So many neighbouring rows have the same variable range.
  double rows_per_range = 1;

  Extent count() const { return extent_of(row); }
  /// The most elements that a row can have.
  std::int64_t longest() const;
  /// The most that a row is likely to have in a stage with variable ranges, or 0 if there is none.
  std::int64_t likely_range() const;
  /// The reductions across the rows. Blocks are then persistent, and each set of their threads has a split-K slice.
  std::span<const Definition> crossing() const;
  /// How many stages run along the row.
  int passes() const;
};

Rows as_rows(const Group& group, const Tensors& tensors);

/// How threads share out rows. Thread `(outer * across + t) * columns + c` has, in each of `repeats`, `run`
/// neighbouring rows; and of each row every `across`-th vector of `lanes` elements, `unroll` of them at a time.
/// Lanes follow memory: along the row with `columns` 1, or across rows with `lanes` 1.
struct RowLayout {
  std::int64_t outer = 1, across = 1, columns = 1;
  std::int64_t repeats = 1, lanes = 1, run = 1;
  std::int64_t unroll = 1;
  /// If this is above 1, a block has one row at a time, and shares it in a cooperative group of this many blocks.
  std::int64_t cooperative_blocks = 1;

  std::int64_t threads() const { return outer * across * columns; }
  std::int64_t rows_per_block() const { return repeats * outer * columns * run; }
  Sharers sharers() const { return {outer, across, columns}; }
  /// Whether vectors start where memory is aligned, up to `lanes - 1` elements before the row does.
  bool shifts(const Rows& rows) const {
    return rows.misalignment && lanes > 1 && repeats * run == 1 && rows.longest() >= 32 * lanes;
  }
  /// How many vectors each thread takes of a row of that length.
  std::int64_t steps(const Rows& rows, std::int64_t length) const {
    return ceil_div(length + (shifts(rows) ? lanes - 1 : 0), cooperative_blocks * across * lanes);
  }
};

Demand demand_of(const Rows& rows, const RowLayout& layout, const Target& target);

/// The temporaries through which blocks exchange their partial results.
struct Exchange {
  /// The tensor with a counter of arrivals for each stage and row, an `int32` that starts at 0.
  int counters = -1;
  /// For each stage, a temporary for each value of its reductions' states.
  std::vector<std::vector<int>> partials;
  /// The results of the reductions across the rows for each value of `slice`, in terms of that and the position.
  std::vector<Definition> slices;
  Expr slice;
};

/// Returns how many blocks reduce across the rows.
std::int64_t persistent_blocks_of(const Rows& rows, const RowLayout& layout, const Target& target, int resident);

/// Returns how many cooperative groups work at once. All their blocks must be resident.
std::int64_t cooperative_groups_of(const Rows& rows, const RowLayout& layout, const Target& target, int resident);

kernel::Kernel emit_rows(std::string name, const Rows& rows, const RowLayout& layout, const Exchange& exchange,
                         const Context& context, const KernelSettings& settings, int min_blocks);

}  // namespace tc::map
