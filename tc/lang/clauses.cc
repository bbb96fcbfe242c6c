#include <algorithm>
#include <array>
#include <functional>

#include "tc/lang/resolver.h"
#include "tc/lang/syntax/limits.h"

namespace tc::lang {

void Resolver::add_clause(const Clause& clause) {
  switch (clause.form) {
    case Clause::Form::Range: return add_range(clause);
    case Clause::Form::Definition: return add_definition(clause);
    case Clause::Form::Exists: return add_hint(clause);
    case Clause::Form::Condition: return add_condition(*clause.terms[0], resolve(*clause.terms[0]));
  }
}

void Resolver::add_range(const Clause& clause) {
  const std::vector<NodeId> parts = resolve_all(clause.terms);
  const NodeId value = parts[0], low = parts[1], high = parts[2];
  const auto is = [&](NodeId id, Dependence dependence) { return nodes_[id].dependence == dependence; };
  if (is(low, Dependence::Constant) && is(high, Dependence::Constant)) {
    if (nodes_[value].kind == Node::Kind::Index && nodes_[value].id >= std::ssize(scope_.loops)) {
      Index& index = indices_[nodes_[value].id];
      if (index.bounds) scope_.fail(clause.terms[0]->token, "index '{}' is given a second range");
      index.bounds = {low, high};
      return;
    }
    bounded_.emplace_back(value, std::pair(low, high));
  }
  const Term& in = *clause.in;
  std::vector halves{compare_exactly(in, Op::LessEqual, low, value), compare_exactly(in, Op::Less, value, high)};
  // Both bounds are read, so neither half may guard a read of the other.
  if (!is(low, Dependence::Data) && is(high, Dependence::Data)) std::swap(halves[0], halves[1]);
  add_condition(in, nodes_.operation(in, is(low, Dependence::Data) && is(high, Dependence::Data) ? Op::BitAnd : Op::And,
                                     std::move(halves)));
}

void Resolver::add_condition(const Term& term, NodeId condition) {
  if (const Type type = nodes_[condition].typing.type; type != Type::Bool) {
    scope_.fail_with_help(term.token, "compare it, as in 'x != 0', or give it a range, as in 'i in 0:N'",
                          "a condition must be bool, but '{}' gives {}", name_of(type));
  }
  if (conditions_.size() == kMaxConditions)
    scope_.fail(term.token, "with '{}', the statement has more than {} conditions", kMaxConditions);
  conditions_.push_back(condition);
}

NodeId Resolver::in_64_bits(NodeId id, std::map<NodeId, NodeId>& done) {
  if (const auto found = done.find(id); found != done.end()) return found->second;
  Node node = nodes_[id];
  if (node.kind != Node::Kind::Operator || node.typing.type == Type::Bool || is_shift(node.op))
    return done[id] = nodes_.cast(*node.term, Type::Int64, id);
  for (std::size_t i = node.op == Op::Select ? 1 : 0; i < node.operands.size(); ++i)
    node.operands[i] = in_64_bits(node.operands[i], done);
  return done[id] = nodes_.operation(*node.term, node.op, std::move(node.operands));
}

NodeId Resolver::compare_exactly(const Term& term, Op op, NodeId a, NodeId b) {
  std::vector sides{a, b};
  const auto is_data = [&](NodeId id) { return nodes_[id].dependence == Dependence::Data; };
  if (!is_data(a) && !is_data(b)) return nodes_.operation(term, op, sides);
  std::map<NodeId, NodeId> done;
  for (NodeId& side : sides) {
    if (!is_data(side) && nodes_[side].kind == Node::Kind::Operator) side = in_64_bits(side, done);
  }
  if (!mixes_signs(op, std::array{nodes_[sides[0]].typing, nodes_[sides[1]].typing}))
    return nodes_.operation(term, op, sides);
  const bool first_is_signed = nodes_[sides[0]].typing.type != Type::UInt64;
  NodeId& signed_side = sides[first_is_signed ? 0 : 1];
  const NodeId is_negative = nodes_.operation(term, Op::Less, {signed_side, nodes_.integer(term, 0)});
  signed_side = nodes_.cast(term, Type::UInt64, signed_side);
  const NodeId holds = nodes_.operation(term, op, sides);
  return first_is_signed ? nodes_.operation(term, Op::BitOr, {is_negative, holds})
                         : nodes_.operation(term, Op::BitAnd, {nodes_.operation(term, Op::Not, {is_negative}), holds});
}

bool Resolver::are_alike(NodeId a, NodeId b) const {
  const auto own_parts = [](const Node& node) {
    return std::tie(node.kind, node.op, node.builtin, node.typing.type, node.id, node.integer, node.real, node.terms);
  };
  return a == b ||
         (own_parts(nodes_[a]) == own_parts(nodes_[b]) &&
          std::ranges::equal(nodes_[a].operands, nodes_[b].operands, std::bind_front(&Resolver::are_alike, this)));
}

StatedRange Resolver::range_stated_for(NodeId subscript) const {
  for (const auto& [value, range] : bounded_) {
    if (are_alike(value, subscript)) return range;
  }
  return std::nullopt;
}

void Resolver::add_definition(const Clause& clause) {
  const Name& name = clause.name;
  const NodeId value = resolve(*clause.terms[0]);
  std::string_view meaning = scope_.tensors.contains(name.text) ? "a tensor" : meaning_of(name.text);
  if (std::ranges::any_of(indices_, [&](const Index& index) { return index.name.text == name.text; })) {
    const bool is_of_loop = std::ranges::count(scope_.loops, name.text, &Name::text) > 0;
    meaning = is_of_loop ? "a loop's index" : "an index, since it is used before this definition ends";
  }
  if (!meaning.empty()) scope_.fail(name, "a where name must be new, but '{}' is {}", meaning);
  definitions_.emplace(name.text, value);
}

void Resolver::add_hint(const Clause& clause) {
  in_hint_ = true;
  hints_.push_back(resolve(*clause.terms[0]));
  in_hint_ = false;
}

}  // namespace tc::lang
