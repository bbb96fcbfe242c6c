// Statements about the values at which arithmetic goes wrong: extremes, infinities, NaN, -0, subnormals and ties.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "tc/base/operators.h"
#include "test/map/random/statements.h"
#include "test/map/random/values.h"

namespace tc::test {
namespace {

enum class Kind { Bool, Integer, Floating };

Kind kind_of(Type type) { return is_floating(type) ? Kind::Floating : type == Type::Bool ? Kind::Bool : Kind::Integer; }

struct Term {
  std::string text;
  Kind kind = Kind::Integer;
  /// Otherwise it may be affine, and so must not outgrow `int64`.
  bool has_data = false;
  /// Whether it may be a floating product, which the compiler is free to fuse with an addition.
  bool has_product = false;
  /// Such a term goes with no signed one, but for a literal that is not negative.
  bool is_uint64 = false;
};

/// Expressions whose every operation has one right answer. Conversions are mostly left to the language's rules.
class EdgeWriter {
 public:
  explicit EdgeWriter(Draft& draft)
      : draft_(draft),
        random_(draft.random),
        scope_(draft.next_scope()),
        keeps_signs_(random_.one_in(2)),
        types_{draft.next_type(), draft.any_type(), draft.any_type()} {}

  void add_statement() {
    const Type type = target_type_ = random_.one_in(4) ? draft_.any_type() : random_.pick(types_);
    const Term value = cast(type, any(random_.pick({1, 2, 2, 3})));
    // The order of a floating sum is open, and so is the sign of the extreme of two zeros.
    const bool reduces = random_.one_in(3) && !(is_floating(type) && keeps_signs_);
    const std::string_view assign = !reduces           ? "="
                                    : is_integer(type) ? random_.pick({"+=!", "*=!", "min=!", "max=!"})
                                                       : random_.pick({"min=!", "max=!"});
    Array& target = draft_.add_tensor(type, reduces ? draft_.some_of(scope_) : scope_);
    target.is_open = !is_floating(type);
    target.bound = INFINITY;
    target.tolerance.tells_zeros_apart = keeps_signs_;
    std::vector<std::string> subscripts = names_of(target.axes);
    if (reduces && !subscripts.empty() && target.axes[0].extent > 0 && random_.one_in(3)) {
      target.is_declared = true;
      subscripts[0] = read_of_subscripts(draft_, scope_, {{0, target.axes[0].extent - 1}});
    }
    draft_.write(target, target.at(subscripts), assign, value.text, scope_);
    known_.emplace_back(&target, value.has_product);
  }

 private:
  static Term cast(Type type, const Term& term) {
    return {fmt::format("{}({})", name_of(type), term.text), kind_of(type), term.has_data,
            term.has_product && is_floating(type), type == Type::UInt64};
  }

  static void agree_on_signs(Term& a, Term& b) {
    if (!a.is_uint64 && !b.is_uint64) return;
    for (Term* term : {&a, &b}) {
      if (term->kind == Kind::Integer && !term->is_uint64 && std::isdigit(term->text[0]) == 0)
        *term = cast(Type::UInt64, *term);
    }
  }

  /// A tensor of `uint64` may promote arithmetic to that type, or not, as its declaration is spelt.
  Term settled(const Term& arithmetic) const {
    return arithmetic.kind == Kind::Integer && target_type_ == Type::UInt64 ? cast(target_type_, arithmetic)
                                                                            : arithmetic;
  }

  Term read() {
    if (known_.empty() || random_.one_in(3)) {
      const Axes axes = random_.one_in(4) ? draft_.some_of(scope_) : scope_;
      Array& input = draft_.add_input(random_.pick(types_), axes, {.range = {0, 1}, .has_edges = true});
      input.is_open = false;
      known_.emplace_back(&input, false);
    }
    const auto [array, has_product] = random_.pick({known_.back(), random_.pick(known_)});
    array->is_read = true;
    return {array->element(), kind_of(array->type), !array->axes.empty(), has_product, array->type == Type::UInt64};
  }

  /// An operand to go with `other`.
  Term partner(const Term& other, int depth) {
    if (random_.one_in(12)) return other;
    if (!random_.one_in(3)) return any(depth);
    if (other.kind == Kind::Floating ? !random_.one_in(4) : random_.one_in(6)) {
      return {random_.pick({"0.0", "-0.0", "1.", "-1.0", "2.0", ".5", "0.1", "1e-40", "65520.0", "3e38", "2147483648.0",
                            "inf", "-inf", "nan"}),
              Kind::Floating};
    }
    if (!other.has_data || random_.one_in(2)) return {random_.pick({"0", "1", "-1", "2", "-2", "3", "7", "-8", "16"})};
    return {random_.pick({"127", "128", "-128", "0xff", "256", "65535", "2147483647", "-2147483648", "0x80000000",
                          "4294967295", "4294967296", "9223372036854775807"})};
  }

  Term condition(int depth) {
    if (depth > 1 && random_.one_in(3)) {
      const Term a = condition(depth - 1), b = condition(depth - 1);
      const std::string_view form = random_.pick({"({} && {})", "({} || {})", "(!{} && {})", "(!({} || {}))"});
      return {fmt::format(fmt::runtime(form), a.text, b.text), Kind::Bool, a.has_data && b.has_data};
    }
    Term a = any(depth - 1), b = partner(a, depth - 1);
    agree_on_signs(a, b);
    const std::string_view form = random_.pick({"({} {} {})", "({} {} {})", "(!({} {} {}))"});
    return {fmt::format(fmt::runtime(form), a.text, random_comparison(random_), b.text), Kind::Bool, a.has_data};
  }

  Term binary(int depth) {
    Term a = any(depth - 1), b = partner(a, depth - 1);
    if (random_.one_in(3)) std::swap(a, b);
    agree_on_signs(a, b);
    Term result{"", std::max(a.kind, b.kind), a.has_data || b.has_data, a.has_product || b.has_product};
    const bool floats = result.kind == Kind::Floating;
    result.is_uint64 = !floats && (a.is_uint64 || b.is_uint64);
    if (random_.one_in(5)) {
      result.text = fmt::format("({} ? {} : {})", condition(depth).text, a.text, b.text);
    } else if (random_.one_in(4) && !(floats && keeps_signs_)) {
      const char* const name = floats ? random_.pick({"min", "max", "fmin", "fmax"}) : random_.pick({"min", "max"});
      result.text = fmt::format("{}({}, {})", name, a.text, b.text);
    } else {
      const char symbol = result.has_product ? random_.pick({'*', '%'})
                                             : random_.pick({'+', '-', '+', '-', '*', floats ? '*' : '/', '%'});
      result = settled({fmt::format("({} {} {})", a.text, symbol, b.text), std::max(result.kind, Kind::Integer),
                        result.has_data, result.has_product || (floats && symbol == '*'), result.is_uint64});
    }
    return result;
  }

  Term builtin(int depth) {
    const Term a = any(depth - 1);
    // The sign of a NaN means nothing.
    const std::string_view form = random_.pick(
        {"ceil({0})", "floor({0})", "round({0})", "trunc({0})", "rint({0})", "fabs({0})", "logb({0})", "sqrt({0})",
         "fdim({0}, {1})", "fmod({0}, {1})", "remainder({0}, {1})", "nextafter({0}, {1})", "fma({0}, {1}, {0})",
         keeps_signs_ ? "copysign({0}, {1} == {1} ? {1} : 1)" : "fma({1}, {1}, {0})"});
    const Term b = form.find("{1}") == std::string_view::npos ? a : partner(a, 0);
    return {fmt::format(fmt::runtime(form), a.text, b.text), Kind::Floating, true, a.has_product || b.has_product};
  }

  Term integer(const Term& term) {
    return term.kind == Kind::Floating
               ? cast(static_cast<Type>(random_.between(1, static_cast<int>(Type::UInt64))), term)
               : term;
  }

  Term bit_operation(int depth) {
    Term a = integer(any(depth - 1)), b = integer(partner(a, depth - 1));
    if (random_.one_in(3)) {
      if (a.kind == Kind::Bool || !a.has_data) a = integer({a.text, Kind::Floating, a.has_data});
      if (b.kind == Kind::Bool) b = cast(Type::Int8, b);
      if (random_.one_in(3)) return {fmt::format("popcount({})", a.text), Kind::Integer, true};
      return settled({fmt::format("({} {} {})", a.text, random_.pick({"<<", ">>"}), b.text), Kind::Integer, true, false,
                      a.is_uint64});
    }
    agree_on_signs(a, b);
    const std::string_view form = random_.pick({"({} & {})", "({} | {})", "xor({}, {})", "(~{} & {})"});
    return settled({fmt::format(fmt::runtime(form), a.text, b.text), std::max(a.kind, b.kind), true, false,
                    a.is_uint64 || b.is_uint64});
  }

  Term bitcast(int depth) {
    Type from = Type::Bool, to = Type::Bool;
    // The bits of a NaN are open, and without `keeps_signs_` so is the sign of a zero.
    while (from == Type::Bool || to == Type::Bool || size_of(from) != size_of(to) ||
           (is_floating(from) && !keeps_signs_)) {
      from = draft_.any_type();
      to = draft_.any_type();
    }
    Term a = any(depth - 1);
    if (a.kind == Kind::Floating) a.text = fmt::format("(isnan({0}) ? 1 : {0})", a.text);
    return {fmt::format("bitcast({}, {})", name_of(to), cast(from, a).text), kind_of(to), true, false,
            to == Type::UInt64};
  }

  Term any(int depth) {
    if (depth <= 0)
      return random_.one_in(10) ? settled({fmt::format("({})", random_affine(draft_, scope_, random_.pick({0, 1})))})
                                : read();
    switch (random_.between(0, 14)) {
      case 12: return bit_operation(depth);
      case 13: return random_.one_in(2) ? bitcast(depth) : bit_operation(depth);
      case 14: {
        if (random_.one_in(4)) return {random_draw(draft_, scope_), Kind::Floating, true};
        const Term term = any(depth - 1);
        if (random_.one_in(3))
          return {fmt::format("{}({})", random_.pick({"isnan", "isinf"}), term.text), Kind::Bool, true};
        const bool clamps = !keeps_signs_ && random_.one_in(2);
        return settled({fmt::format(fmt::runtime(clamps ? "clamp({}, 1, 100)" : "abs({})"), term.text),
                        std::max(term.kind, Kind::Integer), term.has_data, term.has_product, term.is_uint64});
      }
      case 0: return condition(depth);
      case 1: return builtin(depth);
      case 2:
      case 3: return cast(draft_.any_type(), any(depth - random_.pick({0, 1, 1})));
      case 4: {
        const Term term = any(depth - 1);
        return settled({fmt::format("(-{})", term.text), std::max(term.kind, Kind::Integer), term.has_data,
                        term.has_product, term.is_uint64});
      }
      case 5: return any(depth - 1);
      default: return binary(depth);
    }
  }

  Draft& draft_;
  Random& random_;
  Axes scope_;
  /// Whether it does without floating minima and maxima, so that each zero has its sign.
  bool keeps_signs_;
  std::vector<Type> types_;
  Type target_type_ = Type::Float;
  /// What may be read, and whether it may be a floating product.
  std::vector<std::pair<Array*, bool>> known_;
};

Tolerance tolerance_of(Builtin builtin, Type type) {
  const double relative = is_16_bit_float(type) ? 0x1p-6 : type == Type::Float ? 2e-5 : 1e-11;
  // Near their zeros these are good only beside 1. Elsewhere a subnormal result may be 0.
  constexpr std::array kWavy{Builtin::J0, Builtin::J1, Builtin::Y0, Builtin::Y1, Builtin::Lgamma};
  if (std::ranges::count(kWavy, builtin) > 0) return {relative, 1};
  return {relative, (type == Type::Half ? 0x1p-23 : type == Type::Double ? 0x1p-1022 : 0x1p-126) / relative};
}

}  // namespace

void add_edge_arithmetic(Draft& draft) {
  EdgeWriter writer(draft);
  for (int count = draft.random.pick({1, 2, 3, 5}); count > 0; --count) writer.add_statement();
}

void add_builtins(Draft& draft) {
  Random& random = draft.random;
  Axes scope = draft.next_scope();
  while (scope.size() > 1 && points_in(scope) > 2000) scope.erase(scope.begin());
  const Type type = draft.next_floating_type();
  const Content content = random.one_in(2) ? Content{.has_edges = true}
                                           : Content{.range = {-200, 200}, .unit = random.pick({0x1p-7, 0.11, 0.6})};
  std::vector<std::string> operands;
  for (const Axes& axes : {scope, scope, draft.some_of(scope)}) {
    Array& input = draft.add_input(type, axes, content);
    input.is_open = false;
    operands.push_back(input.element());
  }
  constexpr int kBuiltins = static_cast<int>(Builtin::FastExp2);
  // All get their turn within a few hundred seeds, and those for which the compiler has short cuts or code of its own
  // get more.
  std::vector builtins{random.pick({Builtin::Exp, Builtin::Log, Builtin::Tanh, Builtin::Erf, Builtin::Rsqrt}),
                       random.pick({Builtin::Sigmoid, Builtin::Softplus}), Builtin::Fdivide};
  for (int i = 0; i < 8; ++i) builtins.push_back(static_cast<Builtin>((draft.seed / 6 + i) % kBuiltins));
  for (const Builtin builtin : builtins) {
    std::vector<std::string> own{operands[0]};
    while (std::ssize(own) < operand_count(builtin)) own.push_back(operands[random.between(1, 2)]);
    // The sign of a NaN means nothing.
    if (builtin == Builtin::Copysign) own[1] = fmt::format("fmin({}, 1)", own[1]);
    Array& result = draft.add_tensor(type, scope);
    result.is_open = false;
    result.tolerance = tolerance_of(builtin, type);
    draft.write(result, result.element(), "=",
                builtin == Builtin::Fdivide && !random.one_in(3)
                    ? fmt::format("{} / {}", own[0], own[1])
                    : fmt::format("{}({})", name_of(builtin), fmt::join(own, ", ")),
                scope);
  }
}

void add_sum_of_subnormals(Draft& draft) {
  Random& random = draft.random;
  const Type type = draft.next_floating_type();
  const Axes scope = draft.axes(), summed{random.pick(scope)};
  const bool is_product = random.one_in(2);
  const Axes lacked = is_product ? draft.some_of(without(scope, summed)) : Axes{};
  Array& tiny = draft.add_input(type, without(scope, lacked), subnormals_of(type));
  tiny.is_open = false;
  const std::string factor = is_product ? draft.add_input(type, concatenated(summed, lacked), {}).element() : "1";
  Array& sum = draft.add_tensor(random.pick({type, arithmetic_type(type)}), without(scope, summed));
  sum.is_open = false;
  sum.is_declared = true;
  std::vector<std::string> subscripts = names_of(sum.axes);
  if (!subscripts.empty() && sum.axes[0].extent > 0 && random.one_in(3))
    subscripts[0] = read_of_subscripts(draft, summed, {{0, sum.axes[0].extent - 1}});
  draft.write(sum, sum.at(subscripts), "+=!", fmt::format("{} * {}", tiny.element(), factor), scope);
}

}  // namespace tc::test
