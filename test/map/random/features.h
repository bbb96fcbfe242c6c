#pragma once

#include <set>
#include <string>

#include "tc/core/lowering/lower.h"
#include "test/map/example.h"

// What a case has in it, by name, so that a run can say what it has covered.
namespace tc::test {

/// Types, operators, builtins, forms of statement, sizes, layouts and contents.
std::set<std::string> features_of(const Example& example, const Program& program);

/// Mappers, and what their kernels do.
std::set<std::string> features_of(const Lowered& lowered, const Trace& trace);

}  // namespace tc::test
