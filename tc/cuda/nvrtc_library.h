#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "tc/cuda/library.h"

// Finding NVRTC, of which a machine often has several versions.
namespace tc::cuda {

/// One copy of NVRTC. It stays open for good.
struct Nvrtc {
  using Program = struct OpaqueProgram*;

  /// Throws `Error` if it is older than 11.2.
  explicit Nvrtc(void* opened);

  void check(int result) const;
  /// What it compiles for in place of that architecture: the same, or else the newest one before it, whose PTX the
  /// driver translates. 0 if there is none.
  int nearest_architecture(int compute_capability) const;

  void* library;
  std::string path;
  /// Major and minor.
  std::pair<int, int> release;
  /// In ascending order.
  std::vector<int> architectures;

  const char* (*error_string)(int) = Symbol(library, "nvrtcGetErrorString");
  int (*version)(int*, int*) = Symbol(library, "nvrtcVersion");
  int (*count_architectures)(int*) = Symbol(library, "nvrtcGetNumSupportedArchs");
  int (*list_architectures)(int*) = Symbol(library, "nvrtcGetSupportedArchs");
  int (*create)(Program*, const char*, const char*, int, const char* const*,
                const char* const*) = Symbol(library, "nvrtcCreateProgram");
  int (*destroy)(Program*) = Symbol(library, "nvrtcDestroyProgram");
  int (*compile)(Program, int, const char* const*) = Symbol(library, "nvrtcCompileProgram");
  int (*log_size)(Program, std::size_t*) = Symbol(library, "nvrtcGetProgramLogSize");
  int (*log)(Program, char*) = Symbol(library, "nvrtcGetProgramLog");
  int (*cubin_size)(Program, std::size_t*) = Symbol(library, "nvrtcGetCUBINSize");
  int (*cubin)(Program, char*) = Symbol(library, "nvrtcGetCUBIN");
  int (*ptx_size)(Program, std::size_t*) = Symbol(library, "nvrtcGetPTXSize");
  int (*ptx)(Program, char*) = Symbol(library, "nvrtcGetPTX");
};

/// The first NVRTC that knows the architecture and whose kernels the driver, if there is one, can load; failing that,
/// the one that comes closest. The choice is kept. Throws an `Error` that says what to install if none can serve.
const Nvrtc& nvrtc_for(int compute_capability);

}  // namespace tc::cuda
