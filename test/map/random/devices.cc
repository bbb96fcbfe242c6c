#include "test/map/random/devices.h"

#include <fmt/format.h>

#include "tc/base/error.h"
#include "tc/core/devices.h"
#include "tc/cpu/device.h"
#include "tc/emulator/device.h"
#include "test/core/support.h"

namespace tc::test {
namespace {

/// A device that describes itself otherwise to the mappers.
class Disguised final : public ForwardingDevice {
 public:
  Disguised(std::shared_ptr<const Device> real, Target target)
      : ForwardingDevice(std::move(real)), target_(std::move(target)) {}

  const Target& target() const override { return target_; }

 private:
  Target target_;
};

Target tiny_gpu(Target target, int processors) {
  target.processors = processors;
  target.last_level_cache = 2048;
  return target;
}

std::vector<NamedDevice> emulators() {
  std::vector<NamedDevice> devices;
  for (const char* name : {"sm_90", "sm_90", "sm_90", "sm_80", "sm_120", "sm_75"})
    devices.push_back({fmt::format("emulator of {}", name), open_device("emulator", name)});
  for (const int processors : {1, 1, 2, 5}) {
    devices.push_back({"emulator of a tiny sm_90", emulator::open_device(tiny_gpu(target_named("sm_90"), processors))});
  }
  return devices;
}

std::vector<NamedDevice> cpus(InstructionSet widest) {
  std::vector<NamedDevice> devices;
  for (const InstructionSet wanted : {InstructionSet::Portable, InstructionSet::Avx2, InstructionSet::Avx512}) {
    const InstructionSet set = std::min(wanted, widest);
    const auto real = cpu::open_device_with(set);
    Target target = real->target();
    target.processors = 4;
    target.bytes_per_microsecond = 4e4;
    devices.push_back({fmt::format("cpu with {}", name_of(set)), std::make_shared<Disguised>(real, target)});
    // On so slow a clock, all work is worth threads.
    target.processors = 3;
    target.cycles_per_microsecond /= 300;
    target.bytes_per_microsecond /= 300;
    target.shared_per_processor = 4096;
    target.last_level_cache = 32768;
    devices.push_back({fmt::format("tiny cpu with {}", name_of(set)), std::make_shared<Disguised>(real, target)});
  }
  return devices;
}

std::vector<NamedDevice> gpus() {
  const auto real = open_device("cuda");
  std::vector<NamedDevice> devices(3, {"gpu", real});
  for (const int processors : {1, 5}) devices.push_back({"tiny gpu", with_processors(real, processors)});
  return devices;
}

}  // namespace

std::shared_ptr<const Device> with_processors(const std::shared_ptr<const Device>& gpu, int processors) {
  return std::make_shared<Disguised>(gpu, tiny_gpu(gpu->target(), processors));
}

std::vector<NamedDevice> devices_of_kind(std::string_view kind) {
  if (kind == "emulator") return emulators();
  if (kind == "cpu") return cpus(widest_instruction_set());
  // Where the processor lacks a set, the C compiler pieces its vectors together, which can take it long.
  if (kind == "every_cpu") return cpus(InstructionSet::Avx512);
  if (kind == "cuda") return gpus();
  throw Error(fmt::format("the device is '{}', and not emulator, cpu, every_cpu or cuda", kind));
}

}  // namespace tc::test
