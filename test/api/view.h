#pragma once

#include <cstdint>
#include <vector>

#include "tc/api/binding.h"

namespace tc {

/// Owns the sizes that a `DLTensor` points at.
struct View {
  void* data;
  std::vector<std::int64_t> shape, strides;
  Type type = Type::Float;
  DLDevice device = api::kHost;

  operator DLTensor() {
    std::int64_t* steps = strides.empty() ? nullptr : strides.data();
    return {data, device, static_cast<int>(shape.size()), api::to_dlpack(type), shape.data(), steps};
  }
};

}  // namespace tc
