#include "tc/core/rewind.h"

#include "tc/base/arithmetic.h"
#include "tc/core/overlap.h"

namespace tc {

Rewinder::Rewinder(const Executable& executable, std::span<const void* const> inputs) {
  constexpr std::int64_t kMostBytes = 1 << 16;
  constexpr std::size_t kMostRuns = 64;
  if (std::ranges::none_of(executable.list().launches, &Launch::can_fail)) return;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const BufferSlot& slot = executable.inputs()[i];
    const Interval span = byte_span(slot.layout);
    if (!slot.inout || is_floating(slot.layout.type) || span.empty() || span.size() > kMostBytes) continue;
    std::string bytes(span.size(), '\0');
    executable.device()->download(bytes.data(), static_cast<const char*>(inputs[i]) + span.low, span.size(), nullptr);
    std::vector<Run> runs;
    for (std::int64_t at = 0; at < span.size(); at += size_of(slot.layout.type)) {
      const Scalar value = load_scalar(slot.layout.type, &bytes[at]);
      if (runs.empty() || runs.back().value.integer != value.integer) runs.push_back({i, span.low + at, 0, value});
      ++runs.back().elements;
    }
    if (runs.size() <= kMostRuns) runs_.insert(runs_.end(), runs.begin(), runs.end());
  }
}

void Rewinder::rewind(const Device& device, std::span<const void* const> inputs, Stream stream) const {
  for (const Run& run : runs_)
    device.fill(static_cast<char*>(const_cast<void*>(inputs[run.input])) + run.offset, run.value, run.elements, stream);
}

}  // namespace tc
