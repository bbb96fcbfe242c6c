#include "tc/map/chain/warpgroups.h"

#include "tc/map/chain/stored_weights.h"
#include "tc/map/chain/warp_rows.h"
#include "tc/map/sm90/epilogue.h"
#include "tc/map/sm90/pipeline_multiplier.h"

namespace tc::map {
namespace {

/// The pipelines and the loop over work tiles, which the producer and the consumers have in common.
struct Mainloop {
  Mainloop(const ChainKernel& kernel, const WarpgroupChainPlan& plan)
      : kernel(kernel),
        chain(kernel.chain),
        plan(plan),
        builder(kernel.name, {plan.blocks, 1, 1}, {plan.roles.threads(), 1, 1}),
        emitter(builder, kernel.online.outline(), kernel.context, kernel.settings),
        keys(emitter, chain.scores, plan.keys, kernel.context.tensors,
             plan.keeps_rows ? std::optional(1) : std::nullopt),
        k_tiles(ceil_div(extent_of(chain.scores.k), plan.keys.tile_k)) {
    if (plan.keeps_rows) rows.emplace(emitter, chain.scores, plan.rows, kernel.context.tensors, 0);
    if (plan.shares_stages) {
      values.emplace(keys, chain.output, plan.values, chain.common_operands());
    } else if (!chain.output_totals.empty()) {
      values.emplace(emitter, chain.output, plan.values, kernel.context.tensors, 1);
    }
    if (plan.key_values != nullptr)
      key_values.emplace(emitter, plan.key_values->product, KeyValues::shape(plan.keys), kernel.context.tensors);
  }

  /// An action gets a work tile, and how many work tiles and tiles of keys the block has had before.
  using Action = std::function<void(const WorkTile&, const Expr&, const Expr&)>;

  void for_each_work_tile(const Action& action) {
    const Extent row_tiles = kernel.tiling.row_tiles(chain);
    const std::int64_t most = 2 * ceil_div(plan.units.bound(), plan.blocks.bound());
    const Expr work_count = builder.assignable("work_tiles", make_index(0), {0, most});
    const Expr tiles = builder.assignable("taken", make_index(0), {0, most * kernel.tiling.key_tiles(chain).bound()});
    builder.loop("unit", builder.block_index(), plan.units.expr(), plan.blocks.bound(), [&](const Expr& number) {
      const std::vector<Expr> digits = kernel.digits_of(number, plan.pairs ? ceil_div(row_tiles, 2) : row_tiles);
      const Expr far = (row_tiles - 1).expr() - digits[1];
      const Expr halves = select(both(make_bool(plan.pairs), less(digits[1], far)), make_index(2), make_index(1));
      builder.loop("half", make_index(0), halves, 1, [&](const Expr& half) {
        const WorkTile work(emitter, kernel, digits[0], builder.let("row_tile", select(less(half, 1), far, digits[1])),
                            digits[2]);
        action(work, builder.let("work_count", work_count), builder.let("tile_count", tiles));
        builder.when(work.is_live, [&] {
          builder.assign(work_count, work_count + 1);
          builder.assign(tiles, tiles + work.tiles);
        });
      });
    });
  }

  const ChainKernel& kernel;
  const Chain& chain;
  const WarpgroupChainPlan& plan;
  kernel::Builder builder;
  Emitter emitter;
  Pipeline keys;
  std::optional<Pipeline> rows, values, key_values;
  /// Writes the weights that are stored.
  std::optional<Epilogue> weights;
  /// The number of K tiles in the first product for one tile of keys.
  Extent k_tiles;
};

/// Fills the pipelines in the order in which the consumers use them.
void produce(Mainloop& mainloop, const Expr& leader) {
  kernel::Builder& builder = mainloop.builder;
  const Expr zero = make_index(0);
  const auto fill_for = [&](const WorkTile& work, const Expr& work_count, const Expr& tiles) {
    const auto fill = [&](Pipeline& pipeline, const Expr& count, const KTileOrigin& origin) {
      pipeline.prepare(origin);
      pipeline.fill(builder.let("count", count), origin, leader);
    };
    const auto fill_keys = [&](const Expr& n) {
      const Expr key = work.first_key(n);
      builder.loop("k_tile", mainloop.k_tiles, [&](const Expr& k_tile) {
        fill(mainloop.keys, (tiles + n) * mainloop.k_tiles + k_tile,
             {work.batch_of(n), {work.first_row, key}, k_tile * mainloop.plan.keys.tile_k});
      });
      if (mainloop.key_values) fill(*mainloop.key_values, tiles + n, {work.batch_of(n), {zero, key}, zero});
    };
    if (mainloop.rows) {
      fill_keys(zero);
      fill(*mainloop.rows, work_count, {work.batch, {work.first_row, zero}, zero});
    }
    builder.loop("n", zero, work.tiles, 1, [&](const Expr& n) {
      const Expr ahead = mainloop.rows ? n + 1 : n;
      builder.when(mainloop.rows ? less(ahead, work.tiles) : make_bool(true), [&] { fill_keys(ahead); });
      if (mainloop.values && !mainloop.plan.shares_stages)
        fill(*mainloop.values, tiles + n, {work.batch_of(n), {zero, zero}, work.first_key(n)});
    });
  };
  mainloop.for_each_work_tile([&](const WorkTile& work, const Expr& work_count, const Expr& tiles) {
    builder.when(work.is_live, [&] { fill_for(work, work_count, tiles); });
  });
}

/// Emits what a consumer does for one work tile.
class Consumer {
 public:
  Consumer(Mainloop& mainloop, OrderedBarrier& turns, const Expr& warp, const WorkTile& work, Expr work_count,
           Expr tiles)
      : mainloop_(mainloop),
        builder_(mainloop.builder),
        chain_(mainloop.chain),
        turns_(turns),
        work_(work),
        work_count_(std::move(work_count)),
        tile_count_(std::move(tiles)),
        own_rows_(warp / kWarpsInGroup * kWgmmaM),
        rows_(mainloop.emitter, mainloop.kernel, work, work.first_row + warp * MmaAtom::kM, 1,
              mainloop.plan.values.tile[1]),
        output_multiplier_(mainloop.emitter, chain_.output, own_rows_, 1, mainloop.plan.values.tile[1]) {}

  void run(std::optional<Epilogue>& epilogue) {
    builder_.when(work_.is_live, [&] {
      mainloop_.plan.is_pipelined ? run_pipelined() : run_in_order();
      if (mainloop_.values) rows_.redo_if_spoilt(output_multiplier_.sums());
    });
    rows_.finish();
    if (epilogue) epilogue->write(rows_.output_tile(), rows_.results(output_multiplier_.sums()));
  }

 private:
  using Fragments = WarpRows::Fragments;

  PipelineMultiplier make_score_multiplier() {
    return {mainloop_.emitter, chain_.scores, own_rows_, 1, mainloop_.kernel.tiling.keys()};
  }

  std::vector<std::vector<Expr>> add(KeyTile tile, const Expr& count, const Expr& first_key,
                                     const PipelineMultiplier& scores) {
    if (mainloop_.weights) {
      AccumulatorTile own = rows_.output_tile();
      own.others[chain_.batch] = tile.points[0].axes.at(chain_.batch);
      std::tie(own.origin[1], own.columns) = std::tuple(first_key, mainloop_.kernel.tiling.keys());
      tile.write_weights = [this, own] { mainloop_.weights->write(own, {}); };
    }
    if (mainloop_.key_values) {
      mainloop_.key_values->await(count);
      mainloop_.plan.key_values->supply(mainloop_.emitter, *mainloop_.key_values, count, first_key, tile);
    }
    return rows_.add(tile, scores.sums());
  }

  void rescale() { rows_.rescale(output_multiplier_.sums()); }

  void start_output(const Fragments& fragments, const Expr& count) {
    if (!mainloop_.plan.shares_stages) mainloop_.values->await(count);
    output_multiplier_.start_with(fragments, *mainloop_.values, count);
  }

  void await_output(const Expr& count) {
    output_multiplier_.await(0);
    mainloop_.values->release(count);
    if (mainloop_.key_values) mainloop_.key_values->release(count);
  }

  void accumulate_output(const Fragments& fragments, const Expr& count) {
    start_output(fragments, count);
    await_output(count);
  }

  /// Takes in a tile whose keys have arrived. `between` starts more products, of which `pending` stay in flight.
  std::vector<std::vector<Expr>> score(const Expr& n, int pending, const std::function<void()>& between = {}) {
    const Expr count = builder_.let("count", tile_count_ + n);
    PipelineMultiplier multiplier = make_score_multiplier();
    turns_.take();
    multiplier.start_afresh(*mainloop_.rows, work_count_, mainloop_.keys, count);
    if (between) between();
    turns_.pass();
    const Expr first_key = work_.first_key(n);
    const KeyTile tile = rows_.key_tile(n, first_key);
    multiplier.await(pending);
    if (!mainloop_.plan.shares_stages) mainloop_.keys.release(count);
    return add(tile, count, first_key, multiplier);
  }

  /// Does what `score` does, where the first product has several K tiles.
  std::vector<std::vector<Expr>> score_in_k_tiles(const Expr& n) {
    const Expr first_key = work_.first_key(n);
    const KeyTile tile = rows_.key_tile(n, first_key);
    PipelineMultiplier multiplier = make_score_multiplier();
    multiplier.add_k_tiles(
        mainloop_.keys, (tile_count_ + n) * mainloop_.k_tiles, mainloop_.k_tiles.expr(), mainloop_.plan.keys.tile_k,
        [&](const Expr& k_tile) {
          return KTileOrigin{work_.batch_of(n), {work_.first_row, first_key}, k_tile * mainloop_.plan.keys.tile_k};
        });
    return add(tile, tile_count_ + n, first_key, multiplier);
  }

  void run_in_order() {
    if (mainloop_.rows) mainloop_.rows->await(work_count_);
    builder_.loop("n", make_index(0), work_.tiles, 1, [&](const Expr& n) {
      if (mainloop_.rows) mainloop_.keys.await(tile_count_ + n);
      std::vector<std::vector<Expr>> operands = mainloop_.rows ? score(n, 0) : score_in_k_tiles(n);
      if (!mainloop_.values) return;
      rescale();
      accumulate_output(rows_.fragments_of(std::move(operands)), tile_count_ + n);
    });
    if (mainloop_.rows) mainloop_.rows->release(work_count_);
  }

  /// Each tile's first product is started together with the second product of the tile before.
  void run_pipelined() {
    const bool overlaps = mainloop_.plan.overlaps;
    const auto await_keys = [&](const Expr& n) {
      builder_.when(less(n, work_.tiles), [&] { mainloop_.keys.await(tile_count_ + n); });
    };
    mainloop_.rows->await(work_count_);
    mainloop_.keys.await(tile_count_);
    Fragments fragments = rows_.fragments_of(score(make_index(0), 0));
    for (auto& [operand, variables] : fragments) {
      for (Expr& variable : variables) variable = builder_.assignable("fragment", variable);
    }
    if (overlaps) await_keys(make_index(1));
    builder_.loop("n", make_index(1), work_.tiles, 1, [&](const Expr& n) {
      const Expr previous = builder_.let("previous", tile_count_ + n - 1);
      if (!overlaps) mainloop_.keys.await(tile_count_ + n);
      std::vector<std::vector<Expr>> operands = score(n, overlaps ? 1 : 0, [&] { start_output(fragments, previous); });
      for (std::vector<Expr>& values : operands) {
        for (Expr& value : values) value = builder_.anchored("term", value);
      }
      // The assembler would move the wait above all of that, were there no branch between them.
      if (overlaps) await_keys(n + 1);
      await_output(previous);
      rescale();
      for (const auto& [operand, values] : rows_.fragments_of(std::move(operands))) {
        for (std::size_t i = 0; i < values.size(); ++i) builder_.assign(fragments[operand][i], values[i]);
      }
    });
    mainloop_.rows->release(work_count_);
    accumulate_output(fragments, builder_.let("last", tile_count_ + work_.tiles - 1));
  }

  Mainloop& mainloop_;
  kernel::Builder& builder_;
  const Chain& chain_;
  OrderedBarrier& turns_;
  const WorkTile& work_;
  /// How many work tiles and tiles of keys the block has had before.
  Expr work_count_, tile_count_;
  Expr own_rows_;
  WarpRows rows_;
  PipelineMultiplier output_multiplier_;
};

}  // namespace

kernel::Kernel emit_chain_in_warpgroups(const ChainKernel& kernel, const WarpgroupChainPlan& plan) {
  const Chain& chain = kernel.chain;
  Mainloop mainloop(kernel, plan);
  const EpiloguePlan exits(chain.finishing(kernel.online, true), {chain.row, chain.column}, kernel.online.stored,
                           kernel.context.tensors);
  std::optional<Epilogue> epilogue;
  if (mainloop.values) epilogue.emplace(mainloop.emitter, exits, plan.roles.consumers * kWarpsInGroup);
  const EpiloguePlan weights({.pointwise = kernel.stored_weights.definitions()}, {chain.row, chain.key},
                             kernel.stored_weights.tensors(), kernel.context.tensors);
  if (!weights.outputs.empty())
    mainloop.weights.emplace(mainloop.emitter, weights, plan.roles.consumers * kWarpsInGroup);
  mainloop.emitter.comment(kernel.online.outline().stages[0]);
  const auto consume = [&](const Expr& warp) {
    OrderedBarrier turns(mainloop.builder, kernel.tiling.ping_pong ? plan.roles.consumers : 1, warp / kWarpsInGroup);
    if (epilogue) epilogue->start(warp);
    if (mainloop.weights) mainloop.weights->start(warp);
    mainloop.for_each_work_tile([&](const WorkTile& work, const Expr& work_count, const Expr& tiles) {
      Consumer(mainloop, turns, warp, work, work_count, tiles).run(epilogue);
    });
    turns.finish();
    if (epilogue) epilogue->finish();
    if (mainloop.weights) mainloop.weights->finish();
  };
  emit_roles(
      mainloop.builder, plan.roles, [&](const Expr& leader) { produce(mainloop, leader); }, consume);
  return std::move(mainloop.builder).finish(1);
}

}  // namespace tc::map
