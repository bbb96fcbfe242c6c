#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tc/base/operators.h"
#include "tc/base/scalar.h"
#include "tc/base/type.h"

// The language's rules for types. The checker applies them once, and the specialiser again, since only sizes tell
// whether a constant is too large for `int32`.
namespace tc::lang {

struct Typing {
  Type type = Type::Int32;
  /// Made of literals alone. A floating literal has the type `Float`, but keeps `double` precision.
  bool literal = false;
  /// Whether it is an integer literal that is never negative, which is the one signed value that `uint64` takes in.
  bool natural = false;
};

Typing typing_of_literal(std::int64_t value);

/// The types that a statement as a whole gives to some of its operations, in place of their operands' common type.
struct Promotion {
  /// The type of a floating literal with an integer, and of a builtin of integers.
  Type floating = Type::Float;
  /// Arithmetic is done in this type on the narrower integers whose every value it holds. `Int8` promotes nothing.
  Type integer = Type::Int8;

  /// For subscripts, and for the operands of `popcount`, `bitcast` and `random`.
  Promotion without_widening() const { return {floating}; }
  /// For a value that is written to a tensor which has this type already.
  Promotion into(Type tensor) const { return {floating, is_floating(tensor) ? Type::Int32 : tensor}; }

  auto operator<=>(const Promotion&) const = default;  // NOLINT(modernize-use-nullptr)
};

Typing common_typing(std::span<const Typing> operands, Promotion promotion = {});

/// What the operands of an operator are converted to. The condition of `?:` and the count of a shift are left alone.
Typing operand_typing(Op op, std::span<const Typing> operands, Promotion promotion = {});

Typing result_typing(Op op, std::span<const Typing> operands, Promotion promotion = {});

/// Of a builtin's operands and of its result.
Typing builtin_typing(std::span<const Typing> operands, Promotion promotion = {});

/// Whether the operator joins a `uint64` with a signed value, so that no type holds both. Their common type is `int64`.
bool mixes_signs(Op op, std::span<const Typing> operands);

/// The type of an undeclared tensor that is first written with `value`.
Type inferred_type(ReduceOp reducer, Typing value);

/// The type that a tensor which started from a literal needs, once `value` is stored in it too.
Type widened_type(Type tensor, ReduceOp reducer, Typing value);

/// The common type of a tensor and a value that is combined into it.
Type combined_type(Type tensor, ReduceOp reducer, Typing value);

bool accepts(Type tensor, ReduceOp reducer, Typing value);

/// Holds every value of every integer type.
__extension__ using Wide = __int128;

/// The value of an integer or bool scalar.
Wide wide_value(const Scalar& scalar);

bool fits(Wide value, Type type);

/// An operator that constants may have, on integers or bools, without wrapping. Nothing if the result fits no type.
std::optional<Wide> apply_exactly(Op op, std::span<const Wide> operands);

}  // namespace tc::lang
