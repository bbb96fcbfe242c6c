#include "tc/group/reductions/across_rows.h"

#include "tc/group/expressions.h"

namespace tc {
namespace {

bool is_ordinary(const Group& group) {
  return !group.is_chain && !group.only_if && !group.has_loops() && !group.sorts() && !group.shared.empty() &&
         !reduces_across_rows(group) &&
         std::ranges::none_of(group.definitions(), [](const Definition& one) { return one.scatter || one.pinned; });
}

/// Pairs the reduced axes of `columns` with the shared axes of `rows`, by two accesses to one tensor. Returns nothing
/// unless that pairs them all, and the tensor has an element for each row and column.
ExprMap<Expr> match(const Expr& across, const Group& columns, const Expr& along, const Group& rows) {
  const auto is_seen = [&](const Expr& axis) { return mentions(across, axis); };
  if (across->id != along->id || !std::ranges::all_of(columns.shared, is_seen)) return {};
  ExprMap<Expr> names;
  ExprSet taken;
  for (std::size_t d = 0; d < across->operands.size(); ++d) {
    if (contains(columns.stages[0].reduced, across[d]) && contains(rows.shared, along[d]) &&
        extent_of(across[d]) == extent_of(along[d]) && !names.contains(across[d]) && taken.insert(along[d]).second)
      names.emplace(across[d], along[d]);
  }
  return names.size() == rows.shared.size() && names.size() == columns.stages[0].reduced.size() ? names
                                                                                                : ExprMap<Expr>{};
}

/// Whether the stage's terms read the group's tensors only in their own row, and its pointwise definitions not at all.
bool stays_in_its_row(const Stage& stage, const Group& rows) {
  for (const Definition& producer : rows.definitions()) {
    for (const Definition& reader : stage.definitions()) {
      for (const Expr& read : reader.reads()) {
        for (std::size_t d = 0; read->id == producer.tensor && d < read->operands.size(); ++d) {
          const Expr& written = producer.subscripts[d];
          if (!reader.is_reduction() || read->checked != 0 || (contains(rows.shared, written) && read[d] != written))
            return false;
        }
      }
    }
  }
  return true;
}

}  // namespace

bool reduces_across_rows(const Group& group, const Stage& stage) {
  return !group.shared.empty() && !stage.free.empty() && !group.is_chain && stage.loops.empty() &&
         &stage != group.stages.data() && std::ranges::is_permutation(stage.reduced, group.shared) &&
         !contains(stage.reductions[0].axes, group.shared[0]);
}

std::optional<Group> joined_across_rows(const Group& rows, const Group& columns) {
  if (columns.stages.size() > 1 || columns.stages[0].reductions.empty() || !columns.stages[0].free.empty() ||
      !is_ordinary(rows) || !is_ordinary(columns))
    return std::nullopt;
  std::vector<Expr> along, across;
  for (const Definition& definition : rows.definitions())
    along = joined(joined(std::move(along), definition.reads()), std::array{definition.element()});
  for (const Definition& reduction : columns.stages[0].reductions)
    across = joined(std::move(across), reduction.reads());
  for (std::size_t i = 0; i < along.size() * across.size(); ++i) {
    ExprMap<Expr> names = match(across[i / along.size()], columns, along[i % along.size()], rows);
    if (names.empty()) continue;
    Stage stage = columns.stages[0].rewritten(Rewriter(std::move(names)));
    stage.free = columns.shared;
    stage.reduced = stage.reductions[0].reduced;
    if (!stays_in_its_row(stage, rows)) continue;
    Group both = rows;
    both.stages.push_back(std::move(stage));
    both.stored.insert(columns.stored.begin(), columns.stored.end());
    return both;
  }
  return std::nullopt;
}

std::array<Group, 2> rows_and_columns(const Group& group) {
  Group rows = group;
  rows.stages.pop_back();
  const std::vector<Definition> earlier = rows.definitions(), last = group.stages.back().definitions();
  std::set<int> stored;
  for (const Definition& definition : last) {
    if (rows.stored.erase(definition.tensor) > 0) stored.insert(definition.tensor);
    for (const Expr& read : definition.reads()) {
      if (std::ranges::count(earlier, read->id, &Definition::tensor) > 0) rows.stored.insert(read->id);
    }
  }
  return {std::move(rows), make_group(last, std::move(stored))};
}

}  // namespace tc
