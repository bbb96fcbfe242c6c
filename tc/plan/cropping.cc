#include <deque>
#include <map>

#include "tc/group/expressions.h"
#include "tc/plan/passes.h"
#include "tc/plan/writes.h"

namespace tc {
namespace {

constexpr std::size_t kMostBoxes = 4;

struct Box {
  std::vector<std::int64_t> origin;
  std::vector<Extent> shape;

  bool operator==(const Box&) const = default;
};

/// Returns the box that the read takes out of its tensor, if it adds only a constant to an axis for each dimension.
std::optional<Box> box_of(const Expr& read, const Tensor& tensor) {
  Box box;
  ExprSet axes;
  for (std::size_t d = 0; d < read->operands.size(); ++d) {
    const std::int64_t start = box.origin.emplace_back(read[d]->range.low);
    if (read->checked != 0 || start < 0 || !is_affine(read[d])) return std::nullopt;
    const Expr axis = read[d] - start;
    if (axis->op != Op::Constant && (axis->op != Op::Variable || !axes.insert(axis).second)) return std::nullopt;
    if ((tensor.size(d) - box.shape.emplace_back(extent_of(axis))).least() < start) return std::nullopt;
  }
  return box;
}

/// Whether the producer reads a temporary at an axis that would be cropped. The two could then share no kernel.
bool goes_with_temporary(const Definition& producer, const Box& box, const Tensors& tensors) {
  return std::ranges::any_of(producer.reads(), [&](const Expr& operand) {
    for (std::size_t d = 0; tensors[operand->id].role != Role::Input && d < box.shape.size(); ++d) {
      const Expr& axis = producer.subscripts[d];
      if (box.shape[d] != extent_of(axis) && contains(operand->operands, axis)) return true;
    }
    return false;
  });
}

/// The reads of a tensor, each with its reader.
using Uses = std::vector<std::pair<Definition*, Expr>>;

/// Returns the boxes in which the producer is read, or none unless it is better computed box by box.
std::vector<Box> boxes_for(const Definition& producer, const Uses& uses, const Tensors& tensors, const Target& target) {
  const Tensor& tensor = tensors[producer.tensor];
  if (!producer.is_reduction() || producer.sorts() || tensor.role != Role::Temporary || has_checks(producer.value))
    return {};
  std::vector<Box> boxes;
  double elements = 0;
  for (const auto& [reader, read] : uses) {
    const std::optional<Box> box = box_of(read, tensor);
    if (!box || box->shape == tensor.geometry().shape || goes_with_temporary(producer, *box, tensors)) return {};
    if (std::ranges::count(boxes, *box) > 0) continue;
    elements += real(product_of(boxes.emplace_back(*box).shape).likely());
    if (boxes.size() > (target.is_gpu() ? kMostBoxes : 1) || elements > elements_of(tensor)) return {};
  }
  std::ranges::sort(boxes, {}, &Box::origin);
  return boxes;
}

Definition cropped(Definition producer, const Box& box, Tensors& tensors) {
  ExprMap<Expr> shifted;
  for (std::size_t d = 0; d < box.shape.size(); ++d) {
    const Expr old = producer.subscripts[d];
    if (old->op != Op::Variable) continue;
    producer.subscripts[d] = simplified(make_axis(old->id, old->name, box.shape[d]), {});
    shifted.emplace(old, producer.subscripts[d] + box.origin[d]);
  }
  producer.axes = without_units(producer.subscripts);
  producer.value = Rewriter(std::move(shifted))(producer.value);
  producer.tensor = add_temporary(tensors, tensors[producer.tensor].name, producer.value->type, box.shape);
  return producer;
}

void redirect(const Uses& uses, std::span<const Box> boxes, std::span<const Definition> parts, const Tensors& tensors) {
  ExprMap<Expr> replacements;
  for (const auto& [reader, read] : uses) {
    const auto box = std::ranges::find(boxes, box_of(read, tensors[read->id]));
    std::vector<Expr> place = read->operands;
    for (std::size_t d = 0; d < place.size(); ++d) place[d] = place[d] - box->origin[d];
    replacements.emplace(read, make_read(parts[box - boxes.begin()].tensor, read->type, std::move(place)));
  }
  Rewriter replace(std::move(replacements));
  for (const auto& [reader, read] : uses) *reader = reader->rewritten(std::ref(replace));
}

}  // namespace

void crop_reductions(Dataflow& flow, const Target& target) {
  AxisRenamer renamer(flow);
  std::map<int, Uses> uses;
  std::deque<Definition> done;
  for (auto whole = flow.definitions.rbegin(); whole != flow.definitions.rend(); ++whole) {
    const std::vector<Box> boxes = boxes_for(*whole, uses[whole->tensor], flow.tensors, target);
    std::vector<Definition> parts;
    for (const Box& box : boxes) parts.push_back(renamer.with_fresh_axes(cropped(*whole, box, flow.tensors)));
    if (!parts.empty()) redirect(uses[whole->tensor], boxes, parts, flow.tensors);
    if (parts.empty()) parts = {*whole};
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      Definition& reader = done.emplace_front(*part);
      for (const Expr& read : reader.reads()) uses[read->id].emplace_back(&reader, read);
    }
  }
  flow.definitions.assign(done.begin(), done.end());
}

}  // namespace tc
