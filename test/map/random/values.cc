#include "test/map/random/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tc::test {
namespace {

/// The product of two such operands is exact in a `float`.
constexpr double kLargestOperand = 1000;

Axes with_extent(Axes scope, std::int64_t extent) {
  std::erase_if(scope, [&](const Axis& axis) { return axis.extent != extent; });
  return scope;
}

bool can_read(const Array& array, const Axes& scope) {
  return points_in(array.axes) > 0 || !with_extent(scope, 0).empty();
}

/// Mostly the index that goes with the dimension. One that may be out of bounds gets a guard.
std::string subscript_for(Draft& draft, const Axes& scope, const Axis& dimension, std::vector<std::string>& guards) {
  Random& random = draft.random;
  const Axes fitting = with_extent(scope, dimension.extent);
  if (dimension.extent == 0) return fitting[0].name;
  if (!fitting.empty() && !draft.be_odd()) {
    return std::ranges::count(fitting, dimension) > 0 && !draft.be_odd() ? dimension.name : random.pick(fitting).name;
  }
  if (scope.empty() || !random.one_in(3)) return random_subscript(draft, scope, dimension.extent);
  const std::string index = random.pick(fitting.empty() ? scope : fitting).name;
  const std::string subscript = random.one_in(4)
                                    ? read_of_subscripts(draft, draft.some_of(scope), {{-2, dimension.extent + 1}})
                                : random.one_in(4) ? random_affine(draft, scope, 2)
                                                   : fmt::format("{} + {}", index, random.pick({-4, -2, -1, 1, 1, 3}));
  const std::string_view form = random.pick(
      {"{0} >= 0 && {0} < {1}", "{0} >= 0 && {0} < {1}", "-1 < {0} && {1} > {0}", "!({0} < 0 || {0} >= {1})"});
  guards.push_back(fmt::format(fmt::runtime(form), subscript, draft.size(dimension.extent)));
  return subscript;
}

Value read_of(Draft& draft, Array& array, const Axes& scope, Type type) {
  std::vector<std::string> subscripts, guards;
  for (const Axis& dimension : array.axes) subscripts.push_back(subscript_for(draft, scope, dimension, guards));
  array.is_read = true;
  Value value = converted(draft.random, {array.at(subscripts), array.bound}, array.type, type);
  if (guards.empty()) return value;
  const std::string padding = fmt::format("{}({})", name_of(type), draft.random.between(draft.filler(), 1));
  const std::string_view form = draft.random.pick(
      {"({0} ? {1} : {2})", "({0} ? {1} : {2})", "(!({0}) ? {2} : {1})",
       draft.filler() == 0 ? "{3}({0} && {1} > 0)" : "{3}(!({0} && {1} > 0))", "{3}(!({0}) || {1} != 1)"});
  return {
      fmt::format(fmt::runtime(form), fmt::format("{}", fmt::join(guards, " && ")), value.text, padding, name_of(type)),
      std::max(1.0, value.bound)};
}

std::string affine_condition(Draft& draft, const Axes& scope) {
  Random& random = draft.random;
  if (random.one_in(12)) {
    const std::string first = affine_condition(draft, scope);
    const std::string second = random.one_in(4) ? draft.add_input(Type::Bool, {}).name : affine_condition(draft, scope);
    const std::string_view form = random.pick({"({0}) == ({1})", "({0}) != ({1})", "({0}) < ({1})", "min({0}, {1})",
                                               "max({0}, {1})", "({0} ? {1} : !({1}))"});
    return fmt::format(fmt::runtime(form), first, second);
  }
  if (random.one_in(4)) {
    const std::string left = random_affine(draft, scope, 2);
    return fmt::format("{} {} {}", left, random_comparison(random), random_affine(draft, scope, random.pick({0, 1})));
  }
  const Axis a = random.pick(scope), b = random.pick(scope);
  switch (random.between(0, 4)) {
    case 0: return fmt::format("{} <= {} + {}", a.name, b.name, random.between(-1, 2));
    case 1: return fmt::format("({} + {}) % {} == 0", a.name, b.name, random.between(2, 5));
    case 2: return fmt::format("{} != {}", a.name, random.between(0, a.extent));
    case 3: return fmt::format("{} >= {}", a.name, random.between(0, a.extent));
    default: return fmt::format("{} < {}", a.name, random.between(0, a.extent));
  }
}

Value random_leaf(Draft& draft, const Axes& scope, Type type) {
  Random& random = draft.random;
  if (!random.one_in(8)) return random_read(draft, scope, type);
  if (scope.empty() || random.one_in(2))
    return converted(random, {fmt::format("{}", random.between(0, 3)), 3}, Type::Int32, type);
  const Axis axis = random.pick(scope);
  if (random.one_in(4))
    return converted(random, {fmt::format("int32({})", random_affine(draft, scope, 2)), INFINITY}, Type::Int32, type);
  const std::string text = random.one_in(4) ? draft.size(axis.extent) : axis.name;
  return converted(random, {text, static_cast<double>(axis.extent)}, Type::Int32, type);
}

/// Its type is floating if `type` is, and else an integer type.
Value random_operation(Draft& draft, const Axes& scope, Type type, int depth) {
  Random& random = draft.random;
  const auto operand = [&] {
    const Value value = depth <= 1 || random.one_in(3) ? random_leaf(draft, scope, type)
                                                       : random_operation(draft, scope, type, depth - 1);
    return is_floating(type) ? tamed(random, value, kLargestOperand) : value;
  };
  const Value a = operand();
  if (random.one_in(14)) {
    const std::string_view form =
        is_floating(type)
            ? random.pick({"abs({0})", "rint({0} * 0.5)", "clamp({0}, -1, 2)", "{1}(isnan({0}))", "{1}(isinf({0}))"})
            : random.pick({"abs({0})", "clamp({0}, 1, 3)", "(~{0})", "({0} >> 2)", "{1}({0} << 3)", "({0} & 5)",
                           "{1}(popcount({0}))"});
    return {fmt::format(fmt::runtime(form), a.text, name_of(type)), std::max(2.0, a.bound)};
  }
  if (random.one_in(6)) {
    const std::string_view form =
        is_floating(type) ? random.pick({"(-{})", "fabs({})", "floor({} * 0.5)", "max({}, 0)", "ceil({} * .25)",
                                         "round({} * 5e-1)", "trunc({} * 0.75)"})
        : type == Type::UInt64
            ? random.pick({"(-{})", "({} / 2)", "({} % 3)", "max({}, 0)", "({} / 0x4)", "({} % 8)"})
            : random.pick({"(-{})", "({} / 2)", "({} % -3)", "max({}, 0)", "({} / -0x4)", "({} % 8)"});
    return {fmt::format(fmt::runtime(form), a.text), a.bound};
  }
  const Value b = operand();
  const double larger = std::max(a.bound, b.bound);
  if (random.one_in(14)) {
    const std::string start = random.one_in(2)
                                  ? fmt::format("{}(", draft.function("gap"))
                                  : fmt::format("{}({}, ", draft.function("either"), random_condition(draft, scope));
    return {fmt::format("{}{}, {})", start, a.text, b.text), bound_in(type, a.bound + b.bound)};
  }
  if (!is_floating(type) && random.one_in(8)) {
    const std::string_view form = random.pick({"({} & {})", "({} | {})", "xor({}, {})", "({} << {})", "({} >> {})"});
    return {fmt::format(fmt::runtime(form), a.text, b.text), INFINITY};
  }
  switch (random.between(0, is_floating(type) ? 6 : 7)) {
    case 0:
    case 1:
    case 2: return {fmt::format("({} {} {})", a.text, random.pick({'+', '+', '-'}), b.text), a.bound + b.bound};
    case 3:
    case 4: return {fmt::format("({} * {})", a.text, b.text), a.bound * b.bound};
    case 5:
      return {fmt::format("{}({}, {})",
                          is_floating(type) ? random.pick({"min", "max", "min", "max", "fmin", "fmax"})
                                            : random.pick({"min", "max"}),
                          a.text, b.text),
              larger};
    case 6: return {fmt::format("({} ? {} : {})", random_condition(draft, scope), a.text, b.text), larger};
    default: return {fmt::format("({} {} {})", a.text, random.pick({'/', '%'}), b.text), larger};
  }
}

}  // namespace

Value tamed(Random& random, Value value, double limit) {
  if (value.bound <= limit) return value;
  return {random.one_in(3) ? fmt::format("min(max({}, -7), 7)", value.text) : fmt::format("({} % 7)", value.text), 7};
}

double bound_in(Type type, double bound) {
  // Rounding may add a little.
  return type == Type::Bool ? 1 : is_floating(type) ? bound * (is_8_bit_float(type) ? 1.13 : 1.01) : INFINITY;
}

Value converted(Random& random, Value value, Type from, Type to) {
  if (from == to) return value;
  if (is_floating(to) && !is_floating(from)) {
    // Taming takes negative numbers, which no type holds together with all of uint64.
    if (from == Type::UInt64 && value.bound > kLargestOperand) value.text = fmt::format("int64({})", value.text);
    value = tamed(random, value, kLargestOperand);
  }
  const double bound = bound_in(to, value.bound);
  return {fmt::format("{}({})", name_of(to), value.text), bound};
}

Content subnormals_of(Type type) {
  return {.unit = type == Type::Half ? 0x1p-24 : type == Type::Double ? 0x1p-1074 : 0x1p-133};
}

std::string read_of_subscripts(Draft& draft, const Axes& axes, const Content& content) {
  Type type = draft.random.pick({Type::Int32, Type::Int32, Type::Int64});
  if (content.outliers.empty() && Interval{-128, 127}.contains(content.range) && draft.random.one_in(3)) {
    type = content.range.low < 0
               ? draft.random.pick({Type::Int8, Type::Int16})
               : draft.random.pick({Type::UInt8, Type::UInt8, Type::UInt16, Type::UInt32, Type::UInt64});
  }
  Array& subscripts = draft.add_input(type, axes, content);
  subscripts.is_open = false;
  return subscripts.element();
}

std::string_view random_comparison(Random& random) { return random.pick({"<", "<=", ">", ">=", "==", "!="}); }

std::string random_affine(Draft& draft, const Axes& scope, int depth) {
  Random& random = draft.random;
  if (depth == 0 && !scope.empty() && !random.one_in(8)) return random.pick(scope).name;
  if (depth == 0) return draft.add_input(random.pick({Type::Int32, Type::Int64, Type::Int8, Type::UInt8}), {}).name;
  const std::string a = random_affine(draft, scope, depth - 1);
  const std::string_view form =
      random.pick({"({0} + {1})", "({0} - {1})", "({2} * {0} + {1})", "({0} * {2} + {3})", "({3} - {0})", "({0} / {2})",
                   "(({0} - {3}) / {2})", "({0} % {2})", "(({0} + {3}) % {2})", "min({0}, {1})", "max({0}, {3})",
                   "({0} < {3} ? {1} : -{0})", "({0} + ({1} > {3}))", "({0} - {3} * ({1} == {3}))", "abs({0} - {3})",
                   "clamp({0}, 1, {3})"});
  const bool has_two = form.find("{1}") != std::string_view::npos;
  const std::string b = has_two ? random_affine(draft, scope, static_cast<int>(random.between(0, depth - 1))) : "";
  const std::string factor = random.one_in(10) ? random_affine(draft, {}, 0)
                                               : std::to_string(random.pick({2, 2, 3, 4, 4, 7, 8, 32, -1, -2, -3}));
  return fmt::format(fmt::runtime(form), a, b, factor, random.pick({1, 2, 3, 5, 8, 31, 33}));
}

std::string random_subscript(Draft& draft, const Axes& scope, std::int64_t extent) {
  Random& random = draft.random;
  if (scope.empty() || random.one_in(8)) return fmt::format("{}", random.between(0, extent - 1));
  const Axis a = random.pick(scope), b = random.pick(scope);
  if (a.extent + b.extent - 1 <= extent && random.one_in(2)) return fmt::format("{} + {}", a.name, b.name);
  const std::int64_t ratio = std::max<std::int64_t>(1, ceil_div(a.extent, extent));
  if (extent > 1 && random.one_in(20)) return fmt::format("({})", random_condition(draft, scope));
  switch (random.between(0, 10)) {
    case 0: return fmt::format("({} + {}) % {}", a.name, random.between(0, 4), extent);
    case 1: return fmt::format("min(max({} + {}, 0), {})", a.name, random.between(-2, 2), extent - 1);
    case 2: return fmt::format("{} / {}", a.name, ratio * random.pick({1, 1, 2, 3, 4}));
    case 3: return fmt::format("{} - {} / {}", extent - 1, a.name, ratio);
    case 4: return fmt::format("({} * {} + {}) % {}", a.name, b.extent, b.name, extent);
    case 5: return fmt::format("({} * {}) % {}", a.name, b.name, extent);
    case 6: return fmt::format("{} % {}", full_read(draft, draft.some_of(scope), Type::Int32).text, extent);
    case 7: return fmt::format("{} % {}", random_affine(draft, scope, 2), draft.size(extent));
    case 8: return fmt::format("min(max({}, 0), {} - 1)", random_affine(draft, scope, 2), draft.size(extent));
    default: return read_of_subscripts(draft, random.one_in(2) ? Axes{a} : draft.some_of(scope), {{0, extent - 1}});
  }
}

Value random_read(Draft& draft, const Axes& scope, Type type) {
  Random& random = draft.random;
  std::vector<Array*> known = random.one_in(6) ? draft.inputs() : draft.written();
  const bool only_fitting = !draft.be_odd();
  std::erase_if(known, [&](const Array* array) {
    return !can_read(*array, scope) || (only_fitting && array->is_read && !without(array->axes, scope).empty());
  });
  if (!known.empty() && !known.back()->is_read) return read_of(draft, *known.back(), scope, type);
  if (!known.empty() && random.one_in(2)) return read_of(draft, *random.pick(known), scope, type);
  return read_of(draft, draft.add_input(draft.next_type(), random.one_in(2) ? scope : draft.some_of(scope)), scope,
                 type);
}

Value full_read(Draft& draft, const Axes& scope, Type type) {
  const std::vector<Array*> known = draft.random.one_in(4) ? draft.inputs() : draft.written();
  for (auto array = known.rbegin(); array != known.rend(); ++array) {
    if (std::ranges::is_permutation((*array)->axes, scope)) return read_of(draft, **array, scope, type);
  }
  return read_of(draft, draft.add_input(draft.next_type(), scope), scope, type);
}

std::string random_draw(Draft& draft, const Axes& scope) {
  Random& random = draft.random;
  std::vector<std::string> coordinates = names_of(random.one_in(3) ? draft.some_of(scope) : scope);
  if (coordinates.size() > 4) coordinates.erase(coordinates.begin(), coordinates.end() - 4);
  if (coordinates.empty()) coordinates.emplace_back("5");
  if (random.one_in(3)) coordinates.back() = random_affine(draft, scope, random.pick({1, 2}));
  if (random.one_in(8)) coordinates[0] = read_of_subscripts(draft, scope, {{-9, 9}});
  const std::string seed = random.one_in(2)
                               ? std::to_string(random.pick({0, 7, -1}) * (std::int64_t{1} << random.between(0, 40)))
                               : draft.add_input(Type::Int64, {{"seed", 1}}).at({"0"});
  return fmt::format("random({}, {})", seed, fmt::join(coordinates, ", "));
}

std::string random_condition(Draft& draft, const Axes& scope) {
  Random& random = draft.random;
  if (random.one_in(6)) {
    const std::string first = random_condition(draft, scope), second = random_condition(draft, scope);
    return fmt::format(fmt::runtime(random.pick({"({} && {})", "({} || {})", "(!({}) || {})"})), first, second);
  }
  if (!scope.empty() && random.one_in(2)) return affine_condition(draft, scope);
  if (random.one_in(8)) return fmt::format("{} < 0.{}", random_draw(draft, scope), random.between(1, 9));
  const Type type = draft.next_type();
  const Value value = random_read(draft, scope, type);
  if (random.one_in(10)) return fmt::format("{}({})", draft.function("positive"), value.text);
  if (random.one_in(4))
    return fmt::format("{} {} {}", value.text, random_comparison(random), random_read(draft, scope, type).text);
  return fmt::format("{} {}", value.text, random.pick({"> 0", "<= 0", "== 1", "!= 0"}));
}

std::vector<std::string> random_conditions(Draft& draft, const Axes& scope) {
  std::vector<std::string> conditions;
  for (bool more = draft.be_odd(); more; more = draft.random.one_in(3)) {
    const Axis along = scope.empty() ? Axis{} : draft.random.pick({scope.back(), draft.random.pick(scope)});
    conditions.push_back(scope.empty() || draft.random.one_in(2)
                             ? random_condition(draft, scope)
                             : ragged_condition(draft, along, without(scope, {along})));
  }
  return conditions;
}

const Array& add_offsets(Draft& draft, const Axes& axes, std::int64_t extent) {
  Random& random = draft.random;
  const std::int64_t beyond = random.pick<std::int64_t>({0, 0, 2, extent / 2});
  Content content{.range = {-beyond, extent + beyond}, .is_sorted = !random.one_in(6)};
  Type type = random.pick({Type::Int32, Type::Int32, Type::Int64});
  if (random.one_in(8))
    content.outliers = {type == Type::Int32 ? random.pick({-0x1p31, 0x1p31 - 1}) : random.pick({-0x1p63, 0x1p62})};
  if (beyond == 0 && content.outliers.empty() && extent < 0x7fff && random.one_in(6))
    type = random.pick({Type::Int16, Type::UInt16, Type::UInt32});
  Array& offsets = draft.add_input(type, axes, content);
  offsets.is_open = false;
  return offsets;
}

std::string ragged_condition(Draft& draft, const Axis& along, const Axes& others) {
  Random& random = draft.random;
  const Axis other = others.empty() ? along : random.pick({others.back(), random.pick(others)});
  const std::string &i = other.name, &j = along.name;
  const auto at_others = [&] {
    return add_offsets(draft, others.empty() ? Axes{} : Axes{other}, along.extent).element();
  };
  switch (others.empty() ? random.between(0, 1) : random.between(0, 7)) {
    case 0:
      return fmt::format(fmt::runtime(random.pick({"{} < {}", "{} >= {}", "{} + 3 <= {}", "{} / 4 < {} / 4"})), j,
                         at_others());
    case 1: {
      const std::string low = at_others();
      return random.one_in(2) ? fmt::format("{0} + 0 in {1}:{1} + {2}", j, low, random.between(1, 40))
                              : fmt::format("{} + 0 in {}:{}", j, low, at_others());
    }
    case 2: return fmt::format("{} in {}:{} + 1", j, at_others(), i);
    case 3:
    case 4: {
      const Array& start = add_offsets(draft, {{i, other.extent + 1}}, along.extent);
      return fmt::format("{} in {}:{}", j, start.at({i}), start.at({i + " + 1"}));
    }
    case 5:
    case 6: {
      const Array& document = add_offsets(draft, {{i, std::max(other.extent, along.extent)}}, random.pick({2, 5, 40}));
      // A bare index that is reduced has to have the very size of the dimension.
      const auto at = [&](const Axis& axis) {
        return document.at({axis.extent < document.axes[0].extent ? axis.name + " + 0" : axis.name});
      };
      return fmt::format("{} {} {}", at(other), random.pick({"==", "==", "<=", "!="}), at(along));
    }
    default: {
      const std::int64_t rows = random.pick({1, 16, 64}), columns = random.pick({16, 24, 64});
      Array& keep =
          draft.add_input(Type::Bool, {{i, ceil_div(other.extent, rows)}, {j, ceil_div(along.extent, columns)}});
      keep.is_open = false;
      return keep.at({fmt::format("{} / {}", i, rows), fmt::format("{} / {}", j, columns)});
    }
  }
}

std::string as_expression(const std::string& condition) {
  const std::size_t in = condition.find(" in "), colon = condition.find(':');
  if (in == std::string::npos) return fmt::format("({})", condition);
  return fmt::format("({1} <= {0} && {0} < {2})", condition.substr(0, in), condition.substr(in + 4, colon - in - 4),
                     condition.substr(colon + 1));
}

Value random_value(Draft& draft, const Axes& scope, Type type, int depth) {
  if (depth == 0) return random_read(draft, scope, type);
  if (type == Type::Bool) return {fmt::format("({})", random_condition(draft, scope)), 1};
  const Value value = random_operation(draft, scope, type, depth);
  if (is_floating(type)) return value;
  return {fmt::format("{}({})", name_of(type), value.text), INFINITY};
}

}  // namespace tc::test
