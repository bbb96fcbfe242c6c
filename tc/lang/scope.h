#pragma once

#include <fmt/core.h>

#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "tc/lang/body.h"

namespace tc::lang {

template <class Value>
using NameMap = std::unordered_map<std::string_view, Value>;
using NameSet = std::unordered_set<std::string_view>;

/// The defs of a file, as far as an entry def calls them. Each is checked once for each instance.
class Library {
 public:
  explicit Library(const Module& module);

  const Source& source() const { return source_; }
  /// Null if there is none.
  const Def* def_named(std::string_view name) const;
  /// Whether the def that is being checked is the entry def.
  bool is_in_entry() const { return callers_.size() == 1; }
  /// The defs that have been checked, each after those that it calls.
  const std::string& canonical_text() const { return canonical_text_; }

  std::shared_ptr<const Body> check(const Def& def, const Instance& instance);
  /// Checks the instance that the arguments of `call` ask for. An error in a generic def or a function gets a note on
  /// the call.
  std::shared_ptr<const Body> check_callee(const Term& call, std::span<const Actual> actuals, bool in_expression);

 private:
  const Source& source_;
  NameMap<const Def*> defs_;
  std::map<const Def*, std::map<Instance, std::shared_ptr<const Body>>> bodies_;
  /// The defs being checked, from the entry def on.
  std::vector<const Def*> callers_;
  std::string canonical_text_;
};

/// What a def's names mean at some point in its body.
struct Scope {
  Library& library;
  Body& body;
  NameMap<int> sizes;
  /// The inputs, the outputs, and the temporaries that are written so far.
  NameMap<int> tensors;
  /// For each of those: whether it has values.
  std::vector<bool> readable;
  /// What any statement writes, earlier or later; and of those, what is written without subscripts.
  NameSet targets;
  NameSet targets_of_rank_zero;
  /// Of all statements so far.
  NameSet indices;
  /// The indices of the loops around this point, outermost first.
  std::vector<Name> loops;
  /// The declared outputs that those loops write, and which so may be read before that.
  std::unordered_set<int> read_ahead;

  /// The indices of `loops`, among those of a statement.
  IndexSet loop_indices() const { return (1U << loops.size()) - 1; }
  /// The tensor of that name if it has values, else -1.
  int readable_tensor(std::string_view name) const;
  /// How many dimensions a list of sizes or subscripts stands for.
  int rank_of(const Terms& items) const;

  /// The name is the first thing that the message formats.
  template <class... Values>
  [[noreturn]] void fail(const Name& name, std::string_view message, const Values&... values) const {
    fail_with_help(name, {}, message, values...);
  }

  template <class... Values>
  [[noreturn]] void fail_with_help(const Name& name, std::string_view help, std::string_view message,
                                   const Values&... values) const {
    library.source().fail(name.span, fmt::vformat(message, fmt::make_format_args(name.text, values...)), help);
  }
};

/// Throws `SourceError` unless the call has an argument for each input.
void require_arguments(const Scope& scope, const Term& call, const Def& callee);

}  // namespace tc::lang
