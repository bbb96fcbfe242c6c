#include "tc/map/product/product.h"

#include <cmath>
#include <numeric>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/map/common/access.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

constexpr std::size_t kMostOperands = 8;
constexpr std::int64_t kInterleave = 8;

std::vector<Expr> only_in(std::vector<Expr> axes, const Expr& read, const Expr& other) {
  std::erase_if(axes, [&](const Expr& axis) { return !mentions(read, axis) || mentions(other, axis); });
  return axes;
}

/// Finds the axes of M and of N. Each pair of reads suggests a choice, and the one with the most reuse wins among those
/// that no read contradicts.
std::optional<std::array<std::vector<Expr>, 2>> find_sides(const Group& group) {
  const Stage& stage = group.stages[0];
  std::vector<Expr> reads;
  for (const Definition& reduction : stage.reductions) reads = joined(std::move(reads), reduction.reads());
  std::erase_if(reads, [&](const Expr& read) { return !mentions_any(read, stage.reduced); });
  std::optional<std::array<std::vector<Expr>, 2>> best;
  double best_reuse = 0;
  for (std::size_t i = 0; i < reads.size() && reads.size() <= 4 * kMostOperands; ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      const std::array sides{only_in(group.shared, reads[i], reads[j]), only_in(group.shared, reads[j], reads[i])};
      const auto has_both = [&](const Expr& read) {
        return mentions_any(read, sides[0]) && mentions_any(read, sides[1]);
      };
      const double reuse = 1 / (1 / points_of(sides[0]) + 1 / points_of(sides[1]));
      if (sides[0].empty() || sides[1].empty() || reuse <= best_reuse || std::ranges::any_of(reads, has_both)) continue;
      std::tie(best, best_reuse) = std::tie(sides, reuse);
    }
  }
  const auto position = [&](const Expr& axis) { return std::ranges::find(group.shared, axis); };
  if (best && position((*best)[0].back()) > position((*best)[1].back())) std::swap((*best)[0], (*best)[1]);
  return best;
}

/// Finds the axes of N for a single row, which is a read that lacks them all.
std::optional<std::array<std::vector<Expr>, 2>> find_columns(const Group& group) {
  const Stage& stage = group.stages[0];
  const auto is_row = [&](const Expr& read) {
    return mentions_any(read, stage.reduced) && !mentions_any(read, group.shared);
  };
  if (group.shared.empty() || std::ranges::none_of(stage.reductions[0].reads(), is_row)) return std::nullopt;
  return std::array{std::vector<Expr>{}, group.shared};
}

/// Merges the reduced axes into the loop K. Where some reads are contiguous along one of them and some along another, K
/// interleaves the two in blocks of 8 x 8, so that a K tile has whole sectors of either.
Expr merge_k_axes(const Stage& stage, const Tensors& tensors, ExprMap<Expr>& coordinates) {
  std::vector<Expr> contiguous;
  for (const Access& access : describe_reads(stage.reductions, stage.reduced, tensors)) {
    const auto loop = std::ranges::find(access.steps, 1.0) - access.steps.begin();
    if (loop < std::ssize(stage.reduced) && !contains(contiguous, stage.reduced[loop]))
      contiguous.push_back(stage.reduced[loop]);
  }
  const auto is_blockable = [](const Expr& axis) { return extent_of(axis).divisor() % kInterleave == 0; };
  if (contiguous.size() != 2 || !std::ranges::all_of(contiguous, is_blockable))
    return merge_axes(stage.reduced, axis_ids::kProduct + 3, "k", coordinates);
  std::vector<Extent> extents;
  for (const Expr& axis : stage.reduced)
    extents.push_back(extent_of(axis) / (contains(contiguous, axis) ? kInterleave : 1));
  extents.insert(extents.end(), 2, kInterleave);
  Expr k = make_axis(axis_ids::kProduct + 3, "k",
                     std::accumulate(extents.begin(), extents.end(), Extent(1), std::multiplies()));
  const std::vector<Expr> digits = coordinates_of(k, extents);
  for (std::size_t i = 0, low = stage.reduced.size(); i < stage.reduced.size(); ++i) {
    coordinates.emplace(stage.reduced[i],
                        contains(contiguous, stage.reduced[i]) ? digits[i] * kInterleave + digits[low++] : digits[i]);
  }
  return k;
}

/// Rewrites `c ? a * b : 0` as `(c ? a : 0) * (c ? b : 0)`, if `c` makes no check and depends on neither M nor N.
Expr with_guard_in_factors(const Definition& reduction, const Product& product) {
  const Expr& term = reduction.value;
  if (reduction.reducer != ReduceOp::Sum || term->op != Op::Select || term[1]->op != Op::Multiply ||
      term[2] != identity_for(ReduceOp::Sum, term->type) || !can_mask(term[0]) ||
      mentions_any(term[0], product.sides)) {
    return term;
  }
  return select(term[0], term[1][0], term[2]) * select(term[0], term[1][1], term[2]);
}

std::array<std::pair<Expr, std::vector<Expr>>, 4> loops_of(const Product& product) {
  return {{{product.batch, product.batch_axes},
           {product.sides[0], product.side_axes[0]},
           {product.sides[1], product.side_axes[1]},
           {product.k, product.k_axes}}};
}

class OperandFinder {
 public:
  OperandFinder(Product& product, const Tensors& tensors) : product_(product), tensors_(tensors) {}

  /// Returns the term with placeholders for its operands.
  Expr core_of(const Expr& term) {
    if (!term->has_reads || !mentions(term, product_.k)) return term;
    if (const auto found = done_.find(term); found != done_.end()) return found->second;
    const bool has_n = mentions(term, product_.sides[1]);
    if (!has_n || !has_m(term)) return done_[term] = add_operand(term, has_n ? 1 : 0);
    // An operand is computed whatever the guards around it say, so they must not be what keeps it from failing.
    const bool guards = term->op == Op::Select || term->op == Op::And || term->op == Op::Or;
    if (guards) for_each_node(term, [&](const Expr& node) { safe_ = safe_ && node->checked == 0; });
    guarded_ = guarded_ || guards;
    std::vector<Expr> operands;
    for (const Expr& operand : term->operands) operands.push_back(core_of(operand));
    return done_[term] = with_operands(term, std::move(operands));
  }

  bool safe() const { return safe_; }
  bool guarded() const { return guarded_; }

 private:
  /// An M of extent 1 has no variable, and shows only in reads that lack N and are no other read's subscript.
  bool has_m(const Expr& term) const {
    if (product_.extent(0).bound() > 1) return mentions(term, product_.sides[0]);
    ExprSet with_m;
    for_each_node(term, [&](const Expr& node) {
      const auto is_known = [&](const Expr& operand) { return with_m.contains(operand); };
      if (node->op == Op::Read ? mentions(node, product_.k) && !mentions(node, product_.sides[1])
                               : std::ranges::any_of(node->operands, is_known)) {
        with_m.insert(node);
      }
    });
    return with_m.contains(term);
  }

  Expr add_operand(const Expr& value, int side) {
    const int number = kFirstPlaceholder + static_cast<int>(product_.operands.size());
    Operand operand{.side = side, .placeholder = make_read(number, value->type, {product_.sides[side]})};
    operand.set_value(value);

    const std::vector<Access> accesses =
        describe_reads({&value, 1}, std::array{product_.sides[side], product_.k}, tensors_);
    const Access& largest = std::ranges::max_element(
        accesses, {}, [&](const Access& access) { return tensors_[access.tensor()].layout.elements(); })[0];
    const auto distance = [&](int loop) { return largest.steps[loop] == 0 ? INFINITY : std::abs(largest.steps[loop]); };
    operand.k_major = distance(1) * 4 <= distance(0) || (distance(1) == 1 && distance(0) > 2);
    if (distance(0) > 2 && distance(1) > 2 && largest.offset_along(1, kInterleave) == 1) {
      operand.k_major = true;
      operand.k_pitch = kInterleave;
    }
    product_.operands.push_back(operand);
    return operand.placeholder;
  }

  Product& product_;
  const Tensors& tensors_;
  ExprMap<Expr> done_;
  bool safe_ = true, guarded_ = false;
};

}  // namespace

void Operand::set_value(Expr expr) {
  read = value = std::move(expr);
  guard = make_bool(true);
  for (; read->op == Op::Select && (!read[0]->has_reads || can_mask(read[0])) &&
         read[2] == identity_for(ReduceOp::Sum, read->type);
       read = Expr(read[1])) {
    guard = both(guard, read[0]);
  }
  // A guard that reads data for each element is rather a transform.
  const auto is_per_element = [&](const Expr& data) {
    return !read->operands.empty() && read->operands.back()->op == Op::Variable &&
           mentions(data, read->operands.back());
  };
  if (read->op != Op::Read || std::ranges::any_of(reads_in(guard), is_per_element)) read = guard = {};
}

void Product::bound_reads(const Tensors& tensors) {
  for (Operand& operand : operands) {
    if (!operand.is_plain()) continue;
    const Expr guard = all_of(std::array{operand.guard, in_bounds(operand.read->operands, tensors[operand.read->id])});
    operand.set_value(select(guard, operand.read, identity_for(ReduceOp::Sum, operand.read->type)));
  }
}

std::array<std::size_t, 2> Product::factors_of(std::size_t reduction) const {
  std::array<std::size_t, 2> factors{};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (mentions(stage.reductions[reduction].value, operands[i].placeholder)) factors[operands[i].side] = i;
  }
  return factors;
}

std::vector<Definition> Product::accumulated() const {
  std::vector<Definition> sums = stage.reductions;
  for (Definition& sum : sums) {
    if (operation != TileOperation::Registers && run == 0) sum.value = cast(atom.sum(), sum.value);
  }
  return sums;
}

ProductMask::ProductMask(const Product& product) : steps(real(extent_of(product.k).likely())) {
  const LiveLoops live(product.group, product.written, {&product.k, 1});
  if (!live.may_skip()) return;
  condition = live.mask;
  steps = real(live.likely_steps(product.k));
}

ExprMap<Expr> Product::coordinates() const {
  ExprMap<Expr> all;
  for (const auto& [loop, axes] : loops_of(*this)) all.merge(pair_up(axes, coordinates_of(loop, extents_of(axes))));
  return all;
}

ExprMap<Expr> Product::positions() const {
  ExprMap<Expr> all;
  for (const auto& [loop, axes] : loops_of(*this)) {
    Expr position = make_index(0);
    for (const Expr& axis : axes) position = position * extent_of(axis) + axis;
    all.emplace(loop, position);
  }
  return all;
}

std::optional<Product> as_product(const Group& group, const Tensors& tensors, std::span<const Expr> order,
                                  bool or_one_row) {
  if (group.stages.size() != 1 || group.stages[0].reductions.empty()) return std::nullopt;
  if (most_points_of(group.shared) > 0x1p40 || most_points_of(group.stages[0].reduced) > 0x1p40) return std::nullopt;
  auto sides = find_sides(group);
  if (!sides && or_one_row) sides = find_columns(group);
  if (!sides) return std::nullopt;
  std::vector<Expr> batch = group.shared;
  std::erase_if(batch, [&](const Expr& axis) { return contains((*sides)[0], axis) || contains((*sides)[1], axis); });

  ExprMap<Expr> coordinates;
  Product product{.batch = merge_axes(batch, axis_ids::kProduct, "batch", coordinates),
                  .k = order.empty() ? merge_k_axes(group.stages[0], tensors, coordinates)
                                     : merge_axes(order, axis_ids::kProduct + 3, "k", coordinates),
                  .sides = {merge_axes((*sides)[0], axis_ids::kProduct + 1, "m", coordinates),
                            merge_axes((*sides)[1], axis_ids::kProduct + 2, "n", coordinates)},
                  .group = group,
                  .batch_axes = batch,
                  .k_axes = {order.begin(), order.end()},
                  .side_axes = *sides};
  product.stage = product.written = group.stages[0].rewritten(Rewriter(std::move(coordinates)));
  return with_operands_found(std::move(product), tensors);
}

std::optional<Product> with_operands_found(Product product, const Tensors& tensors) {
  product.pads_with_zeros = true;
  OperandFinder finder(product, tensors);
  for (Definition& reduction : product.stage.reductions) {
    const Expr core = reduction.value = finder.core_of(with_guard_in_factors(reduction, product));
    const auto is_placeholder = [&](const Expr& factor) {
      return factor->op == Op::Read && factor->id >= kFirstPlaceholder;
    };
    product.pads_with_zeros = product.pads_with_zeros && reduction.reducer == ReduceOp::Sum &&
                              core->op == Op::Multiply && std::ranges::all_of(core->operands, is_placeholder);
  }
  if (!finder.safe() || product.operands.size() > kMostOperands) return std::nullopt;
  if (finder.guarded()) product.bound_reads(tensors);
  return product;
}

bool makes_vector(const Expr& access, const Expr& guard, const Expr& loop, std::int64_t lanes, const Tensors& tensors) {
  const Layout& layout = tensors[access->id].layout;
  const Geometry geometry = tensors[access->id].geometry();
  const Expr vector = make_axis(axis_ids::kProduct + 4, "vector", ceil_div(extent_of(loop), lanes) + 1);
  const auto at_lane = [&](std::int64_t lane) {
    Rewriter at(ExprMap<Expr>{{loop, vector * lanes + lane}});
    const std::vector<Expr> subscripts = at(access->operands);
    Expr predicate = both(at(guard), less(at(loop), extent_of(loop)));
    for (int d = 0; d < layout.rank(); ++d) predicate = both(predicate, within(subscripts[d], geometry.shape[d]));
    return std::pair(flat_index(subscripts, geometry.strides) - lane, predicate);
  };
  const auto first = at_lane(0);
  for (std::int64_t lane = 1; lane < lanes; ++lane) {
    if (at_lane(lane) != first) return false;
  }
  const Congruence alignment =
      congruence_of(Linear::of(first.first + layout.misalignment / size_of(layout.type)), lanes);
  return alignment.modulus == lanes && alignment.remainder == 0;
}

std::int64_t widest_vector(const Operand& operand, const Product& product, int least_bytes, const Tensors& tensors) {
  const int bytes = size_of(operand.value->type);
  const bool transposes = operand.k_major && product.operation == TileOperation::Registers;
  for (std::int64_t lanes = transposes ? 1 : kVectorBytes / bytes; lanes * bytes >= least_bytes; lanes /= 2) {
    if (lanes == 1 || makes_vector(operand.read, operand.guard, product.inner_loop(operand), lanes, tensors))
      return lanes;
  }
  return 0;
}

std::int64_t copy_lanes(const Operand& operand, const Product& product, const Context& context) {
  const bool is_direct =
      operand.is_plain() && context.target.copies_asynchronously() && !context.tensors[operand.read->id].by_value;
  return is_direct ? widest_vector(operand, product, 4, context.tensors) : 0;
}

bool stores_vectors(const Product& product, const Tensors& tensors) {
  return std::ranges::all_of(product.stage.definitions(), [&](const Definition& definition) {
    const std::int64_t lanes = std::min(4, kVectorBytes / size_of(definition.value->type));
    return !product.group.stored.contains(definition.tensor) ||
           makes_vector(definition.element(), make_bool(true), product.sides[1], lanes, tensors);
  });
}

}  // namespace tc::map
