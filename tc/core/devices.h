#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tc/runtime/device.h"

namespace tc {

/// The device called "cuda" (the current GPU), "cuda:N", "cpu" or "emulator"; for an empty name, the GPU if there is
/// one and else the CPU. Equal devices are the same object.
///
/// `target` ("sm_80") is the GPU that the emulator stands for, by default sm_90. With "cuda" or an empty name, it
/// gives a device that needs no GPU and can only print and compile, which is enough for `explain`.
std::shared_ptr<const Device> open_device(std::string_view name = {}, std::string_view target = {});

struct DeviceName {
  std::string name, target;
};

/// The arguments with which `open_device`, which made `device`, gives the same one in another process.
DeviceName name_of(const Device& device);

/// The N of "cuda:N"; nothing for other names.
std::optional<int> ordinal_in(std::string_view name);

}  // namespace tc
