#include "tc/codegen/c_expression_printer.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "tc/base/arithmetic.h"
#include "tc/base/error.h"

namespace tc {
namespace {

Type unsigned_type_for(Type type) { return size_of(type) == 8 ? Type::UInt64 : Type::UInt32; }

/// An integer operation that may wrap has the whole of its type as its range.
bool cannot_wrap(const Expr& expr) {
  const int bits = 8 * size_of(expr->type);
  return expr->range.bounded() && (bits == 64 || expr->range.size() < std::int64_t{1} << bits);
}

}  // namespace

CExpressionPrinter::CExpressionPrinter(std::string_view qualifiers) : qualifiers_(qualifiers) {
  for (const auto& [type, meaning] : {std::pair{Type::Int8, "signed char"},
                                      {Type::Int16, "short"},
                                      {Type::Int64, "long long"},
                                      {Type::UInt8, "unsigned char"},
                                      {Type::UInt16, "unsigned short"},
                                      {Type::UInt32, "unsigned"},
                                      {Type::UInt64, "unsigned long long"},
                                      {Type::Float8E4M3, "unsigned char"},
                                      {Type::Float8E5M2, "unsigned char"},
                                      {Type::Half, "unsigned short"},
                                      {Type::BFloat16, "unsigned short"}}) {
    helpers_.define(type_name(type), fmt::format("typedef {} {};", meaning, type_name(type)));
  }
}

std::string CExpressionPrinter::type_name(Type type) {
  return type == Type::Int32 ? "int" : std::string(name_of(type == Type::Index ? Type::Int64 : type));
}

Type CExpressionPrinter::held_type(Type type, const Interval& range) {
  if (type != Type::Index) return type;
  return range.fits_32_bits() ? Type::Int32 : Type::Int64;
}

auto CExpressionPrinter::convert(Code code, Type type) -> Code {
  if (code.type == type) return code;
  return {fmt::format("({}){}", type_name(type), code.in(kUnary)), kUnary, type};
}

auto CExpressionPrinter::function_call(std::string_view name, const std::vector<Code>& operands, Type type) -> Code {
  std::string text = std::string(name) + '(';
  for (const Code& operand : operands) text += (&operand == operands.data() ? "" : ", ") + operand.text;
  return {text + ')', kPrimary, type};
}

auto CExpressionPrinter::infix(const Code& left, std::string_view symbol, const Code& right, Precedence precedence,
                               Type type) -> Code {
  // Few readers know where these three stand, so their operands get parentheses that C could do without.
  const int context = precedence == kBitwise || precedence == kShift ? kUnary
                      : precedence == kComparison                    ? kSum
                                                                     : precedence;
  const int right_context = std::max(context, precedence + 1);
  return {fmt::format("{} {} {}", left.in(context), symbol, right.in(right_context)), precedence, type};
}

auto CExpressionPrinter::helper_call(std::string_view name, std::string_view body, const std::vector<Code>& operands)
    -> Code {
  const Type type = operands[0].type;
  const std::string function = fmt::format("tc_{}_{}", name, type_name(type));
  helpers_.define(function, fmt::format("{0} {1} {2}({1} a, {1} b) {{\n  {3}\n}}", qualifiers_of(name, type),
                                        type_name(type), function, body));
  return function_call(function, operands, type);
}

auto CExpressionPrinter::constant(const Scalar& value) -> Code {
  const Type type = held_type(value.type, {value.integer, value.integer});
  if (type == Type::Bool) return {value.integer != 0 ? "true" : "false", kPrimary, type};
  if (is_narrow_float(type)) {
    std::uint16_t bits = 0;
    store_scalar(value, &bits);
    return {fmt::format("({}){:#06x}", type_name(type), bits), kUnary, type};
  }
  if (is_floating(type) && !std::isfinite(value.real)) {
    const std::string name = std::isnan(value.real) ? "tc_nan" : "tc_inf";
    return convert({(std::signbit(value.real) ? "-" : "") + name, kUnary, Type::Float}, type);
  }
  const char* suffix = type == Type::Float    ? "f"
                       : type == Type::UInt32 ? "u"
                       : type == Type::Int64  ? "LL"
                       : type == Type::UInt64 ? "ULL"
                                              : "";
  // The lowest value of a type is not the negative of any literal of that type.
  if ((type == Type::Int32 || type == Type::Int64) && value.integer == identity_of(ReduceOp::Max, type).integer) {
    return {fmt::format("{}{} - 1", value.integer + 1, suffix), kSum, type};
  }
  return {to_string(value) + suffix, kUnary, type};
}

std::string CExpressionPrinter::saturation(Type from, Type to) const {
  const Scalar low = identity_of(ReduceOp::Max, to);
  const Scalar high = identity_of(ReduceOp::Min, to);
  return fmt::format("return x != x ? 0 : x <= {} ? {} : x >= {} ? {} : ({})x;", constant(tc::convert(low, from)).text,
                     constant(low).text, constant(tc::convert(high, from)).text, constant(high).text, type_name(to));
}

auto CExpressionPrinter::saturate(const Code& operand, Type type) -> Code {
  const std::string function = fmt::format("tc_{}_of_{}", type_name(type), type_name(operand.type));
  helpers_.define(function, fmt::format("{} {} {}({} x) {{\n  {}\n}}", qualifiers_, type_name(type), function,
                                        type_name(operand.type), saturation(operand.type, type)));
  return function_call(function, {operand}, type);
}

auto CExpressionPrinter::cast(const Expr& expr) -> Code {
  const Type type = held_type(expr->type, expr->range);
  Code operand = code(expr[0]);
  if (operand.type == type) return operand;
  if (is_narrow_float(operand.type))
    operand = function_call("tc_from_" + type_name(operand.type), {operand}, Type::Float);
  if (is_narrow_float(type)) return function_call("tc_to_" + type_name(type), {convert(operand, Type::Float)}, type);
  if (type == Type::Bool) return infix(operand, "!=", {"0"}, kComparison, type);
  if (is_floating(operand.type) && !is_floating(type)) return saturate(operand, type);
  return is_floating(type) ? convert(operand, type) : wrapped(operand, type);
}

auto CExpressionPrinter::bitcast(const Code& operand, Type type) -> Code {
  const std::string from = type_name(operand.type), to = type_name(type);
  const std::string function = fmt::format("tc_{}_as_{}", from, to);
  helpers_.define(function, fmt::format("{0} {2} {3}({1} x) {{\n  union {{ {1} from; {2} to; }} bits = {{x}};\n"
                                        "  return bits.to;\n}}",
                                        qualifiers_, from, to, function));
  return function_call(function, {operand}, type);
}

auto CExpressionPrinter::on_bits(const Expr& expr, const std::vector<Code>& operands) -> Code {
  const Op op = expr->op;
  const Type type = expr->type, working = unsigned_type_for(type);
  if (op == Op::Popcount) return function_call("tc_popcount_" + type_name(type), operands, type);
  if (op == Op::BitNot) return wrapped({'~' + convert(operands[0], working).in(kUnary), kUnary, working}, type);
  if (!is_shift(op)) return infix(operands[0], op == Op::BitXor ? "^" : symbol_of(op), operands[1], kBitwise, type);
  const int most = 8 * size_of(type) - 1;
  Code count = operands[1];
  if (const auto known = integer_value(expr[1])) {
    count = {std::to_string(*known & most)};
  } else if (!Interval{0, most}.contains(expr[1]->range)) {
    count = infix(count, "&", {std::to_string(most)}, kBitwise, type);
  }
  if (op == Op::ShiftRight) return infix(operands[0], ">>", count, kShift, type);
  return convert(infix(convert(operands[0], working), "<<", count, kShift, working), type);
}

auto CExpressionPrinter::arithmetic(const Expr& expr, std::vector<Code> operands, Type type) -> Code {
  const bool plain = is_floating(type) || type == unsigned_type_for(type) || cannot_wrap(expr);
  const Type working = plain ? type : unsigned_type_for(type);
  // C widens the other operand by itself.
  const bool widens = size_of(working) == 8 && operands.back().type == working;
  if (!widens) operands[0] = convert(operands[0], working);
  if (expr->op == Op::Negate) return wrapped({'-' + operands[0].in(kPrimary), kUnary, working}, type);
  if (!plain) operands[1] = convert(operands[1], working);
  const Precedence precedence = expr->op == Op::Multiply ? kProduct : kSum;
  return wrapped(infix(operands[0], symbol_of(expr->op), operands[1], precedence, working), type);
}

auto CExpressionPrinter::division(const Expr& expr, const std::vector<Code>& operands) -> Code {
  const bool divides = expr->op == Op::Divide;
  const std::string_view name = divides ? "div" : "mod";
  const Type type = operands[0].type;
  if (is_floating(type)) {
    if (divides && qualifiers_of(name, type) != qualifiers_) return helper_call(name, "return a / b;", operands);
    if (divides) return infix(operands[0], "/", operands[1], kProduct, type);
    const Code rest{"rest", kPrimary, type};
    const Code b{"b", kPrimary, type};
    return helper_call(
        name,
        fmt::format("const {} rest = {};\n  return rest == 0 ? {} : (rest < 0) != (b < 0) ? rest + b : rest;",
                    type_name(type), builtin(Builtin::Fmod, {{"a", kPrimary, type}, b}).text,
                    builtin(Builtin::Copysign, {rest, b}).text),
        operands);
  }
  const std::int64_t divisor = integer_value(expr[1]).value_or(0);
  if (divisor > 0 && std::has_single_bit<std::uint64_t>(divisor)) {
    // In two's complement these round down for either sign.
    if (!divides) return infix(operands[0], "&", constant({type, divisor - 1, 0}), kBitwise, type);
    return infix(operands[0], ">>", {std::to_string(std::countr_zero<std::uint64_t>(divisor))}, kShift, type);
  }
  if (expr[0]->range.low >= 0 && expr[1]->range.low > 0) {
    const Type working = unsigned_type_for(type);
    const Code right = divisor > 0 ? constant({working, divisor, 0}) : convert(operands[1], working);
    return convert(infix(convert(operands[0], working), symbol_of(expr->op), right, kProduct, working), type);
  }
  if (is_unsigned(type))
    return helper_call(name, fmt::format("return b == 0 ? 0 : a {} b;", symbol_of(expr->op)), operands);
  if (size_of(type) < 4)
    return wrapped(division(expr, {convert(operands[0], Type::Int32), convert(operands[1], Type::Int32)}), type);
  return helper_call(name,
                     divides ? "return b == 0 ? 0 : b == -1 ? 0ULL - a : a / b - (a % b != 0 && (a < 0) != (b < 0));"
                             : "return b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);",
                     operands);
}

auto CExpressionPrinter::operation(const Expr& expr) -> Code {
  const Op op = expr->op;
  Interval values = expr->range;
  for (const Expr& operand : expr->operands) values = hull(values, operand->range);
  const Type type = held_type(expr->type, values);
  // C's own conversions do for a sum or a comparison of indices, but a helper or a shift needs the one type.
  const bool exact_types = op >= Op::Divide && op <= Op::Max;
  std::vector<Code> x;
  x.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) {
    x.push_back(code(operand));
    if (operand->type == Type::Index && (exact_types || type == Type::Int32)) x.back() = convert(x.back(), type);
  }
  if (is_on_bits(op)) return on_bits(expr, x);
  switch (op) {
    case Op::Negate:
    case Op::Add:
    case Op::Subtract:
    case Op::Multiply: return arithmetic(expr, std::move(x), type);
    case Op::Divide:
    case Op::Modulo: return division(expr, x);
    case Op::Min:
    case Op::Max: {
      const char* test = op == Op::Min ? "a < b" : "a > b";
      return helper_call(symbol_of(op),
                         fmt::format("return {}{} ? a : b;", test, is_floating(type) ? " || a != a" : ""), x);
    }
    case Op::Not: return {'!' + x[0].in(kUnary), kUnary, type};
    case Op::And: return infix(x[0], "&&", x[1], kAnd, type);
    case Op::Or: return infix(x[0], "||", x[1], kOr, type);
    case Op::Select:
      if (x[2].type != type) x[1] = convert(x[1], type);
      return chosen({fmt::format("{} ? {} : {}", x[0].in(kOr), x[1].in(kOr), x[2].text), kChoice, type}, expr);
    default: return infix(x[0], symbol_of(op), x[1], kComparison, type);
  }
}

auto CExpressionPrinter::codes(std::span<const Expr> exprs) -> std::vector<Code> {
  std::vector<Code> list;
  list.reserve(exprs.size());
  for (const Expr& expr : exprs) list.push_back(code(expr));
  return list;
}

auto CExpressionPrinter::code(const Expr& expr) -> Code {
  switch (expr->op) {
    case Op::Constant: return constant(expr->value);
    case Op::Variable: {
      const auto found = variables_.find(expr->id);
      ensure(found != variables_.end(), "a variable is used before it is defined");
      found->second.used = true;
      return found->second.code;
    }
    case Op::Read: internal_error("a kernel's expression reads a tensor");
    case Op::Cast: return cast(expr);
    case Op::Bitcast: return bitcast(code(expr[0]), expr->type);
    case Op::Call: {
      const std::vector<Code> operands = codes(expr->operands);
      if (expr->builtin == Builtin::Fdivide) return infix(operands[0], "/", operands[1], kProduct, expr->type);
      return builtin(expr->builtin, operands);
    }
    default: return operation(expr);
  }
}

}  // namespace tc
