#pragma once

#include "tc/program/simplify.h"

namespace tc {

/// A rule for a `Rewriter`: the node with the short cuts that a kernel may take if it stores only 16-bit floats.
Expr roughened(const Expr& node);

}  // namespace tc
