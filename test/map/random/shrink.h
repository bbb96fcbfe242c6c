#pragma once

#include <chrono>

#include "test/map/random/sketch.h"

namespace tc::test {

/// The smallest case that still `fails`, of those found by the deadline: with fewer statements, smaller terms and
/// sizes, plainer layouts and contents, and fewer options. `fails` sees only valid defs, and each that it takes is
/// smaller than the one before.
Case shrunk(Case failing, const std::function<bool(const Case&)>& fails,
            std::chrono::steady_clock::time_point deadline);

}  // namespace tc::test
