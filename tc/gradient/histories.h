#pragma once

#include "tc/gradient/backward.h"

namespace tc::gradient {

/// A loop's output is often the *history* of a state: its value after each iteration. Where that has all that the
/// derivatives need of the loop, they are made to read it, so that a backward def which is given it need not run the
/// loop again. Returns those outputs.
std::set<int> read_histories(const Forward& forward, Backward& backward);

}  // namespace tc::gradient
