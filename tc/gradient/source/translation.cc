#include "tc/gradient/source/translation.h"

#include <algorithm>

#include "tc/gradient/source/promotion.h"

namespace tc::gradient {
namespace {

using lang::Node;

/// Whether evaluating `whole` tells range inference all that evaluating `part` would.
bool covers(const Formula& whole, const Formula& part) {
  std::set<std::pair<Formula, bool>> reads;
  for_each_read({whole}, [&](const Formula& read, bool guarded) { reads.emplace(read, guarded); });
  bool all = std::ranges::includes(whole->indices, part->indices);
  for_each_read({part}, [&](const Formula& read, bool guarded) {
    all = all && (reads.contains({read, false}) || reads.contains({read, guarded}));
  });
  return all;
}

/// A function's arguments are evaluated where its call is, even if it uses them only under a guard, or not at all. So
/// the result is multiplied by a condition that reads those and always holds.
Formula with_arguments(const Formula& result, std::span<const Formula> arguments) {
  Formula always;
  for (const Formula& argument : arguments) {
    if (covers(result, argument)) continue;
    const Formula holds =
        operation(Op::BitOr, {equal(argument, argument), operation(Op::NotEqual, {argument, argument})});
    always = always ? operation(Op::BitAnd, {always, holds}) : holds;
  }
  return always ? cast(result->type(), operation(Op::Multiply, {result, always})) : result;
}

}  // namespace

Formula Translation::operator()(lang::NodeId id, lang::Promotion promotion) {
  const Node& node = nodes_[id];
  const bool is_exact = (node.dependence != lang::Dependence::Data && node.typing.type == Type::Bool) ||
                        (node.dependence == lang::Dependence::Constant && node.typing.type == Type::Int32);
  if (is_exact) promotion = {};
  if (const auto known = done_.find({id, promotion}); known != done_.end()) return known->second;
  return done_[{id, promotion}] = promoted(translate(node, promotion), node.promotion_below(promotion));
}

Formula Translation::translate(const Node& node, lang::Promotion promotion) {
  Formulas operands;
  for (const lang::NodeId operand : node.operands)
    operands.push_back((*this)(operand, node.promotion_below(promotion)));
  const Type type = node.typing.type;
  switch (node.kind) {
    case Node::Kind::Integer:
      return type == Type::Bool ? equal(integer(node.integer), integer(1)) : integer(node.integer);
    case Node::Kind::Real: return real(node.real);
    case Node::Kind::Size: return size_named(std::string(body_.size_names[node.id]));
    case Node::Kind::Index: return index_named(indices_[node.id]);
    case Node::Kind::Scalar:
    case Node::Kind::Dimension:
    case Node::Kind::Read: return access_(node, std::move(operands));
    case Node::Kind::Cast: return conversion(type, operands[0]);
    case Node::Kind::Bitcast:
      return Formula({.kind = Kind::Bitcast, .typing = {type}, .operands = std::move(operands)});
    case Node::Kind::Store: return operands[0]->affine ? conversion(type, operands[0]) : cast(type, operands[0]);
    case Node::Kind::Function: return with_arguments(operands.back(), std::span(operands).first(operands.size() - 1));
    case Node::Kind::Builtin: return call(node.builtin, std::move(operands));
    case Node::Kind::Operator: break;
  }
  const bool mirrored = node.term->mirrored && node.term->op == node.op;
  if (mirrored) std::ranges::reverse(operands);
  return operation(node.op, std::move(operands), mirrored);
}

}  // namespace tc::gradient
