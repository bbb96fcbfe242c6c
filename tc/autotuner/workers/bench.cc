#include "tc/autotuner/workers/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "tc/autotuner/workers/shared_inputs.h"
#include "tc/core/overlap.h"

namespace tc::autotuner {
namespace {

constexpr int kMaxCopies = 32;
/// The copies together are this many times the last-level cache.
constexpr int kCacheMultiple = 8;
/// All bits set are a NaN in every floating type.
constexpr Scalar kPoison{Type::UInt8, 0xff};
constexpr std::int64_t kComparedPieceBytes = 256 << 10;

/// Larger inouts are given their first values before a check, but not before a timing.
constexpr std::int64_t kMostRestoredBytes = 16 << 20;

constexpr int kNudgedRuns = 6;

/// A sample has a call for each copy, unless that takes more microseconds than this.
constexpr double kLongestSample = 4000;
constexpr int kMoreSamples = 3;
/// What cold code and a busy host may add to one call, in microseconds.
constexpr double kFirstCallMargin = 5000;
/// A GPU that never rests reaches its power limit, slows down, and then ranks kernels by their energy.
constexpr double kRestPerWork = 3, kLongestRest = 50'000;

using Microseconds = std::chrono::duration<double, std::micro>;

int copies_for(const Executable& def) {
  if (def.device()->on_host()) return 1;
  std::int64_t bytes = 1;
  for (const std::span<const BufferSlot> slots : {def.inputs(), def.outputs()}) {
    for (const BufferSlot& slot : slots) bytes += byte_span(slot.layout).size();
  }
  const std::int64_t wanted = ceil_div(kCacheMultiple * def.device()->target().last_level_cache, bytes);
  return static_cast<int>(std::clamp<std::int64_t>(wanted, 2, kMaxCopies));
}

char* first_byte(void* output, const BufferSlot& slot) {
  return static_cast<char*>(output) + byte_span(slot.layout).low;
}

}  // namespace

Bench::Bench(const Executable& trusted, const std::vector<Memory>& inputs, double tolerance, bool nudge)
    : device_(trusted.device()),
      memory_(inputs),
      workspace_(trusted.allocate_workspace()),
      workspace_bytes_(trusted.list().workspace_bytes) {
  add_tensors(trusted, inputs);
  rewinder_ = Rewinder(trusted, tensors_[0].inputs);
  run_from_poison(trusted, tensors_[0].inputs);
  for (std::size_t row = 0; const BufferSlot& slot : trusted.list().buffers) {
    if (slot.is_result()) references_.try_emplace(row, slot.layout.type, download_result(trusted, row), tolerance);
    ++row;
  }
  for (int round = 0; nudge && round < kNudgedRuns; ++round) admit_nudged(trusted, inputs, round);
  try {
    while (std::ssize(tensors_) < copies_for(trusted)) add_tensors(trusted, inputs);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): on a crowded device, fewer copies will do
  }
  if (tensors_.size() == 1) return;
  const double fitting = kLongestSample / std::max(burst(trusted, 1)[0], 1e-3);
  calls_ = static_cast<int>(std::clamp(fitting, 2.0, static_cast<double>(tensors_.size())));
}

void Bench::add_tensors(const Executable& def, const std::vector<Memory>& inputs) {
  Tensors tensors;
  const auto keep = [&](Memory memory) { return memory_.emplace_back(std::move(memory)).get(); };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const BufferSlot& slot = def.inputs()[i];
    const bool as_it_is = !inputs[i] || slot.by_value || (device_->on_host() && !slot.inout);
    tensors.inputs.push_back(as_it_is ? inputs[i].get() : keep(upload_input(*device_, slot, inputs[i].get())));
  }
  for (int i = 0; i < std::ssize(def.outputs()); ++i) {
    tensors.outputs.push_back(keep(def.allocate_output(i)));
    def.reset_accumulator(i, tensors.outputs.back(), nullptr);
  }
  tensors_.push_back(std::move(tensors));
}

bool Bench::make_room_for(const Executable& candidate) {
  if (candidate.list().workspace_bytes <= workspace_bytes_) return true;
  workspace_.reset();
  workspace_ = device_->allocate(candidate.list().workspace_bytes);
  workspace_bytes_ = workspace_ ? candidate.list().workspace_bytes : 0;
  return workspace_ != nullptr;
}

void Bench::run_from_poison(const Executable& def, const std::vector<const void*>& inputs) {
  const Tensors& tensors = tensors_[0];
  restore_inouts(def, Interval::kUnbounded);
  if (def.list().workspace_bytes > 0) device_->fill(workspace_.get(), kPoison, def.list().workspace_bytes, nullptr);
  for (int i = 0; i < std::ssize(tensors.outputs); ++i) {
    const BufferSlot& slot = def.outputs()[i];
    if (slot.layout.elements() == 0) continue;
    device_->fill(first_byte(tensors.outputs[i], slot), kPoison, byte_span(slot.layout).size(), nullptr);
    def.reset_accumulator(i, tensors.outputs[i], nullptr);
  }
  def.run(inputs, tensors.outputs, workspace_.get(), nullptr);
  device_->synchronize(nullptr);
  def.check();
}

void Bench::restore_inouts(const Executable& def, std::int64_t max_bytes) const {
  for (std::size_t i = 0; i < def.inputs().size(); ++i) {
    const BufferSlot& slot = def.inputs()[i];
    const std::int64_t bytes = byte_span(slot.layout).size();
    if (slot.inout && bytes > 0 && bytes <= max_bytes)
      device_->upload(first_byte_of(def, i), first_byte(memory_[i].get(), slot), bytes, nullptr);
  }
}

char* Bench::first_byte_of(const Executable& def, std::size_t row) const {
  const auto& [inputs, outputs] = tensors_[0];
  void* const start = row < inputs.size() ? const_cast<void*>(inputs[row]) : outputs[row - inputs.size()];
  return first_byte(start, def.list().buffers[row]);
}

std::string Bench::download_result(const Executable& def, std::size_t row) const {
  std::string bytes(byte_span(def.list().buffers[row].layout).size(), '\0');
  if (!bytes.empty()) device_->download(bytes.data(), first_byte_of(def, row), std::ssize(bytes), nullptr);
  return bytes;
}

/// Two rounds in a row go in opposite directions, so a tie falls each way once.
void Bench::admit_nudged(const Executable& trusted, const std::vector<Memory>& inputs, int round) {
  std::vector<const void*> addresses = tensors_[0].inputs;
  std::vector<Memory> copies;
  try {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const BufferSlot& slot = trusted.inputs()[i];
      if (!is_floating(slot.layout.type) || slot.inout || slot.by_value || slot.layout.elements() == 0) continue;
      const Interval span = byte_span(slot.layout);
      std::string bytes(first_byte(inputs[i].get(), slot), span.size());
      nudge(slot.layout.type, bytes, round / 2 * inputs.size() + i, round % 2 == 1);
      addresses[i] = copies.emplace_back(upload_input(*device_, slot, bytes.data() - span.low)).get();
    }
    run_from_poison(trusted, addresses);
  } catch (const Error&) {
    return;  // memory is short, or a value that serves as a subscript has left its bounds
  }
  for (auto& [row, reference] : references_) reference.admit(download_result(trusted, row));
}

std::optional<std::string> Bench::check(const Executable& candidate, std::int64_t max_bytes) {
  run_from_poison(candidate, tensors_[0].inputs);
  std::string piece;
  for (const auto& [row, reference] : references_) {
    const BufferSlot& slot = candidate.list().buffers[row];
    const std::int64_t bytes = reference.bytes(), pieces = ceil_div(bytes, kComparedPieceBytes);
    const std::int64_t compared = std::min(pieces, std::max<std::int64_t>(2, max_bytes / kComparedPieceBytes));
    for (std::int64_t p = 0; p < compared; ++p) {
      // The first and the last piece are always among them: edges are where mappings go wrong.
      const std::int64_t at = p * (pieces - 1) / std::max<std::int64_t>(compared - 1, 1) * kComparedPieceBytes;
      piece.resize(std::min(kComparedPieceBytes, bytes - at));
      device_->download(piece.data(), first_byte_of(candidate, row) + at, std::ssize(piece), nullptr);
      if (const std::optional<std::string> mismatch = reference.find_mismatch(at, piece))
        return fmt::format("in '{}', {}", slot.name, *mismatch);
    }
  }
  return {};
}

std::vector<double> Bench::burst(const Executable& def, int samples) {
  std::this_thread::sleep_until(rested_by_);
  std::vector<double> times = device_->time(
      [&](Stream stream) {
        for (int call = 0; call < calls_; ++call) {
          rewinder_.rewind(*device_, tensors_[call].inputs, stream);
          def.run_unchecked(tensors_[call].inputs, tensors_[call].outputs, workspace_.get(), stream);
        }
      },
      samples);
  def.check();
  // One more sample than was asked for warms the device up.
  const Microseconds rest(device_->on_host() ? 0 : std::min(kLongestRest, kRestPerWork * (samples + 1) * times[0]));
  rested_by_ = std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(rest);
  for (double& time : times) time /= calls_;
  return times;
}

double Bench::time(const Executable& candidate, double hopeless_above, bool once) {
  restore_inouts(candidate, kMostRestoredBytes);
  // One plain call tells a very slow candidate.
  const auto began = std::chrono::steady_clock::now();
  candidate.run_unchecked(tensors_[0].inputs, tensors_[0].outputs, workspace_.get(), nullptr);
  device_->synchronize(nullptr);
  candidate.check();
  const double first = Microseconds(std::chrono::steady_clock::now() - began).count();
  if (first > 2 * hopeless_above + kFirstCallMargin) return first;

  const double rough = burst(candidate, 1)[0];
  if (once || rough > hopeless_above) return rough;
  std::vector<double> times = burst(candidate, rough * calls_ > kLongestSample ? 1 : kMoreSamples);
  times.push_back(rough);
  std::ranges::sort(times);
  // Disturbances only ever add.
  return times[(times.size() - 1) / 2];
}

}  // namespace tc::autotuner
