#pragma once

#include "tc/map/sm90/pipeline.h"

namespace tc::map {

enum class Packing : std::uint8_t {
  IfNeeded,
  /// An A operand that is computed from a read with a route is not packed, but becomes that read and a transform.
  UnlessTransformed,
  /// Even operands that `cp.async` could copy are packed.
  Eagerly,
};

/// Defines a copy of `value` over `axes`. The last `inner` of them make a row, and rows are aligned.
Definition aligned_copy(const Expr& value, const std::vector<Expr>& axes, std::size_t inner, Tensors& tensors);

/// Gives a route to each of the product's operands that has none, by having an earlier kernel write it, or the tensor
/// that it reads through a window, in a layout that suits. Returns those kernels' groups, and adds their tensors; or
/// nothing if that would take too much memory.
std::optional<std::vector<Group>> pack_for_pipelines(Product& product, Tensors& tensors, Packing packing,
                                                     std::optional<int> only_side = {});

/// Returns a line for `explain` on how an operand reaches the tensor cores.
std::string describe_route(const Operand& operand, const Route& route, std::span<const Group> packing);

/// Estimates how long the packing kernels take.
double packing_microseconds(std::span<const Group> groups, const Tensors& tensors, const Target& target);

}  // namespace tc::map
