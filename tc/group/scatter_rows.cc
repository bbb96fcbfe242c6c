#include "tc/group/scatter_rows.h"

#include "tc/group/expressions.h"

namespace tc {

ScatterRows::ScatterRows(std::vector<Expr> axes, const Expr& element, const Expr& condition, const Tensor& target)
    : picking(std::move(axes)) {
  for (int d = 0; d < target.layout.rank(); ++d) {
    const Expr& subscript = element[d];
    const auto has_it = [&](const Expr& other) { return mentions(other, subscript); };
    if (std::ranges::count_if(element->operands, has_it) == 1 && !has_it(condition) &&
        std::erase(picking, subscript) > 0) {
      along.push_back(subscript);
      continue;
    }
    checked |= (element->checked >> d & 1) << place.size();
    place.push_back(subscript);
    shape.push_back(target.size(d));
  }
}

}  // namespace tc
