#include "tc/map/chain/blocks.h"

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/chain/running_totals.h"
#include "tc/map/warp/product_loop.h"

namespace tc::map {
namespace {

class BlockChainEmitter {
 public:
  explicit BlockChainEmitter(const ChainKernel& kernel)
      : kernel_(kernel),
        chain_(kernel.chain),
        tiling_(kernel.tiling),
        builder_(kernel.name, {kernel.work_tiles(), 1, 1}, {tiling_.scores.thread_count(), 1, 1}),
        emitter_(builder_, kernel.online.outline(), kernel.context, kernel.settings),
        work_(work_tile_of_block(emitter_, kernel)),
        score_multiplier_(make_multiplier(emitter_, chain_.scores, tiling_.scores)),
        rows_(score_multiplier_->side(0, work_.first_row, true)),
        output_tiling_(output_tiling(chain_, tiling_)) {}

  kernel::Kernel emit(int min_blocks) && {
    emitter_.comment(kernel_.online.outline().stages[0]);
    std::vector<Point> rows;
    for (const Expr& position : rows_.positions) {
      const Expr row = rows_.element_at(position);
      rows.push_back({{{chain_.batch, work_.batch}, {kernel_.slice, work_.slice}, {chain_.row, row}},
                      less(row, extent_of(chain_.row))});
    }
    RunningTotals totals(emitter_, kernel_, std::move(rows), score_multiplier_->column_lane_bits());
    if (!chain_.output_totals.empty()) prepare_output();
    builder_.when(work_.is_live, [&] {
      builder_.loop("n", make_index(0), work_.tiles, 1,
                    [&](const Expr& n) { take_tile(totals, work_.batch_of(n), work_.first_key(n)); });
      if (!output_accumulators_) return;
      totals.redo_if_spoilt(work_, output_sums(), results_in({work_.batch, output_tile_.sides}, chain_.output));
    });
    totals.finish();
    if (!chain_.output_totals.empty()) finish_columns(totals);
    return std::move(builder_).finish(min_blocks);
  }

 private:
  std::int64_t key_tiles() const { return ceil_div(extent_of(chain_.key).bound(), tiling_.keys()); }

  static std::vector<std::size_t> rows_of(std::size_t points, std::int64_t in_row) {
    std::vector<std::size_t> rows(points);
    for (std::size_t p = 0; p < points; ++p) rows[p] = p / in_row;
    return rows;
  }

  /// Sets up the second product for one tile of keys, whose number joins the batch. Its computed operands are in shared
  /// memory.
  void prepare_output() {
    output_ = chain_.output;
    output_.batch = make_axis(axis_ids::kChainTile, "batch", extent_of(chain_.batch) * key_tiles());
    output_.k = make_axis(axis_ids::kChainTile + 1, "key", tiling_.keys());
    const Expr key = output_.batch % key_tiles() * tiling_.keys() + output_.k;
    Rewriter in_tile(ExprMap<Expr>{{chain_.batch, output_.batch / key_tiles()}, {chain_.key, key}});
    for (Operand& operand : output_.operands) {
      const Type type = operand.value->type;
      operand.k_pitch = 1;
      if (operand.side == 1) {
        operand.set_value(
            select(less(key, extent_of(chain_.key)), in_tile(operand.value), identity_for(ReduceOp::Sum, type)));
        continue;
      }
      operand.k_major = output_tiling_.operation == TileOperation::Mma;
      const auto [lines, pitch] = p_tile_shape(tiling_, type);
      const int buffer = builder_.add_shared("p_tile", type, lines * pitch);
      p_tiles_.push_back({.buffer = buffer,
                          .origin = {work_.first_row, make_index(0)},
                          .shape = {tiling_.rows(), tiling_.keys()},
                          .strides = {operand.k_major ? pitch : 1, operand.k_major ? 1 : pitch}});
      emitter_.memory().place(kFirstAlias + buffer, p_tiles_.back());
      operand.value = make_read(kFirstAlias + buffer, type, {chain_.row, output_.k});
      operand.read = operand.guard = {};
    }
    output_multiplier_ = make_multiplier(emitter_, output_, output_tiling_);
    const Product written{
        .sides = output_.sides, .stage = chain_.finishing(kernel_.online, true), .group = kernel_.online.outline()};
    output_tile_ = {
        make_index(0),
        {rows_, output_multiplier_->side(1, make_index(0), stores_vectors(written, kernel_.context.tensors))}};
    output_points_ = results_in(output_tile_, output_);
    for (Point& point : output_points_) point.axes.emplace(chain_.batch, work_.batch);
    output_accumulators_.emplace(emitter_, output_.stage.reductions, output_points_, 1);
  }

  std::vector<std::vector<Expr>> output_sums() const {
    std::vector<std::vector<Expr>> sums(chain_.output_totals.size());
    for (std::size_t m = 0; m < sums.size(); ++m) sums[m] = output_accumulators_->running(m);
    return sums;
  }

  /// The pipelines of both products take the same shared memory in turn.
  void run_mainloop(Multiplier& multiplier, const Product& product, const ProductTiling& tiling, const BlockTile& tile,
                    Accumulators& accumulators) {
    const std::int64_t top = builder_.shared_top();
    run_product(emitter_, multiplier, product, tiling, tile, kernel_.context, accumulators);
    builder_.set_shared_top(top);
  }

  void take_tile(RunningTotals& totals, const Expr& batch, const Expr& first_key) {
    const BlockTile tile{batch, {rows_, score_multiplier_->side(1, first_key, true)}};
    KeyTile keys{
        results_in(tile, chain_.scores), {}, work_.is_full(first_key, work_.first_row, tiling_.rows()), work_.has_keys};
    keys.rows = rows_of(keys.points.size(), tiling_.scores.points[1]);
    Accumulators scores(emitter_, chain_.scores.accumulated(), keys.points, real(extent_of(chain_.scores.k).bound()));
    const bool has_scores = !chain_.scores.stage.reductions.empty();
    if (has_scores) run_mainloop(*score_multiplier_, chain_.scores, tiling_.scores, tile, scores);
    const std::vector<std::vector<Expr>> operands = totals.add(keys, scores.finish());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      std::vector<Write> writes;
      for (std::size_t p = 0; p < keys.points.size(); ++p) {
        const ExprMap<Expr>& axes = keys.points[p].axes;
        writes.push_back({{axes.at(chain_.row), axes.at(chain_.key) - first_key},
                          cast(builder_.buffer(p_tiles_[i].buffer).type, operands[i][p]),
                          make_bool(true)});
      }
      emitter_.memory().store(p_tiles_[i], writes);
    }
    if (has_scores || output_accumulators_) builder_.barrier();
    if (!output_accumulators_) return;
    totals.rescale(output_sums(), rows_of(output_points_.size(), output_tiling_.points[1]));
    output_tile_.batch = batch * key_tiles() + first_key / tiling_.keys();
    run_mainloop(*output_multiplier_, output_, output_tiling_, output_tile_, *output_accumulators_);
    builder_.barrier();
  }

  void finish_columns(const RunningTotals& totals) {
    std::vector<Point> points = results_in({work_.batch, output_tile_.sides}, chain_.output);
    for (Point& point : points) point.axes.emplace(kernel_.slice, work_.slice);
    const Stage stage = chain_.finishing(kernel_.online, true);
    const std::vector<std::vector<Expr>> results =
        totals.results(output_sums(), rows_of(points.size(), output_tiling_.points[1]));
    for (std::size_t m = 0; m < results.size(); ++m) emitter_.remember(stage.reductions[m], points, results[m]);
    emitter_.finish(stage, points);
  }

  const ChainKernel& kernel_;
  const Chain& chain_;
  const ChainTiling& tiling_;
  kernel::Builder builder_;
  Emitter emitter_;
  WorkTile work_;
  std::unique_ptr<Multiplier> score_multiplier_, output_multiplier_;
  Side rows_;
  ProductTiling output_tiling_;
  Product output_;
  std::vector<Array> p_tiles_;
  BlockTile output_tile_;
  std::vector<Point> output_points_;
  std::optional<Accumulators> output_accumulators_;
};

}  // namespace

kernel::Kernel emit_chain_in_blocks(const ChainKernel& kernel, int min_blocks) {
  return BlockChainEmitter(kernel).emit(min_blocks);
}

}  // namespace tc::map
