// Statements that leave their ranges and shapes to inference. What comes of it is predicted here, and the layouts of
// the outputs hold the compiler to that.

#include <fmt/format.h>

#include <algorithm>

#include "test/map/random/statements.h"
#include "test/map/random/values.h"

namespace tc::test {
namespace {

/// Indices for a new statement, and a position among them; none if an axis is empty.
struct Box {
  explicit Box(Draft& draft) : axes(draft.next_scope()), place(draft.random.between(0, std::ssize(axes) - 1)) {}

  const Axis& along() const { return axes[place]; }
  Axes with_extent(std::int64_t extent) const {
    Axes changed = axes;
    changed[place].extent = extent;
    return changed;
  }
  /// The indices, with `subscript` for the one at the position.
  std::vector<std::string> with(const std::string& subscript) const {
    std::vector<std::string> subscripts = names_of(axes);
    subscripts[place] = subscript;
    return subscripts;
  }

  Axes axes;
  std::size_t place;
};

Type signed_type(Draft& draft) {
  const Type type = draft.next_type();
  return (is_floating(type) && !is_8_bit_float(type)) || is_signed(type) ? type : Type::Int32;
}

Array& add_result(Draft& draft, Type type, Axes axes, double bound) {
  Array& result = draft.add_tensor(type, std::move(axes));
  result.bound = bound_in(type, bound);
  return result;
}

}  // namespace

void add_stencil(Draft& draft) {
  Random& random = draft.random;
  const Box box(draft);
  if (points_in(box.axes) == 0) return add_pointwise(draft);
  const auto& [i, extent] = box.along();
  const std::int64_t first = random.between(-2, 3), width = random.pick({1, 2, 4, 5});
  const Type type = signed_type(draft);
  const Array& input = draft.add_input(type, box.with_extent(extent + width));
  Array& middle = add_result(draft, type, box.axes, 3 * input.bound);
  middle.is_open = middle.starts_at_zero = false;
  const auto shifted = [&](const Array& array, std::int64_t by) {
    return array.at(box.with(fmt::format("{} + {}", i, by)));
  };
  draft.write_verbatim(middle,
                       fmt::format("{} = {}({} - {} + {})", middle.element(), name_of(type), shifted(input, -first),
                                   shifted(input, width / 2 - first), shifted(input, width - first)));
  if (random.one_in(2)) {
    const std::string other = random.one_in(2) ? middle.at(box.with(fmt::format("{} - {}", 2 * first + extent - 1, i)))
                                               : shifted(middle, random.pick({-1, 1}));
    draft.write_verbatim(middle, fmt::format("{} {} {}", middle.element(), random.pick({"=", "+=", "max="}), other));
    middle.bound *= 2.02;
  }
  middle.is_read = true;
  Array& result = add_result(draft, type, box.axes, middle.bound);
  draft.write_verbatim(result, fmt::format("{} = {}", shifted(result, -first), middle.element()));
}

void add_concatenation(Draft& draft) {
  const Box box(draft);
  const auto& [i, extent] = box.along();
  const std::int64_t first = draft.random.between(0, extent);
  const Type type = draft.next_type();
  const Array& head = draft.add_input(type, box.with_extent(first));
  const Array& tail = draft.add_input(type, box.with_extent(extent - first));
  Array& whole = add_result(draft, type, box.axes, std::max(head.bound, tail.bound));
  const std::string size = draft.size(first);
  draft.write(
      whole, whole.element(), "=",
      fmt::format("{} < {} ? {} : {}", i, size, head.element(), tail.at(box.with(fmt::format("{} - {}", i, size)))),
      box.axes);
}

void add_spreading_write(Draft& draft) {
  Random& random = draft.random;
  const Box box(draft);
  if (points_in(box.axes) == 0) return add_pointwise(draft);
  const auto& [i, extent] = box.along();
  const Type type = signed_type(draft);
  Value value = tamed(random, full_read(draft, box.axes, type), 64);
  const std::int64_t step = random.pick({2, 2, 3, 4});
  const int form = random.pick({0, 1, extent <= 64 ? 2 : 0, 3, 3});
  Axes scope = box.axes, axes;
  std::string subscript;
  if (form == 0 || form == 2) {
    axes = box.with_extent(form == 0 ? ceil_div(extent, step) : extent);
    axes.insert(axes.begin() + static_cast<std::ptrdiff_t>(box.place) + 1,
                {i + "r", form == 0 ? std::min(step, extent) : extent});
    subscript = fmt::format(fmt::runtime(form == 0 ? "{0} / {1}, {0} % {1}" : "{0}, {0}"), i, step);
  } else if (form == 1) {
    axes = box.with_extent(step * (extent - 1) + 1);
    subscript = fmt::format("{} * {}", step, i);
  } else {
    const Axis tap = scope.emplace_back(Axis{i + "t", random.pick({2, 3, 5})});
    axes = box.with_extent((step - 1) * (extent - 1) + tap.extent);
    subscript = fmt::format("{} * {} + {}", step - 1, i, tap.name);
    value = {fmt::format("{} * {}", value.text, draft.add_input(type, {tap}, {}).element()), 15 * value.bound};
  }
  Array& target = add_result(draft, type, axes, value.bound);
  draft.write(target, target.at(box.with(subscript)), form == 3 ? "+=!" : "=",
              fmt::format("{}({})", name_of(type), value.text), scope);
}

}  // namespace tc::test
