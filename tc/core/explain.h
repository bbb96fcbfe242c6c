#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tc/core/compile.h"

namespace tc {

enum class ExplainStage { Ranges, Plan, Schedule, Kernel, Source };

/// "ranges", "plan", "schedule", "kernel" or "source". Throws `Error` for any other name.
ExplainStage stage_named(std::string_view name);

/// A stage of what `compile` would do, as text. It runs nothing, so `open_device("cuda", "sm_90")` serves as `device`.
std::string explain(ExplainStage stage, const lang::CheckedDef& def, const Signature& signature, const Device& device,
                    const std::optional<MappingOptions>& options = {}, const CacheChoice& cache = {});

}  // namespace tc
