#include "tc/gradient/products.h"

#include <algorithm>

namespace tc::gradient {
namespace {

/// The type from which a value was widened, or in which it was stored. Padding with 0 does not change it.
Type narrowest_type(const Formula& value) {
  if (value->op == Op::Select && number_in(value[2]) == 0) return narrowest_type(value[1]);
  if (value->op == Op::Select && number_in(value[1]) == 0) return narrowest_type(value[2]);
  if (value->kind == Kind::Cast && value->type() == Type::Float) return narrowest_type(value[0]);
  return value->kind == Kind::Read || value->kind == Kind::Cast ? value->type() : Type::Double;
}

std::optional<Type> type_of_factors(const Formula& product) {
  const Type a = narrowest_type(product[0]), b = narrowest_type(product[1]);
  if (is_16_bit_float(a) && (a == b || size_of(b) == 1)) return a;
  return is_16_bit_float(b) && size_of(a) == 1 ? std::optional(b) : std::nullopt;
}

}  // namespace

bool is_outer_product(const Formula& value) {
  if (value->op != Op::Multiply) return false;
  const std::set<std::string>&a = value[0]->indices, &b = value[1]->indices;
  return !std::ranges::includes(a, b) && !std::ranges::includes(b, a);
}

bool is_contraction(const Step& step) {
  const Statement& statement = step.line.statement;
  return statement.reducer == ReduceOp::Sum && step.is_reduction() && is_outer_product(statement.value);
}

std::map<int, Type> narrow_products(const Forward& forward) {
  std::map<int, Type> types;
  std::set<int> contractions;
  for (const Step& step : forward.steps) {
    const Statement& statement = step.line.statement;
    if (!step.is_statement() || arithmetic_type(forward.listing.tensors[statement.target].type) != Type::Float)
      continue;
    if (is_contraction(step)) {
      const std::optional<Type> type = type_of_factors(statement.value);
      if (!type) continue;
      types.emplace(statement.target, *type);
      contractions.insert(statement.target);
    }
    if (statement.reducer != ReduceOp::None || statement.value->op != Op::Add) continue;
    for (const int side : {0, 1}) {
      const Formula& product = statement.value[side];
      if (product->kind != Kind::Read || !contractions.contains(product->tensor())) continue;
      const Type type = types.at(product->tensor());
      if (narrowest_type(statement.value[1 - side]) == type) types.emplace(statement.target, type);
    }
  }
  return types;
}

}  // namespace tc::gradient
