#include <fmt/core.h>

#include <cmath>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/map/product/implicit_gemm_passes.h"
#include "tc/program/parameters.h"

namespace tc::map {
namespace {

/// Returns the term with its guards moved into its two factors, or null if it has another form. The floating reads that
/// are then multiplied by the padding are added to `suspects`.
Expr padded_term(const Guarded& guarded, const Product& product, const Tensors& tensors, std::vector<Expr>& suspects) {
  const auto& [term, zero, conditions] = guarded;
  const auto is_mask = [](const Expr& condition) { return is_affine(condition) || can_mask(condition); };
  if (term->type == Type::Bool || term->op != Op::Multiply || !std::ranges::all_of(conditions, is_mask)) return {};
  std::vector<Expr> factors = term->operands;
  if (mentions_any(factors[0], product.side_axes[1])) std::swap(factors[0], factors[1]);
  if (mentions_any(factors[0], product.side_axes[1]) || mentions_any(factors[1], product.side_axes[0])) return {};

  std::array<std::vector<Expr>, 2> guards;
  for (const Expr& condition : conditions) {
    const std::array has{mentions_any(condition, product.side_axes[0]), mentions_any(condition, product.side_axes[1])};
    if (has[0] && has[1]) return {};
    for (const int side : {0, 1}) {
      if (!has[1 - side]) guards[side].push_back(condition);
    }
  }
  for (const int side : {0, 1}) {
    if (guards[side].size() < conditions.size()) {
      const Expr read = factors[side]->op == Op::Cast ? factors[side][0] : factors[side];
      if (read->op != Op::Read || size_of(read->type) > size_of(term->type)) return {};
      if (!std::ranges::all_of(read->operands, is_affine)) return {};
      // It may have been in bounds only under the conditions that it no longer has.
      for (std::size_t d = 0; d < read->operands.size(); ++d)
        guards[side].push_back(within(read[d], tensors[read->id].size(d)));
      if (is_floating(read->type) && !contains(suspects, read)) suspects.push_back(read);
    }
    factors[side] = select(all_of(guards[side]), factors[side], zero);
  }
  return factors[0] * factors[1];
}

/// Defines a flag that says whether the bounding box of `read` holds an infinity or a NaN. Returns nothing if the box
/// is empty.
std::optional<Definition> search_of(const Expr& read, Tensors& tensors) {
  const int tensor = read->id;
  const Layout layout = tensors[tensor].layout;
  Definition search{.tensor = add_temporary(tensors, tensors[tensor].name + "_special", Type::Bool, {})};
  std::vector<Expr> subscripts;
  for (int d = 0; d < layout.rank(); ++d) {
    const std::int64_t low = std::max<std::int64_t>(0, read[d]->range.low);
    const Extent length = min(tensors[tensor].size(d) - 1, Extent(highest(read[d]))) - low + 1;
    if (length.bound() <= 0) return std::nullopt;
    const Extent extent = max(length, 1);
    const Expr axis = simplified(make_axis(axis_ids::kPacking + d, fmt::format("i{}", d), extent), {});
    subscripts.push_back(axis + low);
    if (extent != 1) search.reduced.push_back(axis);
  }
  const Expr value = cast(arithmetic_type(layout.type), make_read(tensor, layout.type, std::move(subscripts)));
  search.value = negation(less(make_call(Builtin::Fabs, {value}), floating(value->type, INFINITY)));
  search.reducer = search.is_reduction() ? ReduceOp::Max : ReduceOp::None;
  return search;
}

}  // namespace

bool pad_with_zeros(ImplicitGemm& gemm, Tensors& tensors) {
  const std::optional<Product> product = as_product(gemm.product, tensors);
  if (!product) return false;
  Group padded = gemm.product;
  std::vector<Expr> suspects;
  const std::vector<Expr> sides = joined(product->side_axes[0], product->side_axes[1]);
  bool has_changed = false;
  for (Definition& sum : padded.stages[0].reductions) {
    const Guarded guarded(sum.value, ReduceOp::Sum);
    if (sum.reducer != ReduceOp::Sum || !mentions_any(all_of(guarded.conditions), sides)) continue;
    sum.value = padded_term(guarded, *product, tensors, suspects);
    if (!sum.value) return false;
    has_changed = true;
  }
  if (!has_changed) return false;

  for (const Expr& read : suspects) {
    const std::optional<Definition> search = search_of(read, tensors);
    if (!search) continue;
    gemm.before.insert(gemm.before.begin(), make_group({&*search, 1}, {search->tensor}));
    gemm.fallback_if = gemm.fallback_if ? either(gemm.fallback_if, search->element()) : search->element();
  }

  gemm.product = std::move(padded);
  return true;
}

}  // namespace tc::map
