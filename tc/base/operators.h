#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tc {

/// What an expression computes. Every operation is total, and means what `docs/language.md` says.
///
/// The operands of an operation have one type, which is never a narrow float: those are only read, cast and selected.
/// Conversions are explicit. Bool takes only `Cast`, `Not`, `Min`, `Max`, the comparisons, `And`, `Or` and `Select`.
enum class Op : std::uint8_t {
  Constant,
  Variable,
  Parameter,  ///< An `Index` that a launch is given, such as a size that is not fixed.
  Read,       ///< Operands: the subscripts, of type `Index`.
  Cast,       ///< To and from `Index` as to and from `int64`.
  Bitcast,    ///< Between types of one size, other than bool and `Index`.
  Negate,
  BitNot,    ///< The operations on bits take integers other than `Index`.
  Popcount,  ///< Of a `uint32` or `uint64`, in that type.
  Not,
  Add,
  Subtract,
  Multiply,
  Divide,  ///< Integers round down, and `x / 0` is 0.
  Modulo,  ///< Has the sign of the divisor; for integers `x % 0` is 0.
  Min,     ///< NaN if either operand is.
  Max,
  BitAnd,
  BitOr,
  BitXor,
  ShiftLeft,   ///< In 32 or 64 bits, by the count modulo that width.
  ShiftRight,  ///< Likewise.
  Less,
  LessEqual,
  Equal,
  NotEqual,
  And,     ///< Guards the reads of its second operand.
  Or,      ///< Likewise.
  Select,  ///< Operands: condition, value if true, value if false. Guards the reads of both values.
  Call,    ///< A builtin, on `float` or `double`.
};

constexpr bool is_shift(Op op) { return op == Op::ShiftLeft || op == Op::ShiftRight; }
constexpr bool is_on_bits(Op op) {
  return op == Op::BitNot || op == Op::Popcount || (op >= Op::BitAnd && op <= Op::ShiftRight);
}

/// How tightly the language's operators bind, from 0 for `?:` to `kPrimary` for what is written as a call.
namespace precedence {
constexpr int kComparison = 3, kUnary = 9, kPrimary = 10;
int of(Op op);
}  // namespace precedence

/// How a statement combines values that go to one element. `None` is plain assignment.
enum class ReduceOp : std::uint8_t {
  None,
  Sum,
  Product,
  Min,
  Max,
  ArgMin,  ///< The planner turns this and the next into `Max` or `Largest`.
  ArgMax,
  /// Only in a plan, on `int32` or `int64`: the last subscript counts *places*, and place k gets the k-th largest term.
  /// There are at least 2 places, and no more than terms. Without a reduced axis it is `None`.
  Largest,
};

constexpr bool is_selection(ReduceOp reducer) { return reducer == ReduceOp::ArgMin || reducer == ReduceOp::ArgMax; }

enum class Builtin : std::uint8_t {
  Acos,
  Acosh,
  Asin,
  Asinh,
  Atan,
  Atanh,
  Cbrt,
  Ceil,
  Cos,
  Cosh,
  Cospi,
  CylBesselI0,
  CylBesselI1,
  Erf,
  Erfc,
  Erfcinv,
  Erfcx,
  Erfinv,
  Exp,
  Exp10,
  Exp2,
  Expm1,
  Fabs,
  Floor,
  J0,
  J1,
  Lgamma,
  Log,
  Log10,
  Log1p,
  Log2,
  Logb,
  Normcdf,
  Normcdfinv,
  Rcbrt,
  Rint,
  Round,
  Rsqrt,
  Sin,
  Sinh,
  Sinpi,
  Sqrt,
  Tan,
  Tanh,
  Tgamma,
  Trunc,
  Y0,
  Y1,
  Atan2,
  Copysign,
  Fdim,
  Fdivide,
  Fmax,
  Fmin,
  Fmod,
  Hypot,
  Nextafter,
  Pow,
  Remainder,
  Rhypot,
  Fma,
  Norm3d,
  Rnorm3d,
  Norm4d,
  Rnorm4d,
  // The compiler's own, on `float` alone. A device without such an instruction computes them exactly.
  FastExp2,        ///< To 2 units in the last place, with subnormal results as 0.
  FastReciprocal,  ///< To 1 unit in the last place, with subnormal operands and results as 0.
  FastTanh,        ///< To 1 part in 2,048.
  // No back end meets the rest. A program has the first two written out, and a finished kernel the last.
  Sigmoid,
  Softplus,
  Random,  ///< A `float` of five `Index`: the seed, and the coordinates from the last to the first.
};

std::string_view name_of(Builtin builtin);
int operand_count(Builtin builtin);

/// The builtin that the language knows by that name.
std::optional<Builtin> builtin_named(std::string_view name);

/// The operator as it is written ("+", "<=", "min"); empty for the operations that have none.
std::string_view symbol_of(Op op);

/// The operator as it is written without a `!`: "=", "+=", "argmax=".
std::string_view symbol_of(ReduceOp reducer);

/// The operation by which a reducer from `Sum` to `Max` combines two values.
Op operation_of(ReduceOp reducer);

}  // namespace tc
