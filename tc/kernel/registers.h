#pragma once

#include <algorithm>
#include <cstdint>

namespace tc::kernel {

/// Of one multiprocessor, and the most that a block can have.
constexpr int kRegisters = 65536;

/// What each thread has before `SetRegisters`: all that lets so many blocks be resident.
constexpr std::int64_t registers_at_start(std::int64_t threads, std::int64_t min_blocks = 1) {
  return std::min<std::int64_t>(kRegisters / (threads * std::max<std::int64_t>(min_blocks, 1)) / 8 * 8, 256);
}

}  // namespace tc::kernel
