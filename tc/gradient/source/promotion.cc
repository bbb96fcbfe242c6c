#include "tc/gradient/source/promotion.h"

#include <algorithm>
#include <utility>

namespace tc::gradient {
namespace {

using lang::Promotion;

Type computed_in(const Formula& operation, Promotion promotion) {
  const std::vector<lang::Typing> typings = typings_of(operation->operands);
  return operation->kind == Kind::Builtin ? lang::builtin_typing(typings, promotion).type
                                          : lang::operand_typing(operation->op, typings, promotion).type;
}

/// The operation with a cast around its first operand that is `wanted`, other than a condition.
Formula with_cast(const Formula& operation, Type type, bool (*wanted)(Type)) {
  Formulas operands = operation->operands;
  Formula& operand = *std::find_if(operands.begin() + (operation->op == Op::Select ? 1 : 0), operands.end(),
                                   [&](const Formula& other) { return wanted(other->type()); });
  operand = conversion(type, operand);
  return with_operands(operation, std::move(operands));
}

/// Comparisons of affine operands are exact, and so are constants of 32 bits or more.
bool is_exact(const Formula& formula) {
  return formula->affine &&
         (formula->type() == Type::Bool || (formula->indices.empty() && formula->type() == Type::Int32));
}

bool is_promotable(const Formula& formula) {
  return formula->kind == Kind::Operator || (formula->kind == Kind::Builtin && !formula->takes_own_types());
}

bool is_not_floating(Type type) { return !is_floating(type); }

Formula keep(const Formula& operation, Promotion promotion) {
  // The gradient of a gather compares its subscripts with indices.
  if (operation->kind == Kind::Operator && !operation->affine &&
      lang::mixes_signs(operation->op, typings_of(operation->operands))) {
    return with_cast(operation, Type::Int64, [](Type type) { return type == Type::UInt64; });
  }
  const Type type = computed_in(operation, {});
  if (type == computed_in(operation, promotion)) return operation;
  return is_floating(type) ? with_cast(operation, type, is_not_floating) : conversion(type, operation);
}

Formula kept(const Formula& formula, Promotion promotion, std::map<std::pair<Formula, Promotion>, Formula>& done) {
  if (formula->operands.empty() || is_exact(formula)) return formula;
  Formula& result = done[{formula, promotion}];
  if (result) return result;
  if (formula->takes_own_types()) promotion = promotion.without_widening();
  Formulas operands;
  for (const Formula& operand : formula->operands) operands.push_back(kept(operand, promotion, done));
  result = with_operands(formula, std::move(operands));
  return result = is_promotable(formula) ? keep(result, promotion) : result;
}

}  // namespace

Formula promoted(const Formula& operation, Promotion promotion) {
  if (!is_promotable(operation)) return operation;
  const Type type = computed_in(operation, promotion);
  return type == computed_in(operation, {}) ? operation : with_cast(operation, type, is_not_floating);
}

Formula kept_from_promotion(const Formula& formula, Promotion promotion) {
  std::map<std::pair<Formula, Promotion>, Formula> done;
  return kept(formula, promotion, done);
}

}  // namespace tc::gradient
