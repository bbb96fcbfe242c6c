#pragma once

#include <vector>

#include "tc/specialise/frame.h"

namespace tc::specialise {

/// The range of each of the assignment's indices, by the rounds of `docs/language.md`. Throws `SourceError`.
std::vector<Bounds> infer_ranges(const Frame& frame, const lang::Nodes& nodes, const lang::Assignment& assignment,
                                 Solver& solver);

}  // namespace tc::specialise
