#include "tc/api/executor.h"

#include <map>
#include <mutex>
#include <thread>

#include "tc/api/bound_def.h"
#include "tc/api/reports.h"

namespace tc {

struct Executor::State {
  explicit State(api::BoundDef def) : bound(std::move(def)) {
    for (const BufferSlot& slot : bound.executable().outputs()) {
      outputs.push_back(
          {slot.name, api::to_dlpack(slot.layout.type), slot.layout.shape, slot.accumulator != ReduceOp::None});
    }
  }

  /// On a GPU it outlives the call, whose kernels may still be running. Only calls by one thread on one stream are
  /// sure to run one after another, so only those share it.
  Memory workspace_for(Stream stream) {
    const Executable& executable = bound.executable();
    if (executable.device()->on_host() || executable.list().workspace_bytes == 0)
      return executable.allocate_workspace();
    const std::lock_guard lock(mutex);
    Memory& workspace = workspaces[{std::this_thread::get_id(), stream}];
    if (!workspace) executable.keep_with_kernels(workspace = executable.allocate_workspace());
    return workspace;
  }

  const api::BoundDef bound;
  std::vector<OutputInfo> outputs;
  std::mutex mutex;
  std::map<std::pair<std::thread::id, Stream>, Memory> workspaces;
};

Executor::Executor(api::BoundDef def) : state_(std::make_shared<State>(std::move(def))) {}

void Executor::run(const std::vector<DLTensor>& inputs, const std::vector<DLTensor>& outputs, void* stream,
                   void* workspace) const {
  const api::BoundDef& bound = state_->bound;
  bound.check_inputs(api::bind(bound.def(), inputs, outputs));
  bound.check_outputs(outputs);
  const Memory own = workspace ? nullptr : state_->workspace_for(stream);
  bound.run(inputs, outputs, workspace ? workspace : own.get(), stream);
}

void Executor::check() const { state_->bound.executable().check(); }

const std::vector<OutputInfo>& Executor::outputs() const { return state_->outputs; }

DLDevice Executor::device() const { return state_->bound.place(); }

std::int64_t Executor::workspace_bytes() const { return state_->bound.executable().list().workspace_bytes; }

const MappingOptions& Executor::options() const { return state_->bound.executable().provenance().options; }

const std::vector<std::string>& Executor::sources() const { return state_->bound.executable().sources(); }

bool Executor::cache_hit() const { return state_->bound.executable().provenance().cache_hit; }

const std::vector<std::string>& Executor::warnings() const { return state_->bound.warnings(); }

Executor compile(std::string_view source, std::string_view entry, const std::vector<DLTensor>& inputs,
                 const CompileConfig& config) {
  const auto def = api::instantiate(lang::Entry(lang::parse(source, config.file_name), entry), inputs);
  const api::Binding binding = api::bind(*def, inputs, config.outputs);
  return Executor(api::BoundDef::compile(def, binding, config.device, config.options, config.cache));
}

Executor tune(std::string_view source, std::string_view entry, const std::vector<DLTensor>& inputs,
              const TuningBudget& budget, const CompileConfig& config, void* stream) {
  const auto def = api::instantiate(lang::Entry(lang::parse(source, config.file_name), entry), inputs);
  const api::Binding binding = api::bind(*def, inputs, config.outputs);
  const TuneResult result =
      tune(*def, binding.signature, api::device_for(binding, config.device), api::addresses_of(inputs),
           api::tune_config(budget, config.options), config.cache, stream);
  return Executor(api::BoundDef(def, binding, result.executable, api::warnings_of(result)));
}

}  // namespace tc
