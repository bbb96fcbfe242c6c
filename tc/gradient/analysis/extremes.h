#pragma once

#include "tc/gradient/forward/forward.h"

namespace tc::gradient {

/// The tensors that come from a maximum, a minimum or a gather with no sum in between, and that lead to a comparison in
/// the same way, through calls too. Such a value may be meant to equal one of those from which it was chosen, so both
/// must be computed by the same def.
std::set<int> compared_extremes(const Forward& forward);

}  // namespace tc::gradient
