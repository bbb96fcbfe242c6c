#pragma once

#include "tc/base/error.h"

namespace tc::fuzz {

/// False if `step` refuses its input, as it may.
bool accepts(const auto& step) {
  try {
    step();
    return true;
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tc::fuzz
