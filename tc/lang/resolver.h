#pragma once

#include <map>

#include "tc/lang/node_builder.h"

namespace tc::lang {

/// Whether a def of this name takes the place of a builtin, where it can be called.
bool is_overridable_builtin(std::string_view name);
/// Whether a builtin has this name, and keeps it beside any def.
bool is_fixed_builtin(std::string_view name);

/// Turns the terms of one statement into nodes, checking names and types.
class Resolver {
 public:
  Resolver(Scope& scope, Nodes& nodes) : scope_(scope), nodes_(scope, nodes) {
    for (const Name& loop : scope.loops) indices_.push_back({loop});
  }

  NodeId resolve(const Term& term);
  /// `role` names the term in a message, as in "the size of 'Y'".
  NodeId resolve_constant(const Term& term, std::string_view role) { return require_constant(resolve(term), role); }
  NodeId require_constant(NodeId id, std::string_view role) const;
  /// A bound of the loop over `index`, which must be affine in the indices of the loops around it.
  NodeId resolve_bound(const Term& term, const Name& index);
  /// Throws unless the name is free to be a loop's index.
  void require_new(const Name& index) const;
  std::vector<NodeId> resolve_subscripts(const Name& tensor, const Terms& terms);
  /// The sizes that `...` stands for.
  std::vector<NodeId> resolve_dots_as_sizes(const Term& dots);
  /// Gives later terms the clause's name or range, or notes its condition.
  void add_clause(const Clause& clause);

  const std::vector<Index>& indices() const { return indices_; }
  const std::vector<NodeId>& hints() const { return hints_; }
  const std::vector<NodeId>& conditions() const { return conditions_; }
  /// The constant bounds of the first condition `e in a:b` whose `e` is spelled like the subscript.
  StatedRange range_stated_for(NodeId subscript) const;

 private:
  std::vector<NodeId> resolve_all(const Terms& terms);
  std::vector<NodeId> resolve_dots_as_indices(const Term& dots);
  NodeId resolve_index(const Term& term, int index);
  NodeId resolve_name(const Term& term);
  NodeId resolve_apply(const Term& term);
  NodeId resolve_def(const Term& term, const Def& def);
  NodeId resolve_read(const Term& term);
  [[noreturn]] void fail_unknown(const Name& name) const;
  void require_operands(const Term& term, std::size_t count) const;
  bool can_read(std::string_view name) const;
  bool is_tensor_of_rank_zero(std::string_view name) const;
  /// What a bare name already stands for, such as "a size"; empty if it is free to be an index.
  std::string_view meaning_of(std::string_view name) const;
  int index_named(const Name& name);

  // In `clauses.cc`.
  void add_range(const Clause& clause);
  void add_definition(const Clause& clause);
  void add_hint(const Clause& clause);
  void add_condition(const Term& term, NodeId condition);
  /// `a < b` or `a <= b`, whatever their integer types.
  NodeId compare_exactly(const Term& term, Op op, NodeId a, NodeId b);
  /// An affine expression that does not wrap beside a value that is not affine.
  NodeId in_64_bits(NodeId id, std::map<NodeId, NodeId>& done);
  bool are_alike(NodeId a, NodeId b) const;

  // In `builtins.cc`.
  NodeId resolve_builtin(const Term& term);
  NodeId apply_builtin(const Term& term, std::vector<NodeId> operands);
  NodeId resolve_size(const Term& term);
  NodeId resolve_bitcast(const Term& term);
  NodeId resolve_random(const Term& term);

  Scope& scope_;
  NodeBuilder nodes_;
  NameMap<NodeId> definitions_;
  std::vector<Index> indices_;
  std::vector<NodeId> hints_, conditions_;
  /// The `e` of each condition `e in a:b` that has constant bounds, with those.
  std::vector<std::pair<NodeId, StatedRange>> bounded_;
  /// Inside `exists`, which reads nothing, a declared output may be named before it is written.
  bool in_hint_ = false;
};

}  // namespace tc::lang
