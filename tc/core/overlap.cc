#include "tc/core/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace tc {
namespace {

/// `byte_span` without the dimensions that step by multiples of `period` bytes.
Interval span_within(Layout layout, std::int64_t period) {
  for (std::int64_t& stride : layout.strides) {
    if (stride * size_of(layout.type) % period == 0) stride = 0;
  }
  return byte_span(layout);
}

bool disjoint_modulo(const Layout& first, const Layout& second, std::int64_t distance, std::int64_t period) {
  const Interval a = span_within(first, period), b = span_within(second, period);
  const std::int64_t start = floor_mod(distance + b.low - a.low, period);
  return start >= a.size() && start + b.size() <= period;
}

}  // namespace

Interval byte_span(const Layout& layout) {
  const Interval elements = layout.span();
  if (!elements.bounded()) return elements;
  const std::int64_t size = size_of(layout.type);
  return elements.empty() ? elements : elements * Interval{size, size} + Interval{0, size - 1};
}

bool may_overlap(const Layout& first, const Layout& second, std::int64_t distance) {
  const Interval a = byte_span(first), b = byte_span(second);
  if (a.empty() || b.empty() || distance + b.low > a.high || distance + b.high < a.low) return false;
  for (const Layout* layout : {&first, &second}) {
    for (const std::int64_t stride : layout->strides) {
      if (stride != 0 && disjoint_modulo(first, second, distance, std::abs(stride) * size_of(layout->type)))
        return false;
    }
  }
  return true;
}

bool may_overlap_itself(const Layout& layout) {
  if (layout.elements() == 0) return false;
  std::vector<int> order(layout.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int d) { return std::abs(layout.strides[d]); });
  std::int64_t reach = 0;
  for (const int d : order) {
    if (layout.shape[d] == 1) continue;
    if (std::abs(layout.strides[d]) <= reach) return true;
    reach += std::abs(layout.strides[d]) * (layout.shape[d] - 1);
  }
  return false;
}

}  // namespace tc
