#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tc/base/layout.h"
#include "tc/base/operators.h"
#include "tc/lang/generics.h"
#include "tc/lang/syntax/parser.h"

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
  bool inout = false;

  /// Of an input: whether it is passed as a value.
  bool is_scalar() const { return rank == 0 && !inout; }
};

/// With commas between them, for a message.
std::string names_of(std::span<const Parameter> parameters);

/// An instance of a def, whose names, types and calls are in order. It knows no shapes, and keeps alive all that it
/// refers to.
struct CheckedDef {
  std::string name;
  /// The name of this instance, as `Entry` takes it.
  std::string entry;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  /// The def and all that it calls, as a program whose text does not depend on comments, spacing or other defs.
  /// That of a generic def ends in a comment with `entry`.
  std::string canonical_text;
  std::shared_ptr<const Module> module;
  /// Defined in `body.h`.
  std::shared_ptr<const Body> body;

  const Def& syntax() const;
  bool has_inouts() const { return std::ranges::any_of(inputs, &Parameter::inout); }
};

/// The def of a file that is called from outside. It may be used from many threads.
class Entry {
 public:
  /// An empty `name` stands for the only def. That of a generic def may go on as in "f<T=half>". Any other def is
  /// checked at once. Throws `Error`.
  explicit Entry(std::shared_ptr<const Module> module, std::string_view name = {});

  const Def& def() const { return def_; }

  /// The instance for these arguments, checked with all that it calls. Throws `Error`.
  std::shared_ptr<const CheckedDef> instantiate(std::span<const Actual> actuals) const;
  /// The instance that the name states in full.
  std::shared_ptr<const CheckedDef> instantiate() const;

 private:
  std::shared_ptr<const CheckedDef> instantiate(const Instance& instance) const;

  std::shared_ptr<const Module> module_;
  const Def& def_;
  Stated stated_;
  /// Null if the def is generic.
  std::shared_ptr<const CheckedDef> only_;
  mutable std::mutex mutex_;
  mutable std::map<Instance, std::shared_ptr<const CheckedDef>> instances_;
};

/// The instance that the entry's name states in full.
std::shared_ptr<const CheckedDef> check(std::shared_ptr<const Module> module, std::string_view entry = {});

/// Throws an `Error` unless so many arguments are one for each input.
void check_input_count(const Def& def, std::size_t count);

/// Throws an `Error` that names the parameter unless the signature's inputs suit the def in number, type, rank and
/// sizes, and each integer or bool scalar has its value. Returns the values of the size symbols. It is cheap.
std::vector<std::int64_t> check_signature(const CheckedDef& def, const Signature& signature);

}  // namespace tc::lang
