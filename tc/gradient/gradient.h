#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tc/gradient/analysis/recomputation.h"
#include "tc/lang/check.h"

namespace tc::gradient {

struct Request {
  /// The inputs whose gradients are wanted, and the outputs whose gradients are given. None means all floating ones
  /// but the inouts.
  std::vector<std::string> inputs, outputs;
  /// Whether the backward def may take results of a forward def, instead of computing all that it needs.
  bool save = false;
  /// A contraction is saved unless it gives the scores of a softmax. For these, cost overrules that: the former is
  /// computed again, and of the latter the exponentials are saved. `Recomputation` gives their numbers.
  std::vector<int> overruled;
};

struct Gradient {
  /// A program with the two defs, and all that they call.
  std::string source;
  /// Takes the inputs, and gives the outputs and then more. Empty if the original def gives all that is saved.
  std::string forward;
  /// Takes the inputs, what is saved, and the given gradients; and gives the wanted ones, in the order asked for.
  std::string backward;
  /// Positions among the forward def's outputs. They do not depend on which gradients are given.
  std::vector<int> saved;
  /// The positions of the inouts whose last values the backward def reads. Of the others it needs only the shapes.
  std::vector<int> read_inouts;
};

/// `docs/gradients.md` says what the result computes. Throws `Error`.
Gradient differentiate(const lang::CheckedDef& def, const Request& request = {});

Recomputation recomputation_of(const lang::CheckedDef& def);

/// An input and one of its dimensions.
using SizeSource = std::pair<int, int>;

/// For each dimension of each output, a dimension that always has the same size, if one is known.
std::vector<std::vector<std::optional<SizeSource>>> size_sources(const lang::CheckedDef& def);

}  // namespace tc::gradient
