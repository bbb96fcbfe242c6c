#pragma once

#include <vector>

#include "tc/gradient/source/formula.h"

namespace tc::gradient {

/// Why a gradient may be 0 where the slope that it is multiplied by next is infinite or NaN. The product is then 0.
struct Zeros {
  /// Some elements were not used: a branch was not taken, a maximum chose another operand, or nothing read them.
  bool unused = false;
  /// It has come through a divisor or a builtin that flattens out, whose slope is 0 once its operand overflows.
  bool saturated = false;

  auto operator<=>(const Zeros&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A callee or a loop may do anything with its inputs.
constexpr Zeros kAnyZeros{true, true};

/// What a formula's gradient gives to one of its reads.
struct Share {
  Formula read;
  /// Where the read happens; null for everywhere. Elsewhere `value` must not be evaluated.
  Formula guard;
  Formula value;
  /// Whether `value` is a product whose second factor is one of the whole formula, and so is evaluated everywhere.
  bool has_unguarded_factor = false;
  /// Where, under the guard, the read has any effect; null for everywhere.
  Formula condition;
  Zeros zeros;
};

/// What is known of each tensor that a formula may read.
struct Sources {
  /// Whether a gradient can pass from it to one that is wanted.
  std::vector<bool> varied;
  /// Whether it comes from a builtin that overflows for arguments of an ordinary size.
  std::vector<bool> overflowing;
};

/// The formula's nodes whose values come from such a builtin.
std::set<Formula> overflowing_nodes(const Formula& formula, const Sources& sources);

/// Carries `seed`, the gradient of `formula`, to its reads of the tensors that are varied. A rounding counts as
/// the identity. `result` is a shorter way to write the formula's value, or null. `zeros` are those of the seed.
std::vector<Share> pull_back(const Formula& formula, const Formula& seed, const Sources& sources,
                             const Formula& result = {}, Zeros zeros = {});

}  // namespace tc::gradient
