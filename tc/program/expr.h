#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tc/base/hash.h"
#include "tc/base/interval.h"
#include "tc/base/operators.h"
#include "tc/base/scalar.h"

namespace tc {

struct ExprNode;

/// An immutable, typed expression of a program or a kernel. It is a DAG that may be exponentially smaller than its
/// tree, so a walk must remember what it has seen. `==` compares structure, in constant time.
class Expr {
 public:
  Expr() = default;
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }
  const Expr& operator[](std::size_t operand) const;
  bool operator==(const Expr& other) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op = Op::Constant;
  Type type = Type::Index;
  Builtin builtin = Builtin::Acos;  ///< Of a `Call`.
  bool has_reads = false;           ///< Here or below.
  bool has_random = false;          ///< Likewise.
  bool has_parameters = false;      ///< Here, below, or in the extent of an axis below.
  int id = 0;                       ///< Of a `Variable` or a `Parameter`, or the tensor of a `Read`.
  int newest = -1;                  ///< The highest id of a variable here or below.
  std::uint32_t checked = 0;        ///< Of a `Read`: bit d is set if subscript d needs a check at run time.
  Scalar value;                     ///< Of a `Constant`, or the likely value of a `Parameter` or of `extent`.
  Expr extent;                      ///< Of an axis, unless the end of its range says it all.
  std::string name;                 ///< Of a `Variable`: for people only, and not unique.
  std::vector<Expr> operands;
  Interval range;  ///< Holds every value of an integer or bool expression.
  Digest digest;   ///< Of the structure.
};

inline const Expr& Expr::operator[](std::size_t operand) const { return node_->operands[operand]; }

inline bool Expr::operator==(const Expr& other) const {
  return node_ == other.node_ || (node_ && other.node_ && node_->digest == other.node_->digest);
}

struct ExprHash {
  std::size_t operator()(const Expr& expr) const noexcept { return expr->digest.low; }
};
template <class Value>
using ExprMap = std::unordered_map<Expr, Value, ExprHash>;
using ExprSet = std::unordered_set<Expr, ExprHash>;

// These build exactly the node asked for, and check its operands' types. `simplify.h` has the ones that think.
Expr make_constant(const Scalar& value);
Expr make_index(std::int64_t value);
Expr make_bool(bool value);
/// Variables are the same if their id, type and range are.
Expr make_variable(int id, std::string name, Type type, Interval range = {});
/// The variable behind `make_axis`, where its extent depends on sizes.
Expr make_variable(int id, std::string name, Interval range, Expr extent, std::int64_t likely);
Expr make_parameter(int id, std::string name, Interval range, std::int64_t likely);
Expr make_read(int tensor, Type type, std::vector<Expr> subscripts, std::uint32_t checked = 0);
Expr make_cast(Type type, Expr operand);
Expr make_bitcast(Type type, Expr operand);
/// Any operation from `Negate` to `Select`.
Expr make_operation(Op op, std::vector<Expr> operands);
Expr make_call(Builtin builtin, std::vector<Expr> operands);
/// The same operation on other operands.
Expr with_operands(const Expr& expr, std::vector<Expr> operands);

/// The value of an integer or bool constant.
std::optional<std::int64_t> integer_value(const Expr& expr);
bool is_true(const Expr& expr);
bool is_false(const Expr& expr);

/// Calls `action` once for each distinct node, operands first.
void for_each_node(std::span<const Expr> roots, const std::function<void(const Expr&)>& action);
void for_each_node(const Expr& root, const std::function<void(const Expr&)>& action);

/// Whether an `Index` or bool expression is affine in the language's sense, in variables of type `Index`.
/// Parameters count as constants.
bool is_affine(const Expr& expr);

/// The expression in the language's notation. `name_of` names its variables and the tensors of its reads.
/// What lies beyond a few thousand characters is cut.
std::string to_string(const Expr& expr, const std::function<std::string(const Expr&)>& name_of = {});

}  // namespace tc
