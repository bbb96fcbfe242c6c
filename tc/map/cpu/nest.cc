#include "tc/map/cpu/nest.h"

#include "tc/base/error.h"
#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/product/product.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

constexpr std::size_t kMostOperands = 8;
constexpr double kLongestCarriedSum = 1024;

std::optional<std::int64_t> coefficient_in(const Expr& index, const Expr& variable) {
  const Linear sum = Linear::of(index);
  for (const Linear::Term& term : sum.terms) {
    if (term.atom != variable && mentions(term.atom, variable)) return std::nullopt;
  }
  return sum.coefficient_of(variable);
}

class NestBuilder {
 public:
  /// Without a list of operands it finds them.
  NestBuilder(Stage stage, std::vector<Expr> parallel, std::span<const Expr> reduced, const CpuSetting& setting,
              std::vector<Expr> operands = {})
      : setting_(setting), given_(std::move(operands)) {
    nest_.stage = std::move(stage);
    nest_.parallel = parallel.size();
    nest_.exact = setting.exact;
    nest_.axes = joined(std::move(parallel), reduced);
    if (nest_.size() > 62 || most_points_of(nest_.axes) > 0x1p62) throw Error("a statement has more than 2^62 points");
    for (const Expr& axis : nest_.axes)
      nest_.exact_extents.push_back(setting.tiles.contains(axis) ? setting.tiles.at(axis) : extent_of(axis));
    nest_.extents = likely_values_of(nest_.exact_extents);
    nest_.live = LiveLoops(setting.group, nest_.stage, reduced);
    for (const auto& [axis, live] : nest_.live.loops) {
      nest_.extents[std::ranges::find(nest_.axes, axis) - nest_.axes.begin()] = live.likely;
      if (!live.reads_data() || live.likely >= extent_of(axis).likely() / 4) continue;
      for (std::size_t loop = 0; loop < nest_.parallel; ++loop)
        nest_.with_own_ranges |= live.depends_on(nest_.axes[loop]) ? LoopSet{1} << loop : 0;
    }
  }

  CpuNest build() && {
    for (const Definition& reduction : nest_.stage.reductions) {
      add(reduction.value, true, -1);
      const bool fuses = reduction.reducer == ReduceOp::Sum && reduction.value->op == Op::Multiply;
      if (!fuses) add_work({~LoopSet{0}, true}, reduction.reducer >= ReduceOp::Min ? 3 : 1);
      seen_[0].insert(reduction.element());
    }
    nest_.divisible = ~LoopSet{0};
    for (const Definition& definition : nest_.stage.pointwise) {
      add(definition.value, false, -1);
      seen_[0].insert(definition.element());
      add(definition.condition, false, -1);
      if (definition.scatter) restrict_to_own_elements(definition);
    }
    for (const Definition& definition : nest_.stage.definitions()) {
      if (setting_.group.stored.contains(definition.tensor) || setting_.kept.contains(definition.tensor))
        add_site(definition.element(), {loops_of(definition.element())}, true);
    }
    return std::move(nest_);
  }

 private:
  void restrict_to_own_elements(const Definition& scatter) {
    nest_.divisible = 0;
    for (const Expr& subscript : scatter.subscripts) {
      if (contains(nest_.axes, subscript)) nest_.divisible |= loops_of(subscript);
      if (subscript->has_reads) add(subscript, false, -1);
    }
  }

  LoopSet loops_of(const Expr& expr) {
    if (const auto found = loops_.find(expr); found != loops_.end()) return found->second;
    const auto axis = std::ranges::find(nest_.axes, expr);
    LoopSet loops = axis == nest_.axes.end() ? 0 : LoopSet{1} << (axis - nest_.axes.begin());
    for (const Expr& operand : expr->operands) loops |= loops_of(operand);
    return loops_[expr] = loops;
  }

  bool is_operand(const Expr& expr) {
    if (!given_.empty()) return contains(given_, expr);
    const LoopSet loops = loops_of(expr), parallel = nest_.parallel_loops();
    return expr->has_reads && (loops & ~parallel) != 0 && (~loops & parallel) != 0 &&
           nest_.operands.size() < kMostOperands && !has_checks(expr);
  }

  void add(const Expr& expr, bool in_terms, int operand) {
    if ((expr->operands.empty() && expr->op != Op::Read) || !seen_[in_terms ? 1 : 0].insert(expr).second) return;
    if (in_terms && operand < 0 && is_operand(expr)) {
      operand = static_cast<int>(nest_.operands.size());
      nest_.operands.push_back({expr, loops_of(expr)});
    }
    const CpuNest::Use use{loops_of(expr), in_terms, operand};
    if (expr->op == Op::Read) {
      add_site(expr, use, false);
    } else {
      add_work(use, vector_instructions(expr, static_cast<double>(setting_.lanes)));
    }
    for (const Expr& part : expr->operands) {
      if (expr->op != Op::Read || part->has_reads) add(part, in_terms, operand);
    }
  }

  void add_work(const CpuNest::Use& use, double instructions) {
    for (CpuNest::Work& work : nest_.work) {
      if (work.loops != use.loops || work.in_terms != use.in_terms || work.operand != use.operand) continue;
      work.instructions += instructions;
      return;
    }
    nest_.work.push_back({use, instructions});
  }

  /// An address that is not linear in a merged loop may still be so within each vector.
  std::optional<std::int64_t> stride_within_vectors(const Expr& index, std::size_t loop) const {
    if (nest_.extents[loop] % setting_.lanes != 0) return std::nullopt;
    const Expr lane = make_axis(axis_ids::kCpu, "lane", setting_.lanes);
    const Expr vector = make_axis(axis_ids::kCpu + 1, "vector", nest_.extents[loop] / setting_.lanes);
    return coefficient_in(Rewriter(ExprMap<Expr>{{nest_.axes[loop], vector * setting_.lanes + lane}})(index), lane);
  }

  void add_site(const Expr& access, const CpuNest::Use& use, bool writes) {
    const auto kept = setting_.kept.find(access->id);
    const Layout& layout = kept == setting_.kept.end() ? setting_.context.tensors[access->id].layout : kept->second;
    CpuNest::Site site{use, access->id, size_of(layout.type), writes};
    const Expr index = flat_index(at_likely_values(access)->operands, layout.strides);
    for (std::size_t loop = 0; loop < nest_.size(); ++loop) {
      const auto stride = has(use.loops, loop) ? coefficient_in(index, nest_.axes[loop]) : 0;
      if (stride) site.linear |= LoopSet{1} << loop;
      if (stride.value_or(0) % setting_.lanes != 0) site.unaligned |= ~(LoopSet{1} << loop);
      site.steps.push_back(std::abs(stride ? static_cast<double>(*stride) : slope_of(index, nest_.axes[loop])));
      site.lane_strides.push_back(stride ? stride : stride_within_vectors(index, loop));
    }
    for (int d = 0; d < layout.rank(); ++d) site.dimensions.emplace_back(layout.shape[d], loops_of(access[d]));
    nest_.sites.push_back(std::move(site));
  }

  const CpuSetting& setting_;
  std::vector<Expr> given_;
  CpuNest nest_;
  ExprMap<LoopSet> loops_;
  /// The expressions that have been counted: first those after the reductions, and then those in their terms.
  std::array<ExprSet, 2> seen_;
};

/// The first of the loops before `end` from which on every access goes through memory as if they were one.
std::size_t start_of_run(const CpuNest& nest, std::size_t begin, std::size_t end, const CpuSetting& setting) {
  const auto runs_on = [&](std::size_t outer) {
    const auto is_linear = [&](const CpuNest::Site& site) {
      return has(site.linear, outer) && has(site.linear, outer + 1) &&
             site.lane_strides[outer] == site.lane_strides[outer + 1].value_or(0) * nest.extents[outer + 1];
    };
    const bool has_ranges =
        !nest.live.loops.empty() && mentions_any(nest.live.mask, std::span(nest.axes).subspan(outer, 2));
    return !setting.tiles.contains(nest.axes[outer]) && !has_ranges && std::ranges::all_of(nest.sites, is_linear);
  };
  std::size_t start = std::max(end, begin + 1) - 1;
  while (start > begin && runs_on(start - 1)) --start;
  return start;
}

}  // namespace

double CpuNest::instructions(bool in_terms) const {
  double total = 0;
  for (const Work& part : work) total += part.in_terms == in_terms ? part.instructions : 0;
  for (const Site& site : sites) total += site.in_terms == in_terms ? 1 : 0;
  return total;
}

CpuNest plain_nest(const Stage& stage, const CpuSetting& setting) {
  return NestBuilder(stage, joined(setting.group.shared, stage.free), stage.reduced, setting).build();
}

std::optional<CpuNest> flattened_nest(const CpuNest& plain, const CpuSetting& setting) {
  if (!plain.stage.pointwise.empty() && plain.stage.pointwise[0].scatter) return std::nullopt;
  ExprMap<Expr> coordinates;
  const auto merged = [&](std::size_t begin, std::size_t end, int id) {
    const std::span<const Expr> all(plain.axes);
    const std::size_t start = start_of_run(plain, begin, end, setting);
    std::vector<Expr> axes(all.begin() + begin, all.begin() + end);
    if (start + 1 >= end) return axes;
    axes.resize(start - begin);
    axes.push_back(merge_axes(all.subspan(start, end - start), id, all[end - 1]->name, coordinates));
    return axes;
  };
  std::vector<Expr> parallel = merged(0, plain.parallel, axis_ids::kCpu + 2);
  const std::vector<Expr> reduced = merged(plain.parallel, plain.size(), axis_ids::kCpu + 3);
  if (coordinates.empty()) return std::nullopt;
  CpuNest nest =
      NestBuilder(plain.stage.rewritten(Rewriter(std::move(coordinates))), std::move(parallel), reduced, setting)
          .build();
  nest.is_flattened = true;
  return nest;
}

std::optional<CpuNest> product_nest(const CpuSetting& setting) {
  const std::optional<Product> product = as_product(setting.group, setting.context.tensors);
  if (!product) return std::nullopt;
  ExprMap<Expr> values;
  std::vector<Expr> operands;
  for (const Operand& operand : product->operands)
    values.emplace(operand.placeholder, operands.emplace_back(operand.value));
  CpuNest nest = NestBuilder(product->stage.rewritten(Rewriter(std::move(values))),
                             {product->batch, product->sides[0], product->sides[1]}, {&product->k, 1}, setting,
                             std::move(operands))
                     .build();
  nest.is_product = true;
  return nest;
}

double CpuTiling::tiles(std::size_t begin, std::size_t end) const {
  double total = 1;
  for (std::size_t loop = begin; loop < end; ++loop) total *= static_cast<double>(cuts[loop].tiles());
  return total;
}

double CpuTiling::elements(LoopSet loops) const {
  double total = 1;
  for (std::size_t loop = 0; loop < cuts.size(); ++loop) {
    if (has(loops, loop)) total *= static_cast<double>(cuts[loop].per_tile * cuts[loop].span());
  }
  return total;
}

Type carried_type(const Definition& reduction, double k_tiles) {
  const Type type = reduction.value->type;
  return type == Type::Float && reduction.reducer == ReduceOp::Sum && k_tiles > kLongestCarriedSum ? Type::Double
                                                                                                   : type;
}

}  // namespace tc::map
