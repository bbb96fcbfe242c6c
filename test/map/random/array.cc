#include "test/map/random/array.h"

#include <fmt/format.h>

namespace tc::test {

std::int64_t points_in(const Axes& axes) {
  std::int64_t points = 1;
  for (const Axis& axis : axes) points *= axis.extent;
  return points;
}

std::vector<std::string> names_of(const Axes& axes) {
  std::vector<std::string> names;
  for (const Axis& axis : axes) names.push_back(axis.name);
  return names;
}

Axes concatenated(Axes first, const Axes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Axes without(Axes axes, const Axes& unwanted) {
  for (const Axis& axis : unwanted) std::erase(axes, axis);
  return axes;
}

std::string Array::element() const { return at(names_of(axes)); }

std::string Array::at(const std::vector<std::string>& subscripts) const {
  return fmt::format("{}({})", name, fmt::join(subscripts, ", "));
}

std::vector<std::int64_t> Array::shape() const {
  std::vector<std::int64_t> extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

}  // namespace tc::test
