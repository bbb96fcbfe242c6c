#include "tc/group/group.h"

#include <fmt/format.h>

#include "tc/program/simplify.h"

namespace tc {
namespace {

/// Where each tensor of a group is computed.
struct Producer {
  const Definition* definition = nullptr;
  std::size_t stage = 0;
};

/// The axes that all definitions have, and that every read among them keeps.
std::vector<Expr> shared_axes(std::span<const Definition> definitions) {
  std::vector<Expr> shared = definitions.back().axes;
  std::map<int, const Definition*> producers;
  for (const Definition& definition : definitions) {
    std::erase_if(shared, [&](const Expr& axis) { return !contains(definition.axes, axis); });
    if (definition.sorts()) std::erase(shared, definition.place());
    for (const Expr& read : definition.reads()) {
      if (!producers.contains(read->id)) continue;
      const std::vector<Expr>& written = producers[read->id]->subscripts;
      for (std::size_t d = 0; d < written.size(); ++d) {
        if (read[d] != written[d]) std::erase(shared, written[d]);
      }
    }
    producers[definition.tensor] = &definition;
  }
  return shared;
}

bool can_join(const Stage& stage, const Definition& definition, const std::vector<Expr>& free) {
  if (!std::ranges::is_permutation(stage.free, free)) return false;
  return !definition.is_reduction() || stage.reduced.empty() ||
         extents_of(stage.reduced) == extents_of(definition.reduced);
}

std::string list_axes(std::span<const Expr> axes) {
  std::vector<std::string> items;
  for (const Expr& axis : axes) items.push_back(fmt::format("{} in 0:{}", axis->name, to_string(extent_of(axis))));
  return fmt::format("{}", fmt::join(items, ", "));
}

}  // namespace

double bytes_of(const std::set<int>& some, const Tensors& tensors) {
  double bytes = 0;
  for (const int tensor : some) bytes += bytes_of(tensors[tensor]);
  return bytes;
}

std::vector<Expr> reads_in(std::span<const Expr> exprs) {
  std::vector<Expr> found;
  for_each_node(exprs, [&](const Expr& node) {
    if (node->op == Op::Read) found.push_back(node);
  });
  return found;
}

std::vector<Expr> Definition::roots() const { return joined(joined({value}, subscripts), {&condition, 1}); }

std::vector<Expr> Definition::reads() const { return reads_in(roots()); }

Definition Definition::rewritten(const std::function<Expr(const Expr&)>& rewrite) const {
  Definition result = *this;
  for (std::vector<Expr>* exprs : {&result.axes, &result.subscripts, &result.reduced}) {
    for (Expr& expr : *exprs) expr = rewrite(expr);
  }
  result.value = rewrite(value);
  result.condition = rewrite(condition);
  return result;
}

bool reads_memory_of(std::span<const Definition> definitions, int written, const Tensors& tensors) {
  const int owner = tensors.owner_of(written);
  if (!tensors[owner].is_result()) return false;
  bool has_old_values = tensors[written].inout;
  for (const Definition& definition : definitions) {
    for (const Expr& read : definition.reads()) {
      if (tensors.owner_of(read->id) == owner && (read->id != written || has_old_values)) return true;
    }
    // Statements around a loop replace all of an inout without a view of it.
    if (definition.tensor == written && !definition.scatter && is_true(definition.condition) &&
        points_of(definition.axes) == elements_of(tensors[written]))
      has_old_values = false;
  }
  return false;
}

bool reads_what_it_writes(const Group& group, const Tensors& tensors) {
  return std::ranges::any_of(group.stored, [&](int tensor) {
    return tensors[tensors.owner_of(tensor)].is_result() && reads_memory_of(group.definitions(), tensor, tensors);
  });
}

poly::Nest nest_of(const Definition& definition, const Tensors& tensors) {
  return {tensors[definition.tensor].name,
          joined(definition.axes, definition.reduced),
          {definition.element()},
          definition.reads()};
}

bool contains(std::span<const Expr> exprs, const Expr& expr) { return std::ranges::find(exprs, expr) != exprs.end(); }

std::vector<Expr> joined(std::vector<Expr> first, std::span<const Expr> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Group make_group(std::span<const Definition> definitions, std::set<int> stored, bool distribute) {
  Group group{shared_axes(definitions), {}, std::move(stored)};
  std::map<int, Producer> producers;
  for (const Definition& definition : definitions) {
    std::vector<Expr> free = definition.axes;
    std::erase_if(free, [&](const Expr& axis) { return contains(group.shared, axis); });
    std::size_t place = distribute ? group.stages.size() : 0;
    for (const Expr& read : definition.reads()) {
      if (!producers.contains(read->id)) continue;
      const auto& [producer, stage] = producers[read->id];
      const bool at_own_point = !definition.is_reduction() && read == producer->element();
      place = std::max(place, at_own_point ? stage : stage + 1);
    }
    while (place < group.stages.size() && !can_join(group.stages[place], definition, free)) ++place;
    if (place == group.stages.size()) group.stages.push_back({.free = free});
    Stage& stage = group.stages[place];
    if (definition.is_reduction()) {
      if (stage.reduced.empty()) stage.reduced = definition.reduced;
      Rewriter rename(pair_up(definition.reduced, stage.reduced));
      stage.reductions.push_back(definition.reduced == stage.reduced ? definition
                                                                     : definition.rewritten(std::ref(rename)));
    } else {
      stage.pointwise.push_back(definition);
    }
    producers[definition.tensor] = {&definition, place};
  }
  return group;
}

std::vector<Definition> Stage::definitions() const {
  std::vector<Definition> all = reductions;
  all.insert(all.end(), pointwise.begin(), pointwise.end());
  return all;
}

Stage Stage::rewritten(Rewriter rewrite) const {
  Stage result = *this;
  for (Definition& definition : result.reductions) definition = definition.rewritten(std::ref(rewrite));
  for (Definition& definition : result.pointwise) definition = definition.rewritten(std::ref(rewrite));
  return result;
}

bool Group::has_loops() const {
  return std::ranges::any_of(stages, [](const Stage& stage) { return !stage.loops.empty(); });
}

std::vector<Definition> Group::definitions() const {
  std::vector<Definition> all;
  for (const Stage& stage : stages) std::ranges::move(stage.definitions(), std::back_inserter(all));
  return all;
}

std::set<int> Group::passed_between_stages() const {
  std::set<int> earlier, passed;
  for (const Stage& stage : stages) {
    const std::vector<Definition> definitions = stage.definitions();
    for (const Definition& definition : definitions) {
      for (const Expr& read : definition.reads()) {
        if (earlier.contains(read->id)) passed.insert(read->id);
      }
    }
    for (const Definition& definition : definitions) earlier.insert(definition.tensor);
  }
  return passed;
}

std::string to_string(const Group& group, const Tensors& tensors) {
  const auto name_of = [&](const Expr& leaf) {
    if (leaf->op == Op::Variable) return leaf->name;
    const Tensor& tensor = tensors[leaf->id];
    return tensor.role == Role::Temporary ? fmt::format("{}.{}", tensor.name, leaf->id) : tensor.name;
  };
  std::string text = group.shared.empty() ? "  once\n" : fmt::format("  for {}\n", list_axes(group.shared));
  for (const Stage& stage : group.stages) {
    std::string loops;
    for (const Loop& loop : stage.loops)
      loops += fmt::format(" in loop {} in {}:{}", loop.index->name, to_string(loop.begin), to_string(loop.end));
    text += fmt::format("    stage{}{}{}{}{}\n", loops, stage.free.empty() ? "" : " for ", list_axes(stage.free),
                        stage.reduced.empty() ? "" : " reducing ", list_axes(stage.reduced));
    for (const Definition& definition : stage.definitions()) {
      text += fmt::format("      {} {} {}{}  # {}\n", to_string(definition.element(), name_of),
                          symbol_of(definition.reducer), to_string(definition.value, name_of),
                          is_true(definition.condition) ? "" : " where " + to_string(definition.condition, name_of),
                          definition.scatter                         ? "scattered"
                          : group.stored.contains(definition.tensor) ? "stored"
                                                                     : "not stored");
    }
  }
  return text;
}

}  // namespace tc
