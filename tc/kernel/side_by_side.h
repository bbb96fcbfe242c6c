#pragma once

#include "tc/kernel/kernel.h"

namespace tc::kernel {

/// Whether a multiprocessor holds as many blocks of either, so that neither loses by sharing a launch.
bool needs_same_resources(const Kernel& first, const Kernel& second);

/// Whether two finished kernels can share a launch: neither touches what the other writes, and one size of block
/// suits both.
bool can_run_side_by_side(const Kernel& first, const Kernel& second);

/// Makes one kernel whose first blocks are `first`'s and whose other blocks are `second`'s. It has `first`'s name.
Kernel side_by_side(Kernel first, Kernel second);

}  // namespace tc::kernel
