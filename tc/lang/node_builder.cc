#include "tc/lang/node_builder.h"

#include <algorithm>
#include <ranges>

#include "tc/lang/promotion.h"
#include "tc/lang/syntax/limits.h"

namespace tc::lang {
namespace {

Dependence dependence_of(const Nodes& nodes, Op op, const std::vector<NodeId>& operands) {
  const auto varies = [&](int operand) { return nodes[operands[operand]].dependence != Dependence::Constant; };
  if (op == Op::Multiply && varies(0) && varies(1)) return Dependence::Data;
  if ((op == Op::Divide || op == Op::Modulo) && varies(1)) return Dependence::Data;
  if (is_on_bits(op) && (!is_shift(op) || varies(0) || varies(1))) return Dependence::Data;
  Dependence dependence = Dependence::Constant;
  for (const NodeId operand : operands) dependence = std::max(dependence, nodes[operand].dependence);
  return dependence;
}

Node integer_node(const Term& term, std::int64_t value) {
  return {.kind = Node::Kind::Integer,
          .dependence = Dependence::Constant,
          .typing = typing_of_literal(value),
          .term = &term,
          .integer = value};
}

}  // namespace

NodeId NodeBuilder::add(Node node) {
  if (nodes_.size() == kMaxTotalTerms)
    scope_.fail(node.term->token, "with '{}', there are more than {} operators and operands after inlining",
                kMaxTotalTerms);
  for (const NodeId operand : node.operands) {
    node.indices |= nodes_[operand].indices;
    node.terms = std::min(node.terms + nodes_[operand].terms, kMaxTerms + 1);
  }
  if (node.kind == Node::Kind::Integer) node.operands = {};
  nodes_.push_back(std::move(node));
  return static_cast<NodeId>(nodes_.size()) - 1;
}

NodeId NodeBuilder::integer(const Term& term, std::int64_t value) { return add(integer_node(term, value)); }

NodeId NodeBuilder::real(const Term& term, double value) {
  return add({.kind = Node::Kind::Real, .typing = {Type::Float, true}, .term = &term, .real = value});
}

NodeId NodeBuilder::size(const Term& term, int symbol) {
  return add({.kind = Node::Kind::Size, .dependence = Dependence::Constant, .id = symbol, .term = &term});
}

NodeId NodeBuilder::cast(const Term& term, Type type, NodeId operand) {
  return add({.kind = Node::Kind::Cast, .typing = {type}, .term = &term, .operands = {operand}});
}

std::vector<Typing> NodeBuilder::typings_of(const std::vector<NodeId>& operands) const {
  std::vector<Typing> typings;
  typings.reserve(operands.size());
  for (const NodeId operand : operands) typings.push_back(nodes_[operand].typing);
  return typings;
}

void NodeBuilder::check_operands(const Node& node) const {
  const bool logical = node.op == Op::Not || node.op == Op::And || node.op == Op::Or;
  const std::string_view symbol = node.term->token.text;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const Type type = nodes_[node.operands[i]].typing.type;
    const auto written = [&]() -> const Name& { return node.term->operands[i]->token; };
    if ((logical || (node.op == Op::Select && i == 0)) && type != Type::Bool) {
      scope_.fail_with_help(written(), "compare it, as in 'x != 0'", "{1} of '{2}' must be bool, but '{0}' gives {3}",
                            logical ? "an operand" : "the condition", logical ? symbol : "?:", name_of(type));
    }
    if (is_on_bits(node.op) && is_floating(type)) {
      scope_.fail_with_help(written(), "'bitcast' gives the bits of a floating value",
                            "'{1}' takes integers, but '{0}' gives {2}", symbol, name_of(type));
    }
  }
}

NodeId NodeBuilder::operation(const Term& term, Op op, std::vector<NodeId> operands) {
  Node node{.kind = Node::Kind::Operator, .op = op, .term = &term, .operands = std::move(operands)};
  check_operands(node);
  node.typing = result_typing(op, typings_of(node.operands));
  node.dependence = dependence_of(nodes_, op, node.operands);
  return node.dependence == Dependence::Constant ? fold_literals(std::move(node)) : add(std::move(node));
}

/// An expression of literals has the type of its value: `-2147483648` is an `int32`.
NodeId NodeBuilder::fold_literals(Node node) {
  std::vector<Wide> values;
  for (const NodeId operand : node.operands) {
    if (nodes_[operand].kind != Node::Kind::Integer) return add(std::move(node));
    values.push_back(nodes_[operand].integer);
  }
  const std::optional<Wide> value = apply_exactly(node.op, values);
  if (!value || !fits(*value, Type::Int64)) scope_.fail(node.term->token, "this constant is too large for int64");
  Node folded = integer_node(*node.term, static_cast<std::int64_t>(*value));
  if (node.typing.type == Type::Bool) folded.typing.type = Type::Bool;
  folded.operands = std::move(node.operands);
  return add(std::move(folded));
}

NodeId NodeBuilder::call(const Term& term, Builtin builtin, std::vector<NodeId> operands) {
  const Typing typing = builtin == Builtin::Random ? Typing{Type::Float} : builtin_typing(typings_of(operands));
  return add({.kind = Node::Kind::Builtin,
              .builtin = builtin,
              .typing = typing,
              .term = &term,
              .operands = std::move(operands)});
}

NodeId NodeBuilder::copy(const Nodes& from, NodeId id, std::span<const NodeId> variables, std::vector<NodeId>& copies) {
  if (copies[id] >= 0) return copies[id];
  Node node = from[id];
  if (!variables.empty() && (node.kind == Node::Kind::Scalar || node.kind == Node::Kind::Read))
    return variables[node.id];
  for (NodeId& operand : node.operands) operand = copy(from, operand, variables, copies);
  if (node.kind == Node::Kind::Operator) node.dependence = dependence_of(nodes_, node.op, node.operands);
  node.terms = 1;
  return copies[id] = add(std::move(node));
}

NodeId NodeBuilder::declared_size(NodeId id) {
  const Nodes& signature = scope_.body.nodes;
  std::vector<NodeId> copies(id + 1, -1);
  return &signature == &nodes_ ? id : copy(signature, id, {}, copies);
}

NodeId NodeBuilder::store(const Term& term, const Variable& place, NodeId value, Promotion promotion) {
  return add({.kind = Node::Kind::Store,
              .typing = {place.type},
              .term = &term,
              .operands = {value},
              .promotion = promotion,
              .place = place.name.text});
}

NodeId NodeBuilder::function(const Term& term, const Body& callee, std::vector<NodeId> arguments) {
  std::vector<NodeId> variables(callee.tensors.size(), -1);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Variable& parameter = callee.tensors[i];
    variables[i] =
        store(*term.operands[i], parameter, arguments[i], promotion_of_argument(nodes_, arguments[i], parameter.type));
  }
  for (const Step& step : callee.steps) {
    std::vector<NodeId> copies(step.nodes.size(), -1);
    const Term& value = *step.sentence->value;
    if (const auto* call = std::get_if<Call>(&step.action)) {
      std::vector<NodeId> inner;
      for (const NodeId argument : call->arguments) inner.push_back(copy(step.nodes, argument, variables, copies));
      variables[call->results[0]] = function(value, *call->callee, std::move(inner));
    } else {
      const auto& assignment = std::get<Assignment>(step.action);
      const Variable& target = callee.tensors[assignment.target];
      NodeId& present = variables[assignment.target];
      NodeId stored = store(value, target, copy(step.nodes, assignment.value, variables, copies), assignment.promotion);
      for (const NodeId condition : assignment.conditions | std::views::reverse) {
        if (present < 0) present = cast(value, target.type, integer(value, 0));
        const NodeId holds = store(value, {.type = Type::Bool}, copy(step.nodes, condition, variables, copies),
                                   assignment.promotion.without_widening());
        stored = cast(value, target.type, operation(value, Op::Select, {holds, stored, present}));
      }
      present = stored;
    }
  }
  const NodeId result = variables[arguments.size()];
  arguments.push_back(result);
  return add(
      {.kind = Node::Kind::Function, .typing = nodes_[result].typing, .term = &term, .operands = std::move(arguments)});
}

}  // namespace tc::lang
