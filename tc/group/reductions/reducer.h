#pragma once

#include <functional>
#include <vector>

#include "tc/group/group.h"

namespace tc {

using Tuple = std::vector<Expr>;

/// A reduction as a monoid over a tuple of values, its *state*. A sum's state is one value, and that of
/// `Largest` a sorted list. Whatever combines partial results goes by this alone.
struct Reducer {
  Tuple identity;
  /// Must be associative. Unless the reducer `commutes`, the first state is of the earlier terms.
  std::function<Tuple(const Tuple&, const Tuple&)> combine;
  /// Returns a state with one more term.
  std::function<Tuple(const Tuple&, const Expr&)> add;
  /// Returns the result that a state stands for.
  std::function<Expr(const Tuple&)> finish = [](const Tuple& state) { return state[0]; };
  bool commutes = true;
};

Reducer reducer_for(ReduceOp op, Type type);
/// Keeps the `count` largest terms, the largest first, by sorting networks.
Reducer reducer_for_largest(std::int64_t count, Type type);
/// Returns the `count` largest of the values, the largest first, or all if they are fewer.
Tuple largest_of(std::span<const Expr> values, std::int64_t count);
inline Reducer reducer_of(const Definition& reduction) { return reducer_for(reduction.reducer, reduction.value->type); }

}  // namespace tc
