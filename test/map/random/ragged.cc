#include <fmt/format.h>

#include <cmath>
#include <map>
#include <utility>

#include "test/map/random/statements.h"
#include "test/map/random/values.h"

namespace tc::test {
namespace {

/// Adds a reduction of a new tensor under conditions, which are written with `where` or with `?:`.
Array& reduce_where(Draft& draft, Type type, const Axes& kept, std::string_view assign, std::string term,
                    const Axes& scope, std::vector<std::string> conditions) {
  if (assign == "+=!" && draft.random.one_in(4)) {
    for (const std::string& condition : std::exchange(conditions, {}))
      term = fmt::format("({} ? {} : 0)", as_expression(condition), term);
  }
  Array& target = draft.add_tensor(type, kept);
  target.is_open = false;
  draft.write(target, target.element(), assign, term, scope, std::move(conditions));
  return target;
}

std::string range_in(const Array& start, const Axis& point, const Axis& segment) {
  return fmt::format("{} in {}:{}", point.name, start.at({segment.name}), start.at({segment.name + " + 1"}));
}

/// Mostly `m in Start(e):Start(e + 1)`; else the ranges may overlap or leave gaps.
std::string segment_condition(Draft& draft, const Axis& point, const Axis& segment) {
  const Array& start = add_offsets(draft, {{segment.name, segment.extent + 1}}, point.extent);
  if (!draft.random.one_in(4)) return range_in(start, point, segment);
  const std::string begin = start.at({segment.name}), next = start.at({segment.name + " + 1"});
  return fmt::format(
      "{} in {}:{}", point.name, begin,
      draft.random.one_in(2) ? next + " - 3" : fmt::format("{} + {}", begin, draft.random.between(1, 30)));
}

/// A dead point's NaN must not reach a result.
std::string factor(Draft& draft, Type type, Axes axes, const std::map<std::string, std::string>& subscripts = {}) {
  if (draft.random.one_in(4)) axes = draft.random.shuffled(axes);
  Array& input = draft.add_input(
      type, axes,
      {.outliers = is_floating(type) && draft.random.one_in(4) ? std::vector<double>{NAN} : std::vector<double>{}});
  input.is_open = false;
  std::vector<std::string> names = names_of(axes);
  for (std::string& name : names) name = subscripts.contains(name) ? subscripts.at(name) : name;
  return input.at(names);
}

}  // namespace

void write_ragged_product(Draft& draft, Scale scale) {
  Random& random = draft.random;
  const std::int64_t more = scale == Scale::Large ? 32 : 1;
  const Type type = random.pick(
      {Type::BFloat16, Type::BFloat16, Type::Half, Type::Float, random.pick({Type::Int8, Type::Float8E4M3})});
  const Axis m{"m", more * random.pick({90, 128, 200, 333, 600})}, e{"e", random.pick({2, 3, 5, 8})};
  const Axis n{"n", more * random.pick({24, 33, 64, 72})},
      k{"k", more * std::max<std::int64_t>(
                        16, round_up(300'000 * more * more / (m.extent * n.extent), random.pick({1, 8, 8})))};
  const auto product = [&](const Axes& a, const Axes& b, const std::map<std::string, std::string>& subscripts = {}) {
    const std::string first = factor(draft, type, a);
    return fmt::format("float({}) * {}", first, factor(draft, type, b, subscripts));
  };
  Array* sum = nullptr;
  switch (random.between(0, 5)) {
    case 0: {
      const std::string term = product({m, k}, {e, n, k});
      sum = &reduce_where(draft, Type::Float, {m, n}, "+=!", term, {m, n, e, k}, {segment_condition(draft, m, e)});
      break;
    }
    case 1: {
      const bool has_none = random.one_in(3);
      const Axes rows = random.one_in(3) ? Axes{{"m", m.extent / 2}, {"s", 2}} : Axes{m};
      const std::string expert =
          read_of_subscripts(draft, rows,
                             {.range = {has_none ? -1 : 0, e.extent - 1},
                              .outliers = random.one_in(8) ? std::vector{99.0} : std::vector<double>{},
                              .is_sorted = random.one_in(2)});
      const std::string term = product({rows[0], k}, {e, n, k}, {{"e", expert}});
      sum = &reduce_where(draft, Type::Float, concatenated(rows, {n}), "+=!", term, concatenated(rows, {n, k}),
                          has_none ? std::vector{expert + " >= 0"} : std::vector<std::string>{});
      break;
    }
    case 2: {
      const Axis narrow{"k", std::min<std::int64_t>(k.extent, 40 * more)};
      const std::string term = product({m, n}, {m, narrow});
      sum = &reduce_where(draft, Type::Float, {e, n, narrow}, "+=!", term, {e, n, narrow, m},
                          {segment_condition(draft, m, e)});
      break;
    }
    default: {
      const Axis rows{"m", more * random.pick({40, 70, 136})}, steps{"k", more * random.pick({72, 136, 264, 520})};
      const Axes pair = random.pick<Axes>({{rows, n}, {rows, steps}, {rows, steps}, {n, steps}});
      const std::string term = product({rows, steps}, {n, steps});
      const std::string triangle =
          fmt::format(fmt::runtime(random.pick({"{1} <= {0}", "{1} > 2 * {0}", "{1} + 0 in {0} - 20:{0}"})),
                      pair[0].name, pair[1].name);
      sum = &reduce_where(draft, Type::Float, {rows, n}, "+=!", term, {rows, n, steps},
                          {random.one_in(3) ? triangle : ragged_condition(draft, pair[1], {pair[0]})});
    }
  }
  if (random.one_in(3)) return;
  sum->is_read = true;
  Array& result = draft.add_tensor(type, sum->axes);
  const std::string bias = random.one_in(2) ? "1" : draft.add_input(type, draft.some_of(sum->axes), {}).element();
  draft.write(result, result.element(), "=", fmt::format("{}({} + {})", name_of(type), sum->element(), bias),
              sum->axes);
}

void write_segments(Draft& draft, Scale scale) {
  Random& random = draft.random;
  const Type type = random.pick({Type::Float, Type::Float, Type::Int32, Type::Double});
  const Axes columns = random.pick<Axes>({{}, {{"n", 8}}, {{"n", 12}}, {{"n", 33}}});
  const Axis r{"r", random.pick({1, 2, 3, 3, 5, 9, 40, 150, 300})};
  const Axis z{
      "z", (scale == Scale::Large ? 512 : 1) * std::min<std::int64_t>(random.pick({100, 1000, 9000, 70'000, 70'000}),
                                                                      600'000 / (r.extent * points_in(columns)))};
  const Axes scope = concatenated({r, z}, columns);
  std::vector conditions{random.one_in(5) ? ragged_condition(draft, z, {r}) : segment_condition(draft, z, r)};
  if (random.one_in(5)) conditions.push_back(random_condition(draft, random.pick<Axes>({{z}, {r}})));
  const Axis table{"c", random.between(1, 50)};
  const auto column = [&] { return read_of_subscripts(draft, {z}, {{0, table.extent - 1}}); };
  std::string term = factor(draft, type, concatenated({random.pick({z, z, r})}, columns));
  if (random.one_in(2))
    term = fmt::format("{} * {}", factor(draft, type, {z}),
                       factor(draft, type, concatenated({table}, columns), {{"c", column()}}));
  const std::string_view assign = random.pick({"+=!", "+=!", "max=!"});
  if (random.one_in(4)) {
    const bool has_rows = random.one_in(2);
    const Axes axes = concatenated(has_rows ? Axes{r, table} : Axes{table}, columns);
    Array& target = random.one_in(2) ? draft.add_input(type, axes, {}) : draft.add_tensor(type, axes);
    target.is_declared = true;
    target.is_inout = target.is_input;
    std::vector<std::string> subscripts = names_of(axes);
    subscripts[has_rows ? 1 : 0] = column();
    return draft.write(target, target.at(subscripts), target.is_inout ? assign.substr(0, assign.size() - 1) : assign,
                       term, scope, conditions);
  }
  Array& total =
      reduce_where(draft, type, concatenated({random.pick({r, r, z})}, columns), assign, term, scope, conditions);
  if (random.one_in(2)) return;
  total.is_read = true;
  Array& result = draft.add_tensor(type, total.axes);
  draft.write(result, result.element(), "=",
              fmt::format("{} + {}", total.element(), factor(draft, type, {total.axes[0]})), total.axes);
}

}  // namespace tc::test
