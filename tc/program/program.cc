#include "tc/program/program.h"

namespace tc {

void Tensor::set_geometry(Geometry geometry) {
  layout.shape = likely_values_of(geometry.shape);
  layout.strides = likely_values_of(geometry.strides);
  parametric = geometry.is_fixed() ? std::nullopt : std::optional(std::move(geometry));
}

Tensor make_temporary(std::string name, Type type, std::vector<Extent> shape) {
  Tensor tensor{.name = std::move(name), .layout = {type}};
  tensor.set_geometry(Geometry::dense(std::move(shape)));
  return tensor;
}

std::vector<Expr> Statement::roots() const {
  std::vector<Expr> all = subscripts;
  all.insert(all.end(), {value, condition});
  return all;
}

}  // namespace tc
