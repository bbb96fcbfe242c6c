#pragma once

#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "tc/base/hash.h"
#include "tc/cache/cuda_cache.h"
#include "tc/core/lowering/lower.h"
#include "tc/lang/check.h"

// The steps of `compile`, which the tuner takes too. Each finds itself a stack that is deep enough.
namespace tc {

/// Throws `Error` unless the signature suits the def. With parameters, the id stands for the inputs and the intervals
/// too.
Problem problem_of(const lang::CheckedDef& def, const Signature& signature, const Device& device);

Program specialise_def(const lang::CheckedDef& def, const Signature& signature);

/// The rows of the def's inputs and outputs in its table of tensors.
std::vector<BufferSlot> parameters_of(const lang::CheckedDef& def, const Signature& signature);

/// A def that is lowered and printed, but not compiled.
struct PrintedDef {
  Lowered lowered;
  /// One for each kernel.
  std::vector<std::string> sources;
};

PrintedDef print_def(const Program& program, const Settings& settings, const Device& device, Trace* trace = nullptr);

/// Compiles for one device, each distinct source once. It may be used from many threads at once.
class Builder {
 public:
  /// As `Device::compile`.
  using Compile = std::function<std::string(const kernel::Kernel&, const std::string&)>;

  explicit Builder(Compile compile) : compile_(std::move(compile)) {}
  explicit Builder(const Device& device) : compile_(std::bind_front(&Device::compile, &device)) {}

  /// Compiles the def's kernels on at most `threads` threads; 0 is one for each core.
  CompiledDef build(const PrintedDef& def, int threads = 0);

 private:
  std::string binary_of(const kernel::Kernel& kernel, const std::string& source);

  Compile compile_;
  std::mutex mutex_;
  std::map<Digest, std::shared_future<std::string>> binaries_;
};

}  // namespace tc
