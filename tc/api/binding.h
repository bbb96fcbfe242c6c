#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tc/base/layout.h"
#include "tc/lang/check.h"

// From DLPack tensors to what a def is compiled for.
namespace tc::api {

using Tensors = std::span<const DLTensor>;

constexpr DLDevice kHost{kDLCPU, 0};

inline bool operator==(const DLDevice& a, const DLDevice& b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

/// "cpu" or "cuda:N".
std::string to_string(const DLDevice& place);

DLDataType to_dlpack(Type type);

/// Of element 0; null if the tensor has no memory.
inline void* address_of(const DLTensor& tensor) {
  return tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
}

/// Throws an `Error` with `name` for a type that the language lacks, an impossible shape, or misaligned elements.
Layout layout_of(const DLTensor& tensor, std::string_view name);

/// All that decides which kernels a call needs.
struct Binding {
  /// It has outputs only if one of them is not dense.
  Signature signature;
  /// Where the arrays lie: `kHost` or a `kDLCUDA` device. Nothing if there are only scalars on the host.
  std::optional<DLDevice> place;

  bool operator==(const Binding& other) const;
};

struct BindingHash {
  std::size_t operator()(const Binding& binding) const noexcept;
};

bool same(const Argument& a, const Argument& b);
std::string describe(const Argument& argument);

/// Throws unless `given` is the number of the def's `parameters`, which are its "inputs" or "outputs".
void check_count(const lang::Def& def, std::span<const lang::Declaration> parameters, std::string_view kind,
                 std::size_t given);

/// Throws an `Error` with `name` for a type that the language lacks.
lang::Actual actual_of(const DLTensor& tensor, std::string_view name);

/// The instance that these tensors ask for.
std::shared_ptr<const lang::CheckedDef> instantiate(const lang::Entry& entry, Tensors inputs);

/// `outputs` may be empty. Throws an `Error` that names the parameter for tensors that no def could take; whether they
/// suit this one is found when it is compiled.
Binding bind(const lang::CheckedDef& def, Tensors inputs, Tensors outputs);

/// Sets `bytes` to all that `bind` reads, so that equal bytes mean equal bindings. It is several times quicker.
void take_fingerprint(const lang::CheckedDef& def, Tensors inputs, Tensors outputs, std::string& bytes);

/// Whether it is row-major and aligned.
bool is_dense(const Layout& layout);

}  // namespace tc::api
