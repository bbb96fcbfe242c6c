// The builtins that a resolver knows. Those that the language defines by others are written out here.
#include <algorithm>
#include <array>
#include <cmath>

#include "tc/lang/resolver.h"

namespace tc::lang {
namespace {

constexpr std::size_t kMostCoordinates = 4;

}  // namespace

bool is_overridable_builtin(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>({"abs", "bitcast", "clamp", "isinf", "isnan", "popcount",
                                                           "random", "rint", "sigmoid", "size", "softplus", "xor"});
  return std::ranges::count(kNames, name) > 0;
}

bool is_fixed_builtin(std::string_view name) { return builtin_named(name) && !is_overridable_builtin(name); }

NodeId Resolver::resolve_builtin(const Term& term) {
  const std::string_view name = term.token.text;
  if (name == "size") return resolve_size(term);
  if (name == "bitcast") return resolve_bitcast(term);
  if (name == "random") return resolve_random(term);
  return apply_builtin(term, resolve_all(term.operands));
}

NodeId Resolver::apply_builtin(const Term& term, std::vector<NodeId> x) {
  const std::string_view name = term.token.text;
  if (name == "size" || name == "bitcast" || name == "random") return resolve_builtin(term);
  const std::optional<Builtin> builtin = builtin_named(name);
  require_operands(term, builtin ? operand_count(*builtin) : name == "clamp" ? 3 : name == "xor" ? 2 : 1);
  if (builtin) return nodes_.call(term, *builtin, std::move(x));
  const auto apply = [&](Op op, std::vector<NodeId> operands) {
    return nodes_.operation(term, op, std::move(operands));
  };
  if (name == "xor") return apply(Op::BitXor, x);
  if (name == "popcount") return apply(Op::Popcount, x);
  if (name == "clamp") return apply(Op::Min, {apply(Op::Max, {x[0], x[1]}), x[2]});
  if (name == "isnan") return apply(Op::NotEqual, {x[0], x[0]});
  if (name == "isinf") return apply(Op::Equal, {nodes_.call(term, Builtin::Fabs, x), nodes_.real(term, INFINITY)});
  const Type type = nodes_[x[0]].typing.type;
  if (is_floating(type)) return nodes_.call(term, Builtin::Fabs, x);
  return is_signed(type) ? apply(Op::Max, {x[0], apply(Op::Negate, x)}) : x[0];
}

NodeId Resolver::resolve_size(const Term& term) {
  if (term.operands.size() == 1 && term.operands[0]->form == Term::Form::Dots) {
    std::optional<NodeId> product;
    for (const NodeId size : resolve_dots_as_sizes(*term.operands[0]))
      product = product ? nodes_.operation(term, Op::Multiply, {*product, size}) : size;
    return product ? *product : nodes_.integer(term, 1);
  }
  require_operands(term, 2);
  const Name& name = term.operands[0]->token;
  const auto found = scope_.tensors.find(name.text);
  if (term.operands[0]->form != Term::Form::Name ||
      (found == scope_.tensors.end() && !scope_.targets.contains(name.text)))
    scope_.fail(name, "'size' takes the bare name of a tensor, not '{}'");
  const int id = found == scope_.tensors.end() ? -1 : found->second;
  if (id < 0 || (!scope_.readable[id] && !scope_.body.tensors[id].declared)) scope_.fail(name, "'{}' has no shape yet");
  const Variable& tensor = scope_.body.tensors[id];
  const Node& number = nodes_[resolve(*term.operands[1])];
  const std::int64_t d = number.integer;
  if (number.kind != Node::Kind::Integer || d < 0 || d >= tensor.rank) {
    scope_.fail(term.operands[1]->token, "'{1}' has rank {2}, so the dimension must be a literal in 0:{2}", name.text,
                tensor.rank);
  }
  if (d < std::ssize(tensor.sizes) && tensor.sizes[d].value) return nodes_.declared_size(tensor.sizes[d].value.value());
  if (!scope_.readable[id] || id < std::ssize(scope_.body.def->inputs)) scope_.fail(name, "'{}' has no shape yet");
  return nodes_.add(
      {.kind = Node::Kind::Dimension, .dependence = Dependence::Constant, .id = id, .term = &term, .integer = d});
}

NodeId Resolver::resolve_bitcast(const Term& term) {
  require_operands(term, 2);
  const Term& first = *term.operands[0];
  const std::optional<Type> type = type_in(*scope_.body.def, scope_.body.instance, first.token.text);
  if (!type || first.form != Term::Form::Name) scope_.fail(first.token, "'bitcast' takes a type first, not '{}'");
  NodeId value = resolve(*term.operands[1]);
  const Node& node = nodes_[value];
  const bool widens_a_read = node.kind == Node::Kind::Cast && nodes_[node.operands[0]].term == node.term;
  if (widens_a_read) value = node.operands[0];
  const Type from = nodes_[value].typing.type;
  if (from == Type::Bool || type == Type::Bool) scope_.fail(term.token, "'{}' takes no bool, and gives none");
  if (size_of(from) != size_of(*type)) {
    scope_.fail(term.token, "'{}' needs equal widths, but {} has {} bits and {} has {}", name_of(*type),
                8 * size_of(*type), name_of(from), 8 * size_of(from));
  }
  return nodes_.add({.kind = Node::Kind::Bitcast, .typing = {*type}, .term = &term, .operands = {value}});
}

NodeId Resolver::resolve_random(const Term& term) {
  if (term.operands.size() < 2 || term.operands.size() > kMostCoordinates + 1) {
    scope_.fail(term.token, "'{}' takes a seed and 1 to {} coordinates, but is given {} operands", kMostCoordinates,
                term.operands.size());
  }
  std::vector<NodeId> operands;
  for (const Term* operand : term.operands) {
    if (operand->form != Term::Form::Dots || operands.empty()) {
      const Type type = nodes_[operands.emplace_back(resolve(*operand))].typing.type;
      if (is_floating(type)) scope_.fail(operand->token, "'random' takes integers, but '{}' gives {}", name_of(type));
      continue;
    }
    const std::vector<NodeId> indices = resolve_dots_as_indices(*operand), sizes = resolve_dots_as_sizes(*operand);
    NodeId position = indices.empty() ? nodes_.integer(*operand, 0) : indices[0];
    for (std::size_t d = 1; d < indices.size(); ++d)
      position = nodes_.operation(*operand, Op::Add,
                                  {nodes_.operation(*operand, Op::Multiply, {position, sizes[d]}), indices[d]});
    operands.push_back(position);
  }
  return nodes_.call(term, Builtin::Random, std::move(operands));
}

}  // namespace tc::lang
