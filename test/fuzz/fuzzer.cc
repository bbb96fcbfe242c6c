// What libFuzzer calls. One program serves all targets, and `$TC_FUZZ_TARGET` names one.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "tc/base/error.h"
#include "test/fuzz/mutators.h"
#include "test/fuzz/targets.h"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

namespace tc::fuzz {
namespace {

enum class Format : std::uint8_t { Text, Message, Cache };

struct Target {
  std::string_view name;
  bool (*run)(std::string_view);
  Format format;
};

constexpr std::array kTargets{
    Target{"source", read_source, Format::Text},
    Target{"lowering", compile_source, Format::Text},
    Target{"options", read_options, Format::Message},
    Target{"mapping", apply_options, Format::Text},
    Target{"npy", read_npy, Format::Text},
    Target{"plan", read_plan, Format::Text},
    Target{"cache", read_cache, Format::Cache},
};

const Target& chosen_target() {
  static const char* const name = std::getenv("TC_FUZZ_TARGET");
  const auto* target = std::ranges::find(kTargets, name != nullptr ? name : "", &Target::name);
  if (target == kTargets.end()) throw Error("TC_FUZZ_TARGET names no target");
  return *target;
}

std::string changed(const std::string& input, std::size_t max_size, unsigned seed) {
  const auto change_bytes = [max_size](std::string bytes) {
    const std::size_t size = bytes.size();
    bytes.resize(std::max(size, max_size));
    bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
    return bytes;
  };
  Mutator mutator{std::mt19937(seed), change_bytes};
  if (mutator.random() % 3 == 0) return change_bytes(input);
  switch (chosen_target().format) {
    case Format::Text: return mutator.change_tokens(input);
    case Format::Message: return mutator.change_message(input);
    case Format::Cache: return mutator.change_cache(input);
  }
  internal_error("a target has no format");
}

}  // namespace
}  // namespace tc::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  tc::fuzz::chosen_target().run({data, size});
  return 0;
}

extern "C" [[gnu::visibility("default")]] std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size,
                                                                              std::size_t max_size, unsigned seed) {
  return tc::fuzz::changed({data, size}, max_size, seed).copy(data, max_size);
}
