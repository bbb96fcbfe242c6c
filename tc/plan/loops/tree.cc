#include "tc/plan/loops/tree.h"

#include <fmt/core.h>

#include <ranges>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/plan/writes.h"
#include "tc/poly/solver.h"
#include "tc/program/parameters.h"

namespace tc::loops {
namespace {

/// `Y = Y + x` is `Y += x`, which shows that a loop is a reduction.
void find_reducer(Statement& statement, const Tensors& tensors) {
  const Expr own = element_of(statement, tensors), value = statement.value;
  if (statement.reducer != ReduceOp::None || statement.resets || !std::ranges::all_of(statement.subscripts, is_affine))
    return;
  for (const ReduceOp reducer : {ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max}) {
    if (value->op != operation_of(reducer) || (value[0] != own && value[1] != own)) continue;
    statement.reducer = reducer;
    statement.value = value[value[0] == own ? 1 : 0];
  }
}

std::optional<Statement> normalised(Statement statement, Planning& planning) {
  const Tensor& target = planning.tensors[statement.target];
  if (!has_points(statement)) {
    if (!statement.resets || target.layout.elements() == 0) return std::nullopt;
    return planning.fill(
        statement.target, [&](const auto&) { return identity_for(statement.reducer, target.layout.type); },
        statement.text);
  }
  const bool is_in_loop = !std::exchange(statement.loops, {}).empty();
  Rewriter simplify({});
  statement.axes = without_units(statement.axes);
  rewrite(statement, simplify);
  if (is_in_loop) find_reducer(statement, planning.tensors);
  return statement;
}

/// A loop that covers only a band of its axis counts from the start of each run.
void count_from_begin(Node& node, Planning& planning) {
  Loop& loop = node.loop;
  const Extent most = max(Extent(highest(loop.end - loop.begin)), 1);
  if (2 * most.likely() > extent_of(loop.index).likely()) return;
  const Expr step = planning.new_axis(loop.index->name, most);
  Rewriter shift(ExprMap<Expr>{{loop.index, loop.begin + step}});
  for (Node& inner : node.body) rewrite(inner, shift);
  loop = {step, make_index(0), loop.end - loop.begin, loop.text};
}

void add_accesses(const Node& node, const Expr& condition, std::vector<poly::Access>& accesses) {
  for (const Node& inner : node.body)
    add_accesses(inner, both(condition, Rewriter({})(node.loop.has_index())), accesses);
  if (!node.is_statement()) return;
  const Statement& statement = node.statement;
  Expr where = condition;
  for (const Expr& conjunct : conjuncts_of(statement.condition)) {
    if (poly::is_affine(conjunct)) where = both(where, conjunct);
  }
  const Expr anything = make_cast(Type::Index, make_read(0, Type::Int32, {}));
  accesses.push_back({statement.target,
                      statement.resets ? std::vector(statement.subscripts.size(), anything) : statement.subscripts,
                      statement.resets ? condition : where, true});
  for (const Expr& read : reads_in(statement.condition)) accesses.push_back({read->id, read->operands, condition});
  for (const Expr& read : reads_in(joined({statement.value}, statement.subscripts)))
    accesses.push_back({read->id, read->operands, where});
}

}  // namespace

Expr Planning::new_axis(std::string name, const Extent& extent) {
  return make_axis(axis_ids::kLoopPlan + axes++, std::move(name), extent);
}

std::vector<Expr> Planning::new_element(std::span<const Extent> shape) {
  std::vector<Expr> element;
  for (const Extent& size : shape)
    element.push_back(simplified(new_axis(fmt::format("x{}", element.size()), size), {}));
  return element;
}

int Planning::new_tensor(int like, std::vector<Extent> shape) {
  return add_temporary(tensors, tensors[like].name, tensors[like].layout.type, std::move(shape));
}

Expr Planning::read(int tensor, std::vector<Expr> subscripts) const {
  return make_read(tensor, tensors[tensor].layout.type, std::move(subscripts));
}

Statement Planning::fill(int tensor, const std::function<Expr(const std::vector<Expr>&)>& value, std::string text) {
  const std::vector<Expr> element = new_element(tensors[tensor].geometry().shape);
  return {.axes = without_units(element),
          .target = tensor,
          .subscripts = element,
          .value = value(element),
          .text = std::move(text)};
}

Statement Planning::copy(int to, int from) {
  return fill(to, [&](const std::vector<Expr>& element) { return read(from, element); });
}

Block tree_of(std::span<const Statement> statements, Planning& planning, std::size_t depth) {
  Block block;
  for (const std::span<const Statement> part : split_at_loops(statements, depth)) {
    if (part[0].loops.size() == depth) {
      if (std::optional<Statement> statement = normalised(part[0], planning))
        block.push_back(node_of(std::move(*statement)));
      continue;
    }
    Node node{.kind = Node::Kind::Loop, .loop = part[0].loops[depth], .body = tree_of(part, planning, depth + 1)};
    for (Expr* bound : {&node.loop.begin, &node.loop.end}) *bound = Rewriter({})(*bound);
    if (!node.loop.is_rectangular()) count_from_begin(node, planning);
    if (node.loop.is_rectangular() && extent_of(node.loop.index) == 1) {
      std::ranges::move(node.body, std::back_inserter(block));
    } else {
      block.push_back(std::move(node));
    }
  }
  return block;
}

void for_each_statement(std::span<const Node> nodes, const std::function<void(const Statement&)>& action) {
  for (const Node& node : nodes) node.is_statement() ? action(node.statement) : for_each_statement(node.body, action);
}

void for_each_statement(Node& node, const std::function<void(Statement&)>& action) {
  if (node.is_statement()) action(node.statement);
  for (Node& inner : node.body) for_each_statement(inner, action);
}

Expr element_of(const Statement& statement, const Tensors& tensors) {
  return make_read(statement.target, tensors[statement.target].layout.type, statement.subscripts, statement.checked);
}

std::vector<Expr> accesses_of(const Statement& statement, const Tensors& tensors) {
  return joined({element_of(statement, tensors)}, reads_in(statement.roots()));
}

std::vector<Expr> accesses_to(int tensor, std::span<const Node> nodes, const Tensors& tensors) {
  std::vector<Expr> found;
  for_each_statement(nodes, [&](const Statement& statement) {
    for (const Expr& access : accesses_of(statement, tensors)) {
      if (access->id == tensor && !contains(found, access)) found.push_back(access);
    }
  });
  return found;
}

std::set<int> written_by(std::span<const Node> nodes) {
  std::set<int> tensors;
  for_each_statement(nodes, [&](const Statement& statement) { tensors.insert(statement.target); });
  return tensors;
}

std::set<int> read_by(std::span<const Node> nodes) {
  std::set<int> tensors;
  for_each_statement(nodes, [&](const Statement& statement) {
    for (const Expr& read : reads_in(statement.roots())) tensors.insert(read->id);
    if (statement.reducer != ReduceOp::None && !statement.resets) tensors.insert(statement.target);
  });
  return tensors;
}

void rewrite(Statement& statement, Rewriter& rewriter) {
  statement.subscripts = rewriter(statement.subscripts);
  statement.value = rewriter(statement.value);
  statement.condition = rewriter(statement.condition);
}

void rewrite(Node& node, Rewriter& rewriter) {
  if (node.is_statement()) rewrite(node.statement, rewriter);
  if (node.is_loop())
    std::tie(node.loop.begin, node.loop.end) = std::pair(rewriter(node.loop.begin), rewriter(node.loop.end));
  for (Node& inner : node.body) rewrite(inner, rewriter);
}

void redirect(Node& node, int tensor, const Tensors& tensors, const std::function<Expr(const Expr&)>& change) {
  Rewriter reads({},
                 [&](const Expr& expr) { return expr->op == Op::Read && expr->id == tensor ? change(expr) : expr; });
  for_each_statement(node, [&](Statement& statement) {
    rewrite(statement, reads);
    if (statement.target != tensor) return;
    const Expr element = change(element_of(statement, tensors));
    std::tie(statement.target, statement.subscripts, statement.checked) =
        std::tie(element->id, element->operands, element->checked);
  });
}

bool runs_over(const Expr& subscript, const Expr& axis, const Extent& size) {
  return extent_of(axis) == size && (subscript == axis || subscript + axis == (size - 1).expr());
}

bool is_whole(const Statement& statement, std::span<const Extent> shape) {
  return is_plain(statement, shape) && std::ranges::all_of(statement.subscripts, [&](const Expr& subscript) {
           return subscript->op == Op::Constant || contains(statement.axes, subscript);
         });
}

bool replaces_all(const Statement& statement, const Tensors& tensors) {
  return statement.resets || (statement.reducer == ReduceOp::None && is_true(statement.condition) &&
                              is_whole(statement, tensors[statement.target].geometry().shape));
}

std::optional<std::int64_t> offset_from(const Expr& subscript, const Expr& axis) {
  return integer_value(subscript - axis);
}

std::vector<poly::Access> accesses_in(const Node& loop, const std::set<int>& ignored) {
  std::vector<poly::Access> accesses;
  add_accesses(loop, make_bool(true), accesses);
  std::erase_if(accesses, [&](const poly::Access& access) { return ignored.contains(access.tensor); });
  return accesses;
}

FirstValues::FirstValues(std::span<const Node> before, const Node& loop, const Tensors& tensors) {
  constexpr int kMostNodes = 64;
  std::set<int> changed = written_by({&loop, 1}), set_later;
  for (const Node& node : before | std::views::reverse) {
    const Statement& statement = node.statement;
    const std::set<int> written = written_by({&node, 1});
    changed.insert(written.begin(), written.end());
    if (node.is_statement() && !set_later.contains(statement.target) && statement.reducer == ReduceOp::None &&
        is_true(statement.condition) && is_whole(statement, tensors[statement.target].geometry().shape) &&
        !has_checks(statement.value) && nodes_in(statement.value) <= kMostNodes &&
        std::ranges::none_of(read_by({&node, 1}), [&](int tensor) { return changed.contains(tensor); }))
      known_.emplace(statement.target, statement);
    set_later.insert(written.begin(), written.end());
  }
}

Expr FirstValues::of(const Expr& read) const {
  if (!knows(read->id)) return read;
  const Statement& statement = known_.at(read->id);
  ExprMap<Expr> point = pair_up(statement.subscripts, read->operands);
  std::erase_if(point, [](const auto& entry) { return entry.first->op != Op::Variable; });
  return Rewriter(std::move(point))(statement.value);
}

}  // namespace tc::loops
