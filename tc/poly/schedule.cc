#include "tc/poly/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "tc/base/error.h"
#include "tc/poly/isl.h"
#include "tc/poly/solver.h"
#include "tc/program/extent.h"

namespace tc::poly {
namespace {

/// The scheduler's time grows steeply with the number of loops.
constexpr int kMostLoops = 8;

bool contains(std::span<const Expr> exprs, const Expr& expr) { return std::ranges::find(exprs, expr) != exprs.end(); }

bool is_empty(const Nest& nest) {
  return std::ranges::any_of(nest.axes, [](const Expr& axis) { return extent_of(axis).bound() == 0; });
}

/// { [element] -> [shared] } over the points that access the element.
isl::map shared_at_element(const Expr& access, const std::vector<Expr>& shared) {
  std::vector<Expr> affine;
  std::ranges::copy_if(access->operands, std::back_inserter(affine), poly::is_affine);
  Translator translator(variables_of(affine, shared));
  return translator.image(access->operands).reverse().apply_range(translator.image(shared));
}

bool stays_within(const Expr& write, const Expr& read, std::span<const Expr> shared, TimeBudget& budget) {
  std::vector<Expr> open;
  for (const Expr& axis : shared) {
    bool tied = extent_of(axis).bound() == 1;
    for (std::size_t d = 0; d < write->operands.size(); ++d) {
      tied = tied || (write[d] == read[d] && is_line_in(write[d], axis));
    }
    if (!tied) open.push_back(axis);
  }
  if (open.empty()) return true;
  const auto question = [&] {
    const isl::map dependences = shared_at_element(write, open).reverse().apply_range(shared_at_element(read, open));
    return dependences.is_subset(result_of(isl_map_identity, dependences.space()));
  };
  return budget.ask(question).value_or(false);
}

/// Whether two points that differ on `axis` can write one element.
bool carries_dependence(const Nest& nest, const Expr& axis, Solver& solver) {
  return std::ranges::any_of(nest.writes, [&](const Expr& write) {
    std::vector<Expr> affine;
    std::ranges::copy_if(write->operands, std::back_inserter(affine), poly::is_affine);
    if (!contains(variables_of(affine), axis)) return true;
    try {
      return !is_empty(nest) && !solver.determines(affine, {&axis, 1});
    } catch (const Undecided&) {
      return true;
    }
  });
}

/// All that the scheduler's answer depends on. Of the loops, the first `parallel` carry no dependence, and of those
/// the last `contiguous` run along the last dimension that is written.
struct Structure {
  int loops = 0;
  int parallel = 0;
  int contiguous = 0;

  auto operator<=>(const Structure&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// { [..., k, ...] -> [..., k + 1, ...] } within `box`, for each loop k from `first` to before `last`.
isl::union_map steps_along(const isl::set& box, int first, int last) {
  isl::union_map steps = isl::union_map::empty(context());
  const isl::multi_aff identity = box.space().identity_multi_aff_on_domain();
  for (int loop = first; loop < last; ++loop) {
    const isl::map step = identity.set_at(loop, identity.at(loop).add_constant(1)).as_map();
    steps = steps.unite(step.intersect_domain(box).intersect_range(box));
  }
  return steps;
}

/// The loop of each row of the schedule; empty if a row is anything but one loop.
std::vector<int> permutation_of(const isl::schedule& tree, int loops) {
  const isl::multi_aff rows = tree.map().as_map().affine_hull().as_pw_multi_aff().as_multi_aff();
  const isl::multi_aff identity = rows.space().domain().identity_multi_aff_on_domain();
  std::vector<int> order;
  for (int row = 0; row < static_cast<int>(rows.size()); ++row) {
    for (int loop = 0; loop < loops; ++loop) {
      if (isl_aff_plain_is_equal(rows.at(row).get(), identity.at(loop).get()) == isl_bool_true) order.push_back(loop);
    }
  }
  return std::ssize(order) == loops && order.size() == rows.size() ? order : std::vector<int>{};
}

std::vector<int> ask_scheduler(const Structure& structure) {
  // Any extent that is long enough to have steps gives the same order.
  constexpr std::int64_t kExtent = 8;
  std::vector<Expr> axes;
  axes.reserve(structure.loops);
  for (int loop = 0; loop < structure.loops; ++loop) axes.push_back(make_axis(loop, {}, kExtent));
  const isl::set box = Translator(axes).box();
  const isl::union_map reduction = steps_along(box, structure.parallel, structure.loops);
  const isl::union_map neighbours = steps_along(box, structure.parallel - structure.contiguous, structure.parallel);
  isl_options_set_schedule_max_coefficient(context().get(), 1);
  isl_options_set_schedule_max_constant_term(context().get(), 0);
  isl_options_set_schedule_outer_coincidence(context().get(), structure.parallel > 0 ? 1 : 0);
  isl_options_set_schedule_treat_coalescing(context().get(), 0);
  const isl::schedule tree = isl::schedule_constraints::on_domain(box)
                                 .set_validity(reduction)
                                 .set_coincidence(reduction)
                                 .set_proximity(neighbours)
                                 .compute_schedule();
  return permutation_of(tree, structure.loops);
}

/// Empty if the loops are to stay as they are.
std::vector<int> order_for(const Structure& structure) {
  if (structure.parallel < 2 || structure.loops > kMostLoops) return {};
  static std::mutex mutex;
  // Never destroyed, since other threads may compile while the process ends.
  static auto& known = *new std::map<Structure, std::vector<int>>;
  const std::lock_guard lock(mutex);
  const auto [entry, fresh] = known.try_emplace(structure);
  if (fresh) entry->second = TimeBudget().ask([&] { return ask_scheduler(structure); }).value_or(std::vector<int>{});
  return entry->second;
}

/// A nest's points under its own name, and the value of each of `loops` there.
struct NamedNest {
  isl::set points;
  std::vector<Expr> axes;

  NamedNest(const Nest& nest, std::span<const Expr> shared, const std::string& name)
      : axes(axes_of(nest.axes, {shared.begin(), shared.end()})) {
    points = result_of(isl_set_set_tuple_name, Translator(axes).box(), name.c_str());
    for (unsigned a = 0; a < axes.size(); ++a) {
      points = result_of(isl_set_set_dim_name, points, isl_dim_set, a, axes[a]->name.c_str());
    }
  }

  isl::multi_union_pw_aff values_of(std::span<const Expr> loops) const {
    const isl::multi_aff identity = points.space().identity_multi_aff_on_domain();
    isl::multi_aff rows = points.space().add_unnamed_tuple(loops.size()).zero_multi_aff();
    for (int row = 0; row < std::ssize(loops); ++row) {
      rows = rows.set_at(row, identity.at(static_cast<int>(std::ranges::find(axes, loops[row]) - axes.begin())));
    }
    return rows.to_multi_union_pw_aff();
  }
};

isl::schedule with_band(const isl::schedule& tree, const isl::multi_union_pw_aff& rows, int parallel) {
  if (rows.size() == 0) return tree;
  auto band = tree.root().child(0).insert_partial_schedule(rows).as<isl::schedule_node_band>();
  for (int row = 0; row < parallel; ++row) band = band.member_set_coincident(row, 1);
  return band.schedule();
}

}  // namespace

bool dependences_stay_within(const Nest& producer, const Nest& consumer, std::span<const Expr> shared,
                             TimeBudget& budget) {
  if (is_empty(producer) || is_empty(consumer)) return true;
  for (const Expr& write : producer.writes) {
    for (const Expr& read : consumer.reads) {
      if (write->id == read->id && !stays_within(write, read, shared, budget)) return false;
    }
  }
  return true;
}

Band schedule(const Nest& nest) {
  Solver solver;
  Band band{nest.axes};
  const auto reduced = std::ranges::stable_partition(
      band.loops, [&](const Expr& axis) { return !carries_dependence(nest, axis, solver); });
  band.parallel = static_cast<int>(reduced.begin() - band.loops.begin());

  // isl breaks ties by position, so it gets the parallel loops in the order of the dimensions that they write.
  const std::vector<Expr> subscripts = nest.writes.empty() ? std::vector<Expr>{} : nest.writes[0]->operands;
  ExprMap<std::size_t> dimensions;
  for (std::size_t d = 0; d < subscripts.size(); ++d) {
    for (const Expr& axis : variables_of({&subscripts[d], 1})) dimensions[axis] = d + 1;
  }
  const std::span parallel(band.loops.begin(), reduced.begin());
  const auto dimension_of = [&](const Expr& axis) { return dimensions[axis]; };
  std::ranges::stable_sort(parallel, {}, dimension_of);
  const auto contiguous = static_cast<int>(std::ranges::count(parallel, subscripts.size(), dimension_of));

  const std::vector<Expr> given = band.loops;
  auto loop = parallel.begin();
  for (const int position : order_for({static_cast<int>(given.size()), band.parallel, contiguous})) {
    if (position < band.parallel) *loop++ = given[position];
  }
  return band;
}

std::string describe_schedule(std::span<const Nest> nests, std::span<const Band> bands, std::span<const Expr> shared) {
  ensure(nests.size() == bands.size(), "each nest needs a band");
  if (nests.empty()) return {};
  std::optional<isl::schedule> tree;
  std::optional<isl::multi_union_pw_aff> outer;
  std::map<std::string, int> uses;
  for (std::size_t n = 0; n < nests.size(); ++n) {
    const int use = ++uses[nests[n].name];
    const NamedNest nest(nests[n], shared, use == 1 ? nests[n].name : fmt::format("{}.{}", nests[n].name, use));
    std::vector<Expr> loops;
    int parallel = 0;
    for (int i = 0; i < std::ssize(bands[n].loops); ++i) {
      if (contains(shared, bands[n].loops[i])) continue;
      loops.push_back(bands[n].loops[i]);
      if (i < bands[n].parallel) ++parallel;
    }
    const isl::schedule own = with_band(isl::schedule::from_domain(nest.points), nest.values_of(loops), parallel);
    tree = tree ? result_of(isl_schedule_sequence, *tree, own) : own;
    outer = outer ? outer->union_add(nest.values_of(shared)) : nest.values_of(shared);
  }
  const isl::schedule whole = with_band(*tree, *outer, static_cast<int>(shared.size()));
  isl_printer* printer = isl_printer_set_yaml_style(isl_printer_to_str(context().get()), ISL_YAML_STYLE_BLOCK);
  printer = isl_printer_print_schedule(printer, whole.get());
  const std::unique_ptr<char, decltype(&std::free)> text(isl_printer_get_str(printer), std::free);
  isl_printer_free(printer);
  ensure(text != nullptr, "isl cannot print a schedule");
  return text.get();
}

}  // namespace tc::poly
