#include "test/map/random/draft.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace tc::test {
namespace {

/// Near `wanted`, and of a kind that mappers treat apart.
std::int64_t random_extent(Random& random, std::int64_t wanted) {
  if (random.one_in(60)) return 0;
  if (random.one_in(14)) return 1;
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(wanted)));
  return random.pick({wanted, wanted | 1, round_up(wanted, 4), round_up(wanted, 8), power, power, power + 1});
}

Axes random_axes(Random& random, Scale scale) {
  if (random.one_in(16)) {
    return random.shuffled(Axes{{"i", random.between(1, 3)},
                                {"j", random_extent(random, random.between(2, random.pick({12, 50})) * 1000)}});
  }
  Axes axes;
  double points = random.one_in(30) ? 200000 : random.pick({40, 400, 2000, 6000, 20000});
  if (scale == Scale::Large) points = random.pick({1e6, 3e7, 1e9, 1e10, 1e12});
  for (int left = random.pick({1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 7}); left > 0; --left) {
    const double share = left == 1 ? 1 : random.pick({0.5, 1.0, 1.0, 1.4}) / left;
    const std::int64_t wanted = std::clamp<std::int64_t>(std::llround(std::pow(points, share)), 2, 500'000'000);
    // Equal extents let one index stand for another, which is what can make a fusion illegal.
    const bool repeats = !axes.empty() && axes.back().extent <= 2 * wanted && random.one_in(4);
    const std::int64_t extent = repeats ? axes.back().extent : random_extent(random, wanted);
    axes.push_back({std::string(1, "ijklmpq"[axes.size()]), extent});
    points = std::max(1.0, points / static_cast<double>(std::max<std::int64_t>(1, extent)));
  }
  return random.shuffled(axes);
}

}  // namespace

Draft::Draft(std::uint64_t seed, Scale scale)
    : seed(seed),
      random(seed),
      axes_(random_axes(random, scale)),
      usual_type_(random.one_in(2) ? Type::Float : random.pick({Type::Half, Type::BFloat16, any_type()})),
      oddness_(random.pick({0, 12, 6, 3})),
      has_odd_layouts_(random.one_in(2)),
      has_outliers_(random.one_in(6)),
      speller_(random.engine(), arrays_) {}

Axes Draft::some_of(const Axes& axes) {
  Axes some;
  std::ranges::copy_if(axes, std::back_inserter(some), [&](const Axis&) { return !random.one_in(3); });
  return random.one_in(5) ? random.shuffled(some) : some;
}

Axes Draft::next_scope() {
  const Axes dropped = without(axes_, some_of(axes_));
  const bool follows = !written_.empty() && !random.one_in(5);
  Axes scope = without(axes_, follows ? without(dropped, written_.back()->axes) : dropped);
  if (scope.empty() || random.one_in(3)) scope = axes_;
  return random.one_in(6) ? random.shuffled(scope) : scope;
}

Type Draft::any_type() { return static_cast<Type>(random.between(0, static_cast<int>(Type::Double))); }

Type Draft::next_type() { return be_odd() ? any_type() : usual_type_; }

Type Draft::next_floating_type() {
  const Type type = next_type();
  return is_floating(type) && !is_8_bit_float(type) ? type : random.pick({Type::Float, Type::Double});
}

Array& Draft::add_input(Type type, Axes axes, Content content) {
  const auto bound = static_cast<double>(std::max(-content.range.low, content.range.high));
  return arrays_.emplace_back(Array{.name = fmt::format("X{}", arrays_.size()),
                                    .type = type,
                                    .axes = std::move(axes),
                                    .bound = bound,
                                    .content = std::move(content),
                                    .is_input = true});
}

Array& Draft::add_input(Type type, Axes axes) {
  Content content;
  if (type == Type::Bool || is_unsigned(type)) content.range = {0, type == Type::Bool ? 1 : 5};
  if (is_integer(type) && !axes.empty() && random.one_in(3)) {
    const std::int64_t half = std::int64_t{1} << std::min(8 * size_of(type) - 1, 61);
    content.range = is_unsigned(type) ? Interval{0, 2 * half - 1} : Interval{-half, half - 1};
  }
  if (is_floating(type) && has_outliers_ && points_in(axes) > 8) {
    content.outliers = random.pick<std::vector<double>>(
        {{INFINITY}, {-INFINITY}, {NAN}, {INFINITY, -INFINITY}, {-0.0, -0.0, -0.0}, {NAN, INFINITY, -0.0}});
  }
  return add_input(type, std::move(axes), std::move(content));
}

Array& Draft::add_tensor(Type type, Axes axes) {
  return arrays_.emplace_back(Array{.name = fmt::format("T{}", arrays_.size()), .type = type, .axes = std::move(axes)});
}

void Draft::write(Array& target, const std::string& left, std::string_view assign, const std::string& right,
                  const Axes& scope, std::vector<std::string> conditions) {
  // What no point writes may be 0 beside an infinite factor, or infinite beside a guarded one.
  const bool starts_anew = assign.ends_with("!") || (!target.is_inout && std::ranges::count(written_, &target) == 0);
  const bool starts_infinite = is_floating(target.type) && assign.starts_with("m");
  if (starts_anew &&
      (conditions.empty() ? starts_infinite && left != target.element() : has_outliers_ || starts_infinite))
    target.is_open = false;
  const bool has_values = target.is_inout || std::ranges::count(written_, &target) > 0;
  const bool is_new = !target.is_declared && !has_values;
  const bool grows = assign.starts_with("+=") || assign.starts_with("*=");
  if (is_new && grows && is_integer(target.type) && size_of(target.type) < 4) target.type = Type::Int32;
  if (is_new && assign != "=" && is_8_bit_float(target.type)) target.type = Type::Float;
  const bool needs_cast = is_new && is_8_bit_float(target.type);
  write_verbatim(target, speller_.statement({is_new || has_values ? &target : nullptr, is_new, left, assign,
                                             needs_cast ? fmt::format("{}({})", name_of(target.type), right) : right,
                                             scope, std::move(conditions)}));
}

void Draft::write_verbatim(Array& target, const std::string& statement) {
  body_ += fmt::format("  {}\n", statement);
  std::erase(written_, &target);
  written_.push_back(&target);
  target.is_read = false;
}

std::vector<Array*> Draft::inputs() {
  std::vector<Array*> found;
  for (Array& array : arrays_) {
    if (array.is_input && array.is_open) found.push_back(&array);
  }
  return found;
}

std::vector<Array*> Draft::written() const {
  std::vector<Array*> found;
  std::ranges::copy_if(written_, std::back_inserter(found), &Array::is_open);
  return found;
}

Layout Draft::random_layout(const Array& array) {
  Layout layout = Layout::dense(array.type, array.shape());
  if (!has_odd_layouts_ || layout.elements() == 0 || layout.rank() == 0 || random.one_in(array.is_input ? 3 : 2)) {
    return layout;
  }
  std::vector<int> order(layout.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random.one_in(3)) order = random.shuffled(order);
  std::int64_t step = random.one_in(6) ? random.between(2, 3) : 1;
  for (const int d : order) {
    const bool broadcasts = layout.shape[d] == 1 || (array.is_input && !array.is_inout && random.one_in(10));
    layout.strides[d] = broadcasts ? 0 : random.one_in(7) ? -step : step;
    if (!broadcasts) step *= layout.shape[d];
    if (!broadcasts && random.one_in(3)) step = random.pick({step + 1, round_up(step + 1, 8)});
  }
  const int size = size_of(array.type);
  if (random.one_in(3)) layout.misalignment = size * static_cast<int>(random.between(1, kVectorBytes / size - 1));
  return layout;
}

Example Draft::finish() {
  Example example;
  std::vector<std::string> inputs, outputs;
  const auto has_usual_type = [&](const Array& array) { return array.is_input && array.type == usual_type_; };
  const bool is_generic = random.one_in(8) && std::ranges::any_of(arrays_, has_usual_type);
  for (const Array& array : arrays_) {
    if (array.is_input) {
      Argument argument{random_layout(array)};
      const bool is_scalar = array.axes.empty() && !array.is_inout;
      if (is_scalar && is_floating(array.type)) argument.by_value = random.one_in(2);
      if (is_scalar && !is_floating(array.type)) {
        argument.constant = Scalar{array.type, random.between(array.content.range.low, array.content.range.high)};
      }
      inputs.push_back(speller_.declaration(array, is_generic && has_usual_type(array) ? "Usual" : ""));
      example.signature.inputs.push_back(argument);
      example.contents.push_back(array.content);
    } else if (array.is_declared || !array.is_read || (!array.stays_inside && random.one_in(6))) {
      outputs.push_back(speller_.declaration(array));
      example.signature.outputs.push_back(random_layout(array));
      example.tolerances.push_back(array.tolerance);
    }
  }
  example.source = fmt::format("{}def f{}({}) -> ({}) {{\n{}}}\n", speller_.callees(), is_generic ? "<Usual>" : "",
                               fmt::join(inputs, ", "), fmt::join(outputs, ", "), body_);
  return example;
}

}  // namespace tc::test
