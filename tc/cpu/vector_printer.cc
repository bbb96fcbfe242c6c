#include "tc/cpu/vector_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace tc::cpu {
namespace {

constexpr std::string_view kSpecialFunctions =
#include "tc/base/special_functions.h.inc"
    ;

constexpr std::string_view kVectorFunctions =
#include "tc/cpu/vector_functions.c.inc"
    ;

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace

VectorPrinter::VectorPrinter(const kernel::Kernel& kernel)
    : CPrinter(kernel, "static inline"),
      lanes_(kernel),
      width_(std::max(4, static_cast<int>(kernel.block[0]))),
      next_variable_(kernel.variable_count + 1) {
  helpers_.define_paragraphs(kSpecialFunctions);
  helpers_.define("tc_lanes", fmt::format("#define tc_lanes {}", width_));
  helpers_.define(
      "tc_has_builtin",
      "#ifdef __has_builtin\n#define tc_has_builtin __has_builtin\n#else\n#define tc_has_builtin(x) 0\n#endif");
  for (const Type type :
       {Type::Int8, Type::Int16, Type::Int32, Type::Int64, Type::UInt8, Type::UInt16, Type::UInt32, Type::UInt64,
        Type::Float8E4M3, Type::Float8E5M2, Type::Half, Type::BFloat16, Type::Float, Type::Double}) {
    define_vectors(type);
  }
}

// No name of the user's has two underscores in a row.
void VectorPrinter::define_vectors(Type type) {
  const std::string name = type_name(type);
  const int bytes = width_ * size_of(type);
  helpers_.define(name + "__v", fmt::format("typedef {0} {0}__v __attribute__((vector_size({1})));", name, bytes));
  helpers_.define(name + "__u",
                  fmt::format("typedef {0} {0}__u __attribute__((vector_size({1}), aligned(1)));", name, bytes));
  helpers_.define("tc_splat_" + name, fmt::format("static inline {0}__v tc_splat_{0}({0} x) {{ return {1}; }}", name,
                                                  listed(type, [](int) { return "x"; }).text));
  // Never destroyed, since other threads may compile while the process ends.
  static const auto& functions = *new std::string(
      replaced(std::string(kVectorFunctions), "INLINE", "static inline __attribute__((always_inline))"));
  helpers_.define_paragraphs(replaced(replaced(functions, "TYPE", name), "SIZE", std::to_string(size_of(type))));
}

auto VectorPrinter::library_call(Builtin builtin, const std::vector<Code>& operands) -> Code {
  const Type type = operands[0].type;
  const std::string name = fmt::format("{}{}", name_of(builtin), type == Type::Float ? "f" : "");
  const std::vector<Code> types(operands.size(), {type_name(type)});
  helpers_.define(name, fmt::format("{} {};", type_name(type), function_call(name, types, type).text));
  return function_call(name, operands, type);
}

auto VectorPrinter::builtin(Builtin builtin, const std::vector<Code>& operands) -> Code {
  const auto reciprocal = [](const Code& x) { return Code{"1 / " + x.in(kUnary), kProduct, x.type}; };
  switch (builtin) {
    case Builtin::Fmin: return helper_call("fmin", "return a < b || b != b ? a : b;", operands);
    case Builtin::Fmax: return helper_call("fmax", "return a > b || b != b ? a : b;", operands);
    case Builtin::Rsqrt: return reciprocal(library_call(Builtin::Sqrt, operands));
    case Builtin::FastReciprocal: return reciprocal(operands[0]);
    case Builtin::FastExp2: return library_call(Builtin::Exp2, operands);
    case Builtin::FastTanh: return library_call(Builtin::Tanh, operands);
    case Builtin::Exp:
    case Builtin::Log:
    case Builtin::Tanh:
    case Builtin::Erf:
      // The library's would differ from a lane's in the last place.
      if (operands[0].type != Type::Float) break;
      return {fmt::format("tc_{}_floats({})[0]", name_of(builtin), splat(operands[0]).text), kPrimary, Type::Float};
    default: break;
  }
  const std::string own = fmt::format("tc_{}", name_of(builtin));
  if (!helpers_.defines(own)) return library_call(builtin, operands);
  return convert(function_call(own, operands, Type::Double), operands[0].type);
}

auto VectorPrinter::listed(Type type, const std::function<std::string(int)>& lane) const -> Code {
  std::string text = fmt::format("({}){{", vector_type(type));
  for (int l = 0; l < width_; ++l) text += lane(l) + (l + 1 < width_ ? ", " : "}");
  return {text, kUnary, type};
}

auto VectorPrinter::splat(const Code& scalar) -> Code {
  if (scalar.type == Type::Bool) return {fmt::format("tc_splat_int(-{})", scalar.in(kPrimary)), kPrimary, Type::Bool};
  return function_call("tc_splat_" + type_name(scalar.type), {scalar}, scalar.type);
}

auto VectorPrinter::converted(const Code& vector, Type type) -> Code {
  if (vector.type == type) return vector;
  return {fmt::format("__builtin_convertvector({}, {})", vector.in(kPrimary), vector_type(type)), kPrimary, type};
}

auto VectorPrinter::select(const Code& mask, const Code& if_true, const Code& if_false) -> Code {
  const Type type = if_true.type;
  return function_call("tc_select_" + type_name(type == Type::Bool ? Type::Int32 : type), {mask, if_true, if_false},
                       type);
}

auto VectorPrinter::named(const Code& vector) -> Code {
  if (std::ranges::all_of(vector.text, is_word_character)) return vector;
  const std::string name = names_.claim("lanes");
  line(fmt::format("const {} {} = {};", vector_type(vector.type), name, vector.text));
  return {name, kPrimary, vector.type};
}

Expr VectorPrinter::as_expression(const Code& vector, const Expr& like) {
  Expr variable = make_variable(next_variable_++, {}, like->type, like->range);
  bind(variable, vector);
  vectors_.insert(variable->id);
  return variable;
}

bool VectorPrinter::varies(const Expr& expr) const {
  const auto is_vector = [&](const Expr& part) { return part->op == Op::Variable && vectors_.contains(part->id); };
  return expr && (lanes_.varies(expr) || is_vector(expr) || std::ranges::any_of(expr->operands, is_vector));
}

Expr VectorPrinter::in_lane(const Expr& expr) {
  if (!varies(expr)) return expr;
  const Code all = named(vector(expr));
  Expr variable = make_variable(next_variable_++, {}, expr->type, expr->range);
  bind(variable, {fmt::format(fmt::runtime(all.type == Type::Bool ? "({}[tc_l] != 0)" : "{}[tc_l]"), all.text),
                  kPrimary, all.type});
  return variable;
}

void VectorPrinter::for_each_lane(std::string_view statement) {
  line(fmt::format("for (int tc_l = 0; tc_l < tc_lanes; ++tc_l) {}", statement));
}

auto VectorPrinter::lane_by_lane(const Expr& expr) -> Code {
  std::vector<Expr> operands;
  for (const Expr& operand : expr->operands) operands.push_back(in_lane(operand));
  const Code value = code(with_operands(expr, std::move(operands)));
  const Code result{names_.claim("lanes"), kPrimary, held_type_of(expr)};
  line(fmt::format("{} {};", vector_type(result.type), result.text));
  for_each_lane(fmt::format("{}[tc_l] = {}{};", result.text, result.type == Type::Bool ? "-" : "", value.in(kPrimary)));
  return result;
}

auto VectorPrinter::vector_cast(const Expr& expr) -> Code {
  const Type type = held_type_of(expr);
  // These saturate.
  if (is_8_bit_float(type) || (is_floating(expr[0]->type) && is_integer(type))) return lane_by_lane(expr);
  Code operand = vector(expr[0]);
  if (operand.type == type) return operand;
  // The mask is not negated, since GCC 12 turns `c > -x` into `-c < x` for vectors even where `-c` overflows.
  if (operand.type == Type::Bool) operand = {operand.in(kUnary) + " & 1", kBitwise, Type::Int32};
  if (is_narrow_float(operand.type))
    operand = function_call(fmt::format("tc_from_{}s", type_name(operand.type)), {operand}, Type::Float);
  if (type == Type::Bool) return converted({operand.in(kUnary) + " != 0", kComparison, Type::Int32}, type);
  if (is_floating(type) && size_of(operand.type) < 4) operand = converted(operand, Type::Int32);
  if (!is_16_bit_float(type)) return converted(operand, type);
  return function_call(fmt::format("tc_to_{}s", type_name(type)), {converted(operand, Type::Float)}, type);
}

/// The first operand if it comes before the second in `order`, or if the operand that is tested is NaN.
auto VectorPrinter::extreme(const Expr& expr, std::string_view order, std::optional<int> tested_for_nan) -> Code {
  const Type type = held_type(expr->type, hull(expr[0]->range, expr[1]->range));
  const std::array x{named(converted(vector(expr[0]), type)), named(converted(vector(expr[1]), type))};
  std::string test = fmt::format("({} {} {})", x[0].text, order, x[1].text);
  if (tested_for_nan) test += fmt::format(" | ({0} != {0})", x[*tested_for_nan].text);
  return select(converted({test, kBitwise, size_of(type) == 4 ? Type::Bool : type}, Type::Bool), x[0], x[1]);
}

auto VectorPrinter::vector_call(const Expr& expr) -> Code {
  if (expr->builtin == Builtin::Fmin) return extreme(expr, "<", 1);
  if (expr->builtin == Builtin::Fmax) return extreme(expr, ">", 1);
  if (expr->builtin == Builtin::Fdivide) return vector_operation(make_operation(Op::Divide, expr->operands));
  const std::string function = fmt::format("tc_{}_{}s", name_of(expr->builtin), type_name(expr->type));
  if (!helpers_.defines(function)) return lane_by_lane(expr);
  std::vector<Code> operands;
  for (const Expr& operand : expr->operands) operands.push_back(vector(operand));
  return function_call(function, operands, expr->type);
}

auto VectorPrinter::vector_operation(const Expr& expr) -> Code {
  const Op op = expr->op;
  const Expr& last = expr->operands.back();
  Interval values = expr->range;
  for (const Expr& operand : expr->operands) values = hull(values, operand->range);
  const Type type = held_type(last->type, values);
  const auto operand = [&](std::size_t i, Type as) { return converted(converted(vector(expr[i]), type), as); };
  const auto infix = [&](std::string_view symbol, Type as) {
    const Code left = operand(0, as);
    return Code{fmt::format("{} {} {}", left.in(kUnary), symbol, operand(1, as).in(kUnary)), kChoice, as};
  };
  if (op == Op::Select) {
    const Code mask = vector(expr[0]);
    const Code if_true = operand(1, type);
    return select(mask, if_true, operand(2, type));
  }
  if (op == Op::Not) return {'~' + vector(last).in(kUnary), kUnary, type};
  if (op == Op::And || (op == Op::Min && type == Type::Bool)) return infix("&", type);
  if (op == Op::Or || (op == Op::Max && type == Type::Bool)) return infix("|", type);
  if (type == Type::Bool || op == Op::Popcount) return lane_by_lane(expr);
  if (op == Op::BitXor) return infix("^", type);
  if (is_shift(op)) {
    const Type working = op == Op::ShiftLeft ? unsigned_like(type) : type;
    const Code value = operand(0, working), count = varies(last) ? operand(1, working) : code(last);
    const std::string text =
        fmt::format("{} {} ({} & {})", value.in(kUnary), symbol_of(op), count.in(kUnary), 8 * size_of(type) - 1);
    return converted({text, kChoice, working}, type);
  }
  if (op == Op::Min || op == Op::Max)
    return extreme(expr, op == Op::Min ? "<" : ">", is_floating(type) ? std::optional(0) : std::nullopt);
  if (op >= Op::Less) {
    Code test = infix(symbol_of(op), type);
    if (size_of(type) == 4) test.type = Type::Bool;
    return converted(test, Type::Bool);
  }
  if (op == Op::Divide || op == Op::Modulo) {
    const bool is_plain =
        is_floating(type) ? op == Op::Divide : expr[0]->range.low >= 0 && integer_value(last).value_or(0) > 0;
    if (!is_plain) return lane_by_lane(expr);
  }
  // Only unsigned integers may wrap.
  const Type working = is_floating(type) ? type : unsigned_like(type);
  if (expr->operands.size() == 1)
    return converted({std::string(symbol_of(op)) + operand(0, working).in(kPrimary), kUnary, working}, type);
  return converted(infix(symbol_of(op), working), type);
}

auto VectorPrinter::vector(const Expr& expr) -> Code {
  const Type type = held_type_of(expr);
  if (!varies(expr)) return splat(convert(code(expr), type));
  if (const std::int64_t stride = lanes_.stride_of(expr).value_or(0); stride != 0) {
    const Type wide = held_type(Type::Index, hull(expr->range, Interval{stride, stride} * Interval{0, width_}));
    const Code steps = listed(wide, [&](int lane) { return std::to_string(lane * stride); });
    const Type working = expr->range.bounded() ? wide : Type::UInt64;
    return converted({splat(convert(code(expr), working)).text + " + " + converted(steps, working).text, kSum, working},
                     type);
  }
  switch (expr->op) {
    case Op::Variable: return code(expr);
    case Op::Cast: return vector_cast(expr);
    case Op::Bitcast: return {fmt::format("({}){}", vector_type(type), vector(expr[0]).in(kUnary)), kUnary, type};
    case Op::Call: return vector_call(expr);
    default: return converted(vector_operation(expr), type);
  }
}

}  // namespace tc::cpu
