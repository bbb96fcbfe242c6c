#include "tc/specialise/arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "tc/program/parameters.h"

namespace tc::specialise {
namespace {

/// No kernel gains from more alignment than this.
constexpr std::int64_t kLargestDivisor = 64;

std::vector<int> in_memory_order(const Layout& layout) {
  std::vector<int> order(layout.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int d) { return std::abs(layout.strides[d]); });
  return order;
}

}  // namespace

std::vector<int> dimensions_with_gaps(const Layout& layout) {
  std::vector<int> dimensions;
  std::int64_t next = 1;
  for (const int d : in_memory_order(layout)) {
    const std::int64_t stride = std::abs(layout.strides[d]);
    if (stride == 0) continue;
    if (stride != next) dimensions.push_back(d);
    next = stride * layout.shape[d];
  }
  return dimensions;
}

Extent extent_of_parameter(const Program& program, std::size_t number) {
  const Parameter& parameter = program.parameters[number];
  const std::int64_t divisor = parameter.divisor;
  const Interval range{-floor_div(-parameter.values.low, divisor), floor_div(parameter.values.high, divisor)};
  return Extent(make_parameter(static_cast<int>(number),
                               divisor == 1 ? parameter.name : fmt::format("({} / {})", parameter.name, divisor), range,
                               parameter.likely / divisor)) *
         divisor;
}

std::string name_of_stride(std::string_view tensor, int dimension) {
  return fmt::format("{}_stride{}", tensor, dimension);
}

void adopt_layout(Program& program, int row, const Layout& given) {
  Tensor& tensor = program.tensors[row];
  tensor.layout = given;
  Geometry geometry = Geometry::of(given);
  std::ranges::transform(tensor.sizes, geometry.shape.begin(), &Extent::actual);
  const auto position_of_stride = [&](int d) {
    return static_cast<std::size_t>(std::ranges::find_if(program.parameters,
                                                         [&](const Parameter& parameter) {
                                                           return parameter.kind == Parameter::Kind::Stride &&
                                                                  parameter.id == row && parameter.dimension == d;
                                                         }) -
                                    program.parameters.begin());
  };
  if (program.parameters.empty()) return;
  if (given.strides == Layout::dense(given.type, given.shape).strides)
    return tensor.set_geometry(Geometry::dense(geometry.shape));
  // The stride that would follow without a gap, as a formula and as it is in the given array.
  Extent next = 1;
  std::int64_t next_here = 1;
  for (const int d : in_memory_order(given)) {
    if (given.shape[d] == 1 && !geometry.shape[d].is_fixed())
      throw MustBeFixed(geometry.shape[d].expr(),
                        fmt::format("it is 1, so '{}' does not show its stride", tensor.name));
    const std::int64_t here = std::abs(given.strides[d]);
    if (here == 0) continue;
    Extent stride = here == next_here ? next : here;
    const std::size_t position = position_of_stride(d);
    if (position == program.parameters.size() && here != next_here && !next.is_fixed()) {
      program.parameters.push_back({Parameter::Kind::Stride,
                                    row,
                                    d,
                                    name_of_stride(tensor.name, d),
                                    {1, 2 * std::max(here, next.bound())},
                                    std::gcd(here, kLargestDivisor),
                                    here});
    }
    if (position < program.parameters.size()) stride = extent_of_parameter(program, position);
    geometry.strides[d] = given.strides[d] < 0 ? 0 - stride : stride;
    next = stride * geometry.shape[d];
    next_here = here * given.shape[d];
  }
  tensor.set_geometry(std::move(geometry));
}

}  // namespace tc::specialise
