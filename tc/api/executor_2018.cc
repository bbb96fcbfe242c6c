#include "tc/api/executor_2018.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tc/api/request_2018.h"
#include "tc/base/error.h"

namespace tc::api {

std::vector<DLTensor> dereference(const TcExecutor::Inputs& tensors) {
  std::vector<DLTensor> copies;
  for (const DLTensor* tensor : tensors) {
    if (tensor == nullptr) throw Error(fmt::format("the pointer to tensor {} is null", copies.size()));
    copies.push_back(*tensor);
  }
  return copies;
}

TensorInfo tensor_info_of(const Layout& layout) {
  TensorInfo info{to_dlpack(layout.type), static_cast<std::uint64_t>(layout.misalignment), layout.shape,
                  layout.strides};
  // A layout has 0 where a stride does not matter, but frameworks expect the row-major one.
  std::int64_t stride = 1;
  for (int d = layout.rank() - 1; d >= 0; --d) {
    if (layout.shape[d] == 1 || layout.elements() == 0) info.strides[d] = stride;
    stride = info.strides[d] * std::max<std::int64_t>(layout.shape[d], 1);
  }
  return info;
}

v2018::Duration time_kernels(const Executable& executable, std::span<const void* const> inputs, int samples) {
  std::vector<Memory> owners;
  std::vector<void*> outputs;
  for (int i = 0; i < std::ssize(executable.outputs()); ++i) {
    outputs.push_back(owners.emplace_back(executable.allocate_output(i)).get());
    executable.reset_accumulator(i, outputs.back(), nullptr);
  }
  const Memory workspace = executable.allocate_workspace();
  executable.device()->synchronize(nullptr);
  std::vector<double> times = executable.device()->time(
      [&](Stream stream) { executable.run(inputs, outputs, workspace.get(), stream); }, samples);
  std::ranges::sort(times);
  return v2018::Duration(times[times.size() / 2]);
}

}  // namespace tc::api

namespace tc::v2018 {
namespace {

void warn(const lang::CheckedDef& def, std::vector<std::string> warnings, const CompilerOptions& options) {
  for (const lang::Parameter& output : def.outputs) {
    if (output.accumulator == Reducer::None) continue;
    warnings.push_back(fmt::format("'{}' is reduced into without '!', so the caller must set it first", output.name));
  }
  for (const std::string& warning : warnings) {
    if (options.throwWarnings) throw Error(warning);
    if (options.emitWarnings) fmt::print(stderr, "warning: {}\n", warning);
  }
}

DLTensor tensor_at(const void* address, const BufferSlot& slot, const DLDevice& place) {
  // Nothing writes through these pointers but a kernel, to an output.
  return {.data = const_cast<void*>(address),
          .device = slot.by_value || is_compile_time(slot) ? api::kHost : place,
          .ndim = slot.layout.rank(),
          .dtype = api::to_dlpack(slot.layout.type),
          .shape = const_cast<std::int64_t*>(slot.layout.shape.data()),
          .strides = const_cast<std::int64_t*>(slot.layout.strides.data())};
}

}  // namespace

struct TcExecutor::State {
  std::vector<DLTensor> tensors_at(const auto& addresses, std::span<const BufferSlot> slots) const {
    if (addresses.size() != slots.size()) {
      throw Error(fmt::format("'{}' takes {} addresses, not {}", bound.def().name, slots.size(), addresses.size()));
    }
    std::vector<DLTensor> tensors;
    for (const void* address : addresses) tensors.push_back(tensor_at(address, slots[tensors.size()], bound.place()));
    return tensors;
  }

  ProfilingInfo profile(const std::vector<DLTensor>& inputs, const std::vector<DLTensor>& outputs) const {
    const Device& device = *bound.executable().device();
    const auto start = std::chrono::steady_clock::now();
    executor.run(inputs, outputs);
    const Duration call(std::chrono::steady_clock::now() - start);
    device.synchronize(nullptr);
    executor.check();
    const Duration kernels = api::time_kernels(bound.executable(), api::addresses_of(inputs), 1);
    return {device.on_host() ? Duration(std::max(call.count() - kernels.count(), 0.0)) : call, kernels};
  }

  Launch first_launch() const {
    const std::vector<Launch>& launches = bound.executable().list().launches;
    return launches.empty() ? Launch{} : launches.front();
  }

  api::BoundDef bound;
  Executor executor;
};

TcExecutor::TcExecutor(const std::string& device, const std::string& tc, const std::string& entryPoint,
                       const Inputs& inputs, const MappingOptions& options, const CompilerOptions& compilerOptions) {
  const api::Request request(tc, entryPoint, inputs);
  const auto bound = api::BoundDef::compile(request.def, request.binding, device, options, {});
  // Compiling a def for many shapes was no warning in 2018, and must not make such a program throw.
  warn(*request.def, compilerOptions.throwWarnings ? bound.executable().provenance().warnings : bound.warnings(),
       compilerOptions);
  compiledSource = fmt::format("{}", fmt::join(bound.executable().sources(), "\n"));
  state_ = std::make_shared<const State>(bound, Executor(bound));
}

void TcExecutor::run(const Inputs& inputs, const Outputs& outputs, RuntimeInformation info) const {
  state_->executor.run(api::dereference(inputs), api::dereference(outputs), info.stream);
}

void TcExecutor::uncheckedRun(const std::vector<const void*>& inputs, const std::vector<void*>& outputs,
                              RuntimeInformation info) const {
  const Executable& executable = state_->bound.executable();
  state_->executor.run(state_->tensors_at(inputs, executable.inputs()),
                       state_->tensors_at(outputs, executable.outputs()), info.stream);
}

ProfilingInfo TcExecutor::profile(const Inputs& inputs, const Outputs& outputs) const {
  return state_->profile(api::dereference(inputs), api::dereference(outputs));
}

ProfilingInfo TcExecutor::profileUnchecked(const std::vector<const void*>& inputs,
                                           const std::vector<void*>& outputs) const {
  const Executable& executable = state_->bound.executable();
  return state_->profile(state_->tensors_at(inputs, executable.inputs()),
                         state_->tensors_at(outputs, executable.outputs()));
}

CudaDim TcExecutor::grid() const { return {state_->first_launch().grid}; }

CudaDim TcExecutor::block() const { return {state_->first_launch().block}; }

std::vector<TensorInfo> inferOutputTensorInfo(const std::string& tc, const std::string& entryPoint,
                                              const TcExecutor::Inputs& inputs,
                                              const CompilerOptions& compilerOptions) {
  const api::Request request(tc, entryPoint, inputs);
  warn(*request.def, {}, compilerOptions);
  std::vector<TensorInfo> infos;
  for (const Layout& layout : infer_outputs(*request.def, request.binding.signature)) {
    infos.push_back(api::tensor_info_of(layout));
  }
  return infos;
}

}  // namespace tc::v2018
