#pragma once

#include <vector>

#include "tc/specialise/exact.h"

namespace tc::specialise {

/// Returns the bounds, with an empty range at its lower one. Throws `SourceError` if the index would be too large.
Bounds range_of_index(const Frame& frame, const lang::Name& name, const Bounds& bounds);

/// The smallest range that holds every value of an affine expression, whatever the parameters. `ranges` has those of
/// the indices. `require` may refuse what is found.
Bounds range_of_values(ExactBuilder& exact, Solver& solver, const std::vector<Bounds>& ranges, lang::NodeId id,
                       const std::function<void(Range)>& require = {});

}  // namespace tc::specialise
