#pragma once

#include <map>

#include "tc/lang/body.h"

namespace tc::lang {

/// The promotion of a statement that evaluates `roots`, as far as it does not depend on what the statement writes.
Promotion promotion_of(const Nodes& nodes, std::span<const NodeId> roots);

/// The promotion of an argument for a scalar parameter of that type.
Promotion promotion_of_argument(const Nodes& nodes, NodeId argument, Type parameter);

/// Throws `SourceError` unless the parameter or variable of a `Store` accepts a value that is no constant.
void require_storable(const Source& source, const Node& store, Typing value);

/// Finds the types of a statement's nodes, which depend on where they stand.
class Typer {
 public:
  explicit Typer(const Nodes& nodes) : nodes_(nodes) {}

  Typing typing_of(NodeId id, Promotion promotion);

  /// Throws `SourceError` if, below the nodes that were asked about, a function's parameter does not accept its
  /// argument, or an operator joins a `uint64` with a signed value and they are not both affine.
  void require_no_fault(const Source& source) const;

 private:
  bool is_faulty(const Node& node, std::span<const Typing> operands) const;

  const Nodes& nodes_;
  std::map<std::pair<NodeId, Promotion>, Typing> typings_;
  /// The first faulty node, and the typing of its first operand.
  std::optional<std::pair<NodeId, Typing>> fault_;
};

}  // namespace tc::lang
