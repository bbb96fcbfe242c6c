#pragma once

#include "tc/map/common/replacement.h"

namespace tc::map {

/// Ways to keep a `float` scatter accurate if one element may get too many terms; none for any other group.
/// The first adds in a temporary of `double`. The second counts the terms beforehand, and takes the first way only if
/// it must, which is rare.
std::vector<Replacement> accurate_scatters(const Group& group, Tensors& tensors);

}  // namespace tc::map
