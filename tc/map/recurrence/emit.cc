#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/mask_bounds.h"
#include "tc/map/recurrence/layout.h"
#include "tc/map/recurrence/scan.h"
#include "tc/map/recurrence/stepper.h"

namespace tc::map {
namespace {

using Values = std::vector<std::vector<Expr>>;

class RecurrenceEmitter {
 public:
  RecurrenceEmitter(std::string name, const RecurrenceModel& model, const RecurrenceLayout& layout,
                    const ScanExchange& exchange, const Context& context, const KernelSettings& settings)
      : model_(model),
        recurrence_(model.recurrence),
        layout_(layout),
        exchange_(exchange),
        target_(context.target),
        builder_(std::move(name), {layout.blocks(recurrence_), 1, 1}, {layout.threads(), 1, 1}),
        emitter_(builder_, recurrence_.group, context, settings),
        stepper_(emitter_, recurrence_, layout, context.target),
        begin_(recurrence_.loop.begin),
        trips_(higher(lower(recurrence_.loop.end, extent_of(recurrence_.loop.index).expr()) - begin_, make_index(0))) {}

  kernel::Kernel emit() && {
    builder_.set_cooperative_blocks(layout_.cooperative_blocks);
    for (const int tensor : exchange_.rows) emitter_.memory().will_write(tensor);
    if (exchange_.counters >= 0) emitter_.memory().will_write(exchange_.counters);
    for (const Stage& stage : recurrence_.group.stages) emitter_.comment(stage);
    stepper_.run(recurrence_.prologue, {{}, make_bool(true)}, make_index(0));
    const Expr has_results = layout_.scans() ? scan() : run_in_order();
    // All threads have read what the end overwrites.
    if (!recurrence_.epilogue.empty() && layout_.team() * layout_.segments > 1) builder_.barrier();
    stepper_.run(recurrence_.epilogue, {{}, has_results}, make_index(0));
    stepper_.store();
    return std::move(builder_).finish(
        target_.is_gpu() ? blocks_to_compile_for(model_.demand_of(layout_, target_), target_) : 0);
  }

 private:
  Point step_at(const Expr& number) const {
    return {{{recurrence_.loop.index, begin_ + number}}, both(negation(less(number, 0)), less(number, trips_))};
  }

  /// Variables for the states that have the flag, and nothing for the others.
  Values variables_for(bool Recurrence::State::*flag) {
    Values variables(recurrence_.states.size());
    for (std::size_t s = 0; s < variables.size(); ++s) {
      for (const Expr& value : recurrence_.states[s].*flag ? stepper_.values[s] : std::vector<Expr>{})
        variables[s].push_back(builder_.assignable(recurrence_.states[s].name, value));
    }
    return variables;
  }

  /// Gives the states their values from the variables, and zeros to those that have none.
  void load(const Values& variables) {
    for (std::size_t s = 0; s < variables.size(); ++s) {
      for (std::size_t i = 0; i < stepper_.values[s].size(); ++i) {
        const Recurrence::State& state = recurrence_.states[s];
        stepper_.values[s][i] =
            variables[s].empty() ? identity_for(ReduceOp::None, state.type) : builder_.let(state.name, variables[s][i]);
      }
    }
  }

  void assign(const Values& variables, const Expr& condition) {
    for (std::size_t s = 0; s < variables.size(); ++s) {
      for (std::size_t i = 0; i < variables[s].size(); ++i)
        builder_.assign(variables[s][i], select(condition, stepper_.values[s][i], variables[s][i]));
    }
  }

  using Steps = std::function<std::vector<Point>(const Expr&)>;

  /// Runs `body` for each tile, with its number and its steps, whose inputs are loaded.
  void for_each_tile(const Expr& count, const Steps& steps_of,
                     const std::function<void(const Expr&, std::span<const Point>)>& body) {
    const Point anywhere{{}, make_bool(false)};
    const auto reads_of = [&](const Expr& tile) {
      return layout_.prefetches ? stepper_.early_reads(steps_of(tile)) : std::vector<Expr>{};
    };
    // Points share an element in every tile, or in none.
    const std::vector<Expr> any =
        reads_of(make_variable(axis_ids::kState - 1, "tile", Type::Index, {0, count->range.high + 1}));
    const auto distinct = [&](const std::vector<Expr>& reads) {
      std::vector<Expr> kept;
      ExprSet seen;
      for (std::size_t i = 0; i < reads.size(); ++i) {
        if (seen.insert(any[i]).second) kept.push_back(reads[i]);
      }
      return kept;
    };
    std::vector<Expr> ahead;
    for (const std::vector<Expr>& value : emitter_.evaluate(distinct(reads_of(make_index(0))), {&anywhere, 1}))
      ahead.push_back(builder_.assignable("ahead", value[0]));
    builder_.loop("tile", make_index(0), count, 1, [&](const Expr& tile) {
      const std::vector<Expr> reads = distinct(reads_of(tile));
      for (std::size_t i = 0; i < reads.size(); ++i) emitter_.assume(reads[i], builder_.let("loaded", ahead[i]));
      const Values next = emitter_.evaluate(distinct(reads_of(tile + 1)), {&anywhere, 1});
      const std::vector<Point> steps = steps_of(tile);
      stepper_.load(steps);
      body(tile, steps);
      stepper_.store();
      for (std::size_t i = 0; i < ahead.size(); ++i) builder_.assign(ahead[i], next[i][0]);
    });
  }

  /// These two return whether the thread has the states' last values.
  Expr run_in_order() {
    const bool lags = layout_.lags(recurrence_);
    const Values carried = variables_for(&Recurrence::State::is_carried);
    const auto steps_of = [&](const Expr& tile) {
      std::vector<Point> steps;
      for (std::int64_t r = 0; r < layout_.run; ++r)
        steps.push_back(step_at(tile * layout_.run + r - (lags ? stepper_.member : make_index(0))));
      if (layout_.run == 1 && !lags) steps[0].valid = make_bool(true);
      return steps;
    };
    for_each_tile((trips_ + ((lags ? layout_.team() - 1 : 0) + layout_.run - 1)) / layout_.run, steps_of,
                  [&](const Expr& tile, std::span<const Point> steps) {
                    for (std::int64_t r = 0; r < layout_.run; ++r) {
                      load(carried);
                      stepper_.run(recurrence_.body, steps[r], tile * layout_.run + r);
                      assign(carried, steps[r].valid);
                    }
                  });
    load(carried);
    return make_bool(true);
  }

  Scan::Maps maps_of(std::span<const Point> steps) {
    const LinearRecurrence& linear = *model_.linear;
    std::vector<Expr> parts;
    transformed(linear.step, [&](const Expr& part, std::size_t) { return parts.emplace_back(part); });
    std::vector<std::optional<LinearMap>> runs(stepper_.values[linear.rows[0].state].size());
    for (const Point& step : steps) {
      std::vector<Point> points = stepper_.points_at(step, recurrence_.states[linear.rows[0].state].has_axes);
      // The steps themselves make the checks, under their guards.
      for (Point& point : points) point.valid = make_bool(false);
      const Values values = emitter_.evaluate(parts, points);
      for (std::size_t e = 0; e < runs.size(); ++e) {
        auto next = values.begin();
        runs[e] = transformed(
            linear.extended(runs[e], transformed(linear.step, [&](const Expr&, std::size_t) { return (*next++)[e]; })),
            [&](const Expr& value, std::size_t) { return builder_.let("run", value); });
      }
    }
    Scan::Maps maps;
    for (std::optional<LinearMap>& run : runs) maps.push_back(std::move(run).value());
    return maps;
  }

  /// A thread composes the maps of its runs, learns the states at their starts, and then takes their steps in order.
  Expr scan() {
    const LinearRecurrence& linear = *model_.linear;
    Scan scan(emitter_, linear, layout_, exchange_);
    const Values results = variables_for(&Recurrence::State::is_result);
    Scan::States carry(stepper_.values[linear.rows[0].state].size());
    for (std::size_t e = 0; e < carry.size(); ++e) {
      for (const LinearRecurrence::Row& row : linear.rows)
        carry[e].push_back(builder_.assignable("carry", cast(row.type, stepper_.values[row.state][e])));
    }
    const std::int64_t lanes = layout_.segments_in_warp(), blocks = layout_.cooperative_blocks,
                       round_steps = layout_.tile() * blocks;
    const Expr block = builder_.block_index() % blocks;
    const auto first_of = [&](std::int64_t repeat) {
      return block * layout_.tile() +
             ((stepper_.segment / lanes * layout_.repeats + repeat) * lanes + stepper_.segment % lanes) * layout_.run;
    };
    const auto steps_of = [&](const Expr& round) {
      std::vector<Point> steps;
      for (std::int64_t i = 0; i < layout_.repeats * layout_.run; ++i)
        steps.push_back(step_at(round * round_steps + first_of(i / layout_.run) + i % layout_.run));
      return steps;
    };
    for_each_tile((trips_ + (round_steps - 1)) / round_steps, steps_of,
                  [&](const Expr& round, std::span<const Point> steps) {
                    std::vector<Scan::Maps> runs;
                    for (std::int64_t repeat = 0; repeat < layout_.repeats; ++repeat)
                      runs.push_back(maps_of(steps.subspan(repeat * layout_.run, layout_.run)));
                    Scan::States next = carry;
                    const std::vector<Scan::States> starts = scan.starts_of(std::move(runs), next, round);
                    for (std::int64_t i = 0; i < std::ssize(steps); ++i) {
                      if (i % layout_.run == 0) start_from(starts[i / layout_.run]);
                      stepper_.run(recurrence_.body, steps[i], make_index(0));
                      assign(results, equal(steps[i].axes.at(recurrence_.loop.index) - begin_ + 1, trips_));
                    }
                    for (std::size_t e = 0; e < carry.size(); ++e) {
                      for (std::size_t i = 0; i < carry[e].size(); ++i) builder_.assign(carry[e][i], next[e][i]);
                    }
                  });
    load(results);
    Expr has_last = make_bool(false);
    for (std::int64_t repeat = 0; repeat < layout_.repeats; ++repeat)
      has_last =
          either(has_last, within(higher(trips_ - 1, make_index(0)) % round_steps - first_of(repeat), layout_.run));
    return has_last;
  }

  void start_from(const Scan::States& start) {
    load(Values(recurrence_.states.size()));
    for (std::size_t i = 0; i < model_.linear->rows.size(); ++i) {
      const std::size_t state = model_.linear->rows[i].state;
      for (std::size_t e = 0; e < start.size(); ++e)
        stepper_.values[state][e] = cast(recurrence_.states[state].type, start[e][i]);
    }
  }

  const RecurrenceModel& model_;
  const Recurrence& recurrence_;
  const RecurrenceLayout& layout_;
  const ScanExchange& exchange_;
  const Target& target_;
  kernel::Builder builder_;
  Emitter emitter_;
  Stepper stepper_;
  Expr begin_, trips_;
};

}  // namespace

kernel::Kernel emit_recurrence(std::string name, const RecurrenceModel& model, const RecurrenceLayout& layout,
                               const ScanExchange& exchange, const Context& context, const KernelSettings& settings) {
  return RecurrenceEmitter(std::move(name), model, layout, exchange, context, settings).emit();
}

}  // namespace tc::map
