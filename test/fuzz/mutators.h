#pragma once

#include <functional>
#include <random>
#include <string>

namespace tc::fuzz {

/// Changes that keep a format's framing, so that they get past its outer checks.
struct Mutator {
  std::mt19937 random;
  /// libFuzzer's own change, which knows no format.
  std::function<std::string(std::string)> change_bytes;

  /// Replaces a word or a number with another, or with a small expression around it.
  std::string change_tokens(std::string text);
  /// Changes one field of a protobuf message, at any depth.
  std::string change_message(const std::string& bytes);
  /// Changes one record of a cache file, and gives it the right checksum.
  std::string change_cache(const std::string& bytes);
};

}  // namespace tc::fuzz
