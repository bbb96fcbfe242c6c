#include "tc/kernel/launch_values.h"

#include <utility>

#include "tc/kernel/walk.h"
#include "tc/program/parameters.h"

namespace tc::kernel {
namespace {

class ValuePasser {
 public:
  explicit ValuePasser(Kernel& kernel) : kernel_(kernel) {}

  void run() && {
    replace_in(kernel_.body);
    kernel_.body.insert(kernel_.body.begin(), entry_.begin(), entry_.end());
  }

 private:
  void replace_in(Block& block) {
    for (Stmt& stmt : block) {
      for (Expr* operand : operands_of(stmt)) *operand = replaced(*operand);
      for (Block* nested : blocks_of(stmt)) replace_in(*nested);
    }
  }

  Expr replaced(const Expr& expr) {
    if (!expr->has_parameters) return expr;
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    const bool is_cheap =
        expr->op == Op::Add || expr->op == Op::Subtract || (expr->op == Op::Multiply && integer_value(expr[1]));
    if (is_parametric(expr) && expr->type == Type::Index && is_affine(expr) && !is_cheap &&
        (expr->op == Op::Parameter || !has_launch_index(expr)))
      return done_[expr] = passed(expr);
    std::vector<Expr> operands;
    for (const Expr& operand : expr->operands) operands.push_back(replaced(operand));
    return done_[expr] = with_operands(expr, std::move(operands));
  }

  Expr passed(const Expr& formula) {
    const std::string name = formula->op == Op::Parameter && !formula->name.starts_with('(') ? formula->name : "size";
    const Type type = formula->range.fits_32_bits() ? Type::Int32 : Type::Int64;
    const int buffer = static_cast<int>(kernel_.buffers.size());
    kernel_.buffers.push_back(
        {.name = name + "_value", .type = type, .space = Space::Value, .span = {0, 0}, .formula = formula});
    const Expr loaded = make_variable(kernel_.variable_count++, "given", type);
    Expr variable = make_variable(kernel_.variable_count++, name, Type::Index, formula->range);
    entry_.push_back({Load{{loaded}, buffer, make_index(0), make_bool(true), {}}});
    entry_.push_back({Let{variable, make_cast(Type::Index, loaded)}});
    return variable;
  }

  Kernel& kernel_;
  Block entry_;
  ExprMap<Expr> done_;
};

}  // namespace

void pass_launch_values(Kernel& kernel) { ValuePasser(kernel).run(); }

}  // namespace tc::kernel
