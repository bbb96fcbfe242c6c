#pragma once

#include "tc/plan/passes.h"
#include "tc/poly/time_budget.h"

namespace tc::fusion {

/// A group, with what the planner asks about it.
struct Node {
  Group group;
  std::vector<Definition> definitions;
  std::set<int> reads, writes;
  int operations = 0;
  std::optional<double> microseconds;
  /// Whether its merges are tried again once all nodes have come: it waits for its readers, or its producer has grown.
  bool is_tried_again = false;

  bool is_solitary() const { return definitions[0].scatter || definitions[0].pinned; }
};

bool intersect(const std::set<int>& a, const std::set<int>& b);

/// A scatter reads its own tensor too.
std::set<int> tensors_read_by(const Definition& definition);

/// Makes nodes of a dataflow's definitions, and asks the mappers and isl about them.
class NodeFactory {
 public:
  NodeFactory(const Dataflow& flow, const Settings& settings, const Target& target);

  Node make_node(std::vector<Definition> definitions, bool is_chain = false) const;
  /// Both nodes as one, with the later one's axes renamed to match.
  Node joined_nodes(const Node& first, const Node& second) const;
  /// Returns the estimate of the group's best candidate, which is infinite for a chain or a sort that cannot be mapped.
  double time_of(Node& node) const;
  /// isl's word on the proposal: no dependence from the first `count` definitions to the rest crosses a shared axis;
  /// or none at all, if that is 0.
  bool is_legal(const Node& merged, std::size_t count);

 private:
  const Dataflow& flow_;
  Settings defaults_;
  const Target& target_;
  /// For each tensor, how many definitions read it.
  std::vector<int> reader_counts_;
  poly::TimeBudget isl_time_;
};

}  // namespace tc::fusion
