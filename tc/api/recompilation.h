#pragma once

#include <optional>
#include <string>

#include "tc/api/binding.h"

namespace tc::api {

/// A user is told once a process has compiled one def for this many changes of its arguments.
constexpr int kManyCompilations = 64;

/// Counts a compilation, from any thread. Just once for each def, it returns a warning that says what keeps changing.
std::optional<std::string> note_compilation(const lang::CheckedDef& def, const Binding& binding);

}  // namespace tc::api
