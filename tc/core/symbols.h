#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tc/lang/check.h"
#include "tc/options/dynamic.h"
#include "tc/runtime/launch_list.h"

namespace tc {

/// All that could be a parameter in a call: the size symbols, the integer scalars, and the strides that leave gaps. The
/// likely value of each is the call's. Throws `Error` unless the signature suits the def.
std::vector<Parameter> symbols_of(const lang::CheckedDef& def, const Signature& signature);

/// Throws `Error` for a name that is none of the symbols, unless another def of the source has it.
void check_names(const Dynamic& dynamic, const lang::CheckedDef& def, std::span<const Parameter> symbols);

/// All that calls must have in common to share kernels with the signature's parameters, but for strides.
std::string pattern_of(const lang::CheckedDef& def, const Signature& signature);

/// `list` was made for the signature's pattern. Returns it at the call's values, if its kernels are right for the call.
std::optional<LaunchList> for_call(const LaunchList& list, const Signature& signature,
                                   std::span<const Parameter> symbols);

/// The call's value of each parameter.
std::vector<std::int64_t> values_in(const Signature& signature, std::span<const Parameter> symbols,
                                    std::span<const Parameter> parameters);

}  // namespace tc
