#pragma once

#include <optional>

#include "tc/core/build.h"

namespace tc {

/// The interval by which calls share kernels, unless the user states one: 1 to 16, and then up to each power of 4.
Interval bucket_of(std::int64_t value);

/// How the intervals and likely values of a signature's parameters may be changed. A parameter comes with the call's
/// value as its likely one. It has its bucket, a stated interval, or for a scalar no bounds.
struct Latitude {
  /// Whether values that are typical of a bucket may take the place of the call's.
  bool likely_values = true;
  /// Whether a bucket may be cut into quarters, or joined with those below it.
  bool intervals = true;
};

/// Kernels with parameters.
struct Generalised {
  Signature signature;
  PrintedDef def;
};

/// The first are right for the call, and any others serve the rest of its bucket. Throws `MustBeFixed`, with positions
/// among the signature's parameters, if there are none.
std::vector<Generalised> generalise(const lang::CheckedDef& def, Signature signature, const Settings& settings,
                                    const Device& device, Latitude latitude);

}  // namespace tc
