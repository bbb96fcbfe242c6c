#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tc/base/layout.h"

namespace tc {

/// Integer arithmetic on a def's parameters, which the host does for each new call.
struct Formulas {
  /// They mean what they do in the language, and a truth is 0 or 1. Files hold these numbers.
  enum class Op : std::uint8_t { Constant, Parameter, Add, Subtract, Multiply, Divide, Modulo, Min, Max, Less, Equal };

  struct Node {
    Op op = Op::Constant;
    /// A constant's value, a parameter's position, or else the positions of two earlier nodes.
    std::int64_t first = 0, second = 0;

    bool operator==(const Node&) const = default;
  };

  std::vector<Parameter> parameters;
  std::vector<Node> nodes;
  /// The node that tells whether values within the parameters' intervals are right for the kernels.
  int guard = 0;
  /// The nodes that give what the formulas are for.
  std::vector<int> results;

  /// Whether everything refers to something that exists.
  bool is_sound() const;
  /// The results, for a value of each parameter. Nothing if the values are outside the intervals or the guard.
  std::optional<std::vector<std::int64_t>> evaluate(std::span<const std::int64_t> values) const;

  bool operator==(const Formulas&) const = default;
};

}  // namespace tc
