#include "tc/cpu/device.h"

#include "tc/cpu/compiler.h"
#include "tc/cpu/library.h"
#include "tc/cpu/printer.h"
#include "tc/cpu/threads.h"
#include "tc/runtime/host_device.h"

namespace tc::cpu {
namespace {

class CpuKernel final : public LoadedKernel {
 public:
  CpuKernel(const Launch& launch, const std::string& binary)
      : function_(launch.name, binary), grid_(launch.shared_bytes, work_of_block()) {}

  void launch(const Launch& launch, std::span<void*> parameters, Stream /*stream*/) const override {
    const ReloadableFunction::Use use(function_);
    grid_.run(reinterpret_cast<Entry>(use.address()), parameters.data(),
              launch.grid[0] * launch.grid[1] * launch.grid[2]);
  }

 private:
  std::int64_t work_of_block() const {
    const ReloadableFunction::Use use(function_);
    return reinterpret_cast<Entry>(use.address())(nullptr, 0, 0, nullptr, nullptr);
  }

  mutable ReloadableFunction function_;
  Grid grid_;
};

class CpuDevice final : public HostDevice {
 public:
  explicit CpuDevice(InstructionSet instructions)
      : HostDevice(cpu_target(instructions)), identity_("cpu " + describe_processor(instructions)) {}

  std::string identity() const override { return identity_; }
  std::string print(const kernel::Kernel& kernel) const override { return cpu::print(kernel, target()); }
  std::string compile(const kernel::Kernel& /*kernel*/, const std::string& source) const override {
    return cpu::compile(source, target().instructions);
  }
  std::unique_ptr<LoadedKernel> load(const Launch& launch, const std::string& binary) const override {
    return std::make_unique<CpuKernel>(launch, binary);
  }

 private:
  std::string identity_;
};

}  // namespace

std::shared_ptr<const Device> open_device() {
  static const auto device = open_device_with(target_named("cpu").instructions);
  return device;
}

std::shared_ptr<const Device> open_device_with(InstructionSet instructions) {
  return std::make_shared<const CpuDevice>(instructions);
}

}  // namespace tc::cpu
