#include "tc/program/expr.h"

#include <bit>

#include "tc/base/error.h"

namespace tc {
namespace {

Interval range_of(Type type) {
  if (type == Type::Bool) return {0, 1};
  if (!is_integer(type) || size_of(type) == 8) return {};
  const std::int64_t count = std::int64_t{1} << (8 * size_of(type));
  return is_unsigned(type) ? Interval{0, count - 1} : Interval{-count / 2, count / 2 - 1};
}

Interval quotient_range(const Interval& a, const Interval& b) {
  if (b.empty()) return b;
  if (a.bounded() && b.bounded() && b.low > 0) {
    return {std::min(floor_div(a.low, b.low), floor_div(a.low, b.high)),
            std::max(floor_div(a.high, b.low), floor_div(a.high, b.high))};
  }
  if (!a.bounded() || b.low != b.high) return {};
  if (b.low == 0) return {0, 0};
  const auto [low, high] = std::minmax({floor_div(a.low, b.low), floor_div(a.high, b.low)});
  return {low, high};
}

Interval range_of_bits(const ExprNode& node) {
  const Interval a = node.operands[0]->range, b = node.operands.back()->range;
  if (a.empty() || b.empty()) return a.empty() ? a : b;
  if (node.op == Op::BitNot) return -a + Interval{-1, -1};
  if (node.op == Op::Popcount) return {0, 64};
  if (is_shift(node.op)) {
    const Interval counts{0, 8 * size_of(node.type) - 1};
    const auto [least, most] = counts.contains(b) ? b : counts;
    if (node.op == Op::ShiftLeft) return most < 62 ? a * Interval{1LL << least, 1LL << most} : Interval{};
    return a.bounded() ? hull({a.low >> least, a.high >> least}, {a.low >> most, a.high >> most}) : Interval{};
  }
  if (node.op == Op::BitAnd && (a.low >= 0 || b.low >= 0))
    return {0, std::min(a.low >= 0 ? a.high : b.high, b.low >= 0 ? b.high : a.high)};
  if (a.low < 0 || b.low < 0) return {};
  return {0, static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(a.high | b.high) + 1) - 1)};
}

/// The values of an operation on integers, were it not to wrap.
Interval exact_range(const ExprNode& node) {
  const auto of = [&](int operand) { return node.operands[operand]->range; };
  switch (node.op) {
    case Op::Cast: return is_floating(node.operands[0]->type) ? Interval{} : of(0);
    case Op::Negate: return -of(0);
    case Op::Add: return of(0) + of(1);
    case Op::Subtract: return of(0) + -of(1);
    case Op::Multiply: return of(0) * of(1);
    case Op::Divide: return quotient_range(of(0), of(1));
    case Op::Modulo: return of(1).bounded() && of(1).low > 0 ? Interval{0, of(1).high - 1} : hull(of(1), {0, 0});
    case Op::Min: return {std::min(of(0).low, of(1).low), std::min(of(0).high, of(1).high)};
    case Op::Max: return {std::max(of(0).low, of(1).low), std::max(of(0).high, of(1).high)};
    case Op::Select: return hull(of(1), of(2));
    default: return is_on_bits(node.op) ? range_of_bits(node) : Interval{};
  }
}

Interval range_of(const ExprNode& node) {
  const Interval whole = range_of(node.type);
  if (is_floating(node.type) || node.type == Type::UInt64) return whole;
  if (node.op == Op::Constant) {
    const Interval point{node.value.integer, node.value.integer};
    return point.bounded() ? point : whole;
  }
  const Interval exact = node.op == Op::Variable || node.op == Op::Parameter ? node.range : exact_range(node);
  return whole.contains(exact) ? exact : whole;
}

Expr finish(ExprNode node) {
  node.range = range_of(node);
  std::vector<std::uint64_t> words;
  words.reserve(6 + 2 * node.operands.size());
  words = {static_cast<std::uint64_t>(node.op) | static_cast<std::uint64_t>(node.type) << 8 |
               static_cast<std::uint64_t>(node.builtin) << 16 | std::uint64_t{node.checked} << 32,
           static_cast<std::uint64_t>(node.id),
           is_floating(node.type) ? std::bit_cast<std::uint64_t>(node.value.real) : node.value.integer,
           static_cast<std::uint64_t>(node.range.low), static_cast<std::uint64_t>(node.range.high)};
  if (node.extent) words.insert(words.end(), {node.extent->digest.low, node.extent->digest.high});
  node.has_reads = node.op == Op::Read;
  node.has_random = node.op == Op::Call && node.builtin == Builtin::Random;
  node.has_parameters = node.op == Op::Parameter || (node.extent && node.extent->has_parameters);
  node.newest = node.op == Op::Variable ? node.id : -1;
  for (const Expr& operand : node.operands) {
    words.push_back(operand->digest.low);
    words.push_back(operand->digest.high);
    node.has_reads = node.has_reads || operand->has_reads;
    node.has_random = node.has_random || operand->has_random;
    node.has_parameters = node.has_parameters || operand->has_parameters;
    node.newest = std::max(node.newest, operand->newest);
  }
  node.digest = digest_of({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(words[0])});
  return Expr(std::make_shared<const ExprNode>(std::move(node)));
}

ExprNode node_of(Op op, Type type, std::vector<Expr> operands = {}) {
  ExprNode node;
  node.op = op;
  node.type = type;
  node.operands = std::move(operands);
  return node;
}

void visit(const Expr& expr, ExprSet& seen, const std::function<void(const Expr&)>& action) {
  if (!seen.insert(expr).second) return;
  for (const Expr& operand : expr->operands) visit(operand, seen, action);
  action(expr);
}

}  // namespace

Expr make_constant(const Scalar& value) {
  ExprNode node = node_of(Op::Constant, value.type);
  node.value = value;
  return finish(std::move(node));
}

Expr make_index(std::int64_t value) { return make_constant({Type::Index, value, 0}); }

Expr make_bool(bool value) { return make_constant({Type::Bool, value ? 1 : 0, 0}); }

Expr make_variable(int id, std::string name, Type type, Interval range) {
  ExprNode node = node_of(Op::Variable, type);
  node.id = id;
  node.name = std::move(name);
  node.range = range;
  return finish(std::move(node));
}

Expr make_variable(int id, std::string name, Interval range, Expr extent, std::int64_t likely) {
  ExprNode node = *make_variable(id, std::move(name), Type::Index, range);
  node.extent = std::move(extent);
  node.value.integer = likely;
  return finish(std::move(node));
}

Expr make_parameter(int id, std::string name, Interval range, std::int64_t likely) {
  ExprNode node = node_of(Op::Parameter, Type::Index);
  node.id = id;
  node.name = std::move(name);
  node.range = range;
  node.value = {Type::Index, likely};
  return finish(std::move(node));
}

Expr make_read(int tensor, Type type, std::vector<Expr> subscripts, std::uint32_t checked) {
  for (const Expr& subscript : subscripts) ensure(subscript->type == Type::Index, "a subscript is not an index");
  ExprNode node = node_of(Op::Read, type, std::move(subscripts));
  node.id = tensor;
  node.checked = checked;
  return finish(std::move(node));
}

Expr make_cast(Type type, Expr operand) { return finish(node_of(Op::Cast, type, {std::move(operand)})); }

Expr make_bitcast(Type type, Expr operand) {
  ensure(size_of(type) == size_of(operand->type), "a bitcast changes the size");
  return finish(node_of(Op::Bitcast, type, {std::move(operand)}));
}

Expr make_operation(Op op, std::vector<Expr> operands) {
  ensure(op >= Op::Negate && op <= Op::Select, "not an operator");
  const std::size_t count = op == Op::Select ? 3 : op <= Op::Not ? 1 : 2;
  ensure(operands.size() == count, "an operator has the wrong number of operands");
  const Type type = operands.back()->type;
  ensure(count == 1 || operands[count - 2]->type == type, "the operands of an operator differ in type");
  if (op == Op::Select || op == Op::Not || op == Op::And || op == Op::Or) {
    ensure(operands[0]->type == Type::Bool, "a condition is not a bool");
  } else if (is_on_bits(op)) {
    ensure(is_integer(type) && type != Type::Index, "an operation on the bits of what is no integer");
  } else {
    ensure(!is_narrow_float(type) && (type != Type::Bool || op >= Op::Min), "arithmetic on a storage type");
  }
  const bool compares = op >= Op::Less && op <= Op::NotEqual;
  return finish(node_of(op, compares ? Type::Bool : type, std::move(operands)));
}

Expr make_call(Builtin builtin, std::vector<Expr> operands) {
  ensure(std::ssize(operands) == operand_count(builtin), "a builtin has the wrong number of operands");
  const bool is_random = builtin == Builtin::Random;
  const Type type = is_random ? Type::Float : operands[0]->type;
  for (const Expr& operand : operands) {
    ensure(operand->type == (is_random ? Type::Index : type) && (type == Type::Float || type == Type::Double),
           "a builtin has a bad operand");
  }
  ExprNode node = node_of(Op::Call, type, std::move(operands));
  node.builtin = builtin;
  return finish(std::move(node));
}

Expr with_operands(const Expr& expr, std::vector<Expr> operands) {
  if (operands == expr->operands) return expr;
  switch (expr->op) {
    case Op::Read: return make_read(expr->id, expr->type, std::move(operands), expr->checked);
    case Op::Cast: return make_cast(expr->type, std::move(operands[0]));
    case Op::Bitcast: return make_bitcast(expr->type, std::move(operands[0]));
    case Op::Call: return make_call(expr->builtin, std::move(operands));
    default: return make_operation(expr->op, std::move(operands));
  }
}

std::optional<std::int64_t> integer_value(const Expr& expr) {
  if (expr->op != Op::Constant || is_floating(expr->type)) return std::nullopt;
  return expr->value.integer;
}

bool is_true(const Expr& expr) { return expr->type == Type::Bool && integer_value(expr) == 1; }

bool is_false(const Expr& expr) { return expr->type == Type::Bool && integer_value(expr) == 0; }

void for_each_node(std::span<const Expr> roots, const std::function<void(const Expr&)>& action) {
  ExprSet seen;
  for (const Expr& root : roots) visit(root, seen, action);
}

void for_each_node(const Expr& root, const std::function<void(const Expr&)>& action) {
  for_each_node({&root, 1}, action);
}

bool is_affine(const Expr& expr) {
  bool affine = !expr->has_reads;
  for_each_node(expr, [&](const Expr& node) {
    const auto constant = [&](int operand) { return node[operand]->newest < 0; };
    if (node->type != Type::Index && (node->type != Type::Bool || node->op == Op::Variable)) affine = false;
    if (node->op == Op::Multiply && !constant(0) && !constant(1)) affine = false;
    if ((node->op == Op::Divide || node->op == Op::Modulo) && !constant(1)) affine = false;
  });
  return affine;
}

}  // namespace tc
