#include <fmt/format.h>

#include "tc/program/program.h"

namespace tc {
namespace {

std::string range_text(const std::vector<std::int64_t>& origin, std::size_t position, std::int64_t size) {
  const std::int64_t low = position < origin.size() ? origin[position] : 0;
  return fmt::format("{}:{}", low, low + size);
}

std::string_view role_of(const Tensor& tensor) {
  if (tensor.accumulator != ReduceOp::None) return "accumulator";
  if (tensor.inout) return "inout";
  return tensor.role == Role::Input ? "input" : tensor.role == Role::Output ? "output" : "temporary";
}

}  // namespace

std::string describe_ranges(const Program& program) {
  std::string text;
  for (const Tensor& tensor : program.tensors) {
    std::vector<std::string> ranges;
    for (int d = 0; d < tensor.layout.rank(); ++d)
      ranges.push_back(range_text(tensor.origin, d, tensor.layout.shape[d]));
    text += fmt::format("{} {} {}({})\n", role_of(tensor), name_of(tensor.layout.type), tensor.name,
                        fmt::join(ranges, ", "));
  }
  for (const Statement& statement : program.statements) {
    std::vector<std::string> ranges;
    for (std::size_t a = 0; a < statement.axes.size(); ++a) {
      const Expr& axis = statement.axes[a];
      ranges.push_back(fmt::format("{} in {}", axis->name, range_text(statement.origin, a, extent_of(axis).likely())));
    }
    text += fmt::format("\n{}\n", statement.text);
    for (const Loop& loop : statement.loops) {
      const std::int64_t count = extent_of(loop.index).likely(), low = loop.origin - (loop.step < 0 ? count - 1 : 0);
      text += fmt::format("  inside '{}', within {}:{}\n", loop.text, low, low + count);
    }
    if (!ranges.empty()) text += fmt::format("  {}\n", fmt::join(ranges, ", "));
  }
  return text;
}

}  // namespace tc
