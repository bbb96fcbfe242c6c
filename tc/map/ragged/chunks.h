#pragma once

#include "tc/map/common/replacement.h"

namespace tc::map {

/// Balances a reduction whose rows have their ranges in memory, as in `z in Start(r):Start(r + 1)`, on a GPU. Earlier
/// kernels reduce each aligned *chunk* of the axis that lies within a long row, and then each such row's chunks. A row
/// is left with its two ends. Unless the ranges are sorted and apart, all rows are reduced whole.
std::optional<Replacement> in_chunks(const Group& group, Tensors& tensors, const Target& target);

}  // namespace tc::map
