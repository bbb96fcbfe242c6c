#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tc/lang/generics.h"
#include "tc/lang/syntax/syntax.h"
#include "tc/lang/typing.h"

// A def after checking: each name stands for what it means, and `where` names and functions are pasted in by sharing.
namespace tc::lang {

/// As `docs/language.md` defines them, by how an expression is written.
enum class Dependence : std::uint8_t { Constant, Affine, Data };

/// A set of a statement's indices: bit i stands for index i.
using IndexSet = std::uint32_t;

/// A position in `Nodes`.
using NodeId = int;

struct Node {
  enum class Kind : std::uint8_t {
    Integer,  ///< Or a bool. Operators on integer literals alone are already applied.
    Real,
    Size,       ///< Of the symbol `id`.
    Dimension,  ///< The size of dimension `integer` of the tensor `id`.
    Scalar,     ///< The input `id`.
    Index,      ///< The statement's index `id`.
    Read,       ///< Of the tensor `id`.
    Cast,
    Bitcast,
    Operator,
    Builtin,
    /// The value that a function's parameter or variable has after its operand is stored there, under `promotion`.
    Store,
    /// A call of a function. The operands are its arguments, and last its result, with the function pasted in.
    Function,
  };

  Kind kind = Kind::Integer;
  Op op = Op::Constant;
  Builtin builtin = Builtin::Acos;
  Dependence dependence = Dependence::Data;
  /// Without the statement's promotion, and as if no constant but a literal were too large for `int32`.
  Typing typing;
  int id = 0;
  /// Here or below.
  IndexSet indices = 0;
  /// Operators and operands of the tree; it stops counting just past the limit.
  int terms = 1;
  /// Has the place.
  const Term* term = nullptr;
  std::int64_t integer = 0;
  double real = 0;
  std::vector<NodeId> operands;
  Promotion promotion;
  /// Of a `Store`: the parameter or variable.
  std::string_view place;

  /// The promotion of the operands, where this node stands under `outer`.
  Promotion promotion_below(Promotion outer) const;

  /// Whether reads in that operand are guarded by operand 0.
  bool guards(std::size_t operand) const { return operand > 0 && (op == Op::Select || op == Op::And || op == Op::Or); }
};

/// A DAG, operands first. It may have nodes that nothing uses.
using Nodes = std::vector<Node>;

/// The constants `low` and `high` of an `in` clause.
using StatedRange = std::optional<std::pair<NodeId, NodeId>>;

struct Index {
  Name name;
  StatedRange bounds;
};

struct Assignment {
  int target = 0;
  std::vector<NodeId> subscripts;
  NodeId value = 0;
  /// Those of the loops around it; and then the others in order of appearance, those of the where clauses first.
  std::vector<Index> indices;
  /// In the order in which they are tested.
  std::vector<NodeId> conditions;
  /// For each subscript, the bounds of a condition that is spelled with it.
  std::vector<StatedRange> stated;
  /// Those that occur on either side or in a condition, and are no loop's.
  IndexSet axes = 0;
  /// The expressions of the `exists` clauses.
  std::vector<NodeId> hints;
  Promotion promotion;
  /// Of a selection: the reduced index, and the one that counts places, or -1.
  int reduced = -1, place = -1;

  /// What a point evaluates: the conditions, the subscripts and the value.
  std::vector<NodeId> roots() const {
    std::vector<NodeId> all = conditions;
    all.insert(all.end(), subscripts.begin(), subscripts.end());
    all.push_back(value);
    return all;
  }
};

struct Body;

struct Call {
  std::shared_ptr<const Body> callee;
  /// For each input of the callee: an expression if it is a scalar, and else a tensor.
  std::vector<int> arguments;
  /// For each argument, the promotion of its expression.
  std::vector<Promotion> promotions;
  std::vector<int> results;
};

/// In a loop's bounds and in its steps, index d is that of the loop at depth d.
struct LoopBounds {
  const Loop* loop = nullptr;
  Nodes nodes;
  NodeId low = 0, high = 0;
};

struct Step {
  const Sentence* sentence = nullptr;
  Nodes nodes;
  std::variant<Assignment, Call> action;
  /// The loops around it, as positions in `Body::loops`.
  std::vector<int> loops;
};

struct DeclaredSize {
  const Term* term = nullptr;
  /// A constant among the body's nodes; nothing for a name whose value inference decides.
  std::optional<NodeId> value;
};

struct Variable {
  Name name;
  Type type = Type::Float;
  int rank = 0;
  /// Whether the signature gives the type and rank.
  bool declared = false;
  /// Whether it is not declared and its first right side is a literal, so that all that is stored in it gives its type.
  bool starts_from_literal = false;
  /// If it is declared, one for each dimension.
  std::vector<DeclaredSize> sizes;
  ReduceOp accumulator = ReduceOp::None;
  bool inout = false;

  /// Whether the signature gives its whole shape.
  bool has_sizes() const {
    return declared && std::ranges::all_of(sizes, [](const DeclaredSize& size) { return size.value.has_value(); });
  }
  /// Of an input: whether it is passed as a value.
  bool is_scalar() const { return rank == 0 && !inout; }
};

/// A size symbol, and the dimension of an input from which it gets its value.
struct Symbol {
  int id = 0;
  int input = 0, dimension = 0;
};

/// Of a def, for one instance.
struct Body {
  const Def* def = nullptr;
  Instance instance;
  /// The names of the size symbols, by their numbers. Those for `...` are made up, as are its indices' names.
  std::vector<std::string_view> size_names;
  std::vector<std::string> dots_sizes, dots_indices;
  /// In an order in which their values can be found.
  std::vector<Symbol> symbols;
  /// The inputs, the outputs and then the temporaries.
  std::vector<Variable> tensors;
  Nodes nodes;
  std::vector<Step> steps;
  std::vector<LoopBounds> loops;
  /// Whether an expression may call it.
  bool is_function = false;
  /// After inlining.
  int statements = 0;
  std::int64_t terms = 0;
  int call_depth = 0, loop_depth = 0;
};

/// Throws `SourceError` unless the tensor that `sentence` writes accepts the value.
void require_storable(const Source& source, const Sentence& sentence, Type tensor, Typing value);

}  // namespace tc::lang
