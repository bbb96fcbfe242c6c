#pragma once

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
  /// Only an output may lack one.
  std::optional<Type> type;
  Terms sizes;
};

struct Clause {
  enum class Form : std::uint8_t {
    Range,       ///< `name in terms[0]:terms[1]`
    Definition,  ///< `name = terms[0]`
    Exists,      ///< `exists terms[0]`
  };

  Form form = Form::Range;
  Name name;
  Terms terms;
};

/// An assignment, a reduction or a call.
struct Sentence {
  /// Only a call has more than one.
  std::vector<Name> targets;
  std::optional<Terms> subscripts;
  ReduceOp reducer = ReduceOp::None;
  /// Whether the reducer has a `!`.
  bool resets = false;
  const Term* value = nullptr;
  std::vector<Clause> clauses;
};

struct Def {
  Name name;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<Sentence> sentences;
};

struct Module {
  Module(std::string_view bytes, std::string file_name) : source(bytes, std::move(file_name)) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  Source source;
  std::vector<Def> defs;
  /// Terms do not own their operands, so that freeing a long chain of them needs no deep stack.
  std::deque<Term> terms;
};

/// How tightly an operator binds, from 0 for `?:` to `kPrimary` for `min`, `max` and what is no operator.
constexpr int kComparison = 3;
constexpr int kUnary = 6;
constexpr int kPrimary = 7;
constexpr int precedence_of(Op op) {
  switch (op) {
    case Op::Select: return 0;
    case Op::Or: return 1;
    case Op::And: return 2;
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual: return kComparison;
    case Op::Add:
    case Op::Subtract: return 4;
    case Op::Multiply:
    case Op::Divide:
    case Op::Modulo: return 5;
    case Op::Negate:
    case Op::Not: return kUnary;
    default: return kPrimary;
  }
}

}  // namespace tc::lang
