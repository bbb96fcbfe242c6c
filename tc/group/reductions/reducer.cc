#include "tc/group/reductions/reducer.h"

#include "tc/group/expressions.h"

namespace tc {

Reducer reducer_for(ReduceOp op, Type type) {
  return {.identity = {identity_for(op, type)},
          .combine = [op](const Tuple& a, const Tuple& b) { return Tuple{combine(op, a[0], b[0])}; },
          .add = [op](const Tuple& state, const Expr& term) { return Tuple{with_term(op, state[0], term)}; }};
}

}  // namespace tc
