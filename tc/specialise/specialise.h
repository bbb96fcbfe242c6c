#pragma once

#include "tc/lang/check.h"
#include "tc/program/program.h"

namespace tc::specialise {

/// The def at the signature's shapes and scalars: calls inlined, ranges inferred, accesses proven or marked for checks.
///
/// Throws `SourceError` for what is wrong with the def at these shapes, and `Error` if the signature does not suit it.
/// A signature with parameters must be one that is accepted without them. Then `MustBeFixed` may be thrown too, and
/// another error means only that their intervals are too wide.
Program to_program(const lang::CheckedDef& def, const Signature& signature);

}  // namespace tc::specialise
