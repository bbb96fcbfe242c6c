#include "tc/core/lowering/list_formulas.h"

#include <map>

#include "tc/base/error.h"
#include "tc/core/lowering/workspace.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc {

using Step = Formulas::Op;

FormulaWriter::FormulaWriter(std::vector<Parameter> parameters, std::span<const Expr> guard)
    : formulas{std::move(parameters)} {
  formulas.guard = add(make_bool(true));
  for (const Expr& condition : guard) formulas.guard = add(Step::Min, formulas.guard, add(condition));
}

int FormulaWriter::add(Step op, std::int64_t first, std::int64_t second) {
  formulas.nodes.push_back({op, first, second});
  return static_cast<int>(formulas.nodes.size()) - 1;
}

int FormulaWriter::add(const Expr& expr) {
  if (const auto found = nodes_.find(expr); found != nodes_.end()) return found->second;
  const int node = translate(expr);
  return nodes_[expr] = node;
}

int FormulaWriter::translate(const Expr& expr) {
  if (expr->op == Op::Constant) return add(Step::Constant, expr->value.integer);
  if (expr->op == Op::Parameter) {
    ensure(expr->id < std::ssize(formulas.parameters), "a size depends on a loop's index");
    const int value = add(Step::Parameter, expr->id);
    const std::int64_t divisor = formulas.parameters[expr->id].divisor;
    return divisor == 1 ? value : add(Step::Divide, value, add(make_index(divisor)));
  }
  std::vector<int> operands;
  for (const Expr& operand : expr->operands) operands.push_back(add(operand));
  const int zero = add(make_index(0));
  const auto binary = [&](Step op) { return add(op, operands[0], operands[1]); };
  const auto denied = [&](int node) { return add(Step::Equal, node, zero); };
  switch (expr->op) {
    case Op::Add: return binary(Step::Add);
    case Op::Subtract: return binary(Step::Subtract);
    case Op::Multiply: return binary(Step::Multiply);
    case Op::Divide: return binary(Step::Divide);
    case Op::Modulo: return binary(Step::Modulo);
    case Op::And:
    case Op::Min: return binary(Step::Min);
    case Op::Or:
    case Op::Max: return binary(Step::Max);
    case Op::Less: return binary(Step::Less);
    case Op::Equal: return binary(Step::Equal);
    case Op::LessEqual: return denied(add(Step::Less, operands[1], operands[0]));
    case Op::NotEqual: return denied(binary(Step::Equal));
    case Op::Not: return denied(operands[0]);
    case Op::Negate: return add(Step::Subtract, zero, operands[0]);
    case Op::Select:
      return add(Step::Add, operands[2],
                 add(Step::Multiply, operands[0], add(Step::Subtract, operands[1], operands[2])));
    case Op::Cast:
      if (expr->type == Type::Bool) return denied(denied(operands[0]));
      if (expr->type == Type::Index) return operands[0];
      [[fallthrough]];
    default: internal_error("the host cannot compute " + to_string(expr));
  }
}

void add_formulas(LaunchList& list, FormulaWriter writer, const Tensors& tensors,
                  std::span<const kernel::Kernel> kernels, std::span<const std::vector<Expr>> loop_values) {
  std::map<const std::int64_t*, int> nodes;
  const auto bind = [&](std::span<const std::int64_t> numbers, std::span<const Extent> extents) {
    for (std::size_t i = 0; i < extents.size(); ++i) nodes[&numbers[i]] = writer.add(extents[i].actual().expr());
  };
  for (std::size_t row = 0; row < tensors.size(); ++row) {
    const Geometry geometry = tensors[row].geometry();
    bind(list.buffers[row].layout.shape, geometry.shape);
    bind(list.buffers[row].layout.strides, geometry.strides);
  }
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    const Launch& launch = list.launches[k];
    bind(launch.grid, kernels[k].grid);
    auto value = launch.values.begin();
    for (const kernel::Buffer& buffer : kernels[k].buffers) {
      if (buffer.formula)
        nodes[&*value++] = writer.add(has_launch_index(buffer.formula) ? make_index(0) : buffer.formula);
    }
    for (std::size_t i = 0; i < launch.maps.size(); ++i) {
      bind(launch.maps[i].extents, kernels[k].map_geometries[i].shape);
      bind(launch.maps[i].strides, kernels[k].map_geometries[i].strides);
    }
  }
  for (std::size_t loop = 0; loop < loop_values.size(); ++loop) {
    for (std::size_t i = 0; i < loop_values[loop].size(); ++i)
      nodes[&list.loops[loop].values[i]] = writer.add(loop_values[loop][i]);
  }
  // A temporary starts where those end that lie below it at the likely values.
  std::map<int, int> ends;
  int& total = nodes[&list.workspace_bytes] = writer.add(make_index(0));
  for (const auto& [row, below] : workspace_order(list)) {
    int start = writer.add(make_index(0));
    for (const int other : below) start = writer.add(Step::Max, start, ends.at(other));
    nodes[&list.buffers[row].workspace_offset] = start;
    ends[row] = writer.add(Step::Add, start,
                           writer.add(bytes_in_workspace(tensors[row].layout.type, tensors[row].geometry()).expr()));
    total = writer.add(Step::Max, total, ends[row]);
  }
  for (const std::int64_t* const number : numbers_of(list))
    writer.formulas.results.push_back(nodes.contains(number) ? nodes[number] : writer.add(make_index(*number)));
  list.formulas = std::make_shared<const Formulas>(std::move(writer.formulas));
}

}  // namespace tc
