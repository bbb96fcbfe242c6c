#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tc/program/expr.h"
#include "tc/program/extent.h"
#include "tc/program/linear.h"

// Builders that simplify as they build. They use the algebra of `Index` and bool, and the variables' ranges; of the
// other types they fold only what IEEE 754 or the language defines to the bit. Reads that no longer matter may vanish.
namespace tc {

/// Any operation from `Negate` to `Select`.
Expr simplified(Op op, std::vector<Expr> operands);
/// The same operation as `expr`, on other operands.
Expr simplified(const Expr& expr, std::vector<Expr> operands);
Expr simplified(Linear sum);

Expr cast(Type type, const Expr& value);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr less(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Extent& b);
Expr equal(const Expr& a, const Expr& b);
Expr negation(const Expr& condition);
/// `0 <= index < extent`.
Expr within(const Expr& index, const Extent& extent);
/// The conjunction of conditions that guard nothing, without those that the others imply.
Expr all_of(std::span<const Expr> conditions);
Expr both(const Expr& a, const Expr& b);
Expr either(const Expr& a, const Expr& b);

inline Expr fma(const Expr& a, const Expr& b, const Expr& c) { return make_call(Builtin::Fma, {a, b, c}); }
inline Expr operator+(const Expr& a, const Expr& b) { return simplified(Op::Add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return simplified(Op::Subtract, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return simplified(Op::Multiply, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return simplified(Op::Divide, {a, b}); }
inline Expr operator+(const Expr& a, const Extent& b) { return a + b.expr(); }
inline Expr operator-(const Expr& a, const Extent& b) { return a - b.expr(); }
inline Expr operator*(const Expr& a, const Extent& b) { return a * b.expr(); }
inline Expr operator/(const Expr& a, const Extent& b) { return a / b.expr(); }
inline Expr operator%(const Expr& a, const Extent& b) { return simplified(Op::Modulo, {a, b.expr()}); }

/// A constant of a floating type, rounded to it.
Expr floating(Type type, double value);

/// Rebuilds expressions from the leaves up, simplifying. Nodes that they share are rebuilt once.
class Rewriter {
 public:
  /// Gets each node with its operands already rewritten, and returns what takes its place.
  using Rule = std::function<Expr(const Expr&)>;

  /// The keys of `replacements` are replaced by their values, all at once and as they are.
  explicit Rewriter(ExprMap<Expr> replacements, Rule rule = {})
      : done_(std::move(replacements)), rule_(std::move(rule)) {}

  Expr operator()(const Expr& expr);
  std::vector<Expr> operator()(std::span<const Expr> exprs);

 private:
  ExprMap<Expr> done_;
  Rule rule_;
};

/// Pairs each of `from` with the same position of `to`.
ExprMap<Expr> pair_up(std::span<const Expr> from, std::span<const Expr> to);

/// The coordinates of the point numbered `index` in a row-major box. The first is not reduced, so it leaves the box
/// when `index` does.
std::vector<Expr> coordinates_of(const Expr& index, std::span<const Extent> extents);
std::vector<Expr> coordinates_of(const Expr& index, std::span<const std::int64_t> extents);

}  // namespace tc
