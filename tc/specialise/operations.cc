#include "tc/specialise/operations.h"

#include "tc/base/arithmetic.h"
#include "tc/specialise/exact.h"

namespace tc::specialise {
namespace {

/// Empty unless all are constants.
std::vector<Scalar> constants_in(const std::vector<Expr>& operands) {
  std::vector<Scalar> constants;
  for (const Expr& operand : operands) {
    if (operand->op != Op::Constant) return {};
    constants.push_back(operand->value);
  }
  return constants;
}

Expr folded(Op op, std::vector<Expr> operands) {
  const std::vector<Scalar> constants = constants_in(operands);
  if (constants.empty() || op == Op::Select) return make_decided(op, std::move(operands));
  return make_constant(apply(op, constants[0], constants.back()));
}

Expr number(std::int64_t value, Type type) { return fold_cast(make_index(value), type); }

Expr shift(Op op, const Expr& value, const Expr& count) {
  const Type type = value->type;
  const std::int64_t width = 8 * size_of(type);
  Expr shifted = folded(op, {value, fold_cast(count, type)});
  if (Interval{0, width - 1}.contains(count->range)) return shifted;
  // As an unsigned number, a negative count is too large as well.
  const Type wide = size_of(count->type) == 8 ? Type::UInt64 : Type::UInt32;
  const Expr beyond =
      op == Op::ShiftRight && is_signed(type) ? folded(op, {value, number(width - 1, type)}) : number(0, type);
  return folded(Op::Select, {folded(Op::Less, {fold_cast(count, wide), number(width, wide)}), shifted, beyond});
}

Op on_bools(Op op) {
  switch (op) {
    case Op::BitNot: return Op::Not;
    case Op::BitAnd: return Op::Min;
    case Op::BitOr: return Op::Max;
    case Op::BitXor: return Op::NotEqual;
    default: return op;
  }
}

}  // namespace

Expr fold_cast(const Expr& expr, Type type) {
  if (expr->type == type) return expr;
  if (expr->op == Op::Constant) return make_constant(convert(expr->value, type));
  const bool through_float = is_narrow_float(type) || is_narrow_float(expr->type);
  return make_cast(type, through_float && type != Type::Float ? fold_cast(expr, Type::Float) : expr);
}

Expr fold_operation(Op op, std::vector<Expr> operands) {
  const Type type = operands[0]->type;
  if (is_shift(op)) return shift(op, operands[0], operands[1]);
  if (op == Op::Popcount) {
    const Expr bits =
        fold_cast(fold_cast(operands[0], unsigned_like(type)), size_of(type) == 8 ? Type::UInt64 : Type::UInt32);
    return fold_cast(folded(op, {bits}), Type::Int32);
  }
  return folded(type == Type::Bool ? on_bools(op) : op, std::move(operands));
}

Expr fold_call(Builtin builtin, std::vector<Expr> operands) {
  const Expr x = operands[0];
  const auto exp_of_minus = [](const Expr& value) { return fold_call(Builtin::Exp, {folded(Op::Negate, {value})}); };
  if (builtin == Builtin::Sigmoid)
    return folded(Op::Divide, {number(1, x->type), folded(Op::Add, {number(1, x->type), exp_of_minus(x)})});
  if (builtin == Builtin::Softplus) {
    return folded(Op::Add, {folded(Op::Max, {x, number(0, x->type)}),
                            fold_call(Builtin::Log1p, {exp_of_minus(fold_call(Builtin::Fabs, {x}))})});
  }
  const std::vector<Scalar> constants = constants_in(operands);
  return constants.empty() ? make_call(builtin, std::move(operands)) : make_constant(tc::apply(builtin, constants));
}

}  // namespace tc::specialise
