#pragma once

#include <functional>
#include <vector>

#include "tc/group/group.h"

namespace tc {

using Tuple = std::vector<Expr>;

/// A reduction as a monoid over a tuple of values, its *state*. A sum's state is one value. An argmax would keep a
/// value and an index, and finish with the index. Whatever combines partial results goes by this alone.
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
inline Reducer reducer_of(const Definition& reduction) { return reducer_for(reduction.reducer, reduction.value->type); }

}  // namespace tc
