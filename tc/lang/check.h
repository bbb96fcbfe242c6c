#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tc/base/layout.h"
#include "tc/base/operators.h"
#include "tc/lang/parser.h"

namespace tc::lang {

struct Body;

/// An input or an output of a def.
struct Parameter {
  std::string name;
  /// An undeclared `int32` output becomes `int64` at sizes that make a constant too large. The program has the last
  /// word.
  Type type = Type::Float;
  int rank = 0;
  /// For an output that is an accumulator, its first reducer; else `None`.
  ReduceOp accumulator = ReduceOp::None;
};

/// With commas between them, for a message.
std::string names_of(std::span<const Parameter> parameters);

/// A def whose names, types and calls are in order. It knows no shapes, and keeps alive all that it refers to.
struct CheckedDef {
  std::string name;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  /// The def and all that it calls, as a program whose text does not depend on comments, spacing or other defs.
  std::string canonical_text;
  std::shared_ptr<const Module> module;
  /// Defined in `body.h`.
  std::shared_ptr<const Body> body;
};

/// Checks the def `entry` and what it calls. An empty `entry` stands for the only def. Throws `Error`.
std::shared_ptr<const CheckedDef> check(std::shared_ptr<const Module> module, std::string_view entry = {});

/// Throws an `Error` that names the parameter unless the signature's inputs suit the def in number, type, rank and
/// sizes, and each integer or bool scalar has its value. It is cheap.
void check_signature(const CheckedDef& def, const Signature& signature);

}  // namespace tc::lang
