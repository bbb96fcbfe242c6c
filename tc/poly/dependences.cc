#include "tc/poly/dependences.h"

#include <fmt/core.h>

#include <map>
#include <sstream>

#include "tc/poly/isl.h"
#include "tc/poly/solver.h"

namespace tc::poly {
namespace {

using Accesses = std::vector<const Access*>;

/// Only tensors that are written.
std::map<int, Accesses> by_tensor(std::span<const Access> accesses) {
  std::map<int, Accesses> tensors;
  for (const Access& access : accesses) tensors[access.tensor].push_back(&access);
  std::erase_if(tensors, [](const auto& entry) { return std::ranges::none_of(entry.second, &Access::writes); });
  return tensors;
}

std::vector<Expr> affine_parts(const Access& access) {
  std::vector<Expr> parts{access.condition};
  std::ranges::copy_if(access.subscripts, std::back_inserter(parts), poly::is_affine);
  return parts;
}

/// { [indices] -> [later indices] } for the pairs that meet in an element, with the same `fixed` values and parameters.
isl::map conflicts(const Accesses& accesses, std::span<const Expr> indices, std::vector<Expr> fixed) {
  std::vector<Expr> all(indices.begin(), indices.end());
  all.insert(all.end(), fixed.begin(), fixed.end());
  for (const Access* access : accesses) std::ranges::move(affine_parts(*access), std::back_inserter(all));
  std::ranges::move(parameters_of(all), std::back_inserter(fixed));
  std::vector<Expr> first(indices.begin(), indices.end());
  first.insert(first.end(), fixed.begin(), fixed.end());
  std::optional<isl::map> writes, everywhere_written, any;
  const auto add = [](std::optional<isl::map>& total, const isl::map& part) {
    total = total ? total->unite(part).coalesce() : part;
  };
  for (const Access* access : accesses) {
    Translator translator(variables_of(affine_parts(*access), first));
    std::vector<Expr> element = access->subscripts;
    element.insert(element.end(), fixed.begin(), fixed.end());
    const isl::map iteration = translator.image(indices), touched = translator.image(element);
    const isl::map where =
        iteration.intersect_domain(translator.points_where(access->condition)).reverse().apply_range(touched);
    add(any, where);
    if (!access->writes) continue;
    add(writes, where);
    // Mappers take a write to be one-to-one whatever its condition.
    add(everywhere_written, iteration.reverse().apply_range(touched));
  }
  const isl::map pairs =
      writes->apply_range(any->reverse()).unite(everywhere_written->apply_range(everywhere_written->reverse()));
  return pairs.unite(pairs.reverse()).intersect(result_of(isl_map_lex_lt, pairs.space().domain())).coalesce();
}

bool stays_in_its_iteration(const Accesses& accesses, const Expr& index) {
  for (std::size_t d = 0; d < accesses[0]->subscripts.size(); ++d) {
    const Expr& first = accesses[0]->subscripts[d];
    if (is_line_in(first, index) &&
        std::ranges::all_of(accesses, [&](const Access* access) { return access->subscripts[d] == first; }))
      return true;
  }
  return false;
}

std::string text_of(isl::map map, std::span<const Expr> indices) {
  constexpr std::size_t kLongest = 300;
  for (unsigned d = 0; d < indices.size(); ++d)
    map = result_of(isl_map_set_dim_name, map, isl_dim_in, d, indices[d]->name.c_str());
  std::ostringstream text;
  text << map;
  return text.str().size() > kLongest ? text.str().substr(0, kLongest) + " ..." : text.str();
}

std::optional<Wavefront> skewed(const isl::map& dependences, std::span<const Expr> indices) {
  const isl::set box = Translator({indices.begin(), indices.end()}).box();
  isl_options_set_schedule_max_coefficient(context().get(), 2);
  isl_options_set_schedule_max_constant_term(context().get(), 0);
  isl_options_set_schedule_outer_coincidence(context().get(), 0);
  isl_options_set_schedule_treat_coalescing(context().get(), 0);
  isl::schedule tree;
  try {
    tree = isl::schedule_constraints::on_domain(box)
               .set_validity(dependences)
               .set_proximity(dependences)
               .compute_schedule();
  } catch (const isl::exception_unknown&) {
    return std::nullopt;  // no schedule has such small coefficients
  }
  const isl::multi_aff rows = tree.map().as_map().affine_hull().as_pw_multi_aff().as_multi_aff();
  isl::aff front = rows.at(0);
  for (int row = 1; row < static_cast<int>(rows.size()); ++row) front = front.add(rows.at(row));
  const isl::map of_point = front.as_map();
  if (!dependences.is_subset(result_of(isl_map_lex_lt_map, of_point, of_point))) return std::nullopt;
  Wavefront wavefront{.description =
                          fmt::format("the dependences {} allow the permutable band {}",
                                      text_of(dependences.gist_domain(box), indices), text_of(rows.as_map(), indices))};
  for (int d = 0; d < std::ssize(indices); ++d)
    wavefront.coefficients.push_back(to_integer(owned(isl_aff_get_coefficient_val(front.get(), isl_dim_in, d))));
  return wavefront;
}

}  // namespace

std::optional<Dependence> carried_dependence(std::span<const Access> accesses, const Expr& index,
                                             std::span<const Expr> outer, TimeBudget& budget) {
  for (const auto& [tensor, own] : by_tensor(accesses)) {
    if (stays_in_its_iteration(own, index)) continue;
    const auto question = [&, &own = own]() -> std::optional<std::string> {
      const isl::map pairs = conflicts(own, {&index, 1}, {outer.begin(), outer.end()});
      return pairs.is_empty() ? std::nullopt : std::optional(text_of(pairs.lexmin(), {&index, 1}));
    };
    if (const std::optional<std::string> relation = budget.ask(question).value_or(std::string()))
      return Dependence{tensor, *relation};
  }
  return std::nullopt;
}

std::optional<Wavefront> find_wavefront(std::span<const Access> accesses, std::span<const Expr> indices,
                                        TimeBudget& budget) {
  const auto question = [&]() -> std::optional<Wavefront> {
    std::optional<isl::map> all;
    for (const auto& [tensor, own] : by_tensor(accesses)) {
      const isl::map pairs = conflicts(own, indices, {});
      all = all ? all->unite(pairs).coalesce() : pairs;
    }
    return all ? skewed(*all, indices) : std::nullopt;
  };
  return budget.ask(question).value_or(std::nullopt);
}

}  // namespace tc::poly
