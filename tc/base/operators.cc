#include "tc/base/operators.h"

#include <algorithm>
#include <array>

#include "tc/base/error.h"

namespace tc {
namespace {

struct BuiltinFacts {
  std::string_view name;
  int operands;
};

// In the order of the enumeration.
constexpr auto kBuiltins = std::to_array<BuiltinFacts>({
    {"acos", 1},
    {"acosh", 1},
    {"asin", 1},
    {"asinh", 1},
    {"atan", 1},
    {"atanh", 1},
    {"cbrt", 1},
    {"ceil", 1},
    {"cos", 1},
    {"cosh", 1},
    {"cospi", 1},
    {"cyl_bessel_i0", 1},
    {"cyl_bessel_i1", 1},
    {"erf", 1},
    {"erfc", 1},
    {"erfcinv", 1},
    {"erfcx", 1},
    {"erfinv", 1},
    {"exp", 1},
    {"exp10", 1},
    {"exp2", 1},
    {"expm1", 1},
    {"fabs", 1},
    {"floor", 1},
    {"j0", 1},
    {"j1", 1},
    {"lgamma", 1},
    {"log", 1},
    {"log10", 1},
    {"log1p", 1},
    {"log2", 1},
    {"logb", 1},
    {"normcdf", 1},
    {"normcdfinv", 1},
    {"rcbrt", 1},
    {"rint", 1},
    {"round", 1},
    {"rsqrt", 1},
    {"sin", 1},
    {"sinh", 1},
    {"sinpi", 1},
    {"sqrt", 1},
    {"tan", 1},
    {"tanh", 1},
    {"tgamma", 1},
    {"trunc", 1},
    {"y0", 1},
    {"y1", 1},
    {"atan2", 2},
    {"copysign", 2},
    {"fdim", 2},
    {"fdivide", 2},
    {"fmax", 2},
    {"fmin", 2},
    {"fmod", 2},
    {"hypot", 2},
    {"nextafter", 2},
    {"pow", 2},
    {"remainder", 2},
    {"rhypot", 2},
    {"fma", 3},
    {"norm3d", 3},
    {"rnorm3d", 3},
    {"norm4d", 4},
    {"rnorm4d", 4},
    {"fast_exp2", 1},
    {"fast_reciprocal", 1},
    {"fast_tanh", 1},
    {"sigmoid", 1},
    {"softplus", 1},
    {"random", 5},
});
static_assert(kBuiltins.size() == static_cast<int>(Builtin::Random) + 1);

}  // namespace

std::string_view name_of(Builtin builtin) { return kBuiltins[static_cast<int>(builtin)].name; }

int operand_count(Builtin builtin) { return kBuiltins[static_cast<int>(builtin)].operands; }

std::optional<Builtin> builtin_named(std::string_view name) {
  const auto* const found = std::ranges::find(kBuiltins, name, &BuiltinFacts::name);
  const auto builtin = static_cast<Builtin>(found - kBuiltins.begin());
  const bool is_hidden = builtin >= Builtin::FastExp2 && builtin <= Builtin::FastTanh;
  return found == kBuiltins.end() || is_hidden ? std::nullopt : std::optional(builtin);
}

int precedence::of(Op op) {
  switch (op) {
    case Op::Select: return 0;
    case Op::Or: return 1;
    case Op::And: return 2;
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual: return kComparison;
    case Op::BitOr: return 4;
    case Op::BitAnd: return 5;
    case Op::ShiftLeft:
    case Op::ShiftRight: return 6;
    case Op::Add:
    case Op::Subtract: return 7;
    case Op::Multiply:
    case Op::Divide:
    case Op::Modulo: return 8;
    case Op::Negate:
    case Op::BitNot:
    case Op::Not: return kUnary;
    default: return kPrimary;
  }
}

std::string_view symbol_of(Op op) {
  switch (op) {
    case Op::Negate:
    case Op::Subtract: return "-";
    case Op::Not: return "!";
    case Op::Add: return "+";
    case Op::Multiply: return "*";
    case Op::Divide: return "/";
    case Op::Modulo: return "%";
    case Op::Min: return "min";
    case Op::Max: return "max";
    case Op::BitNot: return "~";
    case Op::Popcount: return "popcount";
    case Op::BitAnd: return "&";
    case Op::BitOr: return "|";
    case Op::BitXor: return "xor";
    case Op::ShiftLeft: return "<<";
    case Op::ShiftRight: return ">>";
    case Op::Bitcast: return "bitcast";
    case Op::Less: return "<";
    case Op::LessEqual: return "<=";
    case Op::Equal: return "==";
    case Op::NotEqual: return "!=";
    case Op::And: return "&&";
    case Op::Or: return "||";
    case Op::Constant:
    case Op::Variable:
    case Op::Parameter:
    case Op::Read:
    case Op::Cast:
    case Op::Select:
    case Op::Call: break;
  }
  return "";
}

std::string_view symbol_of(ReduceOp reducer) {
  constexpr std::array<std::string_view, 8> kSymbols{"=", "+=", "*=", "min=", "max=", "argmin=", "argmax=", "largest="};
  return kSymbols[static_cast<int>(reducer)];
}

Op operation_of(ReduceOp reducer) {
  switch (reducer) {
    case ReduceOp::Sum: return Op::Add;
    case ReduceOp::Product: return Op::Multiply;
    case ReduceOp::Min: return Op::Min;
    case ReduceOp::Max: return Op::Max;
    default: internal_error("no operation combines the values of this reducer");
  }
}

}  // namespace tc
