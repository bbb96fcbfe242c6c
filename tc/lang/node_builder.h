#pragma once

#include "tc/lang/scope.h"

namespace tc::lang {

/// Appends nodes, and checks the types of their operands. Each gets the `term` at which messages point.
class NodeBuilder {
 public:
  NodeBuilder(const Scope& scope, Nodes& nodes) : scope_(scope), nodes_(nodes) {}

  const Node& operator[](NodeId id) const { return nodes_[id]; }

  /// Derives `indices` and `terms`.
  NodeId add(Node node);
  NodeId integer(const Term& term, std::int64_t value);
  NodeId real(const Term& term, double value);
  NodeId size(const Term& term, int symbol);
  NodeId cast(const Term& term, Type type, NodeId operand);
  NodeId operation(const Term& term, Op op, std::vector<NodeId> operands);
  NodeId call(const Term& term, Builtin builtin, std::vector<NodeId> operands);

  /// A constant of the def's signature.
  NodeId declared_size(NodeId id);
  /// The call of a function, with the function pasted in.
  NodeId function(const Term& term, const Body& callee, std::vector<NodeId> arguments);

 private:
  std::vector<Typing> typings_of(const std::vector<NodeId>& operands) const;
  void check_operands(const Node& node) const;
  NodeId fold_literals(Node node);
  NodeId store(const Term& term, const Variable& place, NodeId value, Promotion promotion);
  /// Copies a node of another list. `variables` stand for its scalars and reads, if there are any.
  NodeId copy(const Nodes& from, NodeId id, std::span<const NodeId> variables, std::vector<NodeId>& copies);

  const Scope& scope_;
  Nodes& nodes_;
};

}  // namespace tc::lang
