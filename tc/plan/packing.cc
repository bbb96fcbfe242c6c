#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

/// A copy is worth its traffic once each element is used this many times.
constexpr double kLeastReuse = 768;

/// The reduced axis along which a read is contiguous; null if there is none, or if its subscripts are not just axes.
Expr contiguous_step(const Expr& read, const Definition& definition, const Tensors& tensors) {
  Expr step;
  for (std::size_t d = 0; d < read->operands.size(); ++d) {
    if (read[d]->op != Op::Constant && (read[d]->op != Op::Variable || std::ranges::count(read->operands, read[d]) > 1))
      return {};
    if (tensors[read->id].layout.strides[d] == 1 && contains(definition.reduced, read[d])) step = read[d];
  }
  return read->checked == 0 ? step : Expr();
}

/// A copy of what `read` reads, with the reduced axes outermost. Its axes are the reader's.
Definition packed(const Expr& read, const Definition& reader, Tensors& tensors) {
  std::vector<Expr> axes = joined(reader.reduced, reader.axes);
  std::erase_if(axes, [&](const Expr& axis) { return !contains(read->operands, axis); });
  const int tensor = add_temporary(tensors, tensors[read->id].name, read->type, extents_of(axes));
  return {.tensor = tensor, .axes = axes, .subscripts = axes, .value = read, .pinned = true};
}

}  // namespace

void pack_operands(Dataflow& flow) {
  std::vector<Definition> definitions;
  for (Definition& definition : flow.definitions) {
    std::vector<Expr> reads = definition.reduced.size() < 2
                                  ? std::vector<Expr>{}
                                  : reads_in(Guarded(definition.value, definition.reducer).core);
    std::erase_if(reads, [&](const Expr& read) {
      const double uses = points_of(definition.axes) * points_of(definition.reduced);
      const auto elements = elements_of(flow.tensors[read->id]);
      // A read with one reduced axis stays in the cache while another one runs.
      const auto is_in_read = [&](const Expr& axis) { return contains(read->operands, axis); };
      return !contiguous_step(read, definition, flow.tensors) || uses < kLeastReuse * elements ||
             std::ranges::count_if(definition.reduced, is_in_read) < 2;
    });
    const auto disagrees = [&](const Expr& read) {
      return contiguous_step(read, definition, flow.tensors) != contiguous_step(reads[0], definition, flow.tensors);
    };
    if (std::ranges::any_of(reads, disagrees)) {
      ExprMap<Expr> copies;
      for (const Expr& read : reads)
        copies.emplace(read, definitions.emplace_back(packed(read, definition, flow.tensors)).element());
      definition.value = Rewriter(std::move(copies))(definition.value);
    }
    definitions.push_back(std::move(definition));
  }
  flow.definitions = std::move(definitions);
}

}  // namespace tc
