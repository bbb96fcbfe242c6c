#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tc/base/error.h"
#include "tc/lang/syntax/syntax.h"
#include "tc/lang/typing.h"

namespace tc::lang {

/// What a def's type variables and its `...` stand for in one use.
struct Instance {
  std::vector<Type> types;
  int dots = 0;

  auto operator<=>(const Instance&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The type that a declaration, a cast or a `bitcast` means by this name.
std::optional<Type> type_in(const Def& def, const Instance& instance, std::string_view name);

/// "f<T=half,...=2>", which names the instance as an entry; just the name of a def that is not generic.
std::string entry_name(const Def& def, const Instance& instance);

/// What is stated about an instance, so that no argument has to give it.
struct Stated {
  /// Empty, or one for each type variable.
  std::vector<std::optional<Type>> types;
  std::optional<int> dots;
};

/// Reads what stands between the angle brackets of an entry, as in "T=half,...=2". Throws `Error`.
Stated parse_stated(const Def& def, std::string_view text);

/// What is given for one input.
struct Actual {
  /// Nothing if only a shape is given. A number is a literal.
  std::optional<Typing> typing;
  int rank = 0;
};

/// Why some arguments give no instance.
struct __attribute__((visibility("default"))) BindingError : Error {
  BindingError(const std::string& message, int argument, std::string_view variable = {})
      : Error(message), argument(argument), variable(variable) {}

  /// The one that is at fault; or -1, if none binds the type variable.
  int argument;
  std::string_view variable;
};

/// `actuals` has one for each input. Whether they suit the instance is not checked. Throws `BindingError`.
Instance bind_generics(const Def& def, std::span<const Actual> actuals, const Stated& stated = {});

}  // namespace tc::lang
