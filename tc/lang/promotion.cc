#include "tc/lang/promotion.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

namespace tc::lang {

Promotion Node::promotion_below(Promotion outer) const {
  if (kind == Kind::Store) return promotion;
  const bool takes_own_types = kind == Kind::Read || kind == Kind::Bitcast || op == Op::Popcount ||
                               (kind == Kind::Builtin && builtin == Builtin::Random);
  return takes_own_types ? outer.without_widening() : outer;
}

Promotion promotion_of(const Nodes& nodes, std::span<const NodeId> roots) {
  std::vector<NodeId> open(roots.begin(), roots.end());
  for (std::unordered_set<NodeId> seen; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    if (!seen.insert(id).second) continue;
    const Node& node = nodes[id];
    if (node.typing.type == Type::Double) return {Type::Double};
    // What happens inside a function is not the statement's concern.
    if (node.kind != Node::Kind::Store) open.insert(open.end(), node.operands.begin(), node.operands.end());
  }
  return {};
}

Promotion promotion_of_argument(const Nodes& nodes, NodeId argument, Type parameter) {
  return (parameter == Type::Double ? Promotion{parameter} : promotion_of(nodes, {&argument, 1})).into(parameter);
}

void require_storable(const Source& source, const Node& store, Typing value) {
  const Type type = store.typing.type;
  if (accepts(type, ReduceOp::None, value)) return;
  source.fail(store.term->token.span,
              fmt::format("parameter '{}' is {}, and does not accept a value of type {}", store.place, name_of(type),
                          name_of(value.type)),
              fmt::format("convert the value with '{}(...)'", name_of(type)));
}

bool Typer::is_faulty(const Node& node, std::span<const Typing> operands) const {
  const auto is_data = [&](NodeId operand) { return nodes_[operand].dependence == Dependence::Data; };
  if (node.kind == Node::Kind::Store) {
    return nodes_[node.operands[0]].dependence != Dependence::Constant &&
           !accepts(node.typing.type, ReduceOp::None, operands[0]);
  }
  return node.kind == Node::Kind::Operator && mixes_signs(node.op, operands) &&
         (is_on_bits(node.op) || std::ranges::any_of(std::span(node.operands).last(2), is_data));
}

Typing Typer::typing_of(NodeId id, Promotion promotion) {
  const Node& node = nodes_[id];
  if (node.operands.empty()) return node.typing;
  if (const auto known = typings_.find({id, promotion}); known != typings_.end()) return known->second;
  std::vector<Typing> operands;
  // The arguments of a function are met in its result, under their own promotions.
  for (const NodeId operand :
       std::span(node.operands).last(node.kind == Node::Kind::Function ? 1 : node.operands.size()))
    operands.push_back(typing_of(operand, node.promotion_below(promotion)));
  if (!fault_ && is_faulty(node, operands)) fault_ = {id, operands[0]};
  Typing typing = node.typing;
  if (node.kind == Node::Kind::Operator) typing = result_typing(node.op, operands, promotion);
  if (node.kind == Node::Kind::Builtin && node.builtin != Builtin::Random) typing = builtin_typing(operands, promotion);
  return typings_[{id, promotion}] = typing;
}

void Typer::require_no_fault(const Source& source) const {
  if (!fault_) return;
  const Node& node = nodes_[fault_->first];
  if (node.kind == Node::Kind::Store) require_storable(source, node, fault_->second);
  source.fail(node.term->token.span,
              fmt::format("'{}' joins a uint64 with a signed value, and no type holds both", node.term->token.text),
              "convert one of them, with 'uint64(...)' or 'int64(...)'");
}

}  // namespace tc::lang
