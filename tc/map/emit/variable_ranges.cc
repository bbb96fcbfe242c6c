#include "tc/map/emit/variable_ranges.h"

namespace tc::map {

VariableRange hull_of(Emitter& emitter, std::span<const VariableRange> ranges, const Expr& loop,
                      std::span<const Point> points) {
  const Expr extent = extent_of(loop).expr(), zero = make_index(0);
  std::vector<Expr> ends;
  for (const auto& [begin, end] : ranges)
    ends.insert(ends.end(), {select(less(begin, end), begin, extent), select(less(begin, end), end, zero)});
  const std::vector<std::vector<Expr>> values = emitter.evaluate(ends, points);
  std::array<Expr, 2> hull;
  std::array<ExprSet, 2> seen;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Expr& side = hull[i % 2];
    for (const Expr& value : values[i]) {
      if (seen[i % 2].insert(value).second)
        side = !side ? value : i % 2 == 0 ? lower(side, value) : higher(side, value);
    }
  }
  // Where a tile overhangs, a bound may leave the range that its axes promise.
  for (Expr& side : hull) side = lower(higher(side, zero), extent);
  return {emitter.builder().let("begin", hull[0]), emitter.builder().let("end", hull[1])};
}

void for_each_range(Emitter& emitter, std::span<const VariableRange> ranges, const Expr& loop,
                    std::span<const Point> points, const std::function<void(const VariableRange&)>& body) {
  std::vector<VariableRange> hulls;
  for (const VariableRange& range : ranges) hulls.push_back(hull_of(emitter, {&range, 1}, loop, points));
  if (hulls.size() == 1) return body(hulls[0]);
  kernel::Builder& builder = emitter.builder();
  const TileRuns runs = tiles_meeting(hulls, 1);
  builder.loop("range", make_index(0), select(less(make_index(0), runs.counts[1]), make_index(2), make_index(1)), 1,
               [&](const Expr& n) {
                 const Interval known{0, extent_of(loop).bound()};
                 const Expr begin = builder.let("begin", select(less(n, 1), runs.firsts[0], runs.firsts[1]), known);
                 body({begin, builder.let("end", begin + select(less(n, 1), runs.counts[0], runs.counts[1]), known)});
               });
}

}  // namespace tc::map
