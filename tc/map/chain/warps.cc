#include "tc/map/chain/warps.h"

#include "tc/map/chain/warp_rows.h"
#include "tc/map/warp/operand_copier.h"
#include "tc/map/warp/warp_product.h"

namespace tc::map {
namespace {

/// The operands of one side of a product, which all threads copy into shared memory.
class StagedSide {
 public:
  StagedSide(Emitter& emitter, const Product& product, int side, const ProductTiling& tiling, std::int64_t depth,
             const Context& context) {
    for (std::size_t i = 0; i < product.operands.size(); ++i) {
      if (product.operands[i].side == side)
        copiers_.try_emplace(i, emitter, product, product.operands[i], tiling, depth, false, context);
    }
  }

  const OperandStages& stages(std::size_t operand) const { return copiers_.at(operand).stages(); }
  bool is_asynchronous() const {
    return std::ranges::any_of(copiers_, [](const auto& entry) { return entry.second.is_asynchronous(); });
  }

  void fetch(const Expr& batch, const std::array<Expr, 2>& origin, const Expr& first_k, const Expr& stage) const {
    const BlockTile tile{batch, {{{origin[0]}, {origin[1]}}}};
    for (const auto& [operand, copier] : copiers_) {
      copier.is_asynchronous() ? copier.copy_async(tile, first_k, stage)
                               : copier.store(copier.load(tile, first_k, stage, true));
    }
  }

 private:
  std::map<std::size_t, OperandCopier> copiers_;
};

class WarpChainEmitter {
 public:
  WarpChainEmitter(const ChainKernel& kernel, const ChainModel& model)
      : kernel_(kernel),
        chain_(kernel.chain),
        tiling_(kernel.tiling.scores),
        output_tiling_(output_tiling_in_warps(chain_, kernel.tiling)),
        tiles_(tiling_.points[0] / 2),
        key_stages_(key_stages_in_warps(model)),
        builder_(kernel.name, {kernel.work_tiles(), 1, 1}, {tiling_.thread_count(), 1, 1}),
        emitter_(builder_, kernel.online.outline(), kernel.context, kernel.settings),
        work_(work_tile_of_block(emitter_, kernel)),
        own_rows_(builder_.thread_number() / kWarpSize * (tiles_ * MmaAtom::kM)),
        staged_rows_(emitter_, chain_.scores, 0, tiling_, 1, kernel.context),
        keys_(emitter_, chain_.scores, 1, tiling_, key_stages_, kernel.context),
        rows_(emitter_, kernel, work_, work_.first_row + own_rows_, tiles_, output_tiling_.tile(1)),
        output_(builder_, chain_.output, tiles_, output_tiling_.tile(1)) {
    if (key_stages_ == 1) values_.emplace(emitter_, chain_.output, 1, output_tiling_, 1, kernel.context);
    for (const auto& [own, original] : model.common_operands)
      common_.try_emplace(own, keys_.stages(original), chain_.output, chain_.output.operands[own]);
  }

  kernel::Kernel emit(int min_blocks) && {
    emitter_.comment(kernel_.online.outline().stages[0]);
    builder_.when(work_.is_live, [&] {
      staged_rows_.fetch(work_.batch, {work_.first_row, zero_}, zero_, zero_);
      fetch_keys(zero_);
      builder_.loop("n", zero_, work_.tiles, 1, [&](const Expr& n) { take_tile(n); });
      if (!chain_.output_totals.empty()) rows_.redo_if_spoilt(output_.sums());
    });
    rows_.finish();
    if (!chain_.output_totals.empty()) finish_columns();
    return std::move(builder_).finish(min_blocks);
  }

 private:
  void fetch_keys(const Expr& n) {
    keys_.fetch(work_.batch_of(n), {zero_, work_.first_key(n)}, zero_, n % key_stages_);
  }

  void fetch_keys_after(const Expr& n) {
    builder_.when(less(n + 1, work_.tiles), [&] { fetch_keys(n + 1); });
  }

  /// After this, all that was fetched is there, and no warp still reads what it has multiplied.
  void await_all() {
    if (staged_rows_.is_asynchronous() || keys_.is_asynchronous() || (values_ && values_->is_asynchronous())) {
      builder_.append({kernel::AsyncCommit{}});
      builder_.append({kernel::AsyncWait{0}});
    }
    builder_.barrier();
  }

  /// Each product's operands are fetched while the other one runs. Where both have the same, those have two stages.
  void take_tile(const Expr& n) {
    const Expr first_key = work_.first_key(n), stage = builder_.let("stage", n % key_stages_);
    await_all();
    values_ ? values_->fetch(work_.batch_of(n), {zero_, zero_}, first_key, zero_) : fetch_keys_after(n);
    const KeyTile tile = rows_.key_tile(n, first_key);
    WarpProduct scores(builder_, chain_.scores, tiles_, kernel_.tiling.keys());
    scores.add(
        round_up(extent_of(chain_.scores.k).bound(), chain_.scores.instruction_k()),
        [&](std::size_t operand, std::int64_t own, std::int64_t k) {
          return staged_rows_.stages(operand).load_fragments(zero_, make_index(k), own_rows_ + own * MmaAtom::kM);
        },
        [&](std::size_t operand, std::int64_t key, std::int64_t k) {
          return keys_.stages(operand).load_fragments(stage, make_index(k), make_index(key));
        });
    if (values_) {
      await_all();
      fetch_keys_after(n);
    }
    std::vector<std::vector<Expr>> operands = rows_.add(tile, scores.sums());
    if (chain_.output_totals.empty()) return;
    rows_.rescale(output_.sums());
    accumulate_output(rows_.fragments_of(std::move(operands)), stage);
  }

  void accumulate_output(const WarpRows::Fragments& fragments, const Expr& stage) {
    const std::int64_t keys = kernel_.tiling.keys();
    const MmaAtom& atom = chain_.output.atom;
    output_.add(
        keys,
        [&](std::size_t operand, std::int64_t own, std::int64_t k) {
          const std::int64_t place = ((k / keys * tiles_ + own) * keys + k % keys) / atom.k();
          const auto first = fragments.at(operand).begin() + place * MmaAtom::kRegistersOfA;
          return std::vector(first, first + MmaAtom::kRegistersOfA);
        },
        [&](std::size_t operand, std::int64_t column, std::int64_t k) {
          return (values_ ? values_->stages(operand) : common_.at(operand))
              .load_fragments(stage, make_index(k), make_index(column));
        },
        chain_.pieces);
  }

  void finish_columns() {
    const std::vector<Point> points = rows_.output_points();
    const Stage stage = chain_.finishing(kernel_.online, true);
    const std::vector<std::vector<Expr>> results = rows_.results(output_.sums());
    for (std::size_t m = 0; m < results.size(); ++m) emitter_.remember(stage.reductions[m], points, results[m]);
    emitter_.finish(stage, points);
  }

  const Expr zero_ = make_index(0);
  const ChainKernel& kernel_;
  const Chain& chain_;
  const ProductTiling& tiling_;
  ProductTiling output_tiling_;
  /// A warp has so many accumulator tiles.
  std::int64_t tiles_, key_stages_;
  kernel::Builder builder_;
  Emitter emitter_;
  WorkTile work_;
  /// The warp's first row within the block's.
  Expr own_rows_;
  StagedSide staged_rows_, keys_;
  /// The second product has stages of its own, or else reads those of the keys.
  std::optional<StagedSide> values_;
  std::map<std::size_t, OperandStages> common_;
  WarpRows rows_;
  WarpProduct output_;
};

}  // namespace

kernel::Kernel emit_chain_in_warps(const ChainKernel& kernel, const ChainModel& model, int min_blocks) {
  return WarpChainEmitter(kernel, model).emit(min_blocks);
}

}  // namespace tc::map
