#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "tc/base/operators.h"
#include "tc/base/source.h"
#include "tc/base/type.h"

// A program as it is written: no name has a meaning yet. Names and terms belong to the module.
namespace tc::lang {

struct Name {
  std::string_view text;
  Span span;
};

struct Term;
using Terms = std::vector<const Term*>;

/// An expression.
struct Term {
  enum class Form : std::uint8_t {
    Integer,
    Real,
    Name,
    Apply,     ///< `name(operands)`: a read, a cast, a builtin or a call.
    Operator,  ///< From `Negate` to `Select`.
    Dots,      ///< `...`, which is only an item of a list.
  };

  Form form = Form::Integer;
  Op op = Op::Constant;
  /// `a > b` is a mirrored `Less`, and `a >= b` a mirrored `LessEqual`, of the operands `a` and `b`.
  bool mirrored = false;
  /// The literal, name or operator.
  Name token;
  std::int64_t integer = 0;
  double real = 0;
  Terms operands;
};

/// An input or an output in a signature.
struct Declaration {
  Name name;
  /// The name of a type or of a type variable. Only an output may lack one.
  std::string_view type;
  Terms sizes;
  bool inout = false;

  bool has_dots() const { return std::ranges::count(sizes, Term::Form::Dots, &Term::form) > 0; }
};

struct Clause {
  enum class Form : std::uint8_t {
    Range,       ///< `terms[0] in terms[1]:terms[2]`, which states a range or is a condition.
    Definition,  ///< `name = terms[0]`
    Exists,      ///< `exists terms[0]`
    Condition,   ///< `terms[0]`
  };

  Form form = Form::Range;
  Name name;
  Terms terms;
  /// Of a `Range`: the word `in`, as an operator.
  const Term* in = nullptr;
};

/// `for index in low:high`
struct Loop {
  Name index;
  const Term *low = nullptr, *high = nullptr;
  bool reversed = false;
};

/// An assignment, a reduction or a call.
struct Sentence {
  /// Only a call has none, or more than one.
  std::vector<Name> targets;
  std::optional<Terms> subscripts;
  ReduceOp reducer = ReduceOp::None;
  /// Whether the reducer has a `!`.
  bool resets = false;
  /// Whether it is a sum that is written with `-=`.
  bool subtracts = false;
  const Term* value = nullptr;
  std::vector<Clause> clauses;
  /// The loops around it, outermost first. The sentences of one loop are consecutive.
  std::vector<const Loop*> loops;

  /// The name at which a message about the whole statement points.
  const Name& head() const { return targets.empty() ? value->token : targets[0]; }
};

struct Def {
  Name name;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<Sentence> sentences;
  std::vector<Name> type_variables;

  bool has_dots() const { return std::ranges::any_of(inputs, &Declaration::has_dots); }
  bool is_generic() const { return !type_variables.empty() || has_dots(); }
  /// Its position among `type_variables`, or -1.
  int type_variable(std::string_view text) const {
    const auto found = std::ranges::find(type_variables, text, &Name::text);
    return found == type_variables.end() ? -1 : static_cast<int>(found - type_variables.begin());
  }
};

struct Module {
  Module(std::string_view bytes, std::string file_name) : source(bytes, std::move(file_name)) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  Source source;
  std::vector<Def> defs;
  /// Terms do not own their operands, so that freeing a long chain of them needs no deep stack.
  std::deque<Term> terms;
  std::deque<Loop> loops;
};

}  // namespace tc::lang
