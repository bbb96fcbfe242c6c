#pragma once

#include "tc/map/common/context.h"
#include "tc/map/emit/memory.h"

namespace tc::map {

/// One point of a loop nest, as a thread sees it.
struct Point {
  /// A kernel expression for each axis.
  ExprMap<Expr> axes;
  /// This is false where a tile overhangs. Such a point is computed like any other, but has no effect.
  Expr valid;
};

/// Returns each of `outer` with the axes of each of `inner`, which run fastest.
std::vector<Point> all_pairs(std::span<const Point> outer, std::span<const Point> inner);

/// The largest divisor of `number` that is at most `limit`.
std::int64_t largest_divisor(std::int64_t number, std::int64_t limit);

/// The registers of a GPU that a value takes.
inline int registers_for(const Expr& value) { return std::max(1, size_of(value->type) / 4); }

/// Lowers definitions at batches of points. It is the one way in which the user's expressions enter a kernel, so
/// guards, gathers, casts and checks behave alike in every mapper.
class Emitter {
 public:
  Emitter(kernel::Builder& builder, const Group& group, const Context& context, const KernelSettings& settings);

  kernel::Builder& builder() { return builder_; }
  Memory& memory() { return memory_; }

  /// Returns each expression's value at each point. All loads that do not depend on each other are issued before the
  /// first value is used, an element that is still in scope is not loaded again, and run-time checks are made.
  std::vector<std::vector<Expr>> evaluate(std::span<const Expr> exprs, std::span<const Point> points);

  /// Returns the values of expressions that have no axes, and makes no checks.
  std::vector<Expr> resolved(std::span<const Expr> exprs);

  /// The value of a condition that has no axes. A null one is true.
  Expr holds(const Expr& condition);

  /// Returns the points, valid only where the condition holds.
  std::vector<Point> where(const Expr& condition, std::span<const Point> points);

  /// Issues the loads that evaluating the expressions at these points will need, as far as they read nothing that the
  /// group computes and do not mention `unknown`.
  void prefetch(std::span<const Expr> exprs, std::span<const Point> points, const Expr& unknown = {});

  /// Makes only the run-time checks of `evaluate`.
  void check(std::span<const Expr> exprs, std::span<const Point> points);

  /// Returns the checked subscripts of an access at each point, whether it takes place there, and `value` there if that
  /// is given.
  std::vector<Write> locate(const Expr& access, std::span<const Point> points, const Expr& value = {});

  /// Makes `values` what later reads of the definition's elements at these points give, in its type.
  void remember(const Definition& definition, std::span<const Point> points, std::span<const Expr> values);

  /// Makes `value` what this read gives from now on.
  void assume(const Expr& read, const Expr& value) { known_.insert_or_assign(read, value); }

  /// Has later reads of these tensors load their elements anew.
  void forget(const std::set<int>& tensors);

  /// Evaluates pointwise definitions, each of which may read those before it at its own point, and remembers them.
  void compute(std::span<const Definition> definitions, std::span<const Point> points);

  /// The value of an element that has been computed or remembered.
  Expr value_at(const Definition& definition, const Point& point) const;

  /// Returns the writes of a definition that is no scatter, without their values.
  std::vector<Write> places_of(const Definition& definition, std::span<const Point> points);

  /// Writes the elements of a definition that has been computed or remembered at these points.
  void write(const Definition& definition, std::span<const Point> points, const Array& array);

  /// Computes the pointwise definitions of a stage whose reductions are remembered, and writes what the group stores.
  void finish(const Stage& stage, std::span<const Point> points);
  /// The second half of that.
  void write_stored(const Stage& stage, std::span<const Point> points);

  /// Gives a tile of the definition's tensor a place in shared memory, to which reads then go. It starts at the
  /// `origins` of some axes, and at 0 along the others.
  Array keep_tile(const Definition& definition, const Layout& tile, const ExprMap<Expr>& origins);

  /// Evaluates a scatter, and performs it: into `copy` if that is given.
  void scatter(const Definition& definition, std::span<const Point> points, const Array* copy = nullptr);

  /// Names the source statements in the kernel.
  void comment(const Stage& stage);

 private:
  std::vector<std::vector<Expr>> evaluate_checking(std::span<const Expr> exprs, std::span<const Expr> to_check,
                                                   std::span<const Point> points);
  void load_missing(std::span<const Expr> exprs);
  bool is_known(const Expr& read) const;
  Expr resolve(const Expr& expr, ExprMap<Expr>& done) const;
  Expr as_computed(const Expr& expr, std::vector<Expr> operands) const;
  Expr failure_in(const Expr& expr, int tensor, ExprMap<Expr>& done) const;

  kernel::Builder& builder_;
  Context context_;
  std::set<int> stored_, computed_;
  Memory memory_;
  /// Maps reads at particular points to their values.
  ExprMap<Expr> known_;
};

}  // namespace tc::map
