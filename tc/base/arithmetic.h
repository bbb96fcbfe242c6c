#pragma once

#include <span>
#include <string>

#include "tc/base/operators.h"
#include "tc/base/scalar.h"

// The language's arithmetic on single values, for whatever computes on the host.
namespace tc {

Scalar convert(const Scalar& value, Type type);

/// The value of `type`, which has the same size, with the same bits.
Scalar bitcast(const Scalar& value, Type type);

/// Any operation from `Negate` to `Not`.
Scalar apply(Op op, const Scalar& operand);

/// Any operation from `Add` to `Or`.
Scalar apply(Op op, const Scalar& left, const Scalar& right);

Scalar apply(Builtin builtin, std::span<const Scalar> operands);

/// The value from which a reduction starts: 0, 1, the type's highest value or its lowest. 0 for `ReduceOp::None`.
Scalar identity_of(ReduceOp reducer, Type type);

/// Reads and writes an element in its memory format. The address need not be aligned.
Scalar load_scalar(Type type, const void* address);
void store_scalar(const Scalar& value, void* address);

/// The shortest text that reads back as the same value.
std::string to_string(const Scalar& value);

}  // namespace tc
