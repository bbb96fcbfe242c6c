#include "tc/api/recompilation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "tc/base/hash.h"

namespace tc::api {
namespace {

/// A process with more defs than this makes them up as it goes, and counting starts afresh.
constexpr std::size_t kMostDefs = 4096;

struct History {
  std::vector<Argument> last;
  int changes = 0;
};

struct Histories {
  std::mutex mutex;
  std::map<Digest, History> of_def;
};

}  // namespace

std::optional<std::string> note_compilation(const lang::CheckedDef& def, const Binding& binding) {
  // Never destroyed, since other threads may compile while the process ends.
  static auto& histories = *new Histories;
  const std::lock_guard lock(histories.mutex);
  if (histories.of_def.size() >= kMostDefs) histories.of_def.clear();
  const std::vector<Argument>& inputs = binding.signature.inputs;
  History& history = histories.of_def[digest_of(def.name + '\n' + def.canonical_text)];
  if (history.changes == kManyCompilations || std::ranges::equal(history.last, inputs, same)) return std::nullopt;
  const std::vector<Argument> last = std::exchange(history.last, inputs);
  if (++history.changes < kManyCompilations) return std::nullopt;

  const auto [before, now] = std::ranges::mismatch(last, inputs, same);
  return fmt::format(
      "'{}' has been compiled {} times, since its arguments keep changing: '{}' was {}, and now is {}; {}", def.name,
      kManyCompilations, def.inputs[now - inputs.begin()].name, describe(*before), describe(*now),
      now->constant
          ? "a value that is dynamic, floating, or in a tensor of one element, is not compiled in"
          : "dynamic sizes, or padding tensors to a few sizes and making them contiguous, would save that time");
}

}  // namespace tc::api
