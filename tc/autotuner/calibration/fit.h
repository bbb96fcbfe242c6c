#pragma once

#include "tc/autotuner/calibration/recording.h"

namespace tc::autotuner {

/// How well a table foretells a recording. Both are factors, in geometric mean, and 1 is perfect.
struct Accuracy {
  /// Between an estimate and its timing, whichever is larger.
  double error = 1;
  /// Between the time of the candidate with a job's best estimate and that of its fastest.
  double regret = 1;
};

Accuracy accuracy_of(const CostTable& table, const Recording& recording);

/// Returns the table that foretells the recording best. It depends on nothing else, not even on the table in use.
CostTable fit_cost_table(const Recording& recording);

}  // namespace tc::autotuner
