#include "tc/gradient/saving.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "tc/gradient/analysis/extremes.h"
#include "tc/gradient/analysis/products.h"

namespace tc::gradient {
namespace {

/// Whether a reduction's result is no larger than something that it reads, as for the sums of rows.
bool shrinks(const Statement& statement) {
  std::set<std::string> kept;
  for (const Formula& subscript : statement.subscripts)
    kept.insert(subscript->indices.begin(), subscript->indices.end());
  bool found = kept.empty();
  for_each_read({statement.value},
                [&](const Formula& read, bool) { found = found || std::ranges::includes(read->indices, kept); });
  return found;
}

/// Whether a formula only scales the tensor's values before it applies a builtin, so that no sum cancels their leading
/// digits and no comparison but with 0 is decided by their last.
bool only_scales(const Formula& formula, int tensor) {
  std::set<Formula> scaled;
  for (const Formula& node : nodes_of({formula})) {
    const auto is_scaled = [&](const Formula& operand) { return scaled.contains(operand); };
    if (node->kind == Kind::Read && node->tensor() == tensor) scaled.insert(node);
    if (std::ranges::none_of(node->operands, is_scaled)) continue;
    const bool beside_zero = std::ranges::any_of(node->operands, [](const Formula& x) { return number_in(x) == 0; });
    const bool is_builtin = node->kind == Kind::Builtin;
    constexpr std::array kSmooth{Builtin::Exp,     Builtin::Exp2, Builtin::Expm1,   Builtin::Erf,     Builtin::Erfc,
                                 Builtin::Normcdf, Builtin::Tanh, Builtin::Sigmoid, Builtin::Softplus};
    if (is_builtin && std::ranges::count(kSmooth, node->builtin) > 0) continue;
    const bool scales = node->op == Op::Negate || node->op == Op::Multiply || node->op == Op::Divide ||
                        node->op == Op::Select || (node->kind == Kind::Cast && is_floating(node->type()));
    if (!scales && !beside_zero) return false;
    if (is_floating(node->type())) scaled.insert(node);
  }
  return true;
}

class Chooser {
 public:
  Chooser(const Forward& forward, const Backward& backward)
      : forward_(forward), backward_(backward), narrow_(narrow_products(forward)) {}

  std::map<int, Type> run() {
    // Exponentials are no use if their scores are needed all the same.
    std::map<int, Type> saved = choose();
    const auto is_needed = [&](const auto& entry) { return needed_.contains(entry.second); };
    return std::erase_if(exponentials_, is_needed) > 0 ? choose() : saved;
  }

 private:
  std::map<int, Type> choose() {
    std::set<int>& needed = needed_ = {backward_.wanted.begin(), backward_.wanted.end()};
    const std::vector<Line>& lines = backward_.listing.lines;
    for (std::size_t i = lines.size(); i-- > forward_.listing.lines.size();) {
      if (!contains_any(needed, lines[i].targets())) continue;
      for_each_read(lines[i].formulas(), [&](const Formula& read, bool) { needed.insert(read->tensor()); });
    }
    std::map<int, Type> saved;
    for (auto step = forward_.steps.rbegin(); step != forward_.steps.rend(); ++step) {
      const std::vector<int> targets = step->line.targets();
      if (!contains_any(needed, targets) && !step->tape) continue;
      if (exponentials_.contains(targets[0]) && starts_at_zero(targets[0])) {
        saved.emplace(targets[0], Type::BFloat16);
      } else if (targets.size() == 1 && is_worth_saving(*step, targets[0])) {
        saved.emplace(targets[0], may_round(targets[0]) ? narrow_.at(targets[0]) : tensor(targets[0]).type);
      } else {
        needed.merge(step->sources());
      }
    }
    return saved;
  }

  static bool contains_any(const std::set<int>& set, const std::vector<int>& tensors) {
    return std::ranges::any_of(tensors, [&](int id) { return set.contains(id); });
  }

  const Tensor& tensor(int id) const { return forward_.listing.tensors[id]; }
  bool is_output(int id) const { return std::ranges::count(forward_.outputs, id) > 0; }

  bool starts_at_zero(int id) const {
    return std::ranges::all_of(tensor(id).dimensions,
                               [&](const Index& index) { return forward_.listing.start_of(index.range) == 0; });
  }

  bool is_worth_saving(const Step& step, int id) const {
    if (!starts_at_zero(id)) return false;
    const Statement& statement = step.line.statement;
    // Among values that differ only by rounding, another kernel might choose otherwise.
    if (!is_floating(tensor(id).type))
      return is_selection(statement.reducer) || std::ranges::count(std::views::values(forward_.choices), id) > 0;
    // An extreme must come from the very bits that it is compared with. One that cancels out need only be close, which
    // it is unless the backward def fuses its subtraction with a product.
    if (step.is_extreme())
      return backward_.stabilisers.contains(id) && statement.value->op != Op::Multiply && shrinks(statement);
    if (step.tape) return false;
    if (is_output(id) || step.callee) return !compared_.contains(id);
    if (is_contraction(step) || narrow_.contains(id)) return !backward_.weights.contains(id);
    return step.is_reduction() && shrinks(statement);
  }

  /// A 16-bit product may be kept in 16 bits if all that it feeds is an activation whose result has 16 bits too.
  bool may_round(int id) const {
    if (!narrow_.contains(id) || is_output(id)) return false;
    return std::ranges::all_of(forward_.steps, [&](const Step& step) {
      // What is computed again from the rounded values must not make another choice than the forward def did.
      const int target = step.line.targets()[0];
      const bool chooses =
          step.is_extreme() ? !backward_.stabilisers.contains(target) : !is_floating(tensor(target).type);
      if (chooses && target > id) return false;
      if (!step.sources().contains(id)) return true;
      const Statement& statement = step.line.statement;
      if (!step.is_statement() || step.previous >= 0 || statement.reducer != ReduceOp::None) return false;
      return is_16_bit_float(tensor(statement.target).type) && only_scales(statement.value, id);
    });
  }

  const Forward& forward_;
  const Backward& backward_;
  std::map<int, Type> narrow_;
  std::map<int, int> exponentials_ = forward_.exponentials;
  std::set<int> compared_ = compared_extremes(forward_);
  std::set<int> needed_;
};

}  // namespace

std::map<int, Type> choose_saved(const Forward& forward, const Backward& backward) {
  return Chooser(forward, backward).run();
}

}  // namespace tc::gradient
