#pragma once

#include <span>
#include <utility>
#include <vector>

#include "tc/lang/check.h"
#include "tc/runtime/formulas.h"

namespace tc {

/// An input and one of its dimensions, or -1 for the value of an integer scalar.
using Place = std::pair<int, int>;

/// For tracers: the sizes of all outputs, one after another, from the sizes and scalars of the inputs. The parameters
/// are those of the `varying` places that need not be fixed, which come first. Only the guard limits their values.
std::pair<std::vector<Place>, Formulas> output_formulas(const lang::CheckedDef& def, const Signature& signature,
                                                        std::span<const Place> varying);

}  // namespace tc
