#include "test/map/random/devices.h"

#include <fmt/format.h>

#include "tc/base/error.h"
#include "tc/core/devices.h"
#include "tc/cpu/device.h"
#include "tc/emulator/device.h"

namespace tc::test {
namespace {

/// A device that describes itself otherwise to the mappers.
class Disguised final : public Device {
 public:
  Disguised(std::shared_ptr<const Device> real, Target target) : real_(std::move(real)), target_(std::move(target)) {}

  const Target& target() const override { return target_; }
  std::string identity() const override { return real_->identity(); }
  bool on_host() const override { return real_->on_host(); }
  std::string print(const kernel::Kernel& kernel) const override { return real_->print(kernel); }
  std::string compile(const kernel::Kernel& kernel, const std::string& source) const override {
    return real_->compile(kernel, source);
  }
  std::unique_ptr<LoadedKernel> load(const Launch& launch, const std::string& binary) const override {
    return real_->load(launch, binary);
  }
  Memory allocate(std::int64_t bytes) const override { return real_->allocate(bytes); }
  Memory allocate_status_word() const override { return real_->allocate_status_word(); }
  void upload(void* to, const void* from, std::int64_t bytes, Stream stream) const override {
    real_->upload(to, from, bytes, stream);
  }
  void download(void* to, const void* from, std::int64_t bytes, Stream stream) const override {
    real_->download(to, from, bytes, stream);
  }
  void fill(void* to, const Scalar& value, std::int64_t elements, Stream stream) const override {
    real_->fill(to, value, elements, stream);
  }
  void synchronize(Stream stream) const override { real_->synchronize(stream); }
  std::vector<double> time(const std::function<void(Stream)>& work, int samples) const override {
    return real_->time(work, samples);
  }

 private:
  std::shared_ptr<const Device> real_;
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
  for (const int processors : {1, 5})
    devices.push_back({"tiny gpu", std::make_shared<Disguised>(real, tiny_gpu(real->target(), processors))});
  return devices;
}

}  // namespace

std::vector<NamedDevice> devices_of_kind(std::string_view kind) {
  if (kind == "emulator") return emulators();
  if (kind == "cpu") return cpus(widest_instruction_set());
  // Where the processor lacks a set, the C compiler pieces its vectors together, which can take it long.
  if (kind == "every_cpu") return cpus(InstructionSet::Avx512);
  if (kind == "cuda") return gpus();
  throw Error(fmt::format("the device is '{}', and not emulator, cpu, every_cpu or cuda", kind));
}

}  // namespace tc::test
