#include "tc/core/devices.h"

#include <fmt/format.h>

#include <charconv>
#include <map>
#include <mutex>

#include "tc/base/error.h"
#include "tc/cpu/device.h"
#include "tc/cuda/device.h"
#include "tc/emulator/device.h"

namespace tc {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const Device>> devices;
};

/// It is never destroyed, since other threads and other destructors may use devices while the process ends.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// The one spelling of the device that is meant.
DeviceName resolve(std::string_view name, std::string_view target) {
  if (name.empty()) name = target == "cpu" || (target.empty() && cuda::device_count() == 0) ? "cpu" : "cuda";
  const std::optional<int> ordinal = ordinal_in(name);
  if (name != "cpu" && name != "emulator" && name != "cuda" && !ordinal) {
    throw Error(fmt::format("unknown device '{}': expected cuda, cuda:N, cpu or emulator", name));
  }
  if (!target.empty() && target_named(target).is_gpu() == (name == "cpu")) {
    throw Error(fmt::format("the device '{}' cannot have the target '{}'", name, target));
  }
  if (name == "cpu") return {"cpu"};
  if (name == "emulator") return {"emulator", std::string(target.empty() ? "sm_90" : target)};
  if (!target.empty()) return {"cuda", std::string(target)};
  return {fmt::format("cuda:{}", ordinal ? *ordinal : cuda::current_ordinal().value_or(0))};
}

std::shared_ptr<const Device> make_device(const DeviceName& device) {
  if (device.name == "cpu") return cpu::open_device();
  if (device.name == "emulator") return emulator::open_device(target_named(device.target));
  if (const std::optional<int> ordinal = ordinal_in(device.name)) return cuda::open_device(*ordinal);
  return cuda::offline_device(target_named(device.target));
}

}  // namespace

std::shared_ptr<const Device> open_device(std::string_view name, std::string_view target) {
  const DeviceName resolved = resolve(name, target);
  const std::lock_guard lock(registry().mutex);
  std::shared_ptr<const Device>& device = registry().devices[{resolved.name, resolved.target}];
  if (!device) device = make_device(resolved);
  return device;
}

DeviceName name_of(const Device& device) {
  const std::lock_guard lock(registry().mutex);
  for (const auto& [name, opened] : registry().devices) {
    if (opened.get() == &device) return {name.first, name.second};
  }
  internal_error("a device was not made by open_device");
}

std::optional<int> ordinal_in(std::string_view name) {
  if (!name.starts_with("cuda:")) return {};
  int ordinal = 0;
  const auto [end, error] = std::from_chars(name.begin() + 5, name.end(), ordinal);
  if (error != std::errc{} || end != name.end() || ordinal < 0) return {};
  return ordinal;
}

}  // namespace tc
