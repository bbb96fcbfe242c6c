#include "tc/map/recurrence/stepper.h"

#include "tc/group/expressions.h"
#include "tc/group/mask_bounds.h"
#include "tc/map/emit/accumulators.h"

namespace tc::map {

using Sweep = Recurrence::Sweep;
using Update = Recurrence::Update;

Stepper::Stepper(Emitter& emitter, const Recurrence& recurrence, const RecurrenceLayout& layout, const Target& target)
    : emitter_(emitter),
      builder_(emitter.builder()),
      recurrence_(recurrence),
      layout_(layout),
      box_(layout.box(recurrence)),
      box_points_(layout.box_points(recurrence)) {
  const std::vector<Expr> places =
      coordinates_of(builder_.thread_number(), std::array{layout.sets, layout.segments, layout.columns, layout.team()});
  std::tie(segment, member) = std::tie(places[1], places[3]);
  const std::vector<Expr>& shared = recurrence.group.shared;
  const Expr tile = builder_.block_index() / layout.cooperative_blocks * layout.sets + places[0];
  for (std::int64_t v = 0; v < layout.width; ++v) {
    // On a CPU it is the lanes that have neighbouring points.
    const std::vector<Extent> counts = target.is_gpu() ? layout.counts(recurrence) : extents_of(shared);
    const Expr number = (target.is_gpu() ? tile : tile * layout.width + v) * layout.columns + places[2];
    std::vector<Expr> point = coordinates_of(number, counts);
    if (target.is_gpu() && !point.empty()) point.back() = point.back() * layout.width + v;
    own_points_.push_back(
        {pair_up(shared, point), both(less(number, product_of(counts)),
                                      point.empty() ? make_bool(true) : less(point.back(), extent_of(shared.back())))});
  }
  coordinates_ = coordinates_of(member, layout.members);
  for (std::int64_t position = 0; position < box_points_; ++position) {
    Point& point = own_box_.emplace_back(Point{{}, make_bool(true)});
    const std::vector<Expr> offsets = coordinates_of(make_index(position), box_);
    for (std::size_t d = 0; d < box_.size(); ++d)
      point.valid = both(point.valid, less(point.axes[recurrence.axes[d]] = coordinates_[d] * box_[d] + offsets[d],
                                           extent_of(recurrence.axes[d])));
  }
  for (const Recurrence::State& state : recurrence.states)
    values.emplace_back(layout.width * (state.has_axes ? box_points_ : 1), identity_for(ReduceOp::None, state.type));
}

std::vector<Point> Stepper::points_at(const Point& step, bool with_box) const {
  const std::vector<Point> points = all_pairs({&step, 1}, own_points_);
  return with_box ? all_pairs(points, own_box_) : points;
}

void Stepper::for_each_input(std::span<const Point> steps,
                             const std::function<void(std::span<const Expr>, std::span<const Point>)>& action) const {
  for (const Update* update : recurrence_.updates()) {
    for (const Definition& definition : update->stage.definitions()) {
      if (definition.is_reduction() && !update->reduces_axes) continue;
      std::vector<Point> points;
      for (const Point& step : steps)
        std::ranges::move(points_at(step, update->has_axes || definition.is_reduction()), std::back_inserter(points));
      action(std::array{definition.value, definition.condition}, points);
    }
  }
}

void Stepper::load(std::span<const Point> steps) {
  for_each_input(steps,
                 [&](std::span<const Expr> exprs, std::span<const Point> points) { emitter_.prefetch(exprs, points); });
}

std::vector<Expr> Stepper::early_reads(std::span<const Point> steps) const {
  std::vector<Expr> all;
  for_each_input(steps, [&](std::span<const Expr> exprs, std::span<const Point> points) {
    for (const Expr& read : reads_in(exprs)) {
      if (read->id >= kFirstPlaceholder || recurrence_.group.stored.contains(read->id) || read->checked != 0 ||
          !std::ranges::all_of(read->operands, is_affine))
        continue;
      for (const Point& point : points) all.push_back(Rewriter(point.axes)(read));
    }
  });
  return all;
}

std::optional<Stepper::Place> Stepper::place_of(const Recurrence::StateRead& read, std::int64_t point) const {
  if (read.offsets.empty()) return Place{read.state, {}, point / box_points_};
  Place place{read.state, std::vector<std::int64_t>(box_.size()), point - point % box_points_};
  for (std::int64_t d = std::ssize(box_) - 1, pitch = 1; d >= 0; pitch *= box_[d--]) {
    const std::int64_t wanted = point / pitch % box_[d] + read.offsets[d];
    place.distance[d] = floor_div(wanted, box_[d]);
    place.position += floor_mod(wanted, box_[d]) * pitch;
    if (std::abs(place.distance[d]) >= layout_.members[d]) return std::nullopt;
  }
  if (std::ranges::count(place.distance, 0) == std::ssize(box_)) place.distance.clear();
  return place;
}

Stepper::Halo Stepper::halo_of(const Sweep& sweep) const {
  Halo halo;
  for (const Update& update : sweep.updates) {
    for (const Recurrence::StateRead& read : update.reads) {
      for (std::int64_t point = 0; point < layout_.width * box_points_; ++point) {
        if (const std::optional<Place> place = place_of(read, point); place && !place->distance.empty()) halo[*place];
      }
    }
  }
  return halo;
}

int Stepper::buffer_for(const Sweep& sweep, const Place& place) {
  const auto [entry, is_new] = buffers_.try_emplace({&sweep, place.state, place.position});
  const Recurrence::State& state = recurrence_.states[place.state];
  if (is_new) entry->second = builder_.add_shared(state.name + "_edge", state.type, 2 * layout_.threads());
  return entry->second;
}

void Stepper::publish(const Sweep& sweep, const Halo& halo, const Expr& count) {
  std::set<int> done;
  for (const auto& [place, value] : halo) {
    if (const int buffer = buffer_for(sweep, place); done.insert(buffer).second)
      builder_.store(buffer, count % 2 * layout_.threads() + builder_.thread_number(),
                     {values[place.state][place.position]}, make_bool(true));
  }
}

void Stepper::fetch(const Sweep& sweep, Halo& halo, const Expr& count, const Expr& exists) {
  for (auto& [place, value] : halo) {
    // Beyond the states, any value will do.
    Expr other = make_index(0);
    for (std::size_t d = 0; d < box_.size(); ++d)
      other = other * layout_.members[d] +
              lower(higher(coordinates_[d] + place.distance[d], make_index(0)), make_index(layout_.members[d] - 1));
    value = builder_.load(
        buffer_for(sweep, place),
        count % 2 * layout_.threads() + (builder_.thread_number() / layout_.team() * layout_.team() + other), 1,
        exists)[0];
  }
}

void Stepper::meet() { layout_.team() <= kWarpSize ? builder_.append({kernel::WarpBarrier{}}) : builder_.barrier(); }

void Stepper::run(std::span<const Sweep> sweeps, const Point& step, const Expr& count) {
  // A thread that lags finds what its neighbour left in the step before, which was the same step for that one.
  const bool lags = layout_.lags(recurrence_) && sweeps.data() == recurrence_.body.data();
  for (const Sweep& sweep : sweeps) {
    Halo halo = halo_of(sweep);
    if (!sweep.is_ordered) publish(sweep, halo, count);
    if (!lags && !halo.empty()) meet();
    fetch(sweep, halo, lags ? count + 1 : count, lags ? less(make_index(0), count) : make_bool(true));
    const std::int64_t at_once = sweep.is_ordered ? 1 : box_points_;
    for (std::int64_t first = 0; first < box_points_; first += at_once) {
      for (const Update& update : sweep.updates) run(update, step, halo, first, first + at_once);
    }
    if (sweep.is_ordered) publish(sweep, halo, count);
  }
  if (lags) meet();
}

std::vector<Expr> Stepper::reduce(const Update& update, std::span<const Point> points) {
  const Definition& reduction = update.stage.reductions[0];
  if (update.reduces_axes) {
    std::vector<Partials> partials{{reducer_of(reduction)}};
    const std::vector<Expr> terms = emitter_.evaluate({&reduction.value, 1}, points)[0];
    for (std::int64_t p = 0; p < std::ssize(points); ++p) {
      if (p % box_points_ == 0) partials[0].states.push_back(partials[0].reducer.identity);
      Tuple& state = partials[0].states.back();
      state = {builder_.let(
          "total", select(own_box_[p % box_points_].valid, partials[0].reducer.add(state, terms[p])[0], state[0]))};
    }
    combine_in_block(emitter_, partials, {.sets = layout_.threads() / layout_.team(), .members = layout_.team()});
    if (layout_.team() > kWarpSize) builder_.barrier();
    return partials[0].results();
  }
  Accumulators totals(emitter_, update.stage.reductions, points, most_points_of(update.stage.reduced));
  builder_.loop("term", product_of(extents_of(update.stage.reduced)), [&](const Expr& term) {
    const Point step{pair_up(update.stage.reduced, coordinates_of(term, extents_of(update.stage.reduced))),
                     make_bool(true)};
    totals.add({&step, 1});
    totals.carry_if_due(1);
  });
  return totals.finish()[0];
}

void Stepper::run(const Update& update, const Point& step, const Halo& halo, std::int64_t first, std::int64_t end) {
  // The numbers of the points, as if all had boxes.
  std::vector<std::int64_t> numbers;
  const auto points_for = [&](bool with_box) {
    std::vector<Point> points;
    numbers.clear();
    const std::vector<Point> outer = points_at(step, false);
    for (std::int64_t number = 0; number < layout_.width * box_points_; ++number) {
      const std::int64_t position = number % box_points_;
      if (with_box ? position < first || position >= end : position > 0) continue;
      Point& point =
          points.emplace_back(with_box ? all_pairs({&outer[number / box_points_], 1}, {&own_box_[position], 1})[0]
                                       : outer[number / box_points_]);
      for (const Recurrence::StateRead& read : update.reads) {
        const std::optional<Place> place = place_of(read, number);
        point.axes[read.placeholder] = !place                    ? identity_for(ReduceOp::None, read.placeholder->type)
                                       : place->distance.empty() ? values[read.state][place->position]
                                                                 : halo.at(*place);
      }
      numbers.push_back(number);
    }
    return points;
  };
  const std::vector<Expr> totals = update.stage.reductions.empty()
                                       ? std::vector<Expr>{}
                                       : reduce(update, points_for(update.has_axes || update.reduces_axes));
  std::vector<Point> points = points_for(update.has_axes);
  for (std::size_t p = 0; p < totals.size(); ++p)
    points[p].axes[make_read(kFirstAlias, totals[p]->type, {})] = totals[p];
  const Definition& definition = update.stage.pointwise[0];
  if (!update.state) {
    for (Point& point : points) point.valid = both(point.valid, update.has_axes ? make_bool(true) : less(member, 1));
    if (!writes_.contains(&update)) writers_.push_back(&update);
    std::ranges::move(
        emitter_.locate(definition.element(), emitter_.where(definition.condition, points), definition.value),
        std::back_inserter(writes_[&update]));
    return;
  }
  const Recurrence::State& state = recurrence_.states[*update.state];
  const std::vector<Expr> results = emitter_.evaluate({&definition.value, 1}, points)[0];
  for (std::size_t p = 0; p < points.size(); ++p)
    values[*update.state][state.has_axes ? numbers[p] : numbers[p] / box_points_] =
        builder_.let(state.name, results[p]);
}

void Stepper::store() {
  for (const Update* update : std::exchange(writers_, {}))
    emitter_.memory().store(emitter_.memory().global(update->stage.pointwise[0].tensor), writes_.at(update));
  writes_.clear();
}

}  // namespace tc::map
