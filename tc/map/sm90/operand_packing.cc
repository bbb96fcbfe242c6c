#include "tc/map/sm90/operand_packing.h"

#include <fmt/core.h>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/common/cost.h"
#include "tc/map/sm90/transform.h"

namespace tc::map {
namespace {

/// An operand that is this much larger than what it reads sees the elements through windows.
constexpr double kExpansion = 1.5;
constexpr double kMostExpandedBytes = 256 << 20;

double elements_read_by(const Expr& value, const Tensors& tensors) {
  double elements = 0;
  for (const Expr& read : reads_in(value)) elements += elements_of(tensors[read->id]);
  return elements;
}

class Packer {
 public:
  Packer(Product& product, Tensors& tensors) : product_(product), tensors_(tensors) {}

  bool add(Operand& operand, Packing packing) {
    const Route route = route_of(operand, product_, tensors_);
    if (route.tma_tile) return true;
    const Expr value = Rewriter(product_.positions())(operand.value);
    std::vector<Expr> batch = product_.batch_axes;
    std::erase_if(batch, [&](const Expr& axis) { return !mentions(value, axis); });
    const double elements = points_of(batch) * points_of(std::array{product_.sides[operand.side], product_.k});
    const bool expands = elements > kExpansion * elements_read_by(value, tensors_);
    if (route.exists() && (packing != Packing::Eagerly || expands)) return true;
    if (auto raw = packing == Packing::UnlessTransformed ? as_transform(operand, product_, tensors_) : std::nullopt) {
      operand = std::move(*raw);
      return true;
    }
    if (expands && transpose(operand)) return true;
    if (expands && elements * size_of(value->type) > kMostExpandedBytes) return false;

    operand.k_major = operand.k_major || size_of(value->type) != 2 || product_.extent(operand.side) == 1;
    const std::vector<Expr>& side = product_.side_axes[operand.side];
    const std::vector<Expr>& inner = operand.k_major ? product_.k_axes : side;
    const std::vector<Expr> axes = joined(joined(batch, operand.k_major ? side : product_.k_axes), inner);
    operand.set_value(Rewriter(product_.coordinates())(keep(aligned_copy(value, axes, inner.size(), tensors_))));
    return route_of(operand, product_, tensors_).exists();
  }

  std::vector<Group> groups() && { return std::move(groups_); }

 private:
  Expr keep(const Definition& copy) {
    groups_.push_back(make_group({&copy, 1}, {copy.tensor}));
    return copy.element();
  }

  /// Copies the tensor that the operand reads, with the dimension of the innermost reduced axis last.
  bool transpose(Operand& operand) {
    if (!operand.is_plain()) return false;
    const Expr& read = operand.read;
    const Expr innermost = product_.coordinates().at(product_.k_axes.back());
    const auto last = std::ranges::find_if(
        read->operands, [&](const Expr& subscript) { return !mentions(subscript - innermost, product_.k); });
    const std::vector<Extent> shape = tensors_[read->id].geometry().shape;
    if (last == read->operands.end() || shape[last - read->operands.begin()] == 1) return false;
    std::vector<Expr> from, axes, subscripts;
    for (int d = 0; d < std::ssize(shape); ++d) {
      from.push_back(simplified(make_axis(axis_ids::kPacking + d, fmt::format("i{}", d), shape[d]), {}));
      if (shape[d] == 1) continue;
      const auto place = d > last - read->operands.begin() ? std::ssize(axes) - 1 : std::ssize(axes);
      axes.insert(axes.begin() + place, from.back());
      subscripts.insert(subscripts.begin() + place, read[d]);
    }
    Tensors extended = tensors_;
    const Definition copy = aligned_copy(make_read(read->id, read->type, from), axes, 1, extended);
    Operand changed = operand;
    changed.k_major = true;
    changed.set_value(
        select(operand.guard, make_read(copy.tensor, read->type, subscripts), identity_for(ReduceOp::Sum, read->type)));
    if (!route_of(changed, product_, extended).exists()) return false;
    tensors_ = std::move(extended);
    keep(copy);
    operand = changed;
    return true;
  }

  Product& product_;
  Tensors& tensors_;
  std::vector<Group> groups_;
};

}  // namespace

Definition aligned_copy(const Expr& value, const std::vector<Expr>& axes, std::size_t inner, Tensors& tensors) {
  const int tensor = add_temporary(tensors, tensors[reads_in(value).back()->id].name, value->type, extents_of(axes));
  Geometry geometry = tensors[tensor].geometry();
  const Extent length = product_of(extents_of(std::span(axes).last(inner)));
  Extent stride =
      round_up(length, (length.likely() >= 256 ? kernel::kSwizzleBytes : kVectorBytes) / size_of(value->type));
  for (std::size_t d = axes.size() - inner; d-- > 0; stride = stride * geometry.shape[d]) geometry.strides[d] = stride;
  tensors.set_geometry(tensor, std::move(geometry));
  return {.tensor = tensor, .axes = axes, .subscripts = axes, .value = value};
}

std::optional<std::vector<Group>> pack_for_pipelines(Product& product, Tensors& tensors, Packing packing,
                                                     std::optional<int> only_side) {
  Packer packer(product, tensors);
  for (Operand& operand : product.operands) {
    if (only_side.value_or(operand.side) == operand.side && !packer.add(operand, packing)) return std::nullopt;
  }
  return std::move(packer).groups();
}

std::string describe_route(const Operand& operand, const Route& route, std::span<const Group> packing) {
  const bool is_packed =
      std::ranges::any_of(packing, [&](const Group& group) { return group.stored.contains(operand.read->id); });
  const char* side = operand.side == 0 ? "M" : "N";
  return fmt::format("  an {} x K operand, {}contiguous along {}, comes as {}{}\n", side,
                     is_packed ? "packed to be " : "", operand.k_major ? "K" : side,
                     route.tma_tile ? "TMA tiles" : fmt::format("vectors of {}", route.lanes),
                     operand.transform ? ", and is transformed in registers" : "");
}

double packing_microseconds(std::span<const Group> groups, const Tensors& tensors, const Target& target) {
  double time = 0;
  for (const Group& group : groups) time += streaming_microseconds(2.2 * bytes_of(group.stored, tensors), target);
  return time;
}

}  // namespace tc::map
