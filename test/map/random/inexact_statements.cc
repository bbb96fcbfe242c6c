#include <fmt/format.h>

#include <algorithm>

#include "test/map/random/statements.h"
#include "test/map/random/values.h"

namespace tc::test {
namespace {

/// Statements along the rows of a box, in one floating type.
class Rows {
 public:
  explicit Rows(Draft& draft) : draft_(draft), type(draft.next_floating_type()), scope(draft.next_scope()) {
    Random& random = draft.random;
    kept = without(scope, {random.pick({scope.back(), random.pick(scope)}), random.pick({Axis{}, Axis{}, scope[0]})});
    inner_type_ = random.one_in(2) ? type : arithmetic_type(type);
  }

  /// An exact value of at most 64.
  std::string operand() const {
    Random& random = draft_.random;
    const Value value = random.one_in(4) ? random_value(draft_, scope, type, 1) : full_read(draft_, scope, type);
    return tamed(random, value, 64).text;
  }

  /// Adds a statement that later ones read, and returns its element. `floor` is the size of its terms.
  std::string step(const Axes& axes, std::string_view assign, const std::string& value, double floor) {
    Array& target = add(inner_type_, axes, assign, value, floor, assign == "=" ? axes : scope);
    target.is_read = true;
    return target.element();
  }

  void result(const Axes& axes, std::string_view assign, const std::string& value, double floor, const Axes& over) {
    add(type, axes, assign, value, floor, over);
  }

 private:
  Array& add(Type own, const Axes& axes, std::string_view assign, const std::string& value, double floor,
             const Axes& over) {
    Array& target = draft_.add_tensor(own, axes);
    target.is_open = false;
    target.tolerance = {is_16_bit_float(type) ? 0x1p-5 : type == Type::Float ? 2e-4 : 1e-10, floor};
    draft_.write(target, target.element(), assign, fmt::format("{}({})", name_of(own), value), over);
    return target;
  }

  Draft& draft_;
  Type inner_type_;

 public:
  Type type;
  Axes scope, kept;
};

}  // namespace

void add_sum_of_exponentials(Draft& draft) {
  Random& random = draft.random;
  Rows rows(draft);
  const bool largest = !random.one_in(6);
  std::string score = fmt::format("{}{}", rows.operand(), random.pick({"", "", "", " * 0.25", " * 4"}));
  // Masks empty whole rows, and the first or the last parts of rows.
  if (random.one_in(2))
    score = fmt::format("{} ? {} : {}", random_condition(draft, rows.scope), score, largest ? "-inf" : "inf");
  score = random.one_in(3) ? rows.step(rows.scope, "=", score, 0) : fmt::format("({})", score);
  const std::string top = rows.step(rows.kept, largest ? "max=!" : "min=!", score, 0);
  const std::string gap = largest ? fmt::format("{} - {}", score, top) : fmt::format("{} - {}", top, score);
  const std::string_view form = random.pick(
      {"exp({0})", "exp({0})", "exp({0})", "exp2({0})", "exp(0.5 * ({0}))", "exp(({0}) * 2)", "exp(({0}) / 2)",
       "(exp({0}) / 3)", "(exp({0}) * exp({0}))", "(exp({0}) + 0.5 * exp({0}))", "(exp({0}) + exp(2 * ({0})))"});
  std::string power = fmt::format(fmt::runtime(form), gap);
  if (random.one_in(2)) power = rows.step(rows.scope, "=", power, 1e-3);
  const std::string total = rows.step(rows.kept, "+=!", power, 0);
  switch (random.between(0, 4)) {
    case 0: return rows.result(rows.kept, "=", fmt::format("{} + log({})", top, total), 1, rows.kept);
    case 1: return rows.result(rows.scope, "=", fmt::format("{} - log({})", gap, total), 1, rows.scope);
    case 2: return rows.result(rows.scope, "=", fmt::format("{} / {}", power, total), 1e-3, rows.scope);
    default: break;
  }
  const Axes columns = draft.some_of(without(draft.axes(), rows.scope));
  const Axes axes = concatenated(rows.kept, columns), scope = concatenated(rows.scope, columns);
  // An infinite weight would tell a power that underflows from one that nearly does.
  const std::string weight = draft.add_input(rows.type, without(scope, draft.some_of(rows.kept)), {}).element();
  if (!columns.empty() || random.one_in(2)) {
    return rows.result(axes, "+=!", fmt::format("{} / {} * {}", power, total, weight), 3, scope);
  }
  const auto length = static_cast<double>(points_in(without(rows.scope, rows.kept)));
  const std::string sum = rows.step(axes, "+=!", fmt::format("{} * {}", power, weight), std::max(3.0, length / 16));
  rows.result(axes, "=", fmt::format("{} / {}", sum, total), 3, axes);
}

void add_normalisation(Draft& draft) {
  Rows rows(draft);
  const std::string value = fmt::format("({} % 7 - 3)", rows.operand());
  const std::int64_t length = std::max<std::int64_t>(1, points_in(without(rows.scope, rows.kept)));
  // In `float`, so that no sum leaves the range of a `half`.
  const auto mean_of = [&](const std::string& term) {
    Array& sum = draft.add_tensor(arithmetic_type(rows.type), rows.kept);
    sum.is_open = false;
    sum.is_read = true;
    sum.tolerance = {is_16_bit_float(rows.type) ? 0x1p-5 : 2e-4, 1};
    draft.write(sum, sum.element(), "+=!", fmt::format("{}({}) / {}", name_of(sum.type), term, length), rows.scope);
    return sum.element();
  };
  const std::string centred = draft.random.one_in(3) ? value : fmt::format("({} - {})", value, mean_of(value));
  const std::string variance = mean_of(fmt::format("{0} * {0}", centred));
  const std::string factor =
      draft.random.one_in(2) ? fmt::format("* rsqrt({} + 1)", variance) : fmt::format("/ sqrt({} + 1)", variance);
  const std::string gain = draft.add_input(rows.type, draft.some_of(rows.scope), {}).element();
  rows.result(rows.scope, "=", fmt::format("{} {} * {}", centred, factor, gain), 3, rows.scope);
}

void add_activation(Draft& draft) {
  Rows rows(draft);
  const std::string_view form =
      draft.random.pick({"tanh({0})", "{0} / (1 + exp(-{0}))", "{0} * (1 + erf({0}))", "1 / {0}", "log1p(fabs({0}))",
                         "sqrt({0})", "sin({0})", "{0} * sigmoid({0})", "softplus({0})", "{0} / 3"});
  // The offset keeps it from 0, whose sign a minimum or maximum leaves open.
  const std::string value = fmt::format("({} * 0.25 + 0.125)", rows.operand());
  rows.result(rows.scope, "=", fmt::format(fmt::runtime(form), value), 0.1, rows.scope);
}

}  // namespace tc::test
