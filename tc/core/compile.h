#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tc/base/layout.h"
#include "tc/cache/choice.h"
#include "tc/core/devices.h"
#include "tc/core/executable.h"
#include "tc/options/mapping_options.h"

namespace tc {

namespace lang {
struct CheckedDef;
}
struct SourceKernel;

/// The def's kernels for a signature without parameters, from the cache or else compiled and put there.
/// Without `options` it takes the cache's tuned options if there are any, else those of a tuned signature near this
/// one if they fit, and else the defaults. On a GPU, a kernel in the process's `ManualCudaCache` comes before all.
std::shared_ptr<const Executable> compile(const lang::CheckedDef& def, const Signature& signature,
                                          const std::shared_ptr<const Device>& device,
                                          const std::optional<MappingOptions>& options = {},
                                          const CacheChoice& cache = {});

/// Whether `compile` would find kernels for the signature, or options that are tuned for it.
bool is_cached(const lang::CheckedDef& def, const Signature& signature, const Device& device,
               const std::optional<MappingOptions>& options, const CacheChoice& cache);

/// The user's own CUDA in place of the def, which gives only the outputs' layouts. Throws `Error` unless the device is
/// a GPU and the kernel has the parameters that `SourceKernel` describes.
std::shared_ptr<const Executable> compile_manual(const lang::CheckedDef& def, const Signature& signature,
                                                 const std::shared_ptr<const Device>& device,
                                                 const SourceKernel& kernel);

/// The layouts of the def's outputs. It infers ranges, but compiles nothing.
std::vector<Layout> infer_outputs(const lang::CheckedDef& def, const Signature& signature);

/// The tuned options in the cache, fastest first, but for those that allow TF32. Throws `Error` for a cache file that
/// cannot be understood.
std::vector<MappingOptions> tuned_options(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                                          const CacheChoice& cache);

/// The options that `compile` would take, and where they are from. It compiles nothing.
Provenance choose_options(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                          const std::optional<MappingOptions>& options, const CacheChoice& cache);

}  // namespace tc
