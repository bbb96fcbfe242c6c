#include "tc/group/expressions.h"
#include "tc/group/narrow_factors.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

/// A factor that fewer results share is better corrected where it is used, than read once more.
constexpr double kLeastReuse = 64;

bool is_sum(const Definition& definition) {
  return definition.is_reduction() && definition.reducer == ReduceOp::Sum && !definition.pinned;
}

std::vector<Expr> axes_of(const Expr& value, std::vector<Expr> axes) {
  std::erase_if(axes, [&](const Expr& axis) { return !mentions(value, axis); });
  return axes;
}

double reuse_of(const Expr& factor, const Definition& sum) {
  return points_of(sum.axes) / points_of(axes_of(factor, sum.axes));
}

/// Whether an `int32` holds the sum of products of two integers.
bool fits_32_bits(const Definition& sum) {
  const Interval terms = integers_of(sum.value[0]) * integers_of(sum.value[1]);
  return terms.bounded() && real(std::max(-terms.low, terms.high)) * most_points_of(sum.reduced) < 0x1p31;
}

/// A factor as a read of 8 bits, plus what is the same for all terms. Both are `int32`.
struct Shifted {
  Expr read, shift;
};

std::optional<Shifted> as_shifted(const Expr& factor, const Definition& sum) {
  if (!integers_of(factor).bounded() && factor->type != Type::Int32) return std::nullopt;
  const auto is_byte = [](const Expr& read) {
    return without_casts(read)->op == Op::Read && is_8_bit_integer(without_casts(read)->type) &&
           read->range == without_casts(read)->range;
  };
  Expr own = factor->type == Type::Int32 && factor->op != Op::Cast ? factor : as_integer(factor);
  if (is_byte(own)) return Shifted{own, {}};
  if (own->op == Op::Cast && own->range == own[0]->range) own = Expr(own[0]);
  if ((own->op != Op::Add && own->op != Op::Subtract) || !is_byte(own[0]) || mentions_any(own[1], sum.reduced))
    return std::nullopt;
  // In another type, the sum must not wrap.
  if (own->type != Type::Int32 && own->range != own[0]->range + (own->op == Op::Add ? own[1]->range : -own[1]->range))
    return std::nullopt;
  const Expr shift = cast(Type::Int32, own[1]);
  return Shifted{as_integer(own[0]), own->op == Op::Add ? shift : simplified(Op::Negate, {shift})};
}

/// Returns the value of `outer` with that of `inner` in place of its read, if that is a factor and each of its elements
/// is read once.
Expr with_inner_terms(const Definition& outer, const Definition& inner) {
  std::vector<Expr> reads = outer.reads();
  std::erase_if(reads, [&](const Expr& read) { return read->id != inner.tensor; });
  if (reads.size() != 1 || reads[0]->checked != 0 || outer.terms() != points_of(inner.axes) ||
      extent_of(inner.reduced.back()).divisor() % kShortestRun != 0)
    return {};
  const Factors factors = factors_of(inner.value, inner.reduced);
  const bool is_exact = inner.value->type == Type::Float || (inner.value->op == Op::Multiply && fits_32_bits(inner));
  if (!factors.are_narrow() || !is_exact ||
      std::min(reuse_of(factors.varying[0], inner), reuse_of(factors.varying[1], inner)) < 2)
    return {};
  Definition terms = inner;
  terms.reduced.clear();
  const Expr value = inline_reads(outer.value, terms);
  const Factors whole = factors_of(value, inner.reduced);
  // The read has to be a factor of the term, and no part of one.
  const std::vector<Expr> own = factors_of(outer.value, reads).varying;
  const bool is_factor =
      own.size() == 1 &&
      (own[0] == reads[0] || (own[0]->op == Op::Cast && own[0][0] == reads[0] && own[0]->type == Type::Float));
  return is_factor && whole.are_narrow() ? value : Expr();
}

}  // namespace

void merge_nested_sums(Dataflow& flow) {
  std::vector<std::vector<Definition*>> readers(flow.tensors.size());
  for (Definition& definition : flow.definitions) {
    for (const Expr& read : definition.reads()) readers[read->id].push_back(&definition);
  }
  const auto changes = [&](const Expr& read) { return flow.tensors[flow.tensors.owner_of(read->id)].inout; };
  for (const Definition& inner : flow.definitions) {
    if (!is_sum(inner) || flow.tensors[inner.tensor].role != Role::Temporary || readers[inner.tensor].size() != 1 ||
        std::ranges::any_of(inner.reads(), changes))
      continue;
    Definition& outer = *readers[inner.tensor][0];
    const Expr value = is_sum(outer) ? with_inner_terms(outer, inner) : Expr();
    if (!value) continue;
    outer.value = value;
    outer.reduced = joined(outer.reduced, inner.reduced);
    outer.texts.insert(outer.texts.begin(), inner.texts.begin(), inner.texts.end());
  }
  remove_dead_definitions(flow);
}

void expand_zero_points(Dataflow& flow) {
  AxisRenamer renamer(flow);
  std::vector<Definition> definitions;
  for (Definition& definition : flow.definitions) {
    const Expr term = definition.value;
    const bool suits = is_sum(definition) && term->op == Op::Multiply &&
                       (term->type == Type::Int32 || fits_32_bits(definition)) &&
                       std::min(reuse_of(term[0], definition), reuse_of(term[1], definition)) >= kLeastReuse;
    const std::optional<Shifted> a = suits ? as_shifted(term[0], definition) : std::nullopt;
    const std::optional<Shifted> b = a ? as_shifted(term[1], definition) : std::nullopt;
    if (b && (a->shift || b->shift)) {
      const auto sum_of = [&](const Expr& value, const std::vector<Expr>& axes) {
        Definition sum = definition;
        sum.tensor = add_temporary(flow.tensors, flow.tensors[sum.tensor].name, Type::Int32, extents_of(axes));
        std::tie(sum.axes, sum.subscripts, sum.value) = std::tie(axes, axes, value);
        definitions.push_back(renamer.with_fresh_axes(sum));
        return sum.element();
      };
      const Expr count = cast(Type::Int32, product_of(extents_of(definition.reduced)).expr());
      Expr rest = a->shift && b->shift ? a->shift * b->shift * count : identity_for(ReduceOp::Sum, Type::Int32);
      for (const auto& [shift, other] : {std::pair(a->shift, b->read), std::pair(b->shift, a->read)}) {
        if (shift) rest = rest + shift * sum_of(other, axes_of(other, definition.axes));
      }
      definition.value = cast(term->type, sum_of(a->read * b->read, definition.axes) + rest);
      definition.reduced.clear();
      definition.reducer = ReduceOp::None;
    }
    definitions.push_back(std::move(definition));
  }
  flow.definitions = std::move(definitions);
}

}  // namespace tc
