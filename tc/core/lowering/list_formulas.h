#pragma once

#include <span>

#include "tc/group/tensors.h"
#include "tc/kernel/kernel.h"
#include "tc/runtime/launch_list.h"

namespace tc {

/// Turns expressions of a program's parameters into `Formulas`.
class FormulaWriter {
 public:
  FormulaWriter(std::vector<Parameter> parameters, std::span<const Expr> guard);

  /// These return a node.
  int add(const Expr& expr);
  int add(Formulas::Op op, std::int64_t first, std::int64_t second = 0);

  Formulas formulas;

 private:
  int translate(const Expr& expr);

  ExprMap<int> nodes_;
};

/// Gives `list`, which is at the likely values of the parameters, its formulas.
void add_formulas(LaunchList& list, FormulaWriter writer, const Tensors& tensors,
                  std::span<const kernel::Kernel> kernels, std::span<const std::vector<Expr>> loop_values);

}  // namespace tc
