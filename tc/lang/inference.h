#pragma once

#include <functional>
#include <span>

#include "tc/lang/body.h"

namespace tc::lang {

/// An affine subscript that has to stay within its dimension.
struct Limiter {
  IndexSet indices = 0;
  bool guarded = false;
};

/// Runs the rounds of range inference that `docs/language.md` defines, with or without sizes, and returns the indices
/// that stay unresolved. In a round, each subscript with one unresolved index is asked, once, whether it limits that
/// index. Those indices are then resolved together. If `resolve` returns false, that round is the last.
IndexSet infer_in_rounds(IndexSet unresolved, std::span<const Limiter> subscripts,
                         const std::function<bool(std::size_t subscript, int index)>& limits,
                         const std::function<bool(int index)>& resolve);

}  // namespace tc::lang
