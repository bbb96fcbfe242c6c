#pragma once

#include <string>
#include <string_view>

namespace tc::cuda {

/// Whether $TC_WATCHDOG was set at the first call. Kernels are then compiled to trap where they would wait for a signal
/// for more than about a second.
bool has_watchdog();

enum class Product {
  Binary,  ///< What the driver loads: a cubin, or PTX if the architecture is newer than NVRTC.
  Ptx,
  Log,  ///< The assembler's, of registers and spills.
};

/// Compiles `source` for that architecture. NVRTC is opened at the first call.
std::string compile(const std::string& source, int compute_capability, Product product = Product::Binary);

inline bool is_ptx(std::string_view binary) { return binary.starts_with("//"); }
/// Whether it has an `extern "C"` kernel of that name.
bool has_kernel(std::string_view binary, const std::string& name);

/// The file of the NVRTC that `compile` uses. Another process that loads it first uses the same.
std::string nvrtc_path(int compute_capability);

}  // namespace tc::cuda
