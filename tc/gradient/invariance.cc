#include "tc/gradient/invariance.h"

#include <algorithm>
#include <cmath>

namespace tc::gradient {
namespace {

/// A number, times integer powers of some formulas without indices.
struct Rate {
  double number = 1;
  std::map<Formula, int> powers;

  bool operator==(const Rate&) const = default;
};

/// What becomes of a value v if any amount e is added to each element of the tensor in question.
struct Change {
  enum class Form : std::uint8_t {
    None,
    Shift,  ///< v + rate * e(element)
    Scale,  ///< v * exp(rate * e(element))
    Unknown,
  };

  Form form = Form::None;
  Rate rate;
  Formulas element;

  bool operator==(const Change&) const = default;
};

using Form = Change::Form;

Change unknown() {
  Change change;
  change.form = Form::Unknown;
  return change;
}

/// With its rate multiplied by `factor`, or for a `power` of -1 divided.
Change times(Change change, const Formula& factor, int power = 1) {
  if (change.form == Form::None || change.form == Form::Unknown) return change;
  if (const std::optional<double> number = number_in(factor)) {
    change.rate.number = power > 0 ? change.rate.number * *number : change.rate.number / *number;
    return std::isnormal(change.rate.number) ? change : unknown();
  }
  if (!factor->indices.empty()) return unknown();
  if ((change.rate.powers[factor] += power) == 0) change.rate.powers.erase(factor);
  return change;
}

Change inverse(const Change& change) { return times(change, integer(-1)); }

/// Of a sum of two that are shifted, or of a product of two that are scaled.
Change combined(Form form, const Change& a, const Change& b) {
  if (a.form == Form::None || b.form == Form::None) {
    const Change& other = a.form == Form::None ? b : a;
    return other.form == form || other.form == Form::None ? other : unknown();
  }
  if (a.form != form || b.form != form || a.element != b.element || a.rate.powers != b.rate.powers) return unknown();
  const double number = a.rate.number + b.rate.number;
  return number == 0 ? Change{} : Change{form, {number, a.rate.powers}, a.element};
}

Change converted(Change change, Form from, Form to) {
  change.form = change.form == from ? to : Form::Unknown;
  return change;
}

/// A symbol, so that it cancels exactly.
Formula log_of_two() { return call(Builtin::Log, {integer(2)}); }

Change change_of_builtin(Builtin builtin, const Change& x) {
  switch (builtin) {
    case Builtin::Exp: return converted(x, Form::Shift, Form::Scale);
    case Builtin::Exp2: return times(converted(x, Form::Shift, Form::Scale), log_of_two());
    case Builtin::Log: return converted(x, Form::Scale, Form::Shift);
    case Builtin::Log2: return times(converted(x, Form::Scale, Form::Shift), log_of_two(), -1);
    case Builtin::Sqrt: return times(converted(x, Form::Scale, Form::Scale), real(0.5));
    case Builtin::Rsqrt: return times(converted(x, Form::Scale, Form::Scale), real(-0.5));
    default: return unknown();
  }
}

/// Whether the change would leave this literal as it is.
bool absorbs(const Formula& formula, const Change& change) {
  const std::optional<double> number = number_in(formula);
  return number && (change.form == Form::Scale ? *number == 0 : std::isinf(*number));
}

Change change_of_operator(const Formula& node, const std::vector<Change>& x) {
  const auto is = [&](int operand, Form form) { return x[operand].form == form; };
  switch (node->op) {
    case Op::Negate: return is(0, Form::Shift) ? inverse(x[0]) : x[0];
    case Op::Add:
    case Op::Subtract:
      if (is(0, Form::Scale) && x[0] == x[1]) return x[0];
      return combined(Form::Shift, x[0], node->op == Op::Add ? x[1] : inverse(x[1]));
    case Op::Multiply:
      if (is(0, Form::Shift) && is(1, Form::None)) return times(x[0], node[1]);
      if (is(1, Form::Shift) && is(0, Form::None)) return times(x[1], node[0]);
      return combined(Form::Scale, x[0], x[1]);
    case Op::Divide:
      if (is(0, Form::Shift) && is(1, Form::None)) return times(x[0], node[1], -1);
      return combined(Form::Scale, x[0], inverse(x[1]));
    case Op::Select:
      if (!is(0, Form::None)) return unknown();
      if (x[1] == x[2] || absorbs(node[2], x[1])) return x[1];
      return absorbs(node[1], x[2]) ? x[2] : unknown();
    default: return unknown();
  }
}

class Analysis {
 public:
  Analysis(const Listing& listing, int tensor) : listing_(listing) {
    changes_[tensor] = {Form::Shift, {}, listing.element_of(tensor)->operands};
  }

  bool is_changed(int tensor) const { return changes_.contains(tensor); }

  void follow(const Step& step) {
    if (std::ranges::none_of(step.sources(), [&](int tensor) { return is_changed(tensor); })) return;
    const bool is_simple = step.is_statement() && step.previous < 0 && listing_.covers(step.line.statement);
    const Change change = is_simple ? change_of(step) : unknown();
    if (change.form == Form::None) return;
    for (const int target : step.line.targets()) changes_[target] = change;
  }

 private:
  Change change_of(const Step& step) const {
    const Statement& statement = step.line.statement;
    std::map<Formula, Change> changes;
    for (const Formula& node : nodes_of(step.line.formulas())) {
      std::vector<Change> operands;
      for (const Formula& operand : node->operands) operands.push_back(changes.at(operand));
      changes.emplace(node, change_of(node, operands));
    }
    Change change = changes.at(statement.value);
    for (const Formula& condition : statement.conditions) {
      if (changes.at(condition).form != Form::None) change.form = Form::Unknown;
    }
    if (change.form == Form::None) return change;
    // An element that no point writes is 0, 1 or infinite.
    if (!statement.conditions.empty() && !step.is_extreme() &&
        (change.form != Form::Scale || statement.reducer == ReduceOp::Product))
      return unknown();
    if (step.is_reduction() && !step.is_extreme() &&
        (statement.reducer != ReduceOp::Sum || change.form != Form::Scale)) {
      return unknown();
    }
    // All the terms of an element must change alike.
    const Formulas element = listing_.element_of(statement.target)->operands;
    for (Formula& subscript : change.element) {
      const auto position = std::ranges::find(statement.subscripts, subscript);
      if (position == statement.subscripts.end()) return unknown();
      subscript = element[position - statement.subscripts.begin()];
    }
    return change;
  }

  Change change_of(const Formula& node, const std::vector<Change>& operands) const {
    const bool same = std::ranges::all_of(operands, [](const Change& x) { return x.form == Form::None; });
    if (node->kind == Kind::Read) return same ? change_of_read(node) : unknown();
    if (same) return {};
    if (!is_floating(node->type())) return unknown();
    if (node->kind == Kind::Cast) return operands[0];
    return node->kind == Kind::Builtin ? change_of_builtin(node->builtin, operands[0])
                                       : change_of_operator(node, operands);
  }

  Change change_of_read(const Formula& read) const {
    if (!is_changed(read->tensor())) return {};
    Change change = changes_.at(read->tensor());
    const Formulas element = listing_.element_of(read->tensor())->operands;
    for (Formula& subscript : change.element) subscript = read[std::ranges::find(element, subscript) - element.begin()];
    return change;
  }

  const Listing& listing_;
  /// Of the tensors that change, at the indices of their dimensions.
  std::map<int, Change> changes_;
};

}  // namespace

bool cancels_out(const Forward& forward, int tensor, const std::vector<int>& outputs) {
  if (!is_floating(forward.listing.tensors[tensor].type)) return false;
  Analysis analysis(forward.listing, tensor);
  for (const Step& step : forward.steps) {
    if (step.line.targets()[0] > tensor) analysis.follow(step);
  }
  return std::ranges::none_of(outputs, [&](int output) { return analysis.is_changed(output); });
}

}  // namespace tc::gradient
