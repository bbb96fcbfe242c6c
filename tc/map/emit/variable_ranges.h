#pragma once

#include "tc/group/mask.h"
#include "tc/map/emit/emitter.h"

namespace tc::map {

/// Returns a range from the least begin to the greatest end that the ranges of `loop` have at the points. An empty one
/// is `extent:0`.
VariableRange hull_of(Emitter& emitter, std::span<const VariableRange> ranges, const Expr& loop,
                      std::span<const Point> points);

/// Emits `body` for ranges that do not overlap, and together hold those of all the points.
void for_each_range(Emitter& emitter, std::span<const VariableRange> ranges, const Expr& loop,
                    std::span<const Point> points, const std::function<void(const VariableRange&)>& body);

}  // namespace tc::map
