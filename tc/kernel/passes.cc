#include "tc/kernel/passes.h"

#include <bit>

#include "tc/base/error.h"
#include "tc/kernel/walk.h"
#include "tc/program/extent.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"

namespace tc::kernel {
namespace {

void mark_used(const Expr& expr, ExprSet& used) {
  if (!used.insert(expr).second) return;
  for (const Expr& operand : expr->operands) mark_used(operand, used);
}

void remove_unused(Block& block, ExprSet& used) {
  Block kept;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    const auto* let = std::get_if<Let>(&stmt->form);
    const bool loads = std::holds_alternative<Load>(stmt->form) || std::holds_alternative<LoadMatrices>(stmt->form);
    const bool only_defines = loads || std::holds_alternative<Pack>(stmt->form) || (let != nullptr && !let->assignable);
    const auto is_used = [&](const Expr& result) { return used.contains(result); };
    if (only_defines && std::ranges::none_of(results_of(*stmt), is_used)) continue;
    for (Block* nested : blocks_of(*stmt)) remove_unused(*nested, used);
    for (const Expr* operand : operands_of(*stmt)) mark_used(*operand, used);
    kept.push_back(std::move(*stmt));
  }
  std::ranges::reverse(kept);
  block = std::move(kept);
}

/// Divides by a multiplication and a shift. The launch computes the factor. Null if the product could outgrow 64 bits.
Expr without_parametric_division(const Expr& expr) {
  const Interval dividend = expr[0]->range, divisor = expr[1]->range;
  if (dividend.low < 0 || divisor.low <= 0 || !dividend.fits_32_bits() || !divisor.fits_32_bits()) return {};
  const auto power = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(dividend.high * divisor.high + 1));
  const Expr product = make_operation(Op::Multiply, {expr[0], make_operation(Op::Divide, {expr[1] + power, expr[1]})});
  if (!product->range.bounded()) return {};
  // The minimum changes no value, but keeps what follows in 32 bits.
  const Expr quotient = make_operation(
      Op::Min, {make_operation(Op::Divide, {product, make_index(power)}), make_index(dividend.high / divisor.low)});
  return expr->op == Op::Divide
             ? quotient
             : make_operation(Op::Subtract, {expr[0], make_operation(Op::Multiply, {quotient, expr[1]})});
}

/// Turns a small index divided by a constant into a multiplication and a shift, and returns null for anything else.
/// CUDA's compiler would narrow such a division to 16 bits, where it takes three times the instructions.
Expr without_division(const Expr& expr) {
  if (expr->type != Type::Index || (expr->op != Op::Divide && expr->op != Op::Modulo)) return {};
  if (is_parametric(expr[1])) return without_parametric_division(expr);
  const std::int64_t divisor = integer_value(expr[1]).value_or(0);
  const std::int64_t high = expr[0]->range.high;
  if (divisor <= 0 || divisor > high || std::has_single_bit<std::uint64_t>(divisor) ||
      !Interval{0, 0x7fff}.contains(expr[0]->range))
    return {};
  std::int64_t power = 2;
  while ((round_up(power, divisor) - power) * high >= power) power *= 2;
  const auto with = [](Op op, const Expr& operand, std::int64_t constant) {
    return make_operation(op, {operand, make_index(constant)});
  };
  const Expr quotient = with(Op::Divide, with(Op::Multiply, expr[0], ceil_div(power, divisor)), power);
  return expr->op == Op::Divide ? quotient
                                : make_operation(Op::Subtract, {expr[0], with(Op::Multiply, quotient, divisor)});
}

class Namer {
 public:
  explicit Namer(Kernel& kernel) : kernel_(kernel) {
    for_each_statement(kernel.body, [&](const Stmt& stmt) {
      if (const auto* let = std::get_if<Let>(&stmt.form); let != nullptr && let->assignable) {
        facts_[let->variable].changes = true;
      }
      for (const Expr& operand : operands_of(stmt)) count(operand);
    });
  }

  void rename(Block& block) {
    const std::size_t outer_names = named_.size();
    Block renamed;
    for (Stmt& stmt : block) {
      for (Expr* operand : operands_of(stmt)) *operand = rename(*operand, renamed).expr;
      for (Facts* facts : fleeting_) facts->name = {};
      fleeting_.clear();
      for (Block* nested : blocks_of(stmt)) rename(*nested);
      renamed.push_back(std::move(stmt));
    }
    for (; named_.size() > outer_names; named_.pop_back()) named_.back()->name = {};
    block = std::move(renamed);
  }

 private:
  static constexpr int kDeepest = 8;

  struct Facts {
    int uses = 0;
    /// Whether the expression depends on an assignable variable, so that its name holds for one statement only.
    bool changes = false;
    Expr name;
  };

  struct Renamed {
    Expr expr;
    int depth = 0;
  };

  bool count(const Expr& expr) {
    Facts& facts = facts_[expr];
    if (facts.uses++ == 0) {
      for (const Expr& operand : expr->operands) facts.changes = count(operand) || facts.changes;
    }
    return facts.changes;
  }

  Renamed rename(const Expr& expr, Block& before) {
    if (expr->operands.empty() || (is_parametric(expr) && expr->type == Type::Index && is_affine(expr)))
      return {expr, 0};
    Facts& facts = facts_[expr];
    if (facts.name) return {facts.name, 0};
    std::vector<Expr> operands;
    int depth = 0;
    for (const Expr& operand : expr->operands) {
      Renamed inner = rename(operand, before);
      depth = std::max(depth, inner.depth + 1);
      operands.push_back(std::move(inner.expr));
    }
    Expr value = with_operands(expr, std::move(operands));
    // A constant offset stays beside its access, where it becomes part of the instruction.
    const bool is_offset = expr->type == Type::Index && depth == 1 &&
                           (expr->op == Op::Add || expr->op == Op::Subtract) && expr[1]->op == Op::Constant;
    if (Expr cheaper = without_division(value)) {
      value = std::move(cheaper);
    } else if ((facts.uses == 1 && depth < kDeepest) || is_offset) {
      return {std::move(value), depth};
    }
    const char* stem = expr->type == Type::Index ? "i" : expr->type == Type::Bool ? "p" : "v";
    facts.name = make_variable(kernel_.variable_count++, stem, expr->type, expr->range);
    before.push_back({Let{facts.name, std::move(value)}});
    (facts.changes ? fleeting_ : named_).push_back(&facts);
    return {facts.name, 0};
  }

  Kernel& kernel_;
  ExprMap<Facts> facts_;
  std::vector<Facts*> named_, fleeting_;
};

}  // namespace

void remove_unused_definitions(Kernel& kernel) {
  ExprSet used;
  remove_unused(kernel.body, used);
}

void name_shared_expressions(Kernel& kernel) { Namer(kernel).rename(kernel.body); }

void reverse_blocks(Kernel& kernel) {
  ensure(kernel.cluster == 1, "the blocks of a cluster cannot be renumbered");
  const Expr used = kernel.block_index[0];
  kernel.block_index[0] = make_axis(kernel.variable_count++, "from_end", kernel.grid[0]);
  const Expr reversed = make_operation(Op::Subtract, {(kernel.grid[0] - 1).expr(), kernel.block_index[0]});
  kernel.body.insert(kernel.body.begin(), {Let{used, reversed}});
}

}  // namespace tc::kernel
