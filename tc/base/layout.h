#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tc/base/interval.h"
#include "tc/base/scalar.h"

namespace tc {

/// The widest access to memory, in bytes.
constexpr int kVectorBytes = 16;

/// Everything about an array that a kernel is compiled for.
struct Layout {
  Type type = Type::Float;
  std::vector<std::int64_t> shape;
  /// In elements, of any sign; 0 for a dimension of size 1, and for every dimension of an empty array.
  std::vector<std::int64_t> strides;
  /// The address of element 0 modulo `kVectorBytes`: a multiple of the element's size.
  int misalignment = 0;

  /// Row-major and aligned. The number of elements must fit in 63 bits.
  static Layout dense(Type type, std::vector<std::int64_t> shape);

  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t elements() const;
  /// The offsets from element 0 of the first and the last element in memory; {0, -1} for an empty array.
  Interval span() const;
  bool operator==(const Layout&) const = default;
};

/// "float(128,256)", followed by the strides and misalignment unless it is dense.
std::string to_string(const Layout& layout);

/// What is known at compile time about one input.
struct Argument {
  Layout layout;
  /// The value of an integer or bool scalar.
  std::optional<Scalar> constant;
  /// For a floating scalar: it lies in the host's memory and travels with the launch, whatever the device.
  bool by_value = false;
};

/// A number that kernels are given at run time, and the values for which they are right.
struct Parameter {
  enum class Kind : std::uint8_t { Size, Scalar, Stride };

  Kind kind = Kind::Size;
  /// The number of the size symbol, or of the tensor among the inputs and outputs.
  int id = 0;
  /// Of a stride, which is taken without its sign.
  int dimension = 0;
  std::string name;
  Interval values;
  /// Every value is a multiple of this.
  std::int64_t divisor = 1;
  /// The value for which the kernels are chosen.
  std::int64_t likely = 0;

  bool admits(std::int64_t value) const { return value >= values.low && value <= values.high && value % divisor == 0; }
  bool operator==(const Parameter&) const = default;
};

/// What a def is compiled for.
struct Signature {
  std::vector<Argument> inputs;
  /// One for each output, or none if all are dense.
  std::vector<Layout> outputs;
  /// The sizes, integer scalars and strides that may have other values than those above.
  std::vector<Parameter> parameters;
  /// For people: the names of those that should have been parameters, each with the reason why it is not.
  std::vector<std::pair<std::string, std::string>> fixed;
};

}  // namespace tc
