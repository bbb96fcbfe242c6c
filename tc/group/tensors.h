#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tc/program/program.h"

namespace tc {

/// The table of tensors: the inputs, the outputs, and a temporary for every other value. Copies share their rows, so
/// each candidate for a group can cheaply have a table of its own.
class Tensors {
 public:
  const Tensor& operator[](std::size_t row) const { return *rows_[row]; }
  std::size_t size() const { return rows_.size(); }

  /// Appends a tensor, and returns its row.
  int add(Tensor tensor);
  /// References to that row become invalid.
  void replace(int row, Tensor tensor);
  /// Likewise.
  void set_geometry(int row, Geometry geometry);

  /// The row whose memory this one is.
  int owner_of(int row) const { return rows_[row]->alias_of >= 0 ? rows_[row]->alias_of : row; }

 private:
  std::vector<std::shared_ptr<const Tensor>> rows_;
};

/// Adds a dense temporary, and returns its row. Throws `Error` if no memory could hold it.
int add_temporary(Tensors& tensors, std::string name, Type type, std::vector<Extent> shape);

}  // namespace tc
