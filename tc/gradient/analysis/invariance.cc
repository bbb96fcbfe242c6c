#include "tc/gradient/analysis/invariance.h"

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
  Analysis(const Listing& listing, int tensor, Change change) : listing_(listing) {
    changes_[tensor] = std::move(change);
  }

  bool is_changed(int tensor) const { return changes_.contains(tensor); }

  void follow(const Step& step) {
    if (std::ranges::none_of(step.sources(), [&](int tensor) { return is_changed(tensor); })) return;
    const Change change = change_of(step);
    if (change.form == Form::None) return;
    for (const int target : step.line.targets()) changes_[target] = change;
  }

  Change change_of(const Step& step) const {
    const Statement& statement = step.line.statement;
    const auto is_own_index = [&](const Formula& subscript) {
      return subscript->kind == Kind::Index && std::ranges::count(statement.subscripts, subscript) == 1;
    };
    if (!step.is_statement() || step.previous >= 0 || !std::ranges::all_of(statement.subscripts, is_own_index))
      return unknown();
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
    if ((!statement.conditions.empty() || !listing_.covers(statement)) && !step.is_extreme() &&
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

 private:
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

/// The change of each element by an amount of its own.
Change change_in(const Listing& listing, int tensor, Form form) {
  Change change;
  change.form = form;
  change.element = listing.element_of(tensor)->operands;
  return change;
}

bool cancels_out(const Forward& forward, int tensor, const std::vector<int>& outputs) {
  if (!is_floating(forward.listing.tensors[tensor].type)) return false;
  Analysis analysis(forward.listing, tensor, change_in(forward.listing, tensor, Form::Shift));
  for (const Step& step : forward.steps) {
    if (step.line.targets()[0] > tensor) analysis.follow(step);
  }
  return std::ranges::none_of(outputs, [&](int output) { return analysis.is_changed(output); });
}

/// Follows a change along each path by itself, since small changes add up. A path ends at its last weighted sum.
class PathFollower {
 public:
  PathFollower(const Forward& forward, const Weights& weights) : forward_(forward), weights_(weights) {}

  /// Returns false if some path from the step reaches no sum that it scales.
  bool follow(const Step& step, int source, const Change& of_source) {
    const Change change = Analysis(forward_.listing, source, of_source).change_of(step);
    if (change.form == Form::Unknown || step.is_extreme() || ++steps_ > kMostSteps) return false;
    if (change.form == Form::None) return true;
    const int target = step.line.statement.target;
    const std::size_t known = ends.size();
    const auto goes_on = [&](const Step& next) {
      return !next.sources().contains(target) || follow(next, target, change);
    };
    if (std::ranges::count(forward_.outputs, target) == 0 && std::ranges::all_of(forward_.steps, goes_on)) return true;
    ends.resize(known);
    ends.emplace_back(target, change);
    return change.form == Form::Scale && weights_.is_weighted_sum(target);
  }

  std::vector<std::pair<int, Change>> ends;

 private:
  static constexpr int kMostSteps = 32;

  const Forward& forward_;
  const Weights& weights_;
  int steps_ = 0;
};

Formula formula_of(const Rate& rate, Type type) {
  const double size = std::abs(rate.number);
  Formula product = size == 1 ? integer(1) : real(size);
  for (const auto& [factor, power] : rate.powers) {
    for (int i = 0; i < std::abs(power); ++i)
      product = power > 0 ? product * cast(type, factor) : product / cast(type, factor);
  }
  return rate.number < 0 ? -product : product;
}

}  // namespace

std::set<int> stabilisers_of(const Forward& forward, const std::vector<int>& outputs) {
  std::set<int> stabilisers;
  for (const Step& step : forward.steps) {
    const int target = step.line.statement.target;
    if (step.is_extreme() && cancels_out(forward, target, outputs)) stabilisers.insert(target);
  }
  return stabilisers;
}

std::vector<Proportion> proportions_of(const Forward& forward, const Weights& weights, const Step& step, int source) {
  const Listing& listing = forward.listing;
  if (weights.contains(source) || weights.is_weighted_sum(source)) return {};
  for (const Form form : {Form::Scale, Form::Shift}) {
    PathFollower paths(forward, weights);
    // A factor may be 0, and the sums then tell nothing of its gradient. A divisor may not.
    const auto is_usable = [&](const auto& end) {
      return form == Form::Shift || (end.second.rate.number < 0 && end.second.rate.powers.empty());
    };
    if (!paths.follow(step, source, change_in(listing, source, form)) || !std::ranges::all_of(paths.ends, is_usable))
      continue;
    std::vector<Proportion> proportions;
    for (const auto& [sum, change] : paths.ends) {
      proportions.push_back({sum, listing.read(source, change.element),
                             formula_of(change.rate, arithmetic_type(listing.tensors[sum].type)), form == Form::Scale});
    }
    return proportions;
  }
  return {};
}

}  // namespace tc::gradient
