#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "test/map/random/statements.h"
#include "test/map/random/values.h"

namespace tc::test {
namespace {

/// A large intermediate, the scores, and statements that reduce it again. The scores are exact multiples of 1/4.
class ChainWriter {
 public:
  ChainWriter(Draft& draft, Scale scale)
      : draft_(draft),
        random_(draft.random),
        type_(random_.pick({Type::Half, Type::Half, Type::BFloat16, Type::BFloat16, Type::BFloat16, Type::Float})),
        heads_(random_.one_in(3) ? Axes{{"h", random_.pick({2, 3, 4})}} : Axes{}),
        steps_{{"d", random_.pick({3, 8, 16, 16, 16, 24, scale == Scale::Large ? 128 : 72})}},
        columns_{{"c", random_.pick({2, 3, 8, 8, 9, 16, 16, 24, scale == Scale::Large ? 128 : 72})}} {
    if (draft.seed % 11 == 0) columns_[0].extent = random_.pick({264, 272, 513});
    const auto each = static_cast<double>(points_in(heads_) * (points_in(steps_) + 2 * points_in(columns_)));
    const std::vector<Axes> sets = axes_around_tiles(random_, std::array<std::string_view, 2>{"i", "j"},
                                                     scale == Scale::Large ? 1e10 : 3e5 / each);
    rows_ = concatenated(heads_, sets[0]);
    keys_ = sets[1];
    scope_ = concatenated(rows_, keys_);
  }

  void write() {
    score_ = first_score();
    if (random_.one_in(2)) score_ = fmt::format("({} * {})", score_, random_.pick({"0.25", "0.25", "-0.5", "2"}));
    if (random_.one_in(3)) score_ = fmt::format("({} + {})", score_, bias());
    if (random_.one_in(3)) score_ = step(Type::Float, scope_, "=", score_);
    for (int count = random_.pick({1, 1, 1, 2, 2, 3}); count > 0; --count) {
      (this->*random_.pick({&ChainWriter::add_softmax, &ChainWriter::add_softmax, &ChainWriter::add_softmax,
                            &ChainWriter::add_ties, &ChainWriter::add_second_product, &ChainWriter::add_total}))();
    }
    if (random_.one_in(3)) add_sums_both_ways();
    if (random_.one_in(8)) add_shifted_terms();
  }

 private:
  /// Adds a statement, and returns its element.
  std::string result(Type type, const Axes& axes, std::string_view assign, const std::string& value,
                     Tolerance tolerance = {}) {
    last_ = &draft_.add_tensor(type, axes);
    last_->is_open = false;
    last_->tolerance = tolerance;
    draft_.write(*last_, last_->element(), assign, fmt::format("{}({})", name_of(type), value),
                 assign == "=" ? axes : concatenated(axes, without(scope_, axes)));
    return last_->element();
  }

  /// The same for one that later statements read.
  std::string step(Type type, const Axes& axes, std::string_view assign, const std::string& value,
                   Tolerance tolerance = {}) {
    std::string element = result(type, axes, assign, value, tolerance);
    last_->is_read = true;
    last_->stays_inside = axes == scope_ && !random_.one_in(10);
    return element;
  }

  std::string finite_input(Type type, const Axes& axes) { return draft_.add_input(type, axes, {}).element(); }

  /// What belongs to the keys, for one head or for several.
  std::string of_keys(const Axes& others, const Content& content) {
    Axes axes = random_.one_in(4) ? concatenated(others, keys_) : concatenated(keys_, others);
    std::vector<std::string> subscripts;
    for (const Axis& axis : axes) subscripts.push_back(axis.name);
    if (points_in(keys_) > 0 && random_.one_in(10)) {
      const auto position = std::ranges::find(axes, keys_[0]) - axes.begin();
      subscripts[position] = random_subscript(draft_, keys_, keys_[0].extent);
    }
    if (!heads_.empty() && !random_.one_in(6)) {
      axes.insert(axes.begin(), heads_[0]);
      subscripts.insert(subscripts.begin(), random_.pick({"h", "h / 2"}));
    }
    Array& input = draft_.add_input(content.outliers.empty() && random_.one_in(12) ? Type::Int8 : type_, axes, content);
    input.is_open = false;
    return input.at(subscripts);
  }

  std::string first_score() {
    if (random_.one_in(12)) return fmt::format("float({} * {})", finite_input(type_, rows_), of_keys({}, {}));
    query_ = narrow_factor(draft_, type_, concatenated(rows_, steps_)).text;
    key_ = random_.one_in(4) ? narrow_factor(draft_, type_, concatenated(heads_, concatenated(keys_, steps_))).text
                             : of_keys(steps_, {});
    if (random_.one_in(5)) {
      const Type small = random_.pick({Type::Int8, Type::Float8E4M3, Type::Float8E5M2});
      query_ = finite_input(small, concatenated(rows_, steps_));
      key_ = finite_input(small, concatenated(heads_, concatenated(keys_, steps_)));
    }
    const auto [type, assign, form] = random_.one_in(5)
                                          ? random_.pick<std::tuple<Type, std::string_view, std::string_view>>(
                                                {{Type::Float, "+=!", "fabs(float({}) - {})"},
                                                 {Type::Float, "max=!", "float({}) + {}"},
                                                 {Type::Double, "+=!", "double({}) * {}"},
                                                 {Type::Int32, "+=!", "int32({}) * int32({})"},
                                                 {Type::Int32, "+=!", "popcount(xor(int8({}), int8({})))"},
                                                 {Type::Int32, "+=!", "int32({}) % 4 * (int32({}) % 4)"}})
                                          : std::tuple(Type::Float, "+=!", "float({}) * {}");
    Array& dot = draft_.add_tensor(type, random_.one_in(8) ? random_.shuffled(scope_) : scope_);
    dot.is_open = false;
    draft_.write(dot, dot.element(), assign, fmt::format(fmt::runtime(form), query_, key_),
                 concatenated(scope_, steps_));
    dot.is_read = dot.stays_inside = true;
    return fmt::format("float({})", dot.element());
  }

  std::string bias() {
    if (random_.one_in(3)) return fmt::format("0.25 * (({} - {}) % 256)", keys_.back().name, rows_.back().name);
    return tamed(random_, random_value(draft_, random_.pick({scope_, keys_}), Type::Float, random_.pick({0, 1})), 7)
        .text;
  }

  std::string mask(int depth = 1) {
    if (depth > 0 && random_.one_in(3)) {
      const std::string first = mask(depth - 1);
      return fmt::format("({} {} {})", first, random_.pick({"&&", "&&", "||"}), mask(depth - 1));
    }
    if (random_.one_in(3)) return as_expression(ragged_condition(draft_, random_.pick(keys_), rows_));
    if (random_.one_in(4)) return fmt::format("({})", random_condition(draft_, random_.pick({scope_, keys_})));
    if (random_.one_in(5)) {
      const std::string left = random_affine(draft_, keys_, 2);
      return fmt::format("({} {} {})", left, random_comparison(random_), random_affine(draft_, rows_, 1));
    }
    const Axis row = random_.pick({rows_.back(), random_.pick(rows_)}), key = random_.pick(keys_);
    const std::string_view form =
        random_.pick({"({1} <= {0})", "({1} <= {0} + {2})", "({1} < {0} - {2})", "({0} - {1} < {2})", "({1} < {2})",
                      "({1} >= {2})", "({0} / {2} == {1} / {2})", "(max({0} - {1}, {1} - {0}) <= {2})",
                      "(2 * {1} > 3 * {0} + {2})", "({0} + {1} >= {2})"});
    return fmt::format(fmt::runtime(form), row.name, key.name,
                       random_.pick<std::int64_t>({random_.between(1, key.extent + 1), 16, 64}));
  }

  std::string perhaps_masked(const std::string& value, std::string_view otherwise) {
    return random_.one_in(2) ? value : fmt::format("({} ? {} : {})", mask(), value, otherwise);
  }

  /// One key's element of a tensor of the scores' shape. Now and then there is no such key.
  std::string pick_from(const Array& array) {
    std::vector<std::string> subscripts;
    for (const Axis& axis : array.axes) {
      if (std::ranges::count(keys_, axis) == 0) {
        subscripts.push_back(axis.name);
      } else if (axis.extent == 0 || random_.one_in(10)) {
        subscripts.push_back(
            read_of_subscripts(draft_, rows_, {{0, std::max<std::int64_t>(0, axis.extent - 1)}, {-1}}));
      } else {
        subscripts.push_back(random_subscript(draft_, rows_, axis.extent));
      }
    }
    return array.at(subscripts);
  }

  void add_total() {
    const Type type = random_.pick({Type::Float, Type::Float, Type::Double, Type::Int32, Type::UInt8, Type::Bool});
    const std::string_view assign = random_.pick({"max=!", "min=!", type == Type::Bool ? "max=!" : "+=!"});
    const std::string term = type == Type::Bool ? score_ + " > 9" : fmt::format("{} % 7", score_);
    result(type, random_.one_in(10) ? draft_.some_of(rows_) : rows_, assign,
           perhaps_masked(fmt::format("{}({})", name_of(type), term), fmt::format("{}(0)", name_of(type))));
  }

  /// An exact second product. A guard around the whole term has to keep out what the values hold there.
  void add_second_product() {
    const std::string weight = fmt::format("float({}({} % 7))", name_of(type_), score_);
    const std::string term =
        random_.one_in(2)
            ? fmt::format("{} * {}", perhaps_masked(weight, "0"), of_keys(columns_, {}))
            : perhaps_masked(fmt::format("{} * {}", weight, of_keys(columns_, {.outliers = {NAN, NAN, NAN}})), "0");
    const Axes axes = random_.one_in(6) ? concatenated(columns_, rows_) : concatenated(rows_, columns_);
    if (random_.one_in(2)) return void(result(Type::Float, axes, "+=!", term));
    const std::string sum = step(Type::Float, axes, "+=!", term);
    result(type_, axes, "=", fmt::format("{} + {}", sum, finite_input(type_, draft_.some_of(axes))));
  }

  /// An exact sum of terms that are no products, with a read that only their guard keeps in bounds.
  void add_shifted_terms() {
    const Axes axes = concatenated(keys_, columns_);
    const Axis shifted = random_.pick(axes);
    const std::string place = fmt::format("{} + {}", shifted.name, random_.between(1, 9));
    std::vector<std::string> subscripts;
    for (const Axis& axis : axes) subscripts.push_back(axis == shifted ? place : axis.name);
    Array& values = draft_.add_input(random_.pick({type_, Type::Float}), axes, {});
    values.is_open = false;
    const std::string read = values.at(subscripts), row = random_.one_in(2) ? rows_.back().name : "0";
    const std::string_view form = random_.pick({"max({} % 7, {})", "fabs({} % 7 - {})"});
    result(Type::Float, concatenated(rows_, columns_), "+=!",
           fmt::format("{} + {} < {} ? {} : 0", place, row, shifted.extent,
                       fmt::format(fmt::runtime(form), score_, read)));
  }

  /// Exact sums over the rows and over the keys, which may stream the scores' own factors, as in a backward def.
  void add_sums_both_ways() {
    const Axes own_rows = without(rows_, random_.one_in(3) ? Axes{} : heads_);
    const std::string shift = finite_input(Type::Float, rows_), scale = finite_input(Type::Float, rows_);
    const std::string weight =
        perhaps_masked(fmt::format("float({}(({} + {}) % 7 * {}))", name_of(type_), score_, shift, scale), "0");
    for (int count = random_.pick({1, 2, 3}); count > 0; --count) {
      const bool keeps_keys = count != 2;
      const Axes kept = keeps_keys ? without(scope_, own_rows) : rows_;
      if (query_.empty() || random_.one_in(4)) {
        result(Type::Float, kept, "+=!", weight);
      } else {
        result(Type::Float, concatenated(kept, steps_), "+=!",
               fmt::format("{} * {}", weight, keeps_keys ? query_ : key_));
      }
    }
  }

  void add_ties() {
    const bool largest = random_.one_in(2);
    const Type type = random_.pick({Type::Float, Type::Float, Type::Float, type_, Type::Int32});
    const std::string value = step(type, scope_, "=", perhaps_masked(score_, largest ? "-inf" : "inf"));
    const Array& values = *last_;
    const std::string top = step(type, rows_, largest ? "max=!" : "min=!", value);
    const std::string ties = fmt::format("{} {} {}", value, random_.pick({"==", largest ? ">=" : "<="}), top);
    const Axis key = keys_.back();
    switch (random_.between(0, 5)) {
      case 0: result(Type::Int32, rows_, "+=!", ties + " ? 1 : 0"); break;
      case 1: result(Type::Float, rows_, "+=!", fmt::format("{} ? {} : 0", ties, of_keys({}, {}))); break;
      case 2: result(Type::Float, rows_, "max=!", fmt::format("{} ? {} : 1", ties, of_keys({}, {}))); break;
      case 3: result(Type::Float, rows_, "=", fmt::format("float({}) - {}", top, pick_from(values))); break;
      default: result(Type::Int32, rows_, "min=!", fmt::format("{} ? {} : {}", ties, key.name, key.extent));
    }
  }

  void add_softmax() {
    const bool largest = !random_.one_in(6), is_guarded = random_.one_in(5);
    const Tolerance close{0x1p-9, 1}, rough{type_ == Type::Float ? 1e-3 : 0x1p-5, 3};
    const std::string condition = is_guarded || random_.one_in(2) ? mask() : "1 > 0";
    const std::string value =
        step(Type::Float, scope_, "=", fmt::format("{} ? {} : {}", condition, score_, largest ? "-inf" : "inf"));
    const Array& values = *last_;
    const std::string top = step(Type::Float, rows_, largest ? "max=!" : "min=!", value);

    const std::string own = is_guarded ? score_ : value;
    const auto guarded = [&](const std::string& term) {
      return is_guarded ? fmt::format("({} ? {} : 0)", condition, term) : term;
    };
    const std::string gap = largest ? fmt::format("{} - {}", own, top) : fmt::format("{} - {}", top, own);
    const std::string_view form = random_.pick({"exp({})", "exp({})", "exp2({})", "exp(({}) / 2)"});
    const std::string power = step(Type::Float, scope_, "=", guarded(fmt::format(fmt::runtime(form), gap)), close);
    const Array& powers = *last_;
    const std::string total = step(Type::Float, rows_, "+=!", power, close);
    const Axes axes = concatenated(rows_, random_.one_in(8) ? Axes{} : columns_);
    const std::string streamed = of_keys(without(axes, rows_), {});
    const std::string_view narrow = random_.one_in(4) ? "float" : name_of(type_);
    switch (random_.between(0, 7)) {
      case 7:
        result(Type::BFloat16, scope_, "=", random_.one_in(2) ? power : fmt::format("{} / {}", power, total),
               {0x1p-6, 1e-30});
        break;
      case 0: result(Type::Float, rows_, "=", fmt::format("{} + log({})", top, total), close); break;
      case 1:
        result(Type::Float, rows_, "=",
               random_.one_in(2) ? fmt::format("log({}) + ({} - {})", total, top, pick_from(values))
                                 : fmt::format("{} / {}", pick_from(powers), total),
               close);
        break;
      case 2:
      case 3: {
        const std::string share = guarded(fmt::format("{} / {}", power, total));
        result(Type::Float, axes, "+=!", fmt::format("float({}({})) * {}", narrow, share, streamed), rough);
        break;
      }
      default: {
        const double floor = std::max(3.0, static_cast<double>(points_in(keys_)) / 8);
        const std::string sum =
            step(Type::Float, axes, "+=!", fmt::format("float({}({})) * {}", narrow, power, streamed),
                 {rough.relative, floor});
        result(type_, axes, "=", fmt::format("{} / {}", sum, total), rough);
      }
    }
  }

  Draft& draft_;
  Random& random_;
  Type type_;
  Axes heads_, steps_, columns_, rows_, keys_, scope_;
  std::string score_;
  /// The factors of the scores, if those are a reduction.
  std::string query_, key_;
  /// What the latest statement wrote.
  Array* last_ = nullptr;
};

}  // namespace

void write_chain(Draft& draft, Scale scale) { ChainWriter(draft, scale).write(); }

}  // namespace tc::test
