#pragma once

#include <span>
#include <string>

#include "test/map/random/draft.h"

// Random expressions whose value does not depend on how a compiler may round or reorder: integer arithmetic wraps, and
// floating values are integers that stay small enough to be exact.
namespace tc::test {

struct Value {
  std::string text;
  /// Bounds the magnitude where it is finite. It is infinite for what may have wrapped.
  double bound = 0;
};

/// The same if it is within `limit`, and else a function of it that is at most 7.
Value tamed(Random& random, Value value, double limit);

/// What bounds a value within `bound` once it is stored in that type.
double bound_in(Type type, double bound);
/// A value of type `from`, as one of type `to`.
Value converted(Random& random, Value value, Type from, Type to);

std::string_view random_comparison(Random& random);

/// Of indices and integer scalars, with any value.
std::string random_affine(Draft& draft, const Axes& scope, int depth);

/// Any subscript within `0:extent`, which is not empty. It may be data-dependent.
std::string random_subscript(Draft& draft, const Axes& scope, std::int64_t extent);

/// A read of a new input that holds subscripts within `content`, and that nothing else reads.
std::string read_of_subscripts(Draft& draft, const Axes& axes, const Content& content);

/// A read of any tensor, mostly the newest or a new input, as a value of `type`.
Value random_read(Draft& draft, const Axes& scope, Type type);

/// The same, but as far as possible of a tensor that has just those axes.
Value full_read(Draft& draft, const Axes& scope, Type type);

/// A call of `random`.
std::string random_draw(Draft& draft, const Axes& scope);
std::string random_condition(Draft& draft, const Axes& scope);
/// Mostly none.
std::vector<std::string> random_conditions(Draft& draft, const Axes& scope);

/// A new input with offsets into `0:extent` along its last axis. They are mostly sorted, and may lie outside.
const Array& add_offsets(Draft& draft, const Axes& axes, std::int64_t extent);
/// A condition that reads integers, and gives `along` a range or blocks that depend on `others`.
std::string ragged_condition(Draft& draft, const Axis& along, const Axes& others);
/// Such a condition as the operand of a `?:`, where `in` cannot stand.
std::string as_expression(const std::string& condition);

/// An expression of `type` that is `depth` operations deep at most.
Value random_value(Draft& draft, const Axes& scope, Type type, int depth);

/// For each name one axis, or two, with extents around those of tiles.
std::vector<Axes> axes_around_tiles(Random& random, std::span<const std::string_view> names, double most_points);

/// Small multiples of a subnormal of `type`, which TF32 holds too.
Content subnormals_of(Type type);

/// A value of at most 7 that `type` holds exactly, however it comes about.
Value narrow_factor(Draft& draft, Type type, const Axes& scope);

}  // namespace tc::test
