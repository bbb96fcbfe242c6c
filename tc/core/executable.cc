#include "tc/core/executable.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "tc/base/arithmetic.h"
#include "tc/base/error.h"
#include "tc/core/overlap.h"
#include "tc/core/status_word.h"
#include "tc/runtime/launch_loops.h"

namespace tc {
namespace {

/// Kernels with more parameters than this cost a call one allocation on the host.
constexpr std::size_t kUsualParameters = 256;

std::int64_t address_of(const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); }

void check_address(const BufferSlot& slot, const void* pointer) {
  if (pointer == nullptr) throw Error(fmt::format("the address of '{}' is null", slot.name));
  const std::int64_t misalignment = address_of(pointer) & (kVectorBytes - 1);
  // What is compiled for a single element serves any, since it is never accessed as part of a vector.
  const bool fits = slot.by_value || misalignment == slot.layout.misalignment ||
                    (slot.layout.elements() == 1 && misalignment % size_of(slot.layout.type) == 0);
  if (!fits) {
    throw Error(fmt::format("'{}' starts {} bytes past a multiple of 16, but was compiled for {}", slot.name,
                            misalignment, slot.layout.misalignment));
  }
}

/// Fills run by run, from the dimension `first` on. Dimensions are in order of falling, positive stride.
void fill_runs(const Device& device, char* to, const Layout& layout, int first, const Scalar& value, Stream stream) {
  std::int64_t run = 1;
  int d = layout.rank();
  while (d > first && layout.strides[d - 1] == run) run *= layout.shape[--d];
  if (d == first) return device.fill(to, value, run, stream);
  for (std::int64_t i = 0; i < layout.shape[first]; ++i) {
    fill_runs(device, to + i * layout.strides[first] * size_of(layout.type), layout, first + 1, value, stream);
  }
}

/// The same elements, in the order of their addresses.
Layout in_memory_order(const Layout& layout) {
  std::vector<std::pair<std::int64_t, std::int64_t>> dimensions;
  for (int d = 0; d < layout.rank(); ++d) {
    if (layout.shape[d] != 1) dimensions.emplace_back(std::abs(layout.strides[d]), layout.shape[d]);
  }
  std::ranges::sort(dimensions, std::greater{});
  Layout sorted{layout.type};
  for (const auto& [stride, size] : dimensions) {
    sorted.strides.push_back(stride);
    sorted.shape.push_back(size);
  }
  return sorted;
}

/// Notes a call's launches when it ends, even if only some of them were made.
class NoteOfWork {
 public:
  NoteOfWork(QueuedWork* work, Stream stream) : work_(work), stream_(stream) {}
  NoteOfWork(const NoteOfWork&) = delete;
  NoteOfWork& operator=(const NoteOfWork&) = delete;
  ~NoteOfWork() {
    if (work_ != nullptr) work_->note(stream_);
  }

 private:
  QueuedWork* work_;
  Stream stream_;
};

}  // namespace

Executable::Executable(std::shared_ptr<const Device> device, LaunchList list, std::vector<KernelCode> code,
                       Provenance provenance)
    : device_(std::move(device)), list_(std::move(list)), provenance_(std::move(provenance)) {
  ensure(code.size() == list_.launches.size(), "a launch has no code");
  for (std::size_t k = 0; k < code.size(); ++k) {
    loaded_->kernels.push_back(device_->load(list_.launches[k], code[k].binary));
    loaded_->sources.push_back(std::move(code[k].source));
  }
  measure_arguments();
  follow_kernels();
}

Executable::Executable(std::shared_ptr<const Device> device, LaunchList list,
                       std::vector<std::unique_ptr<LoadedKernel>> kernels, std::vector<std::string> sources)
    : device_(std::move(device)), list_(std::move(list)) {
  loaded_->sources = std::move(sources);
  std::ranges::move(kernels, std::back_inserter(loaded_->kernels));
  ensure(loaded_->kernels.size() == list_.launches.size(), "a launch has no kernel");
  measure_arguments();
  follow_kernels();
}

Executable::Executable(const Executable& general, LaunchList list, Provenance provenance)
    : device_(general.device_), list_(std::move(list)), provenance_(std::move(provenance)), loaded_(general.loaded_) {
  measure_arguments();
}

void Executable::measure_arguments() {
  for (const BufferSlot& slot : list_.buffers) {
    if (slot.role == Role::Temporary) break;
    ++(slot.role == Role::Input ? input_count_ : output_count_);
    footprints_.push_back(is_compile_time(slot) ? Interval{0, -1} : byte_span(slot.layout));
  }
}

void Executable::follow_kernels() {
  loaded_->queued = device_->follow_work();
  for (const auto& kernel : loaded_->kernels) keep_with_kernels(kernel);
  if (!device_->on_host() && std::ranges::any_of(list_.launches, &Launch::can_fail)) {
    loaded_->status = std::make_shared<StatusWord>(device_, list_);
    keep_with_kernels(loaded_->status);
  }
}

void Executable::keep_with_kernels(Memory memory) const {
  if (loaded_->queued) loaded_->queued->keep(std::move(memory));
}

void Executable::run(std::span<const void* const> inputs, std::span<void* const> outputs, void* workspace,
                     Stream stream) const {
  check_pointers(inputs, outputs, workspace);
  run_unchecked(inputs, outputs, workspace, stream);
}

void Executable::run_unchecked(std::span<const void* const> inputs, std::span<void* const> outputs, void* workspace,
                               Stream stream) const {
  run_launches(0, loaded_->kernels.size(), inputs, outputs, workspace, stream);
}

void Executable::run_launches(std::size_t first, std::size_t last, std::span<const void* const> inputs,
                              std::span<void* const> outputs, void* workspace, Stream stream) const {
  check();
  std::int32_t own_status = 0;
  void* status = loaded_->status ? loaded_->status->address() : &own_status;
  std::optional<LoopRunner> loops;
  const auto pointer_to = [&](std::size_t row) -> void* {
    if (loops) row = loops->memory_of(static_cast<int>(row));
    if (row < input_count_) return const_cast<void*>(inputs[row]);
    if (row < input_count_ + output_count_) return outputs[row - input_count_];
    return static_cast<char*>(workspace) + std::max<std::int64_t>(list_.buffers[row].workspace_offset, 0);
  };
  std::array<void*, 2 * kUsualParameters> usual;  // NOLINT(*-member-init): clearing it would cost more than the call
  std::vector<void*> many;
  const NoteOfWork note(loaded_->queued.get(), stream);
  const auto start = [&](std::size_t k, std::span<const std::int64_t> values) {
    const Launch& launch = list_.launches[k];
    std::size_t count = launch.arguments.size();
    const std::size_t room = count + launch.values.size() + 1;
    if (room > kUsualParameters) many.resize(2 * room);
    void** const parameters = room > kUsualParameters ? many.data() : usual.data();
    void** const addresses = parameters + room;
    for (std::size_t i = 0; i < count; ++i) {
      addresses[i] = pointer_to(launch.arguments[i]);
      parameters[i] = list_.buffers[launch.arguments[i]].by_value ? addresses[i] : static_cast<void*>(&addresses[i]);
    }
    for (const std::int64_t& value : values) parameters[count++] = const_cast<std::int64_t*>(&value);
    if (launch.can_fail) parameters[count++] = static_cast<void*>(&status);
    loaded_->kernels[k]->launch(launch, {parameters, count}, stream);
    return own_status == 0;
  };
  if (list_.loops.empty()) {
    for (std::size_t k = first; k < last && start(k, list_.launches[k].values);) ++k;
  } else {
    loops.emplace(list_).run([&](std::size_t k, std::span<const std::int64_t> values) {
      const auto outermost =
          std::ranges::find_if(list_.loops, [&](const LaunchLoop& loop) { return std::cmp_less(k, loop.end); });
      const std::size_t place =
          outermost != list_.loops.end() && std::cmp_less_equal(outermost->first, k) ? outermost->end - 1 : k;
      return place < first || place >= last || start(k, values);
    });
  }
  if (own_status == 0) return;
  ensure(own_status <= std::ssize(list_.buffers), "the status word names no tensor");
  throw Error(
      fmt::format("a subscript of '{}' was out of bounds in '{}'", list_.buffers[own_status - 1].name, list_.name));
}

void Executable::check() const {
  if (loaded_->status) loaded_->status->raise_failure();
  if (loaded_->queued) raise_abandoned_failure();
}

void Executable::check_pointers(std::span<const void* const> inputs, std::span<void* const> outputs,
                                void* workspace) const {
  if (inputs.size() != input_count_ || outputs.size() != output_count_) {
    throw Error(fmt::format("'{}' takes {} inputs and {} outputs, not {} and {}", list_.name, input_count_,
                            output_count_, inputs.size(), outputs.size()));
  }
  if (list_.workspace_bytes > 0 && (workspace == nullptr || address_of(workspace) % kVectorBytes != 0)) {
    throw Error(fmt::format("'{}' needs a workspace of {} bytes, aligned to 16", list_.name, list_.workspace_bytes));
  }
  const auto pointer_to = [&](std::size_t row) {
    return row < input_count_ ? inputs[row] : outputs[row - input_count_];
  };
  for (std::size_t row = 0; row < footprints_.size(); ++row) {
    if (footprints_[row].empty()) continue;
    check_address(list_.buffers[row], pointer_to(row));
    if (!list_.buffers[row].is_result()) continue;
    for (std::size_t other = 0; other < std::max(row, input_count_); ++other) {
      if (other == row) continue;
      const std::int64_t distance = address_of(pointer_to(row)) - address_of(pointer_to(other));
      const Interval &first = footprints_[other], &second = footprints_[row];
      if (first.empty() || distance + second.low > first.high || distance + second.high < first.low) continue;
      check_overlap(static_cast<int>(other), static_cast<int>(row), distance);
    }
  }
}

void Executable::check_overlap(int row, int output_row, std::int64_t distance) const {
  const BufferSlot &other = list_.buffers[row], &output = list_.buffers[output_row];
  if (!may_overlap(other.layout, output.layout, distance)) return;
  const bool same_array = distance == 0 && other.layout.shape == output.layout.shape &&
                          other.layout.strides == output.layout.strides &&
                          size_of(other.layout.type) == size_of(output.layout.type);
  if (same_array && std::ranges::find(list_.in_place, std::pair(row, output_row)) != list_.in_place.end()) return;
  throw Error(fmt::format("the {} '{}' overlaps the {} '{}', and '{}' cannot be computed that way", kind_of(output),
                          output.name, kind_of(other), other.name, list_.name));
}

void Executable::reset_accumulator(int index, void* output, Stream stream) const {
  const BufferSlot& slot = outputs()[index];
  if (slot.accumulator == ReduceOp::None || slot.layout.elements() == 0) return;
  fill_runs(*device_, static_cast<char*>(output) + byte_span(slot.layout).low, in_memory_order(slot.layout), 0,
            identity_of(slot.accumulator, slot.layout.type), stream);
}

Memory Executable::allocate_output(int index) const {
  return allocate_tensor(*device_, outputs()[index].layout, outputs()[index].name);
}

Memory Executable::allocate_workspace() const {
  if (list_.workspace_bytes == 0) return nullptr;
  Memory memory = device_->allocate(list_.workspace_bytes);
  if (!memory) throw Error(describe_workspace_shortage(list_));
  return memory;
}

std::string_view kind_of(const BufferSlot& slot) {
  return slot.inout ? "inout" : slot.role == Role::Input ? "input" : slot.role == Role::Output ? "output" : "temporary";
}

bool is_compile_time(const BufferSlot& slot) {
  return !slot.is_result() && slot.role == Role::Input && slot.layout.rank() == 0 && !is_floating(slot.layout.type);
}

Memory allocate_tensor(const Device& device, const Layout& layout, const std::string& name) {
  const Interval bytes = byte_span(layout);
  Memory memory;
  std::int64_t start = 0;
  if (Interval{-Interval::kUnbounded / 4, Interval::kUnbounded / 4}.contains(bytes)) {
    start = round_up(-bytes.low, kVectorBytes) + layout.misalignment;
    memory = device.allocate(std::max<std::int64_t>(start + bytes.high + 1, 1));
  }
  if (!memory) throw Error(fmt::format("the tensor '{}', a {}, does not fit in memory", name, to_string(layout)));
  return {memory, static_cast<char*>(memory.get()) + start};
}

std::string describe_workspace_shortage(const LaunchList& list) {
  const BufferSlot& largest = *std::ranges::max_element(list.buffers, {}, [](const BufferSlot& slot) {
    return slot.workspace_offset < 0 ? -1 : byte_span(slot.layout).high;
  });
  return fmt::format("the temporary '{}', a {}, does not fit in memory: '{}' needs a workspace of {} bytes",
                     largest.name, to_string(largest.layout), list.name, list.workspace_bytes);
}

}  // namespace tc
