#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tc/base/type.h"

// The native side of `_frameworks.py`. It is used under the GIL.
namespace tc::python {

namespace nb = nanobind;

/// What all the objects of one Python class have in common.
struct ArrayKind {
  bool is_array = false;
  bool has_gradients = false;
  /// A torch tensor may stand for the negative of its memory, which DLPack does not tell.
  bool may_be_negated = false;
  /// A `Framework`, and its attributes.
  nb::handle framework;
  bool has_streams = false;
  bool is_immutable = false;
  /// The C functions that do in nanoseconds what `__dlpack__` does in microseconds, if the class has them.
  const DLPackExchangeAPI* exchange = nullptr;
  /// The globals of torch's module for forward-mode differentiation, if this is a class of torch.
  nb::handle forward_mode;

  /// Whether tensors can have tangents just now, given `forward_mode`. It takes far less time than asking one of them.
  bool may_have_tangents() const;
  /// The `CUstream` that is current on that GPU.
  void* stream(const DLDevice& place) const;
  /// A Python callable that makes such row-major arrays. Throws with `name` if the framework has none.
  nb::object allocator(const std::string& name, Type type, const std::vector<std::int64_t>& shape,
                       const DLDevice& place) const;
};

/// It lives as long as the process.
const ArrayKind& kind_of(nb::handle object);

nb::object framework_function(const char* name);

/// As NumPy and torch call it.
std::string framework_name_of(Type type);

}  // namespace tc::python
