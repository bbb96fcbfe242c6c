#pragma once

#include "tc/gradient/source/formula.h"

// A statement's promotion changes the types of its operations, and a gradient moves them to other statements. So a
// formula states the promotion that it came from by casts, and is kept from that of the statement in which it is
// printed.
namespace tc::gradient {

/// An operation whose operands state their promotion already, with the meaning that it has under `promotion`:
/// `A(i) * B(i)` becomes `int32(A(i)) * B(i)`.
Formula promoted(const Formula& operation, lang::Promotion promotion);

/// A spelling that means under `promotion` what `formula` means without it: `A(i) * B(i)` becomes `int8(A(i) * B(i))`.
Formula kept_from_promotion(const Formula& formula, lang::Promotion promotion);

}  // namespace tc::gradient
