#include "tc/program/program.h"

#include <algorithm>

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

bool Loop::is_rectangular() const { return integer_value(begin) == 0 && end == extent_of(index).expr(); }

Expr Loop::has_index() const {
  if (is_rectangular()) return make_bool(true);
  return make_operation(Op::And,
                        {make_operation(Op::LessEqual, {begin, index}), make_operation(Op::Less, {index, end})});
}

std::vector<std::span<const Statement>> split_at_loops(std::span<const Statement> statements, std::size_t depth) {
  const auto loop_of = [&](const Statement& statement) {
    return statement.loops.size() > depth ? statement.loops[depth].index->id : -1;
  };
  std::vector<std::span<const Statement>> parts;
  for (auto first = statements.begin(); first != statements.end(); first += std::ssize(parts.back())) {
    const auto is_apart = [&](const Statement& other) {
      return loop_of(other) < 0 || loop_of(other) != loop_of(*first);
    };
    parts.emplace_back(first, std::find_if(first + 1, statements.end(), is_apart));
  }
  return parts;
}

std::vector<Expr> Statement::all_axes() const {
  std::vector<Expr> all(loops.size());
  std::ranges::transform(loops, all.begin(), &Loop::index);
  all.insert(all.end(), axes.begin(), axes.end());
  return all;
}

std::vector<Expr> Statement::roots() const {
  std::vector<Expr> all = subscripts;
  all.insert(all.end(), {value, condition});
  return all;
}

}  // namespace tc
