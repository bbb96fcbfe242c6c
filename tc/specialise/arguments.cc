#include "specialise/arguments.h"

#include <fmt/format.h>
#include <algorithm>
#include <numeric>

#include "tc/program/parameters.h"

namespace tc::specialise {
namespace {

/// No kernel gains from more alignment than this.
constexpr std::int64_t kLargestDivisor = 64;

}  // namespace

Extent extent_of_parameter(const Program& program, std::size_t number) {
  const Parameter& parameter = program.parameters[number];
  const std::int64_t divisor = parameter.divisor;
  const Interval range{-floor_div(-parameter.values.low, divisor), floor_div(parameter.values.high, divisor)};
  return Extent(make_parameter(static_cast<int>(number), divisor == 1 ? parameter.name : fmt::format("({} / {})", parameter.name, divisor), range, parameter.likely / divisor)) * divisor;
}

void adopt_layout(Program& program, int row, const Layout& given) {
  Tensor& tensor = program.tensors[row];
  tensor.layout = given;
  Geometry geometry = Geometry::of(given);
  std::ranges::transform(tensor.sizes, geometry.shape.begin(), &Extent::actual);
  if (geometry.is_fixed()) return;
  if (given.strides == Layout::dense(given.type, given.shape).strides) return tensor.set_geometry(Geometry::dense(geometry.shape));
  std::vector<int> order(given.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int d) { return std::abs(given.strides[d]); });
  // The stride that would follow without a gap, as a formula and as it is in the given array.
  Extent next = 1;
  std::int64_t next_here = 1;
  for (const int d : order) {
    if (given.shape[d] == 1 && !geometry.shape[d].is_fixed())
      throw MustBeFixed(geometry.shape[d].expr(), fmt::format("it is 1, so '{}' does not show its stride", tensor.name));
    const std::int64_t here = std::abs(given.strides[d]);
    if (here == 0) continue;
    Extent stride = here == next_here ? next : here;
    if (here != next_here && !next.is_fixed()) {
      const std::int64_t divisor = std::gcd(here, kLargestDivisor);
      program.parameters.push_back({Parameter::Kind::Stride, row, d, fmt::format("{}_stride{}", tensor.name, d),
                                    {1, 2 * std::max(here, next.bound())}, divisor, here});
      stride = extent_of_parameter(program, program.parameters.size() - 1);
    }
    geometry.strides[d] = given.strides[d] < 0 ? 0 - stride : stride;
    next = stride * geometry.shape[d];
    next_here = here * given.shape[d];
  }
  tensor.set_geometry(std::move(geometry));
}

}  // namespace tc::specialise
