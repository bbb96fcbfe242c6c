#include "tc/group/reductions/reducer.h"

#include "tc/group/expressions.h"

namespace tc {
namespace {

Tuple every_other(const Tuple& list, std::size_t first) {
  Tuple half;
  for (std::size_t i = first; i < list.size(); i += 2) half.push_back(list[i]);
  return half;
}

Tuple in_order(const Expr& a, const Expr& b) {
  const Expr swaps = less(a, b);
  return {select(swaps, b, a), select(swaps, a, b)};
}

/// Batcher's odd-even merge. What only the results beyond a caller's count need is never emitted.
Tuple merged(const Tuple& a, const Tuple& b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  if (a.size() == 1 && b.size() == 1) return in_order(a[0], b[0]);
  const Tuple even = merged(every_other(a, 0), every_other(b, 0)), odd = merged(every_other(a, 1), every_other(b, 1));
  Tuple all{even[0]};
  for (std::size_t i = 0; i < odd.size() || i + 1 < even.size(); ++i) {
    const bool has_both = i < odd.size() && i + 1 < even.size();
    all =
        joined(std::move(all), has_both ? in_order(odd[i], even[i + 1]) : Tuple{i < odd.size() ? odd[i] : even[i + 1]});
  }
  return all;
}

Tuple first_of(Tuple list, std::int64_t count) {
  list.resize(std::min<std::size_t>(list.size(), count));
  return list;
}

}  // namespace

Tuple largest_of(std::span<const Expr> values, std::int64_t count) {
  if (values.size() < 2) return {values.begin(), values.end()};
  const std::size_t half = values.size() / 2;
  return first_of(merged(largest_of(values.first(half), count), largest_of(values.subspan(half), count)), count);
}

Reducer reducer_for_largest(std::int64_t count, Type type) {
  const auto insert = [](const Tuple& list, const Expr& term) {
    // No comparison waits for another, as those of a network would.
    Tuple next;
    for (std::size_t i = 0; i < list.size(); ++i) {
      const Expr moved = i == 0 ? term : select(less(list[i - 1], term), list[i - 1], term);
      next.push_back(select(less(list[i], term), moved, list[i]));
    }
    return next;
  };
  return {.identity = Tuple(count, identity_for(ReduceOp::Largest, type)),
          .combine = [count](const Tuple& a, const Tuple& b) { return first_of(merged(a, b), count); },
          .add = insert};
}

Reducer reducer_for(ReduceOp op, Type type) {
  return {.identity = {identity_for(op, type)},
          .combine = [op](const Tuple& a, const Tuple& b) { return Tuple{combine(op, a[0], b[0])}; },
          .add = [op](const Tuple& state, const Expr& term) { return Tuple{with_term(op, state[0], term)}; }};
}

}  // namespace tc
