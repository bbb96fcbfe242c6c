#pragma once

#include "tc/map/common/replacement.h"

namespace tc::map {

/// Makes a grouped product a batched one. Its rows have their groups by offsets, as in `m in Start(e):Start(e + 1)`, or
/// by a subscript, as in `W(Expert(m),n,k)`, and are then sorted first. Earlier kernels cut each group's rows into
/// *pieces*, which are the batch. A fallback takes over where groups overlap, or a subscript is out of bounds.
std::optional<Replacement> in_pieces(const Group& group, Tensors& tensors, const Target& target);

}  // namespace tc::map
