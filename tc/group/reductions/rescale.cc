#include "tc/group/reductions/rescale.h"

#include <cmath>
#include <numbers>

#include "tc/group/expressions.h"
#include "tc/program/simplify.h"

namespace tc {

Expr finite_running_max(const Expr& m, double rate) {
  if (rate == 0) return m;
  return select(equal(m, floating(m->type, rate > 0 ? -INFINITY : INFINITY)), floating(m->type, 0), m);
}

Expr weight_of(const Expr& u, const Expr& m, double rate, const Expr& scale, bool is_exact) {
  if (rate == 0) return equal(u, m);
  const Expr gap = scale ? (u - m) * scale : u - m;
  if (is_exact || gap->type != Type::Float)
    return make_call(Builtin::Exp, {rate == 1 ? gap : gap * floating(gap->type, rate)});
  return make_call(Builtin::FastExp2, {gap * floating(Type::Float, rate * std::numbers::log2e)});
}

Expr with_headroom(const Expr& weight, int headroom) {
  return headroom == 0 || weight->type == Type::Bool ? weight : weight * floating(weight->type, std::exp2(-headroom));
}

Expr rescaled(const Expr& total, ReduceOp reducer, const Expr& correction) {
  return correction->type == Type::Bool ? select(correction, total, identity_for(reducer, total->type))
                                        : total * cast(total->type, correction);
}

}  // namespace tc
