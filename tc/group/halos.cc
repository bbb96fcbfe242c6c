#include "tc/group/halos.h"

#include <cmath>
#include <map>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/mask_bounds.h"

namespace tc {
namespace {

constexpr std::int64_t kWidestWindow = 32, kLongestStride = 4;

/// A point x along one of the last part's axes needs the points `stride * x + offsets` of an axis of another part.
struct Window {
  std::size_t axis = 0;
  std::int64_t stride = 1;
  Interval offsets{0, 0};
};

/// How a subscript follows `axis`: linearly, with reduced axes and perhaps clamped. `Window::axis` is not set.
std::optional<Window> window_of(const Expr& subscript, const Expr& axis) {
  if ((subscript->op == Op::Min || subscript->op == Op::Max) &&
      (integer_value(subscript[0]) || integer_value(subscript[1]))) {
    const int inner = integer_value(subscript[0]) ? 1 : 0;
    std::optional<Window> window = window_of(subscript[inner], axis);
    const std::int64_t limit = subscript[1 - inner]->range.low;
    if (window && subscript->op == Op::Max) window->offsets.high = std::max(window->offsets.high, limit);
    if (window && subscript->op == Op::Min)
      window->offsets.low = std::min(window->offsets.low, limit - window->stride * axis->range.high);
    return window;
  }
  const std::int64_t stride = Linear::of(subscript).coefficient_of(axis);
  const Expr rest = subscript - axis * stride;
  if (stride < 1 || stride > kLongestStride || mentions(rest, axis) || rest->has_reads) return std::nullopt;
  return Window{.stride = stride, .offsets = rest->range};
}

bool is_plain(const Group& part) {
  return part.stages.size() == 1 && part.parts.empty() && !part.is_chain && !part.only_if && !part.has_loops() &&
         !part.sorts() && std::ranges::all_of(part.definitions(), [&](const Definition& one) {
           return !one.scatter && !one.pinned && !has_checks(one.value) && !one.value->has_parameters &&
                  one.axes.size() == part.shared.size() &&
                  std::ranges::all_of(extents_of(joined(one.axes, one.reduced)),
                                      [](const Extent& extent) { return extent.actual().is_fixed(); });
         });
}

class Tiler {
 public:
  Tiler(const Group& group, Tensors& tensors) : group_(group), last_(group.parts.back()), tensors_(tensors) {}

  /// Goes from the last part to the first.
  bool find_windows() {
    for (const Group& part : group_.parts) {
      for (const Definition& definition : part.definitions())
        producers_.emplace(definition.tensor, Producer{&part, definition});
    }
    for (std::size_t axis = 0; axis < last_.shared.size(); ++axis)
      windows_[&last_].emplace(last_.shared[axis], Window{axis});
    for (auto part = group_.parts.rbegin(); part != group_.parts.rend(); ++part) {
      if (!is_plain(*part) || windows_[&*part].size() != last_.shared.size() ||
          part->shared.size() != last_.shared.size())
        return false;
      for (const Definition& definition : part->definitions()) {
        const auto is_window = [&](const Expr& read) { return add_read(read, *part); };
        if ((&*part != &last_ && group_.stored.contains(definition.tensor)) ||
            !std::ranges::all_of(definition.reads(), is_window))
          return false;
      }
    }
    return !windowed_.empty();
  }

  Group tiled(std::int64_t rows, std::int64_t columns) {
    const std::size_t last = last_.shared.size() - 1;
    windowed_.erase(last);
    const double side = std::pow(real(rows), 1 / std::max(1.0, real(std::ssize(windowed_))));
    for (std::size_t axis = 0; axis <= last; ++axis) {
      const std::int64_t extent = extent_of(last_.shared[axis]).bound();
      const std::int64_t wish = axis == last               ? columns * (windowed_.empty() ? rows : 1)
                                : windowed_.contains(axis) ? std::llround(side)
                                                           : 1;
      sizes_.push_back(std::min(size_within(wish, axis), extent));
      tiles_.push_back(new_axis(last_.shared[axis]->name + "_tile", ceil_div(extent, sizes_.back())));
    }
    std::vector<Definition> definitions;
    for (const Group& part : group_.parts) add_part(part, definitions);
    return make_group(definitions, group_.stored);
  }

 private:
  struct Producer {
    const Group* part;
    Definition definition;
    /// The temporary that holds its tiles.
    int tiled = 0;
  };

  bool add_read(const Expr& read, const Group& reader) {
    const auto producer = producers_.find(read->id);
    if (producer == producers_.end() || producer->second.part == &reader) return true;
    std::set<std::size_t> followed;
    for (std::size_t d = 0; d < read->operands.size(); ++d) {
      const Expr& own_axis = producer->second.definition.subscripts[d];
      if (own_axis->op != Op::Variable) continue;
      const auto is_used = [&](const Expr& axis) { return mentions(read[d], axis); };
      if (std::ranges::count_if(reader.shared, is_used) != 1) return false;
      const Expr& axis = *std::ranges::find_if(reader.shared, is_used);
      const std::optional<Window> step = window_of(read[d], axis);
      const Window& outer = windows_.at(&reader).at(axis);
      if (!step || step->offsets.size() > kWidestWindow || !followed.insert(outer.axis).second) return false;
      const Window own{outer.axis,
                       outer.stride * step->stride,
                       {step->stride * outer.offsets.low + step->offsets.low,
                        step->stride * outer.offsets.high + step->offsets.high}};
      Window& known = windows_[producer->second.part].try_emplace(own_axis, own).first->second;
      known.offsets = hull(known.offsets, own.offsets);
      if (known.axis != own.axis || known.stride != own.stride || own.stride > kLongestStride ||
          known.offsets.size() > 2 * kWidestWindow)
        return false;
      if (known.offsets.size() > 1) windowed_.insert(own.axis);
    }
    return true;
  }

  /// The size of a tile along the axis at which no part needs more than `room`, unless halos would take most of that.
  std::int64_t size_within(std::int64_t room, std::size_t axis) const {
    constexpr std::int64_t kLanes = 4;
    std::int64_t size = room;
    for (const auto& [part, windows] : windows_) {
      for (const auto& [own, window] : windows) {
        if (window.axis == axis) size = std::min(size, (room - window.offsets.size()) / window.stride + 1);
      }
    }
    size = std::max(size, (room + 1) / 2);
    return size > 8 * kLanes ? size / kLanes * kLanes : size;
  }

  Expr new_axis(const std::string& name, std::int64_t extent) {
    return simplified(make_axis(next_axis_++, name, extent), {});
  }
  Expr origin_of(const Window& window) const {
    return tiles_[window.axis] * (window.stride * sizes_[window.axis]) + window.offsets.low;
  }
  std::int64_t width_of(const Window& window) const {
    return window.stride * (sizes_[window.axis] - 1) + window.offsets.size();
  }

  /// The read of a tile that stands for a read of the whole tensor.
  Expr in_tile(const Expr& read) const {
    const auto producer = read->op == Op::Read ? producers_.find(read->id) : producers_.end();
    if (producer == producers_.end()) return read;
    const auto& [part, definition, tiled] = producer->second;
    std::vector<Expr> subscripts = tiles_;
    for (const Expr& axis : part->shared) {
      const Window& window = windows_.at(part).at(axis);
      const Expr place =
          read[std::ranges::find(definition.subscripts, axis) - definition.subscripts.begin()] - origin_of(window);
      subscripts.push_back(lower(higher(place, make_index(0)), make_index(width_of(window) - 1)));
    }
    return make_read(tiled, read->type, std::move(subscripts));
  }

  /// Where a tile overhangs, its points compute on zeros, and nothing that counts reads them.
  Expr bounded(const Expr& read) const {
    return select(in_bounds(read->operands, tensors_[read->id]), read, identity_for(ReduceOp::None, read->type));
  }

  void add_part(const Group& part, std::vector<Definition>& definitions) {
    ExprMap<Expr> positions;
    std::vector<Expr> subscripts = tiles_, inside;
    for (const Expr& axis : part.shared) {
      const Window& window = windows_.at(&part).at(axis);
      positions.emplace(axis, origin_of(window) + subscripts.emplace_back(new_axis(axis->name, width_of(window))));
      inside.push_back(within(positions.at(axis), extent_of(axis)));
    }
    std::vector<Expr> axes = subscripts;
    std::erase_if(axes, [](const Expr& axis) { return axis->op != Op::Variable; });
    std::vector<Definition> writes;
    for (Definition definition : part.definitions()) {
      Rewriter rewrite(positions, [&](const Expr& node) {
        return node->op == Op::Read && !producers_.contains(node->id) ? bounded(node) : in_tile(node);
      });
      const int whole = definition.tensor;
      const std::vector<Expr> place = rewrite(definition.subscripts);
      definition.value = rewrite(definition.value);
      definition.tensor = producers_.at(whole).tiled =
          add_temporary(tensors_, tensors_[whole].name, definition.value->type, extents_of(subscripts));
      std::tie(definition.axes, definition.subscripts) = std::tie(axes, subscripts);
      definitions.push_back(definition);
      if (group_.stored.contains(whole))
        writes.push_back({.tensor = whole,
                          .axes = axes,
                          .subscripts = place,
                          .value = definition.element(),
                          .condition = all_of(inside)});
    }
    definitions.insert(definitions.end(), writes.begin(), writes.end());
  }

  const Group &group_, &last_;
  Tensors& tensors_;
  std::map<int, Producer> producers_;
  std::map<const Group*, ExprMap<Window>> windows_;
  /// The axes of the last part along which some window is wider than a point.
  std::set<std::size_t> windowed_;
  /// For each axis of the last part, the size of a tile, and its number.
  std::vector<std::int64_t> sizes_;
  std::vector<Expr> tiles_;
  int next_axis_ = axis_ids::kHalo;
};

}  // namespace

std::optional<Group> with_halos(const Group& group, std::int64_t rows, std::int64_t columns, Tensors& tensors) {
  Tiler tiler(group, tensors);
  if (reads_what_it_writes(group, tensors) || !tiler.find_windows()) return std::nullopt;
  return tiler.tiled(rows, columns);
}

}  // namespace tc
