#pragma once

#include "tc/map/common/replacement.h"

namespace tc::map {

/// The longest row of keys that one block is sure to sort.
std::int64_t longest_sorted_row(Type type, const Target& target);

/// Lets earlier kernels shorten the long rows of a group's selections.
/// - With few places, they find the maximum of each chunk of a row. The k largest terms lie in the k chunks with the
///   largest maxima, and only those are read again.
/// - Else they sort tiles of the row. Their lists are sorted again if that shortens the row, or else merged in pairs.
std::optional<Replacement> with_short_selections(const Group& group, Tensors& tensors, const Target& target);

}  // namespace tc::map
