#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace tc::philox {

/// The constants of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
constexpr int kRounds = 10;
constexpr std::array<std::uint32_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::uint32_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};

/// The language's `random`. The coordinates run from the last to the first.
constexpr float draw(std::uint64_t seed, std::span<const std::uint64_t, 4> coordinates) {
  const auto low = [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits); };
  std::array words{low(coordinates[0] / 4), low(coordinates[1]), low(coordinates[2]), low(coordinates[3])};
  std::array key{low(seed), low(seed >> 32)};
  for (int round = 0; round < kRounds; ++round) {
    const std::uint64_t p = std::uint64_t{kMultipliers[0]} * words[0], q = std::uint64_t{kMultipliers[1]} * words[2];
    words = {low(q >> 32) ^ words[1] ^ key[0], low(q), low(p >> 32) ^ words[3] ^ key[1], low(p)};
    key = {key[0] + kKeySteps[0], key[1] + kKeySteps[1]};
  }
  return static_cast<float>(words[coordinates[0] % 4] >> 8) * 0x1p-24F;
}

}  // namespace tc::philox
