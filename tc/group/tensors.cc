#include "tc/group/tensors.h"

#include <fmt/core.h>

#include "tc/base/error.h"

namespace tc {

int Tensors::add(Tensor tensor) {
  rows_.push_back(std::make_shared<const Tensor>(std::move(tensor)));
  return static_cast<int>(rows_.size()) - 1;
}

void Tensors::replace(int row, Tensor tensor) { rows_[row] = std::make_shared<const Tensor>(std::move(tensor)); }

void Tensors::set_geometry(int row, Geometry geometry) {
  Tensor changed = *rows_[row];
  changed.set_geometry(std::move(geometry));
  replace(row, std::move(changed));
}

int add_temporary(Tensors& tensors, std::string name, Type type, std::vector<Extent> shape) {
  double bytes = size_of(type);
  for (const Extent& size : shape) bytes *= static_cast<double>(size.bound());
  if (bytes > 0x1p56) throw Error(fmt::format("tensor '{}' needs {:.3g} bytes, which no memory holds", name, bytes));
  return tensors.add(make_temporary(std::move(name), type, std::move(shape)));
}

}  // namespace tc
