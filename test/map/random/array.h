#pragma once

#include <string>
#include <vector>

#include "test/map/example.h"

namespace tc::test {

/// An index that runs over `0:extent`.
struct Axis {
  std::string name;
  std::int64_t extent = 1;
  bool operator==(const Axis&) const = default;
};

/// The indices of a statement, or the dimensions of a tensor with the indices that usually go there.
using Axes = std::vector<Axis>;

std::int64_t points_in(const Axes& axes);
std::vector<std::string> names_of(const Axes& axes);
Axes concatenated(Axes first, const Axes& second);
Axes without(Axes axes, const Axes& unwanted);

struct Array {
  std::string name;
  Type type = Type::Float;
  Axes axes;
  /// Bounds the magnitude of the finite elements, which are integers unless there is a tolerance.
  double bound = 0;
  Content content;
  Tolerance tolerance;
  bool is_input = false;
  /// Whether it is an input that statements write.
  bool is_inout = false;
  /// Whether the signature gives its type and shape, which makes it an output.
  bool is_declared = false;
  bool is_read = false;
  /// Whether it is never an output once it has been read.
  bool stays_inside = false;
  /// Whether later statements may take it as an operand or a target.
  bool is_open = true;
  /// Whether its ranges start at 0.
  bool starts_at_zero = true;

  /// "T(i, j)".
  std::string element() const;
  std::string at(const std::vector<std::string>& subscripts) const;
  std::vector<std::int64_t> shape() const;
};

}  // namespace tc::test
