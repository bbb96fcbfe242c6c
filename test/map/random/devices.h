#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tc/runtime/device.h"

namespace tc::test {

struct NamedDevice {
  std::string name;
  std::shared_ptr<const Device> device;
};

/// The variants of "emulator", "cpu", "every_cpu" or "cuda". Some claim to be so small that small
/// programs get the kernels that large ones get in earnest. One that is listed twice is twice as likely.
std::vector<NamedDevice> devices_of_kind(std::string_view kind);

/// The GPU, as the mappers would see it if it had so few processors, and next to no cache.
std::shared_ptr<const Device> with_processors(const std::shared_ptr<const Device>& gpu, int processors);

}  // namespace tc::test
