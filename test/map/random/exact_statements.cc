#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tc/base/operators.h"
#include "test/map/random/statements.h"
#include "test/map/random/values.h"

namespace tc::test {
namespace {

/// A `float` holds a few sums of this size together, exactly.
constexpr double kLargestSum = 0x1p21;
constexpr double kMostCandidates = 3e7;

int random_depth(Random& random) { return random.pick({0, 1, 1, 2, 3}); }

ReduceOp random_reducer(Random& random, Type type) {
  if (type == Type::Bool) return random.pick({ReduceOp::Min, ReduceOp::Max});
  return random.pick(
      {ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Max, ReduceOp::Min, ReduceOp::Product});
}

Type arithmetic_type_for(Draft& draft) {
  const Type type = draft.next_type();
  return type == Type::Bool ? Type::Int32 : type;
}

void note_bound(Array& target, double bound) { target.bound = std::max(target.bound, bound_in(target.type, bound)); }

void assign(Draft& draft, Array& target, const std::string& left, const Value& value, const Axes& scope) {
  note_bound(target, value.bound);
  draft.write(target, left, "=", value.text, scope, random_conditions(draft, scope));
}

/// Adds the reduction, with `term` changed as far as is needed for a result that is exact and depends on every term.
void reduce(Draft& draft, Array& target, const std::string& left, ReduceOp reducer, bool resets, Value term,
            const Axes& scope) {
  const auto terms = static_cast<double>(std::max<std::int64_t>(1, points_in(scope)));
  if (is_floating(target.type) && reducer == ReduceOp::Sum && target.bound > 4 * kLargestSum) reducer = ReduceOp::Max;
  if (reducer == ReduceOp::Product) {
    term = is_floating(target.type) ? Value{fmt::format("{}({} > 0 ? -1 : 1)", name_of(target.type), term.text), 1}
                                    : Value{fmt::format("{}(2 * {} + 1)", name_of(target.type), term.text), INFINITY};
  } else if (reducer == ReduceOp::Sum && is_floating(target.type)) {
    term = tamed(draft.random, term, kLargestSum / terms);
    term.bound = term.bound * terms + target.bound;
  }
  note_bound(target, term.bound);
  const bool subtracts = reducer == ReduceOp::Sum && !resets && draft.random.one_in(4);
  draft.write(target, left, fmt::format("{}{}", subtracts ? "-=" : symbol_of(reducer), resets ? "!" : ""), term.text,
              scope, random_conditions(draft, scope));
}

Array& reduce_into_new(Draft& draft, Type type, const Axes& kept, ReduceOp reducer, const Value& term,
                       const Axes& scope) {
  Array& target = draft.add_tensor(type, kept);
  reduce(draft, target, target.element(), reducer, true, term, scope);
  return target;
}

Axes all_but_some(Draft& draft, const Axes& scope) {
  return draft.random.one_in(2) ? without(scope, {draft.random.pick({scope.back(), draft.random.pick(scope)})})
                                : without(scope, draft.some_of(scope));
}

Value product_of(Random& random, Type type, Value a, Value b) {
  if (is_floating(type)) std::tie(a, b) = std::pair{tamed(random, a, 64), tamed(random, b, 64)};
  if (!is_floating(type)) return {fmt::format("{}({} * {})", name_of(type), a.text, b.text), INFINITY};
  if (random.one_in(8)) return {fmt::format("fabs({} - {})", a.text, b.text), a.bound + b.bound};
  return {fmt::format("{} * {}", a.text, b.text), a.bound * b.bound};
}

/// For a temporary that the next statement reads, and that is not exact.
void close_inexact(Array& array) {
  array.is_read = true;
  array.is_open = false;
  array.tolerance = {is_16_bit_float(array.type) ? 0x1p-6 : 1e-5, 0};
}

/// An earlier tensor, an input that becomes an inout, or else a new inout or declared output.
Array& target_of_update(Draft& draft) {
  Random& random = draft.random;
  const bool takes_input = random.one_in(5);
  std::vector<Array*> known = takes_input ? draft.inputs() : draft.written();
  std::erase_if(
      known, [&](const Array* array) { return points_in(array->axes) == 0 || (takes_input && array->axes.empty()); });
  Array* target = nullptr;
  if (!known.empty() && !random.one_in(3)) {
    target = random.pick({known.back(), random.pick(known)});
  } else {
    Axes axes = draft.some_of(draft.axes());
    for (Axis& axis : axes) axis.extent = std::max<std::int64_t>(1, axis.extent + (random.one_in(5) ? 3 : 0));
    target = random.one_in(2) ? &draft.add_input(draft.next_type(), axes) : &draft.add_tensor(draft.next_type(), axes);
    target->is_declared = true;
    note_bound(*target, Content{}.range.high);
  }
  target->is_inout = target->is_input;
  return *target;
}

/// A one-to-one subscript within `dimension`. It adds its index, if it has one, to `scope`.
std::string part_of(Random& random, const Axis& dimension, Axes& scope) {
  const std::int64_t start = random.between(0, std::min<std::int64_t>(dimension.extent - 1, 5));
  if (random.one_in(6)) return fmt::format("{}", start);
  if (!scope.empty() && scope.back().extent <= dimension.extent && random.one_in(8)) return scope.back().name;
  const std::string& name = dimension.name;
  if (random.one_in(2)) return scope.emplace_back(dimension).name;
  const std::int64_t step = random.pick({1, 1, 2, 3});
  const std::int64_t count = ceil_div(dimension.extent - start, step);
  if (count >= 4 && random.one_in(4)) {
    scope.insert(scope.end(), {{name, count / 4}, {name + "2", random.between(3, 4)}});
    return fmt::format("{} * (4 * {} + {}2) + {}", step, name, name, start);
  }
  scope.push_back({name, random.one_in(2) ? count : random.between(0, count)});
  return random.one_in(4) ? fmt::format("{} - {} * {}", dimension.extent - 1 - start, step, name)
                          : fmt::format("{} * {} + {}", step, name, start);
}

}  // namespace

void add_pointwise(Draft& draft) {
  const Axes scope = draft.next_scope();
  const Type type = draft.next_type();
  const Value value = random_value(draft, scope, type, random_depth(draft.random));
  Array& target = draft.add_tensor(type, scope);
  assign(draft, target, target.element(), value, scope);
}

void add_reductions(Draft& draft) {
  Random& random = draft.random;
  const Axes scope = draft.next_scope();
  Axes kept = all_but_some(draft, scope);
  for (int count = random.pick({1, 1, 2, 3}); count > 0; --count) {
    const Type type = draft.next_type();
    const Value term = random.one_in(2) ? full_read(draft, scope, type) : random_value(draft, scope, type, 2);
    reduce_into_new(draft, type, kept, random_reducer(random, type), term, scope);
    if (random.one_in(6)) kept = all_but_some(draft, scope);
  }
  if (random.one_in(3)) return;
  const Axes axes = random.one_in(3) ? kept : scope;
  const Type type = draft.next_type();
  const Value value = random_value(draft, axes, type, 2);
  Array& target = draft.add_tensor(type, axes);
  assign(draft, target, target.element(), value, axes);
}

void add_reductions_both_ways(Draft& draft) {
  Random& random = draft.random;
  const Axes& scope = draft.axes();
  const Axes rows = without(scope, {scope.back()});
  const Type type = arithmetic_type_for(draft);
  const Array& input = draft.add_input(draft.next_type(), scope);
  const Value element = converted(random, {input.element(), input.bound}, input.type, type);
  for (const Axes& kept : random.shuffled<Axes>({rows, {scope.back()}, random.one_in(2) ? rows : Axes{scope.back()}})) {
    const Value term =
        random.one_in(2) ? element
                         : product_of(random, type, element, random_value(draft, random.pick({rows, scope}), type, 1));
    reduce_into_new(draft, type, kept, random_reducer(random, type), term, scope);
  }
}

void add_contraction(Draft& draft) {
  Random& random = draft.random;
  const Axes& scope = draft.axes();
  const std::vector<Array*> known = draft.written();
  Axes left = known.empty() ? scope : without(scope, without(scope, known.back()->axes));
  if (left.empty() || left.size() == scope.size())
    left = scope.size() == 1 ? scope : without(scope, {random.pick(scope)});
  const Axes order = random.shuffled(left);
  const Axes reduced(order.begin(), order.begin() + (order.size() > 2 && random.one_in(3) ? 2 : 1));
  const Axes batch = order.size() > reduced.size() + 1 && random.one_in(2) ? Axes{order.back()} : Axes{};
  const Axes right = concatenated(batch, random.shuffled(concatenated(reduced, without(scope, left))));
  const Type type = arithmetic_type_for(draft);
  const Value a = random.one_in(4) ? random_value(draft, left, type, 2) : full_read(draft, left, type);
  for (int siblings = random.pick({1, 1, 1, 2}); siblings > 0; --siblings) {
    const Array& input = draft.add_input(draft.next_type(), right);
    Value b = converted(random, {input.element(), input.bound}, input.type, type);
    if (random.one_in(3)) b = product_of(random, type, b, random_value(draft, right, type, random.pick({0, 1})));
    Value term = product_of(random, type, a, b);
    if (random.one_in(5)) {
      const std::string mask = random_condition(draft, random.pick({scope, left, right}));
      term = {fmt::format("({} ? {} : {}(1))", mask, term.text, name_of(type)), term.bound + 1};
    }
    const ReduceOp reducer = random.one_in(5) ? random_reducer(random, type) : ReduceOp::Sum;
    reduce_into_new(draft, type, without(scope, reduced), reducer, term, scope);
  }
}

void add_convolution(Draft& draft) {
  Random& random = draft.random;
  const Axes order = random.shuffled(draft.axes());
  const Axes channels = order.size() > 2 ? Axes{order[0]} : Axes{};
  const Axes filters = order.size() > 1 && !random.one_in(3) ? Axes{order[1]} : Axes{};
  Axes scope = draft.axes(), image = without(scope, filters), weights = concatenated(filters, channels);
  const Axes kept = without(scope, channels);
  std::vector<std::string> subscripts, guards{"1 > 0"};
  for (Axis& axis : image) {
    subscripts.push_back(axis.name);
    const Axis window{axis.name + "w", random.pick({2, 3, 3, 5})};
    if (Axes{axis} == channels || axis.extent == 0) continue;
    if (scope.size() > order.size() + 1 || random.one_in(4)) continue;
    const std::int64_t stride = random.pick({1, 1, 1, 2}), dilation = random.pick({1, 1, 1, 2});
    const std::int64_t padding = random.one_in(2) ? (window.extent - 1) / 2 : 0;
    subscripts.back() = fmt::format("{} * {} + {} * {} - {}", stride, axis.name, dilation, window.name, padding);
    axis.extent = stride * (axis.extent - 1) + dilation * (window.extent - 1) + 1 - 2 * padding;
    if (padding > 0) guards.push_back(fmt::format("{0} >= 0 && {0} < {1}", subscripts.back(), axis.extent));
    scope.push_back(window);
    weights.push_back(window);
  }
  const Type type = arithmetic_type_for(draft);
  Array* source = &draft.add_input(type, image);
  if (random.one_in(4)) {
    const Value value =
        converted(random, {fmt::format("{} + 1", source->element()), source->bound + 1}, Type::Index, type);
    source = &draft.add_tensor(type, image);
    assign(draft, *source, source->element(), value, image);
  }
  source->is_read = true;
  source->is_open = false;
  const Value pixel{fmt::format("({} ? {} : {}({}))", fmt::join(guards, " && "), source->at(subscripts), name_of(type),
                                draft.filler()),
                    source->bound};
  const bool pools = random.one_in(6);
  const Value term = pools ? pixel : product_of(random, type, pixel, full_read(draft, weights, type));
  reduce_into_new(draft, type, kept, pools ? ReduceOp::Max : ReduceOp::Sum, term, scope);
}

void add_position_of_extreme(Draft& draft) {
  const Axes scope = draft.next_scope();
  const Axis along = draft.random.pick(scope);
  const Axes kept = without(scope, {along});
  const Type type = draft.next_type();
  Value value = full_read(draft, scope, type);
  const bool rounds = is_floating(type) && !is_8_bit_float(type) && draft.random.one_in(2);
  if (rounds) {
    // These keep the order of their operands, so the position is exact if both readers see the same bits.
    const std::string_view form = draft.random.pick({"{} * 0.3 + 2.5", "{} / 3", "exp({} * 0.3) / 7"});
    Array& score = draft.add_tensor(type, scope);
    assign(draft, score, score.element(), {fmt::format(fmt::runtime(form), tamed(draft.random, value, 7).text), 7},
           scope);
    close_inexact(score);
    value.text = score.element();
  }
  Array& extreme = reduce_into_new(draft, type, kept, draft.random.pick({ReduceOp::Min, ReduceOp::Max}), value, scope);
  extreme.is_read = true;
  if (rounds) close_inexact(extreme);
  const Value position{fmt::format("{} == {} ? {} : {}", value.text, extreme.element(), along.name, along.extent),
                       INFINITY};
  Array& where = reduce_into_new(draft, Type::Int32, kept, ReduceOp::Min, position, scope);
  if (draft.random.one_in(2)) return;
  const Array& table = draft.add_input(Type::Float, {along});
  where.is_read = true;
  Array& found = draft.add_tensor(Type::Float, kept);
  const std::string lookup = fmt::format("{0} < {1} ? {2}({0}) : 0", where.element(), along.extent, table.name);
  assign(draft, found, found.element(), {lookup, table.bound}, kept);
}

void add_partial_write(Draft& draft) {
  Array& target = target_of_update(draft);
  Axes scope;
  std::vector<std::string> subscripts;
  for (const Axis& dimension : target.axes) subscripts.push_back(part_of(draft.random, dimension, scope));
  const Value value = random_value(draft, scope, target.type, random_depth(draft.random));
  assign(draft, target, target.at(subscripts), value, scope);
}

void add_overwrite(Draft& draft) {
  std::vector<Array*> known = draft.inputs();
  std::erase_if(known, [](const Array* array) { return array->axes.empty() || points_in(array->axes) == 0; });
  Array& target = known.empty() ? draft.add_input(draft.next_type(), draft.next_scope()) : *draft.random.pick(known);
  target.is_inout = true;
  assign(draft, target, target.element(), random_value(draft, target.axes, target.type, draft.random.pick({0, 1, 2})),
         target.axes);
}

void add_scattered_write(Draft& draft) {
  Random& random = draft.random;
  Array& target = target_of_update(draft);
  if (target.axes.empty()) return assign(draft, target, target.name, random_value(draft, {}, target.type, 1), {});
  Axes scope = target.axes;
  std::vector<std::string> subscripts = names_of(scope);
  const std::int64_t d = random.pick<std::int64_t>({0, random.between(0, std::ssize(scope) - 1)});
  const std::int64_t extent = scope[d].extent;
  Axis& source = scope[d];
  // Any of the points that name an element may write it. So they all have the same value, or there is only one.
  if (extent > 1 && random.one_in(2)) {
    const std::int64_t step = random.between(2, std::min<std::int64_t>(extent, 9));
    source.extent = extent / step;
    const Axes by = random.one_in(3) ? scope : Axes{source};
    subscripts[d] =
        fmt::format("{} * {} + int32({})", step, source.name, read_of_subscripts(draft, by, {{0, step - 1}}));
    return assign(draft, target, target.at(subscripts), random_value(draft, scope, target.type, random_depth(random)),
                  scope);
  }
  source.extent = random.between(0, std::min<std::int64_t>(2 * extent, 300));
  subscripts[d] = read_of_subscripts(draft, {source}, {{0, extent - 1}});
  const Array& table =
      (target.is_inout || !target.is_declared) && random.one_in(3) ? target : draft.add_input(target.type, target.axes);
  const Value read = tamed(random, {table.at(subscripts), is_floating(table.type) ? table.bound : 0}, 1000);
  const Value value{fmt::format("{}({} + 1)", name_of(target.type), read.text), read.bound + 1};
  assign(draft, target, target.at(subscripts), value, scope);
}

void add_update(Draft& draft) {
  Random& random = draft.random;
  Array& target = target_of_update(draft);
  Axes scope = draft.next_scope();
  // A floating many-to-one write becomes a gather, which may try every point for every element.
  const double candidates = static_cast<double>(points_in(scope)) * static_cast<double>(points_in(target.axes));
  const bool is_plain = random.one_in(3) || candidates > kMostCandidates;
  std::vector<std::string> subscripts;
  if (is_plain) scope = target.axes;
  for (const Axis& dimension : target.axes) {
    const bool own = std::ranges::count(scope, dimension) > 0 && (is_plain || !random.one_in(3));
    subscripts.push_back(own ? dimension.name : random_subscript(draft, scope, dimension.extent));
  }
  for (const Axis& axis : is_plain ? draft.some_of(draft.axes()) : Axes{}) {
    if (std::ranges::count(scope, axis.name, &Axis::name) == 0) scope.push_back(axis);
  }
  // A floating tensor takes terms of any type, and is rounded once.
  const Type type = is_floating(target.type) && draft.be_odd() ? draft.next_floating_type() : target.type;
  const Value term = random_value(draft, scope, type, random_depth(random));
  reduce(draft, target, target.at(subscripts), random_reducer(random, target.type), random.one_in(4), term, scope);
}

void add_failing_access(Draft& draft) {
  Random& random = draft.random;
  const Axes scope = draft.next_scope();
  const Axis along = random.pick(scope);
  const Axis row{"row", random.one_in(2) ? along.extent : random.between(0, 40)};
  const double outside = random.pick<double>({-1, static_cast<double>(row.extent), 2e9, -2e9});
  const Content subscripts{{0, std::max<std::int64_t>(0, row.extent - 1)}, {outside}};
  const std::string subscript = random.one_in(4) ? fmt::format("int32({}) + {}", along.name, random.between(-1, 1))
                                                 : read_of_subscripts(draft, {along}, subscripts);
  const Value other =
      tamed(random, full_read(draft, random.one_in(2) ? scope : without(scope, {along}), Type::Float), 7);
  if (random.one_in(3)) {
    Array& target = draft.add_tensor(Type::Float, {row});
    target.is_declared = true;
    return reduce(draft, target, target.at({subscript}), ReduceOp::Sum, true, other, scope);
  }
  Array* table = &draft.add_input(Type::Float, {row});
  if (random.one_in(3)) {
    const Value doubled{"2 * " + table->element(), 6};
    table = &draft.add_tensor(Type::Float, {row});
    assign(draft, *table, table->element(), doubled, {row});
    table->is_read = true;
  }
  // Under a data-dependent guard, even an affine subscript is checked at run time.
  const std::string guard = draft.add_input(Type::Float, draft.some_of(scope)).element();
  const std::string read = random.one_in(4) ? fmt::format("({} > 2 ? {}({} + 1) : 0)", guard, table->name, along.name)
                                            : table->at({subscript});
  reduce_into_new(draft, Type::Float, draft.some_of(scope), ReduceOp::Sum, {read + " + " + other.text, 13}, scope);
}

}  // namespace tc::test
