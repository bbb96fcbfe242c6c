#include "tc/map/reduction/rows.h"

#include <cmath>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/reductions/across_rows.h"
#include "tc/map/reduction/mapper.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

constexpr int kMostRecomputedNodes = 1500;

/// Returns the group with pointwise results that have axes of their own inlined into their readers, or nothing if that
/// takes too much code.
std::optional<Group> recomputing(Group group) {
  if (reduces_across_rows(group)) group.stages.back().pointwise.clear();
  for (std::size_t s = 0; s < group.stages.size(); ++s) {
    if (group.stages[s].free.empty()) continue;
    std::vector<Definition>& producers = group.stages[s].pointwise;
    for (auto producer = producers.begin(); producer != producers.end(); ++producer) {
      std::vector<Definition*> readers;
      for (auto later = producer + 1; later != producers.end(); ++later) readers.push_back(&*later);
      for (std::size_t t = s + 1; t < group.stages.size(); ++t) {
        for (Definition& later : group.stages[t].reductions) readers.push_back(&later);
        for (Definition& later : group.stages[t].pointwise) readers.push_back(&later);
      }
      for (Definition* reader : readers) {
        reader->value = inline_reads(reader->value, *producer);
        if (nodes_in(reader->value) > kMostRecomputedNodes) return std::nullopt;
      }
    }
    std::erase_if(producers, [&](const Definition& producer) { return !group.stored.contains(producer.tensor); });
  }
  std::erase_if(group.stages, [](const Stage& stage) { return stage.reductions.empty() && stage.pointwise.empty(); });
  return group;
}

/// Returns the read of the largest tensor, or null if there is none.
Expr largest_read(std::span<const Definition> definitions, const Tensors& tensors) {
  Expr largest;
  for (const Definition& definition : definitions) {
    for (const Expr& read : definition.reads()) {
      if (!largest || bytes_of(tensors[read->id]) > bytes_of(tensors[largest->id])) largest = read;
    }
  }
  return largest;
}

/// Adds to `spread` the coordinates of `axes` as one loop, in the order in which `read` lies in memory.
Expr merge_like(std::vector<Expr> axes, int id, const char* name, const Expr& read, const Tensors& tensors,
                ExprMap<Expr>& spread) {
  if (read) {
    const Expr index = flat_index(read->operands, tensors[read->id].layout.strides);
    std::ranges::stable_sort(axes, std::greater{}, [&](const Expr& axis) {
      return mentions(index, axis) ? std::abs(slope_of(index, axis)) : INFINITY;
    });
  }
  return merge_axes(axes, id, name, spread);
}

void describe_accesses(RowStage& stage, const Rows& rows, const Tensors& tensors, ExprSet& computed) {
  const std::vector<Expr> loops{rows.row, stage.position ? stage.position : make_axis(axis_ids::kRow + 1, "", 1)};
  const bool pointwise_along = !stage.stage.free.empty() && !stage.crosses;
  const auto reads_of = [&](std::span<const Definition> definitions) {
    return without_results(describe_reads(definitions, loops, tensors), rows.group.definitions());
  };
  stage.accesses = reads_of(pointwise_along ? stage.stage.pointwise : stage.stage.reductions);
  if (!pointwise_along) stage.once = reads_of(stage.stage.pointwise);
  for (const Definition& definition : stage.stage.definitions()) {
    if (pointwise_along || definition.is_reduction()) {
      stage.work += instructions_for(definition);
      // What is the same along the row is computed once, and what an earlier stage computed may be at hand.
      for_each_node(definition.value, [&](const Expr& node) {
        if (!mentions(node, stage.position)) {
          stage.work -= instructions_of(node);
          stage.work_once += instructions_of(node);
        } else if (!computed.insert(node).second) {
          stage.repeated_work += instructions_of(node);
        }
      });
    } else {
      stage.work_once += instructions_for(definition);
    }
    if (!rows.group.stored.contains(definition.tensor) || stage.crosses) continue;
    (pointwise_along ? stage.accesses : stage.once).push_back(describe_write(definition, loops, tensors));
  }
}

Expr common_misalignment(const Rows& rows, const Tensors& tensors) {
  Expr common;
  for (const RowStage& stage : rows.stages) {
    for (const Access& access : stage.accesses) {
      if (!access.uses[1]) continue;
      const Tensor& tensor = tensors[access.tensor()];
      const Expr start = flat_index(access.sites[0]->operands, tensor.geometry().strides) - stage.position +
                         tensor.layout.misalignment / access.bytes;
      if (start->has_reads || mentions(start, stage.position) || access.bytes * rows.most_lanes != kVectorBytes)
        return {};
      const Expr own = reduce_modulo(Linear::of(start), rows.most_lanes).to_expr() % rows.most_lanes;
      if (common && common != own) return {};
      common = own;
    }
  }
  return common && integer_value(common) != 0 ? common : Expr();
}

/// Returns it to within a factor of two.
double rows_with_first_range(const LiveLoops::Loop& live, const Expr& row) {
  const auto range_of = [&](std::int64_t number) {
    return Rewriter(ExprMap<Expr>{{row, make_index(number)}})(std::array{live.ranges[0].begin, live.ranges[0].end});
  };
  // The ranges of a triangle differ, but little.
  std::int64_t count = live.reads_data() ? 1 : 1 << 20;
  while (count < extent_of(row).likely() && range_of(count) == range_of(0)) count *= 2;
  return real(count);
}

}  // namespace

std::int64_t Rows::longest() const {
  std::int64_t most = 1;
  for (const RowStage& stage : stages) most = std::max(most, stage.length().bound());
  return most;
}

std::int64_t Rows::likely_range() const {
  std::int64_t most = 0;
  for (const RowStage& stage : stages) most = std::max(most, stage.live ? stage.live->likely : 0);
  return most;
}

std::span<const Definition> Rows::crossing() const {
  return stages.back().crosses ? stages.back().stage.reductions : std::span<const Definition>();
}

int Rows::passes() const {
  return static_cast<int>(
      std::ranges::count_if(stages, [](const RowStage& stage) { return static_cast<bool>(stage.position); }));
}

std::int64_t cooperative_groups_of(const Rows& rows, const RowLayout& layout, const Target& target, int resident) {
  const std::int64_t most =
      std::max<std::int64_t>(1, std::int64_t{target.processors} * resident / layout.cooperative_blocks);
  const Extent count = rows.count();
  return count.is_fixed() ? ceil_div(count.fixed(), ceil_div(count.fixed(), most)) : std::min(count.bound(), most);
}

std::int64_t persistent_blocks_of(const Rows& rows, const RowLayout& layout, const Target& target, int resident) {
  const Extent tiles = ceil_div(rows.count(), layout.rows_per_block());
  const std::int64_t most = std::int64_t{target.processors} * resident;
  return std::max<std::int64_t>(
      2, tiles.is_fixed() ? ceil_div(tiles.fixed(), ceil_div(tiles.fixed(), most)) : std::min(tiles.bound(), most));
}

std::optional<std::string> reduction_obstacle(const Group& group) {
  bool reduces = false;
  std::map<int, Expr> once_a_row;
  std::set<int> computed;
  for (const Stage& stage : group.stages) {
    if (reduces_across_rows(group, stage)) {
      reduces = true;
      break;
    }
    if (!stage.reductions.empty() && !stage.free.empty()) return "a reduction has several results for each row";
    if (most_points_of(group.shared) >= 0x1p31 || most_points_of(stage.reduced) * most_points_of(stage.free) > 0x1p60)
      return "it has too many points";
    reduces = reduces || !stage.reductions.empty();
    for (const Definition& definition : stage.definitions()) {
      for (const Expr& read : definition.reads()) {
        const bool elsewhere = once_a_row.contains(read->id) && once_a_row[read->id] != read;
        if (elsewhere || (computed.contains(read->id) && read->checked != 0)) return "one stage gathers from another";
      }
      computed.insert(definition.tensor);
      if (stage.free.empty()) once_a_row.emplace(definition.tensor, definition.element());
    }
  }
  if (!reduces) return "the group has no reduction";
  if (!recomputing(group)) return "its stages are too costly to recompute";
  return std::nullopt;
}

Rows as_rows(const Group& group, const Tensors& tensors) {
  Rows rows{.group = group};
  const Group flat = recomputing(group).value_or(group);
  const Expr largest = largest_read(flat.definitions(), tensors);
  rows.most_lanes = kVectorBytes / (largest ? size_of(largest->type) : 4);
  ExprMap<Expr> by_row;
  ExprSet computed;
  rows.row = merge_like(flat.shared, axis_ids::kRow, "row", largest, tensors, by_row);
  for (const Stage& stage : flat.stages) {
    RowStage& next = rows.stages.emplace_back();
    next.crosses = &stage == &flat.stages.back() && reduces_across_rows(group);
    const std::vector<Expr> own = next.crosses ? stage.free : joined(stage.free, stage.reduced);
    ExprMap<Expr> along = by_row;
    if (!own.empty()) {
      const Expr read = largest_read(stage.reductions.empty() ? stage.pointwise : stage.reductions, tensors);
      next.position = merge_like(own, axis_ids::kRow + 1, "position", read, tensors, along);
    }
    next.stage = stage.rewritten(Rewriter(along));
    next.coordinates = std::move(along);
    describe_accesses(next, rows, tensors, computed);
    if (stage.reductions.empty() || !next.position || next.crosses) continue;
    const LiveLoops live(flat, next.stage, {&next.position, 1});
    // Several passes over a row that fits in registers cost less than reading it again.
    if (live.find(next.position) && (flat.stages.size() == 1 || next.length().bound() > kLongRow))
      next.live = *live.find(next.position);
    if (next.live) rows.rows_per_range = rows_with_first_range(*next.live, rows.row);
  }
  if (rows.likely_range() == 0 && rows.crossing().empty()) rows.misalignment = common_misalignment(rows, tensors);
  return rows;
}

}  // namespace tc::map
