#pragma once

#include "tc/map/chain/chain.h"

namespace tc::map {

/// Returns the chain with both products for tensor cores. With `in_pieces`, the computed operands may be any floats.
std::optional<Chain> for_tensor_cores(Chain chain, const Context& context, bool in_pieces,
                                      const std::function<bool(const MmaAtom&)>& usable);

}  // namespace tc::map
