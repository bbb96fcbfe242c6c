#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "tc/poly/time_budget.h"
#include "tc/program/expr.h"

namespace tc::poly {

class Enumeration;

/// `low:high`, as the language writes it. It is empty if `high <= low`.
struct Range {
  std::int64_t low = 0;
  std::int64_t high = 0;

  bool empty() const { return high <= low; }
  std::int64_t size() const { return empty() ? 0 : high - low; }
  bool operator==(const Range&) const = default;
};

/// isl ran out of time.
class Undecided : public std::exception {};

/// A value for each of some variables.
using Witness = std::vector<std::pair<Expr, std::int64_t>>;

/// Answers questions about affine expressions, whose variables run over their ranges, none of them empty.
/// Intervals settle the usual ones, and isl or enumeration the rest, within one budget: any may throw `Undecided`.
class Solver {
 public:
  /// The values of the unbounded variable `unknown` that keep `subscript` in `valid` at all values of the others,
  /// if they form one finite interval. Bounds beyond 2^62 are cut there.
  std::optional<Range> values_that_fit(const Expr& subscript, const Expr& unknown, Range valid);

  /// The smallest range that holds every value.
  Range range_of(const Expr& expr);

  /// A point at which `condition` holds.
  std::optional<Witness> find_point(const Expr& condition);

  /// The condition, in the parameters and in `kept`, under which `condition` holds at some values of its other
  /// variables.
  Expr exists(const Expr& condition, std::span<const Expr> kept = {});

  /// The values of a parameter at which a condition without variables may hold, which it does somewhere.
  Interval values_where(const Expr& parameter, const Expr& condition);

  /// Whether points that have the same `subscripts` agree on each of `axes`, at all values of the parameters.
  bool determines(std::span<const Expr> subscripts, std::span<const Expr> axes);

 private:
  /// isl's answer to `question`; or nothing, where that is slow and the caller is to run `fallback`, which is cheap.
  template <class Question>
  std::optional<std::invoke_result_t<Question>> ask_isl(const Question& question,
                                                        const Enumeration* fallback = nullptr);

  TimeBudget budget_{std::chrono::seconds(4)};
  /// For enumeration: about two seconds' worth.
  std::int64_t operations_left_ = 200'000'000;
  /// Programs repeat their guards.
  ExprSet impossible_;
};

/// Whether isl can take the expression: it is affine, and multiplies and divides no variable by a parameter.
bool is_affine(const Expr& expr);

/// The positions of the subscripts that depend on one of `axes`, or share an axis with such a subscript, and so on.
std::vector<std::size_t> linked_subscripts(std::span<const Expr> subscripts, std::vector<Expr> axes);

/// Whether `subscript` is a multiple of `axis`, not by 0, plus a constant.
bool is_line_in(const Expr& subscript, const Expr& axis);

}  // namespace tc::poly
