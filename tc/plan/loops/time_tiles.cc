#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "tc/group/expressions.h"
#include "tc/group/mask_bounds.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/writes.h"
#include "tc/poly/solver.h"

namespace tc::loops {
namespace {

/// Statements that update tensors of one rank, its *states*, from their neighbouring elements.
struct Stencil {
  std::set<int> states;
  /// The largest size of a state along each dimension, and how far a step reaches along it.
  std::vector<Extent> shape;
  std::vector<std::int64_t> radius;
  /// For each statement, the access to a state by which its points get their places.
  std::vector<Expr> anchors;
};

/// The axis to which a subscript adds a constant; or else 0.
Expr axis_of(const Expr& subscript, const Statement& statement) {
  const auto found =
      std::ranges::find_if(statement.axes, [&](const Expr& axis) { return offset_from(subscript, axis).has_value(); });
  return found == statement.axes.end() ? make_index(0) : *found;
}

bool add_statement(Stencil& stencil, const Statement& statement, const Tensors& tensors) {
  std::vector<Expr> accesses = accesses_of(statement, tensors);
  if (std::ranges::any_of(accesses, has_checks) || !axes_where(statement, false).empty()) return false;
  std::erase_if(accesses, [&](const Expr& access) { return !stencil.states.contains(access->id); });
  if (accesses.empty() || (statement.resets && !is_whole(statement, tensors[statement.target].geometry().shape)))
    return false;
  // A guarded read may lie beyond the states, where no tile would take its point.
  std::vector<Expr> place = accesses[0]->operands;
  for (std::size_t d = 0; d < place.size() && !stencil.states.contains(statement.target); ++d) {
    if (!is_true(within(place[d], stencil.shape[d]))) place[d] = axis_of(place[d], statement);
    if (!is_true(within(place[d], stencil.shape[d]))) return false;
  }
  const Expr& anchor = stencil.anchors.emplace_back(with_operands(accesses[0], std::move(place)));
  std::vector<Expr> axes;
  for (std::size_t d = 0; d < stencil.shape.size(); ++d) {
    if (!offset_from(anchor[d], axes.emplace_back(axis_of(anchor[d], statement)))) return false;
    std::int64_t reach = 0;
    for (const Expr& access : accesses) {
      const std::optional<std::int64_t> offset = offset_from(access[d], anchor[d]);
      if (!offset) return false;
      reach = std::max(reach, std::abs(*offset));
    }
    stencil.radius[d] += reach;
  }
  return std::ranges::is_permutation(without_units(axes), statement.axes);
}

std::optional<Stencil> stencil_of(const Node& loop, const Tensors& tensors) {
  if (!loop.is_flat_loop()) return std::nullopt;
  Stencil stencil;
  std::ranges::set_intersection(written_by(loop.body), read_by(loop.body),
                                std::inserter(stencil.states, stencil.states.end()));
  for (const int state : stencil.states) {
    const std::vector<Extent> shape = tensors[state].geometry().shape;
    if (stencil.shape.empty()) stencil.shape = shape;
    if (shape.empty() || shape.size() != stencil.shape.size()) return std::nullopt;
    std::ranges::transform(shape, stencil.shape, stencil.shape.begin(),
                           [](const Extent& a, const Extent& b) { return max(a, b); });
  }
  stencil.radius.resize(stencil.shape.size());
  for (const Node& node : loop.body) {
    const Statement& statement = node.statement;
    // Two tiles could otherwise write one element, in either order.
    const bool is_apart = stencil.states.contains(statement.target) ||
                          (!statement.resets && accesses_to(statement.target, loop.body, tensors).size() == 1 &&
                           std::ranges::all_of(statement.subscripts, is_affine));
    if (!is_apart || !add_statement(stencil, statement, tensors)) return std::nullopt;
  }
  const auto reaching = std::ssize(stencil.radius) - std::ranges::count(stencil.radius, 0);
  return reaching > 0 && reaching <= 3 ? std::optional(stencil) : std::nullopt;
}

class Tiler {
 public:
  Tiler(const Node& loop, Stencil stencil, Planning& planning)
      : loop_(loop), stencil_(std::move(stencil)), planning_(planning) {}

  /// Returns false if the halo leaves too little of a tile.
  bool lay_out(const TimeTile& tile) {
    const std::size_t rank = stencil_.shape.size();
    sizes_.assign(rank, 1);
    steps_ = tile.steps;
    const auto may_grow = [&](std::size_t d) {
      return (stencil_.radius[d] > 0 || d + 1 == rank) && sizes_[d] < stencil_.shape[d].bound();
    };
    for (std::int64_t elements = 1, turn = 0; elements < tile.elements && turn < 64; ++turn) {
      if (const std::size_t d = rank - 1 - turn % rank; may_grow(d))
        std::tie(sizes_[d], elements) = std::pair(2 * sizes_[d], 2 * elements);
    }
    double kept = 1;
    for (std::size_t d = 0; d < rank; ++d) {
      const bool is_whole = sizes_[d] >= stencil_.shape[d].bound();
      halo_.push_back(is_whole ? 0 : round_up(steps_ * stencil_.radius[d], d + 1 == rank ? 4 : 1));
      kept *= std::max(0.0, 1 - 2 * real(halo_[d]) / real(sizes_[d]));
    }
    if (kept < 0.3) return false;
    for (std::size_t d = 0; d < rank; ++d) {
      const std::int64_t width = sizes_[d] - 2 * halo_[d];
      const Expr number = simplified(
          tiles_.emplace_back(planning_.new_axis(fmt::format("tile{}", d), ceil_div(stencil_.shape[d], width))), {});
      const Expr inner = local_.emplace_back(simplified(planning_.new_axis(fmt::format("x{}", d), sizes_[d]), {}));
      place_.push_back(number * width + inner - halo_[d]);
      is_own_ = both(is_own_, within(inner - halo_[d], width));
    }
    tiles_ = without_units(tiles_);
    return true;
  }

  /// Returns the kernel that takes the steps of one time tile. It gets each state's values from `source`, and leaves
  /// them in `results`.
  Node kernel(const Expr& number, const std::function<Expr(const Expr&)>& source, const std::map<int, int>& results) {
    const Expr step = planning_.new_axis(loop_.loop.index->name, steps_);
    const Expr time = number * steps_ + step;
    Node steps{
        .kind = Node::Kind::Loop,
        .loop = {step, make_index(0), lower(make_index(steps_), extent_of(loop_.loop.index).expr() - number * steps_),
                 loop_.loop.text},
        .schedule = fmt::format("{}its distances are at most {}, so tiles of {} with a halo of {} take {} steps each\n",
                                loop_.schedule, fmt::join(stencil_.radius, " x "), fmt::join(sizes_, " x "),
                                fmt::join(halo_, " x "), steps_)};
    for (std::size_t s = 0; s < loop_.body.size(); ++s)
      steps.body.push_back(node_of(in_tile(loop_.body[s].statement, stencil_.anchors[s], time)));
    Node kernel{.kind = Node::Kind::Kernel, .shared = tiles_};
    const std::vector<Expr> axes = joined(tiles_, without_units(local_));
    Block stores;
    const Live carried = live_before(loop_.body, {}, planning_.tensors);
    for (const int state : stencil_.states) {
      const int tile = *kernel.on_chip.insert(planning_.new_tensor(state, extents_of(axes))).first;
      redirect(steps, state, planning_.tensors, [&](const Expr& access) {
        std::vector<Expr> subscripts = tiles_;
        for (std::size_t d = 0; d < local_.size(); ++d) {
          if (sizes_[d] > 1) subscripts.push_back(local_[d] + (access[d] - place_[d]));
        }
        return planning_.read(tile, std::move(subscripts));
      });
      kernel.tiled.insert(results.at(state));
      Expr exists = is_own_;
      for (std::size_t d = 0; d < place_.size(); ++d)
        exists = both(exists, within(place_[d], planning_.tensors[state].size(d)));
      // A state that each step writes before it reads it has no first values.
      const Expr read = planning_.read(state, place_);
      const Expr first = carried.contains(state) ? source(read) : identity_for(ReduceOp::Sum, read->type);
      kernel.body.push_back(node_of({.axes = axes, .target = tile, .subscripts = axes, .value = first}));
      stores.push_back(node_of({.axes = axes,
                                .target = results.at(state),
                                .subscripts = place_,
                                .value = planning_.read(tile, axes),
                                .condition = exists}));
    }
    kernel.body.push_back(std::move(steps));
    std::ranges::move(stores, std::back_inserter(kernel.body));
    return kernel;
  }

 private:
  Statement in_tile(Statement statement, const Expr& anchor, const Expr& time) const {
    const Tensors& tensors = planning_.tensors;
    Expr exists = stencil_.states.contains(statement.target) ? make_bool(true) : is_own_;
    ExprMap<Expr> point{{loop_.loop.index, time}};
    for (std::size_t d = 0; d < place_.size(); ++d) {
      const Expr axis = axis_of(anchor[d], statement), value = place_[d] - offset_from(anchor[d], axis).value();
      if (axis->op == Op::Variable) point.emplace(axis, value);
      exists = both(exists, within(value, extent_of(axis)));
    }
    const auto moved = [&](const Expr& access) {
      std::vector<Expr> subscripts = place_;
      for (std::size_t d = 0; d < place_.size(); ++d) subscripts[d] = place_[d] + (access[d] - anchor[d]);
      return with_operands(access, std::move(subscripts));
    };
    const Expr element = element_of(statement, tensors);
    for (const Expr& access : reads_in(statement.roots())) {
      if (stencil_.states.contains(access->id)) point.emplace(access, moved(access));
    }
    Rewriter rewriter(std::move(point));
    rewrite(statement, rewriter);
    if (stencil_.states.contains(statement.target)) statement.subscripts = place_;
    if (std::exchange(statement.resets, false)) {
      statement.value = select(std::exchange(statement.condition, make_bool(true)),
                               cast(element->type, statement.value), identity_for(statement.reducer, element->type));
      statement.reducer = ReduceOp::None;
    }
    statement.axes = joined(tiles_, without_units(local_));
    statement.condition = both(exists, statement.condition);
    return statement;
  }

  const Node& loop_;
  Stencil stencil_;
  Planning& planning_;
  std::int64_t steps_ = 1;
  std::vector<std::int64_t> sizes_, halo_;
  /// The axes of the tiles; and for each dimension, the axis within a tile, and the place of that point in the states.
  std::vector<Expr> tiles_, local_, place_;
  /// Whether a point is not in the halo.
  Expr is_own_ = make_bool(true);
};

}  // namespace

Block in_time_tiles(const Node& loop, const TimeTile& tile, const FirstValues& first, Planning& planning) {
  std::optional<Stencil> stencil = stencil_of(loop, planning.tensors);
  const Extent count = extent_of(loop.loop.index);
  if (!stencil || count.least() <= tile.steps) return {};
  const std::set<int> states = stencil->states;
  for (const int tensor : written_by(loop.body)) {
    const std::vector<Expr> accesses = accesses_to(tensor, loop.body, planning.tensors);
    const auto has_own_slice = [&](const Expr& subscript) { return poly::is_line_in(subscript, loop.loop.index); };
    if (states.contains(tensor) ? planning.tensors[tensor].inout
                                : std::ranges::none_of(accesses[0]->operands, has_own_slice))
      return {};
  }
  Tiler tiler(loop, std::move(*stencil), planning);
  if (!tiler.lay_out(tile)) return {};

  std::map<int, int> between, next, last;
  for (const int state : states) {
    for (auto* tensors : {&between, &next})
      (*tensors)[state] = planning.new_tensor(state, planning.tensors[state].geometry().shape);
    last[state] = state;
  }
  const auto from_between = [&](const Expr& read) { return planning.read(between.at(read->id), read->operands); };
  const Extent tiles = ceil_div(count, tile.steps);
  Block block{tiler.kernel(make_index(0), std::bind_front(&FirstValues::of, &first), between)};
  if (tiles.bound() > 2) {
    const Expr number = planning.new_axis("time_tile", max(tiles - 2, 1));
    Node& middle = block.emplace_back(Node{.kind = Node::Kind::Loop,
                                           .loop = {number, make_index(0), (tiles - 2).expr(), "the time tiles"},
                                           .body = {tiler.kernel(number + 1, from_between, next)}});
    for (const int state : states) middle.swaps.emplace_back(between[state], next[state]);
    run_by_host(middle);
  }
  block.push_back(tiler.kernel((tiles - 1).expr(), from_between, last));
  return block;
}

}  // namespace tc::loops
