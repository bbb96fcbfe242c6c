#include "tc/group/expressions.h"
#include "tc/map/emit/accumulators.h"
#include "tc/map/emit/variable_ranges.h"
#include "tc/map/reduction/rows.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

class RowEmitter {
 public:
  RowEmitter(std::string name, const Rows& rows, const RowLayout& layout, const Exchange& exchange,
             const Context& context, const KernelSettings& settings, int min_blocks)
      : rows_(rows),
        layout_(layout),
        exchange_(exchange),
        context_(context),
        min_blocks_(min_blocks),
        cooperative_groups_(exchange.slice ? extent_of(exchange.slice) / layout.outer
                            : layout.cooperative_blocks == 1
                                ? ceil_div(rows.count(), layout.rows_per_block())
                                : cooperative_groups_of(rows, layout, context.target, min_blocks)),
        builder_(std::move(name), {cooperative_groups_ * layout.cooperative_blocks, 1, 1}, {layout.threads(), 1, 1}),
        emitter_(builder_, rows.group, context, settings),
        column_(builder_.thread_number() % layout.columns),
        member_(builder_.thread_number() / layout.columns % layout.across),
        outer_(builder_.thread_number() / (layout.columns * layout.across)),
        rank_(builder_.block_index() % layout.cooperative_blocks) {
    builder_.set_cooperative_blocks(layout.cooperative_blocks);
    if (exchange.counters >= 0) emitter_.memory().will_write(exchange.counters);
    for (const Definition& slice : exchange.slices) emitter_.memory().will_write(slice.tensor);
    for (const std::vector<int>& tensors : exchange.partials) {
      for (const int tensor : tensors) emitter_.memory().will_write(tensor);
    }
  }

  kernel::Kernel emit() && {
    if (exchange_.slice) {
      emit_across_rows();
    } else if (layout_.cooperative_blocks == 1) {
      emit_tile(builder_.block_index());
    } else {
      builder_.loop("row", builder_.block_index() / layout_.cooperative_blocks, rows_.count().expr(),
                    cooperative_groups_.fixed(), [&](const Expr& tile) { emit_tile(tile); });
    }
    return std::move(builder_).finish(min_blocks_);
  }

 private:
  /// A thread has the same positions in all of its rows, and keeps a running result for each.
  void emit_across_rows() {
    const RowStage& stage = rows_.stages.back();
    const Extent tiles = ceil_div(rows_.count(), layout_.rows_per_block());
    const std::int64_t blocks = cooperative_groups_.fixed();
    std::vector<Point> positions;
    along_row(stage, [&](std::span<const Point> all) { positions.assign(all.begin(), all.end()); });
    for (Point& point : positions) point.axes.emplace(exchange_.slice, builder_.block_index() * layout_.outer + outer_);
    Accumulators accumulators(emitter_, stage.stage.reductions, positions,
                              real(ceil_div(tiles.bound(), blocks) * layout_.repeats));
    builder_.loop("tile", builder_.block_index(), tiles.expr(), blocks, [&](const Expr& tile) {
      emit_tile(tile);
      accumulators.add(points_);
      accumulators.carry_if_due(layout_.repeats);
      // The next tile combines its warps in the same shared memory.
      if (layout_.across > kWarpSize) builder_.barrier();
    });
    const std::vector<std::vector<Expr>> results = accumulators.finish();
    for (std::size_t r = 0; r < results.size(); ++r) {
      const Definition& slice = exchange_.slices[r];
      emitter_.remember(slice, positions, results[r]);
      emitter_.write(slice, positions, emitter_.memory().global(slice.tensor));
    }
  }

  void emit_tile(const Expr& tile) {
    const Expr first = tile * layout_.rows_per_block() + (outer_ * layout_.columns + column_) * layout_.run;
    for (std::int64_t i = 0; i < layout_.repeats * layout_.run; ++i) {
      const Expr row = first + (i / layout_.run * layout_.outer * layout_.columns * layout_.run + i % layout_.run);
      points_.push_back({{{rows_.row, row}}, less(row, rows_.count())});
    }
    shift_ = layout_.shifts(rows_) ? Rewriter(points_[0].axes)(rows_.misalignment) % layout_.lanes : make_index(0);
    for (const RowStage& stage : rows_.stages) {
      emitter_.comment(stage.stage);
      if (stage.crosses) continue;
      if (!stage.stage.free.empty()) {
        builder_.when(may_load(), [&] {
          along_row(stage, [&](std::span<const Point> positions) {
            emitter_.finish(stage.stage, all_pairs(positions, points_));
          });
        });
        continue;
      }
      if (stage.position) reduce(stage);
      finish_rows(stage.stage, &stage != &rows_.stages.back());
    }
  }

  /// Returns the thread's number among all that share its row.
  Expr sharer() const { return rank_ * layout_.across + member_; }

  /// Loads for a row beyond the last are masked by their subscripts, unless there is only one row. Threads without a
  /// row would then read an accumulator or an inout while it is overwritten.
  Expr may_load() const { return rows_.count() == 1 ? points_[0].valid : make_bool(true); }

  /// Calls `body` with batches of this thread's positions. The loop leaves out the batches that need masks.
  void along_row(const RowStage& stage, const std::function<void(std::span<const Point>)>& body) {
    if (stage.live) {
      return for_each_range(emitter_, stage.live->ranges, stage.position, points_,
                            [&](const VariableRange& range) { along_range(stage, range, body); });
    }
    const std::int64_t steps = layout_.steps(rows_, stage.length().bound());
    const std::int64_t pitch = layout_.cooperative_blocks * layout_.across * layout_.lanes;
    const auto batch = [&](const Expr& first, std::int64_t count) {
      std::vector<Point> positions;
      const Expr start = first * pitch + sharer() * layout_.lanes - shift_;
      for (std::int64_t i = 0; i < count * layout_.lanes; ++i) {
        const Expr position = start + (i / layout_.lanes * pitch + i % layout_.lanes);
        const Expr valid = within(position, stage.length());
        if (!is_false(valid)) positions.push_back({{{stage.position, position}}, valid});
      }
      if (!positions.empty()) body(positions);
    };
    if (steps <= layout_.unroll) return batch(make_index(0), steps);
    const std::int64_t head = layout_.shifts(rows_) ? 1 : 0;
    const Extent batches = (stage.length() - head * pitch) / (pitch * layout_.unroll);
    batch(make_index(0), head);
    builder_.loop("step", batches, [&](const Expr& i) { batch(i * layout_.unroll + head, layout_.unroll); });
    const Extent done = max(batches, 0) * layout_.unroll + head;
    batch(done.expr(), std::min(steps - done.least(), layout_.unroll + head));
  }

  /// Whether all the thread's rows have the same variable range.
  bool has_one_range(const RowStage& stage) const {
    std::vector<Expr> bounds;
    for (const auto& [begin, end] : stage.live ? stage.live->ranges : std::vector<VariableRange>{})
      bounds.insert(bounds.end(), {begin, end});
    return stage.live && std::ranges::all_of(points_, [&](const Point& point) {
             return Rewriter(point.axes)(bounds) == Rewriter(points_[0].axes)(bounds);
           });
  }

  void along_range(const RowStage& stage, const VariableRange& range,
                   const std::function<void(std::span<const Point>)>& body) {
    const std::int64_t lanes = layout_.lanes;
    const Expr first = builder_.let("first", range.begin / lanes + sharer());
    builder_.loop(
        "vector", first, (range.end + (lanes - 1)) / lanes, layout_.across * layout_.unroll, [&](const Expr& vector) {
          std::vector<Point> positions;
          for (std::int64_t i = 0; i < layout_.unroll; ++i) {
            // A vector beyond the end is read as the last one, so that it fetches nothing new.
            const Expr own = vector + i * layout_.across;
            const Expr read = i == 0 ? own
                                     : builder_.let("last", lower(own, (range.end - 1) / lanes),
                                                    {0, (stage.length().bound() - 1) / lanes});
            for (std::int64_t lane = 0; lane < lanes; ++lane) {
              const Expr position = own * lanes + lane;
              const Expr is_after_begin = i > 0 || lanes == 1 ? make_bool(true) : negation(less(position, range.begin));
              positions.push_back(
                  {{{stage.position, read * lanes + lane}}, both(is_after_begin, less(position, range.end))});
            }
          }
          body(positions);
        });
  }

  /// Whether an element that the stage reads is then written at another position, and so perhaps by another thread.
  bool is_overwritten_by_others(const RowStage& stage) const {
    for (const RowStage& later : rows_.stages) {
      for (const Definition& write : later.stage.pointwise) {
        for (const Access& access : stage.accesses) {
          const bool is_its = context_.tensors.owner_of(access.tensor()) == context_.tensors.owner_of(write.tensor);
          const auto is_elsewhere = [&](const Expr& read) { return read->operands != write.subscripts; };
          if (is_its && std::ranges::any_of(access.sites, is_elsewhere)) return true;
        }
      }
    }
    return false;
  }

  void reduce(const RowStage& stage) {
    std::vector<Definition> reductions = stage.stage.reductions;
    for (Definition& reduction : reductions) {
      if (has_one_range(stage)) reduction.value = assuming_all(reduction.value, stage.live->settled);
    }
    Accumulators accumulators(emitter_, reductions, points_,
                              static_cast<double>(layout_.steps(rows_, stage.length().bound()) * layout_.lanes));
    builder_.when(reads_what_it_writes(rows_.group, context_.tensors) ? may_load() : make_bool(true), [&] {
      along_row(stage, [&](std::span<const Point> positions) {
        accumulators.add(positions);
        accumulators.carry_if_due(std::ssize(positions));
      });
    });
    std::vector<Partials> totals = accumulators.partials();
    combine_in_block(emitter_, totals, layout_.sharers());
    // Shuffles do not order accesses to memory.
    if (layout_.across > 1 && is_overwritten_by_others(stage)) builder_.barrier();
    if (layout_.cooperative_blocks > 1) {
      const Expr& row = points_[0].axes.at(rows_.row);
      const auto number = &stage - rows_.stages.data();
      combine_blocks(emitter_, totals, layout_.cooperative_blocks,
                     {exchange_.partials[number], row, exchange_.counters, row + rows_.count() * number});
    }
    for (std::size_t r = 0; r < totals.size(); ++r) emitter_.remember(reductions[r], points_, totals[r].results());
  }

  /// Emits what runs once a row. All of the row's threads compute it if later stages may need it, and the first one
  /// stores.
  void finish_rows(const Stage& stage, bool more_follow) {
    if (more_follow) {
      // What is updated in place is about to be overwritten, and nothing reads its result.
      std::vector<Definition> needed = stage.pointwise;
      std::erase_if(needed, [&](const Definition& definition) {
        return reads_memory_of({&definition, 1}, definition.tensor, context_.tensors);
      });
      emitter_.compute(needed, points_);
    }
    builder_.when(both(less(sharer(), 1), may_load()), [&] { emitter_.finish(stage, points_); });
  }

  const Rows& rows_;
  const RowLayout& layout_;
  const Exchange& exchange_;
  const Context& context_;
  int min_blocks_;
  Extent cooperative_groups_;
  kernel::Builder builder_;
  Emitter emitter_;
  /// The thread's place: among the columns, among those that share its rows, and among the block's sets of such
  /// threads.
  Expr column_, member_, outer_;
  /// The block's rank in its cooperative group.
  Expr rank_;
  Expr shift_ = make_index(0);
  /// The thread's rows.
  std::vector<Point> points_;
};

}  // namespace

kernel::Kernel emit_rows(std::string name, const Rows& rows, const RowLayout& layout, const Exchange& exchange,
                         const Context& context, const KernelSettings& settings, int min_blocks) {
  return RowEmitter(std::move(name), rows, layout, exchange, context, settings, min_blocks).emit();
}

}  // namespace tc::map
