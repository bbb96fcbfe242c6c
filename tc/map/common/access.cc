#include "tc/map/common/access.h"

#include <cmath>
#include <numeric>

#include "tc/group/expressions.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

bool differ_by_constants(const Expr& a, const Expr& b) {
  return a->id == b->id && a->checked == b->checked &&
         std::ranges::equal(a->operands, b->operands, [](const Expr& x, const Expr& y) {
           return x == y || Linear::of(x).terms == Linear::of(y).terms;
         });
}

Access describe(std::vector<Expr> sites, std::span<const Expr> loops, const Tensors& tensors) {
  const Expr first = at_likely_values(sites[0]);
  const Layout& layout = tensors[first->id].layout;
  const bool is_regular = sites[0]->checked == 0 && std::ranges::all_of(sites[0]->operands, is_affine);
  Access access{.sites = std::move(sites), .is_regular = is_regular, .bytes = size_of(layout.type)};
  for (int d = 0; d < layout.rank(); ++d) {
    if (layout.strides[d] == 0) continue;
    Access::Dimension& dimension = access.dimensions.emplace_back(layout.shape[d], std::abs(layout.strides[d]));
    Interval constants{Interval::kUnbounded, -Interval::kUnbounded}, reached = access.sites[0][d]->range;
    for (const Expr& site : access.sites) {
      const std::int64_t constant = std::clamp(Linear::of(site[d]).constant, -layout.shape[d], layout.shape[d]);
      constants = hull(constants, {constant, constant});
      reached = hull(reached, site[d]->range);
    }
    dimension.spread = constants.size() - 1;
    for (const Expr& loop : loops) dimension.slopes.push_back(std::abs(slope_of(first[d], loop)));
    const bool has_no_gaps = std::ranges::all_of(Linear::of(first[d]).terms,
                                                 [](const auto& term) { return std::abs(term.coefficient) == 1; });
    dimension.reach =
        has_no_gaps && Interval{0, dimension.size - 1}.contains(reached) ? reached.size() : dimension.size;
  }
  std::ranges::sort(access.dimensions, {}, &Access::Dimension::stride);

  const Expr index = flat_index(first->operands, layout.strides);
  for (const Expr& loop : loops) {
    access.uses.push_back(mentions(index, loop));
    std::int64_t& period = access.periods.emplace_back(0);
    for_each_node(index, [&](const Expr& node) {
      const bool wraps = (node->op == Op::Divide || node->op == Op::Modulo) && node[0] == loop;
      const std::int64_t divisor = wraps ? integer_value(node[1]).value_or(0) : 0;
      if (divisor > 0 && (period == 0 || divisor < period)) period = divisor;
    });
    const auto at = [&](std::int64_t iteration) {
      return Rewriter(ExprMap<Expr>{{loop, make_index(iteration)}})(index);
    };
    const auto moved = [&](std::int64_t iterations) {
      const std::optional<std::int64_t> distance = integer_value(at(iterations) - at(0));
      return distance ? static_cast<double>(*distance) : slope_of(index, loop) * static_cast<double>(iterations);
    };
    access.steps.push_back(moved(1));
    access.jumps.push_back(period == 0 ? 0 : moved(period));
  }
  access.most_lanes = kVectorBytes / access.bytes;
  const Linear sum = Linear::of(index);
  for (const auto& [atom, coefficient] : sum.terms) {
    if (contains(loops, atom)) continue;
    const bool wraps = atom->op == Op::Modulo && coefficient == 1;
    access.most_lanes = std::gcd(access.most_lanes, wraps ? integer_value(atom[1]).value_or(1) : coefficient);
  }
  access.offset = floor_mod(sum.constant + layout.misalignment / access.bytes, kVectorBytes / access.bytes);
  return access;
}

}  // namespace

std::vector<Access> describe_reads(std::span<const Definition> definitions, std::span<const Expr> loops,
                                   const Tensors& tensors) {
  std::vector<Expr> reads;
  for (const Definition& definition : definitions) reads = joined(std::move(reads), definition.reads());
  return describe_reads(reads, loops, tensors);
}

std::vector<Access> describe_reads(std::span<const Expr> exprs, std::span<const Expr> loops, const Tensors& tensors) {
  std::vector<std::vector<Expr>> classes;
  for (const Expr& read : reads_in(exprs)) {
    const auto alike =
        std::ranges::find_if(classes, [&](const auto& sites) { return differ_by_constants(sites[0], read); });
    (alike == classes.end() ? classes.emplace_back() : *alike).push_back(read);
  }
  std::vector<Access> accesses;
  for (std::vector<Expr>& sites : classes) accesses.push_back(describe(std::move(sites), loops, tensors));
  return accesses;
}

std::vector<Access> without_results(std::vector<Access> accesses, std::span<const Definition> definitions) {
  std::erase_if(accesses, [&](const Access& access) {
    return std::ranges::find(definitions, access.tensor(), &Definition::tensor) != definitions.end();
  });
  return accesses;
}

Access describe_write(const Definition& definition, std::span<const Expr> loops, const Tensors& tensors) {
  Access access = describe({definition.element()}, loops, tensors);
  access.is_write = true;
  // Only sums of floats have atomics on vectors.
  const bool has_vectors =
      definition.reducer == ReduceOp::Sum && is_floating(definition.value->type) && access.bytes <= 4;
  access.is_scalar_atomic = definition.scatter && definition.reducer != ReduceOp::None && !has_vectors;
  if (access.is_scalar_atomic) access.most_lanes = 1;
  return access;
}

double Access::offset_along(std::size_t loop, std::int64_t iterations) const {
  const std::int64_t turns = periods[loop] == 0 ? 0 : iterations / periods[loop];
  return steps[loop] * static_cast<double>(iterations - turns * periods[loop]) +
         jumps[loop] * static_cast<double>(turns);
}

double span_of(const Access::Dimension& dimension, std::span<const std::int64_t> iterations) {
  double span = 1 + static_cast<double>(dimension.spread);
  for (std::size_t loop = 0; loop < iterations.size(); ++loop) {
    span += dimension.slopes[loop] * static_cast<double>(iterations[loop] - 1);
  }
  return std::min(std::floor(span), static_cast<double>(dimension.reach));
}

Footprint footprint_of(const Access& access, std::span<const std::int64_t> iterations) {
  const auto sites = static_cast<double>(access.sites.size());
  Footprint footprint;
  bool contiguous = true;
  for (const Access::Dimension& dimension : access.dimensions) {
    double points = std::min(sites, static_cast<double>(dimension.spread + 1));
    for (std::size_t loop = 0; loop < iterations.size(); ++loop) {
      // A gather picks one element from each row that its loop goes through.
      const auto follows = [&](const Access::Dimension& other) {
        return other.slopes[loop] >= 0.5 && other.slopes[loop] < kScattered;
      };
      const bool picks = dimension.slopes[loop] >= kScattered && std::ranges::any_of(access.dimensions, follows);
      // So does a diagonal.
      const auto keeps_step = [&](const Access::Dimension& other) {
        return other.stride > dimension.stride && other.slopes[loop] == 1 && dimension.slopes[loop] == 1;
      };
      const bool is_diagonal = access.periods[loop] == 0 && std::ranges::any_of(access.dimensions, keeps_step);
      if (dimension.slopes[loop] != 0 && !picks && !is_diagonal) points *= static_cast<double>(iterations[loop]);
    }
    const double span = span_of(dimension, iterations);
    const double touched = std::min(span, points);
    footprint.elements *= touched;
    if (touched == 1) continue;
    // A stretch goes on over gaps of less than a sector.
    const double pitch = static_cast<double>(dimension.stride) * span / touched;
    contiguous = contiguous && (pitch - footprint.stretch) * access.bytes < kSectorBytes / 2.0;
    if (contiguous) {
      footprint.stretch += static_cast<double>(dimension.stride) * (span - 1);
      footprint.per_stretch *= touched;
    }
  }
  double points = sites;
  for (std::size_t loop = 0; loop < iterations.size(); ++loop) {
    if (access.uses[loop]) points *= static_cast<double>(iterations[loop]);
  }
  footprint.elements = std::min(footprint.elements, points);
  footprint.per_stretch = std::min(footprint.per_stretch, footprint.elements);
  return footprint;
}

double Footprint::sector_bytes(const Access& access) const {
  const double bytes = stretch * access.bytes;
  // A stretch that is not a whole number of sectors may start anywhere in one.
  const double covered =
      std::fmod(bytes, kSectorBytes) == 0 ? bytes : std::max<double>(kSectorBytes, bytes + kSectorBytes / 2.0);
  return elements / per_stretch * covered;
}

}  // namespace tc::map
