#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tc/core/build.h"
#include "test/map/trial.h"
#include "test/random.h"

namespace tc::test {

/// The example's def with random symbols as parameters, which have random intervals, divisors and likely values.
/// Nothing if all of them must be fixed.
std::optional<PrintedDef> with_random_parameters(const Example& example, std::uint64_t seed,
                                                 const std::function<PrintedDef(const Program&)>& print);

/// Runs such kernels at the example's values and at a few others that they admit. Returns how an outcome differs from
/// that of the evaluator, to which all sizes are fixed. `is_fair` tells whether another example has only one right
/// outcome.
std::string difference_with_parameters(const Example& example, std::uint64_t seed, const PrintedDef& def,
                                       const std::shared_ptr<const Device>& device,
                                       const std::function<bool(Trial&)>& is_fair,
                                       const std::function<void()>& count_run);

}  // namespace tc::test
