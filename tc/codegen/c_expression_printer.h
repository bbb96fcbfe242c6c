#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tc/codegen/c_helpers.h"
#include "tc/codegen/c_names.h"
#include "tc/program/expr.h"

namespace tc {

/// Prints expressions in what C and CUDA share, free of undefined behaviour. A dialect supplies the builtins, and the
/// helpers `tc_inf`, `tc_nan`, `tc_popcount_<type>`, and `tc_from_<type>` and `tc_to_<type>` for the narrow floats.
class CExpressionPrinter {
 public:
  virtual ~CExpressionPrinter() = default;

 protected:
  /// Loosest first.
  enum Precedence { kChoice, kOr, kAnd, kBitwise, kComparison, kShift, kSum, kProduct, kUnary, kPrimary };

  struct Code {
    std::string text;
    Precedence precedence = kPrimary;
    /// Never `Index`, which is printed as `Int32` or `Int64`.
    Type type = Type::Int32;

    /// The text, in parentheses if it binds less tightly than `context` asks.
    std::string in(int context) const { return precedence < context ? '(' + text + ')' : text; }
  };

  /// `qualifiers` go before every helper function.
  explicit CExpressionPrinter(std::string_view qualifiers);

  static std::string type_name(Type type);
  /// The type in which the values of `type` in `range` are held.
  static Type held_type(Type type, const Interval& range);
  static Code convert(Code code, Type type);
  static Code function_call(std::string_view name, const std::vector<Code>& operands, Type type);

  Code code(const Expr& expr);
  std::vector<Code> codes(std::span<const Expr> exprs);
  /// Gives a variable its name.
  const Code& bind(const Expr& variable, Type type) {
    return bind(variable, {names_.claim(variable->name), kPrimary, type});
  }
  const Code& bind(const Expr& variable, Code name) { return (variables_[variable->id] = {std::move(name)}).code; }
  bool was_used(const Expr& variable) const { return variables_.at(variable->id).used; }

  /// Any builtin but `Fdivide`.
  virtual Code builtin(Builtin builtin, const std::vector<Code>& operands) = 0;
  /// `convert`, for the result of arithmetic or of a cast, which may wrap.
  virtual Code wrapped(const Code& value, Type type) { return convert(value, type); }
  /// The code of a `Select`, given as C has it.
  virtual Code chosen(const Code& choice, const Expr& /*select*/) { return choice; }
  virtual Code bitcast(const Code& operand, Type type);
  /// The body of a function that converts a floating `x` to an integer type as a cast does.
  virtual std::string saturation(Type from, Type to) const;
  /// What goes before the helper "tc_<name>_<type>".
  virtual std::string_view qualifiers_of(std::string_view /*name*/, Type /*type*/) const { return qualifiers_; }
  /// A call of "tc_<name>_<type>", which has the parameters `a` and `b`. It gets `body` unless it is already defined.
  Code helper_call(std::string_view name, std::string_view body, const std::vector<Code>& operands);

  CHelpers helpers_;
  CNames names_;

 private:
  struct Variable {
    Code code;
    bool used = false;
  };

  static Code constant(const Scalar& value);
  static Code infix(const Code& left, std::string_view symbol, const Code& right, Precedence precedence, Type type);
  Code cast(const Expr& expr);
  Code on_bits(const Expr& expr, const std::vector<Code>& operands);
  Code saturate(const Code& operand, Type type);
  Code arithmetic(const Expr& expr, std::vector<Code> operands, Type type);
  Code division(const Expr& expr, const std::vector<Code>& operands);
  Code operation(const Expr& expr);

  std::string qualifiers_;
  std::unordered_map<int, Variable> variables_;
};

}  // namespace tc
