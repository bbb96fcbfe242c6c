#pragma once

#include "tc/kernel/kernel.h"

namespace tc::kernel {

/// Replaces each call of `random` by its rounds of integer arithmetic. Calls whose last coordinates are known to have
/// the same quotient by 4 get the same expressions for those rounds, which are then computed once.
void write_out_random_numbers(Kernel& kernel);

}  // namespace tc::kernel
