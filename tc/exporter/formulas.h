#pragma once

#include <string>

#include "tc/runtime/formulas.h"

namespace tc::exporter {

/// The C of `int tc_evaluate(long long* tc_n, const long long* tc_values)`. It returns whether the values of the
/// parameters are admitted, and then has put that of each node in `tc_n`.
std::string evaluator_of(const Formulas& formulas);

/// The definition of `tc_quotient`, if the code calls it.
std::string quotient_for(std::string_view code);

/// One expression for a node, in terms of those of the parameters.
std::string spelled_out(const Formulas& formulas, std::int64_t node, std::span<const std::string> parameters);

/// An expression for a node's value.
std::string value_of(const Formulas& formulas, std::int64_t node);

}  // namespace tc::exporter
