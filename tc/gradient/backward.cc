#include "tc/gradient/backward.h"

#include <fmt/core.h>

#include <algorithm>

#include "tc/gradient/adjoints.h"
#include "tc/gradient/analysis/invariance.h"
#include "tc/gradient/choices.h"
#include "tc/gradient/contraction.h"
#include "tc/gradient/masks.h"
#include "tc/gradient/reversed_loop.h"

namespace tc::gradient {
namespace {

/// Some of the terms of a product, a maximum or a minimum.
struct Terms {
  Statement statement;
  /// The statement's value, with the same bits wherever it is used.
  Formula stable;
};

class Differentiator {
 public:
  Differentiator(const Forward& forward, const BackwardOf& backward_of)
      : forward_(forward),
        backward_of_(backward_of),
        backward_{forward.listing},
        sources_{std::vector<bool>(forward.listing.tensors.size()), std::vector<bool>(forward.listing.tensors.size())},
        narrow_(narrow_products(forward)) {}

  Backward run(const Selection& selection) && {
    std::vector<int> outputs;
    for (const int position : selection.outputs) outputs.push_back(forward_.outputs[position]);
    for (const int input : selection.inputs) {
      sources_.varied[input] = true;
      backward_.wanted.push_back(listing_.add_like(input, gradient_name(input), type_of(input)));
      listing_.tensors.back().declared = true;
    }
    for (const int output : outputs) backward_.given.push_back(listing_.add_array_like(output, gradient_name(output)));
    backward_.stabilisers = stabilisers_of(forward_, outputs);
    backward_.weights = Weights(forward_, backward_.stabilisers, selection.overruled);
    for (const Step& step : forward_.steps) {
      mark_varied(step);
      mark_overflowing(step);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (sources_.varied[outputs[i]])
        add_whole(outputs[i], listing_.aligned(backward_.given[i], outputs[i]), selection.zeros);
    }
    for (auto step = forward_.steps.rbegin(); step != forward_.steps.rend(); ++step) {
      if (std::ranges::none_of(step->line.targets(), [&](int target) { return adjoints_.has(target); })) continue;
      step->tape ? reverse_loop(*step) : step->callee ? reverse_call(*step) : reverse_statement(*step);
    }
    for (std::size_t i = 0; i < selection.inputs.size(); ++i)
      adjoints_.write_total(selection.inputs[i], backward_.wanted[i]);
    return std::move(backward_);
  }

 private:
  std::string name_of(int tensor) const { return listing_.tensors[tensor].name; }
  std::string gradient_name(int tensor) const { return fmt::format("d{}", name_of(tensor)); }
  Type type_of(int tensor) const { return listing_.tensors[tensor].type; }

  void mark_varied(const Step& step) {
    if ((step.is_extreme() && backward_.stabilisers.contains(step.line.statement.target)) ||
        std::ranges::none_of(step.sources(), [&](int source) { return sources_.varied[source]; }))
      return;
    for (const int target : step.line.targets()) sources_.varied[target] = is_floating(type_of(target));
    for (const int own : step.tape ? step.tape->own : std::set<int>{}) sources_.varied[own] = is_floating(type_of(own));
  }

  void mark_overflowing(const Step& step) {
    // An exponential from which its maximum is taken away cannot overflow.
    const bool is_stable =
        std::ranges::any_of(step.sources(), [&](int source) { return backward_.stabilisers.contains(source); });
    const Formula& value = step.line.statement.value;
    const bool overflows = !step.is_statement() || (step.previous >= 0 && sources_.overflowing[step.previous]) ||
                           (!is_stable && overflowing_nodes(value, sources_).contains(value));
    for (const int target : step.line.targets()) sources_.overflowing[target] = overflows;
  }

  void distribute(const Statement& statement, const Formula& seed, Zeros zeros, const Formula& condition = {},
                  const Formula& result = {}) {
    const bool may_overflow = sources_.overflowing[statement.target];
    // A test around each term would keep the backward products off tensor cores.
    const bool is_product = statement.reducer == ReduceOp::Sum && is_outer_product(statement.value);
    const Zeros heeded{zeros.unused && !masks_.explain_zeros(statement.target), zeros.saturated && may_overflow};
    add_shares(statement, pull_back(statement.value, seed, sources_, result, is_product ? Zeros{} : heeded), zeros,
               !loop_ && !is_product, condition);
  }

  /// A mask stays in the first factor of a product, and so `may_guard` is false for one.
  void add_shares(const Statement& statement, std::vector<Share> shares, Zeros zeros, bool may_guard,
                  const Formula& condition = {}) {
    for (Share& share : shares) {
      share.condition = both(condition, share.condition);
      share.zeros = {zeros.unused, zeros.saturated || share.zeros.saturated};
      may_guard ? masks_.pass_on(statement, share) : masks_.forget(share.read->tensor());
      loop_ ? loop_->add(std::move(share), statement) : adjoints_.add(share, statement.indices, statement.conditions);
    }
  }

  void add_whole(int tensor, int gradient, Zeros zeros) {
    masks_.forget(tensor);
    adjoints_.add_whole(tensor, gradient, zeros);
  }

  /// A test for zeros would keep the gradient of a linear recurrence from being one.
  Zeros zeros_of(const Step& step) const { return loop_ ? Zeros{} : adjoints_.zeros_of(step.line.statement.target); }

  /// Gives the gradient of a statement's target to what it reads.
  void distribute_all(const Step& step, int gradient) {
    const Statement& statement = step.line.statement;
    const int target = statement.target;
    if (step.is_extreme()) return reverse_extreme(step, gradient);
    if (statement.reducer == ReduceOp::Product) return reverse_product(step, gradient);

    const bool assigns = statement.reducer == ReduceOp::None;
    const bool may_collide =
        assigns && !std::ranges::all_of(statement.subscripts, [](const Formula& one) { return one->affine; });
    const bool stores_value = assigns && !may_collide && type_of(target) == arithmetic_type(statement.value->type());
    const Formula seed = listing_.read(gradient, statement.subscripts);
    distribute(statement, may_collide ? seed / writers_of(statement) : seed, zeros_of(step), {},
               stores_value ? listing_.read(target, statement.subscripts) : Formula());
  }

  /// Gives their shares to the tensors that the step reads only to scale weighted sums, and returns those tensors.
  std::vector<int> distribute_by_proportions(const Step& step) {
    std::vector<int> served;
    for (const int source : step.sources()) {
      if (!sources_.varied[source]) continue;
      const std::vector<Proportion> proportions = proportions_of(forward_, backward_.weights, step, source);
      if (!proportions.empty()) served.push_back(source);
      for (const auto& [sum, read, rate, is_power] : proportions) {
        if (!gradients_.contains(sum)) continue;
        const Formula change = gradients_.at(sum) * listing_.element_of(sum) * rate;
        const Formula value = is_power ? select(equal(read, integer(0)), integer(0), change / read) : change;
        adjoints_.add({.read = read, .value = value, .zeros = adjoints_.zeros_of(sum)},
                      listing_.tensors[sum].dimensions, {});
      }
    }
    return served;
  }

  void distribute_to_side(const Step& step, const SideGradient& gradient) {
    const Statement& statement = step.line.statement;
    Statement side = statement;
    side.value = gradient.side;
    Factors seed{{gradient.term}};
    if (gradient.is_named) {
      std::erase_if(side.indices, [&](const Index& index) { return !side.value->indices.contains(index.name); });
      const int sum = listing_.add_tensor({listing_.new_name(gradient_name(statement.target) + "Factor"),
                                           arithmetic_type(gradient.term->type()), side.indices});
      listing_.start({sum,
                      subscripts_of(side.indices),
                      ReduceOp::Sum,
                      false,
                      gradient.term,
                      statement.indices,
                      {},
                      statement.conditions});
      seed = {{listing_.element_of(sum)}};
    }
    seed.insert(seed.end(), gradient.scales.begin(), gradient.scales.end());
    const Formula product = product_of(seed, arithmetic_type(gradient.term->type()));
    // The side has none of the result's masks, and passes on its own only if it has a sum of its own.
    side.target = -1;
    add_shares(side, pull_back(side.value, product, sources_), zeros_of(step), gradient.is_named);
  }

  void reverse_statement(const Step& step) {
    const Statement& statement = step.line.statement;
    const int target = statement.target;
    const std::optional<Type> narrow = narrow_.contains(target) ? std::optional(narrow_.at(target)) : std::nullopt;
    std::optional<ReversedContraction> contraction;
    if (auto sides = sides_of(step))
      contraction.emplace(statement, std::move(*sides), narrow, backward_.weights, sources_);
    Factors seed;
    if (const Formula only = adjoints_.only_term(target);
        only && contraction && step.previous < 0 && listing_.covers(statement))
      seed = contraction->factors_of_seed(listing_.at(target, only, statement.subscripts));
    const int gradient = seed.empty() ? adjoints_.total(target, narrow.value_or(arithmetic_type(type_of(target)))) : -1;
    gradients_[target] =
        seed.empty() ? listing_.read(gradient, listing_.element_of(target)->operands) : adjoints_.only_term(target);

    const std::vector<int> served = distribute_by_proportions(step);
    for (const int source : served) sources_.varied[source] = false;
    if (!contraction || contraction->is_plain()) {
      distribute_all(step, gradient);
    } else {
      if (seed.empty()) seed = {{listing_.read(gradient, statement.subscripts)}};
      for (const SideGradient& side : contraction->gradients(seed)) distribute_to_side(step, side);
    }
    for (const int source : served) sources_.varied[source] = true;

    if (statement.reducer > ReduceOp::Sum || step.previous < 0 || !sources_.varied[step.previous]) return;
    const bool overwrites = statement.reducer != ReduceOp::Sum;
    Zeros zeros = adjoints_.zeros_of(target);
    zeros.unused = zeros.unused || overwrites;
    add_whole(step.previous, overwrites ? without_written(statement, gradient) : gradient, zeros);
  }

  /// How many points of a scatter name the element that each one does. They are counted once for a whole row.
  Formula writers_of(const Statement& statement) {
    Statement count{.reducer = ReduceOp::Sum,
                    .value = integer(1),
                    .indices = statement.indices,
                    .conditions = statement.conditions};
    Indices dimensions;
    for (std::size_t d = 0; d < statement.subscripts.size(); ++d) {
      const Formula& subscript = statement.subscripts[d];
      const auto shares_index = [&](const Formula& other) { return other->indices.contains(subscript->name); };
      const Range* range = range_of(subscript, statement.indices);
      const Formula size = range != nullptr ? listing_.size_of(*range) : Formula();
      if (size && std::ranges::count_if(statement.subscripts, shares_index) == 1 &&
          std::ranges::none_of(statement.conditions, shares_index)) {
        // An empty row is not written, wherever it is said to lie.
        if (!(number_in(size) > 0))
          count.conditions.insert(count.conditions.begin(), operation(Op::Less, {integer(0), size}));
        std::erase_if(count.indices, [&](const Index& index) { return index.name == subscript->name; });
      } else {
        count.subscripts.push_back(subscript);
        dimensions.push_back(listing_.tensors[statement.target].dimensions[d]);
      }
    }
    count.target =
        listing_.add_tensor({listing_.new_name(name_of(statement.target) + "Writers"), Type::Int32, dimensions});
    listing_.start(count);
    return listing_.read(count.target, count.subscripts);
  }

  /// A copy of `gradient` that is 0 where the statement writes.
  int without_written(const Statement& statement, int gradient) {
    const int kept = listing_.add_like(gradient, name_of(gradient) + "Kept", type_of(gradient));
    listing_.start(listing_.for_all(kept, listing_.element_of(gradient)));
    listing_.append(
        {kept, statement.subscripts, ReduceOp::None, false, integer(0), statement.indices, {}, statement.conditions});
    return kept;
  }

  /// The values that the statement starts from, if any, and its own terms.
  std::vector<Terms> terms_of(const Step& step) {
    const Statement& statement = step.line.statement;
    std::vector<Terms> all;
    if (step.previous >= 0) {
      const Formula old = listing_.read(step.previous, listing_.element_of(statement.target)->operands);
      all.push_back({listing_.for_all(statement.target, old), old});
    }
    Formula stable = statement.value;
    // Only an element is promised one value: arithmetic that is written twice may be rounded in two ways.
    if (stable->kind != Kind::Read && (stable->kind != Kind::Cast || stable[0]->kind != Kind::Read)) {
      const Type type =
          arithmetic_type(lang::combined_type(type_of(statement.target), statement.reducer, stable->typing));
      const int term =
          listing_.add_tensor({listing_.new_name(name_of(statement.target) + "Term"), type, statement.indices});
      listing_.start(listing_.for_all(term, stable).where(statement.conditions));
      stable = listing_.element_of(term);
    }
    all.push_back({statement, stable});
    return all;
  }

  /// A tensor like the terms' target, into which `value` of each term is reduced. Returns how the terms read it.
  std::function<Formula(const Terms&)> reduce(const std::vector<Terms>& all, const std::string& suffix,
                                              ReduceOp reducer, const std::function<Formula(const Terms&)>& value) {
    Type type = Type::Int32;
    for (const Terms& terms : all) type = arithmetic_type(lang::combined_type(type, reducer, value(terms)->typing));
    const int model = all[0].statement.target;
    const int tensor = listing_.add_like(model, name_of(model) + suffix, type);
    for (const Terms& terms : all) {
      Statement statement{tensor,       terms.statement.subscripts, reducer, false,
                          value(terms), terms.statement.indices,    {},      terms.statement.conditions};
      if (is_floating(type)) statement.value = cast(type, statement.value);
      &terms == all.data() ? listing_.start(statement) : listing_.append(statement);
    }
    return reader_of(tensor);
  }

  std::function<Formula(const Terms&)> reader_of(int tensor) const {
    return [this, tensor](const Terms& terms) { return listing_.read(tensor, terms.statement.subscripts); };
  }

  /// The terms that equal the extreme share its gradient.
  void reverse_extreme(const Step& step, int gradient) {
    const Statement& statement = step.line.statement;
    if (const auto choices = forward_.choices.find(statement.target); !loop_ && choices != forward_.choices.end()) {
      const Formula bits = cast(Type::Int32, listing_.read(choices->second, statement.subscripts));
      const Formula own = operation(Op::BitAnd, {bits, bit_of_term(listing_, statement)});
      return distribute(statement, listing_.read(gradient, statement.subscripts) / operation(Op::Popcount, {bits}),
                        zeros_of(step), operation(Op::NotEqual, {own, integer(0)}));
    }
    const std::vector<Terms> all = terms_of(step);
    const bool is_exact =
        all[0].stable == statement.value && statement.value->type() == type_of(statement.target) && all.size() == 1;
    const auto best = is_exact ? reader_of(statement.target) : reduce(all, "Exact", statement.reducer, &Terms::stable);
    const auto is_best = [&](const Terms& terms) { return equal(terms.stable, best(terms)); };
    const auto ties = reduce(all, "Ties", ReduceOp::Sum, is_best);
    for (const Terms& terms : all)
      distribute(terms.statement, reader_of(gradient)(terms) / ties(terms), zeros_of(step), is_best(terms));
  }

  /// A term's gradient is the product of the others, which is found without dividing by a zero. The sum of the zeros is
  /// 0 too, but has the gradient that second derivatives need.
  void reverse_product(const Step& step, int gradient) {
    const std::vector<Terms> all = terms_of(step);
    const auto is_zero = [](const Terms& terms) { return equal(terms.stable, integer(0)); };
    const auto nonzero = [&](const Terms& terms) { return select(is_zero(terms), real(1), terms.stable); };
    const auto zero = [&](const Terms& terms) { return select(is_zero(terms), terms.stable, real(0)); };
    const auto product = reduce(all, "Nonzero", ReduceOp::Product, nonzero);
    const auto count = reduce(all, "Zeros", ReduceOp::Sum, is_zero);
    const auto sum = reduce(all, "Zero", ReduceOp::Sum, zero);
    for (const Terms& terms : all) {
      const Formula others = count(terms) - is_zero(terms);
      const Formula zeros =
          select(equal(others, integer(0)), integer(1), only_if(equal(others, integer(1)), sum(terms) - zero(terms)));
      distribute(terms.statement, reader_of(gradient)(terms) * (product(terms) / nonzero(terms)) * zeros,
                 zeros_of(step));
    }
  }

  /// `gradients` has those of the results, or -1. `take` gets each tensor among the arguments, with its gradient.
  void call_backward(const Line& line, const Forward& callee, const std::vector<int>& gradients, Zeros zeros,
                     const std::function<void(int, int)>& take) {
    Selection selection{.zeros = zeros};
    Line call{.arguments = line.arguments};
    for (int i = 0; i < std::ssize(gradients); ++i) {
      if (gradients[i] < 0) continue;
      selection.outputs.push_back(i);
      call.arguments.push_back(listing_.read(gradients[i], {}));
    }
    for (int i = 0; i < std::ssize(line.arguments); ++i) {
      const Formula& argument = line.arguments[i];
      const Tensor& parameter = callee.listing.tensors[i];
      if (pull_back(argument, real(1), sources_).empty()) continue;
      selection.inputs.push_back(i);
      call.results.push_back(
          !parameter.dimensions.empty()
              ? listing_.add_array_like(argument->tensor(), gradient_name(argument->tensor()))
              : listing_.add_tensor({listing_.new_name(fmt::format("d{}", parameter.name)), parameter.type}));
    }
    if (selection.inputs.empty() || selection.outputs.empty()) return;
    call.callee = backward_of_(callee, selection);
    listing_.append_line(call);
    for (std::size_t i = 0; i < call.results.size(); ++i) {
      const Formula& argument = line.arguments[selection.inputs[i]];
      if (!callee.listing.tensors[selection.inputs[i]].dimensions.empty()) {
        take(argument->tensor(), listing_.aligned(call.results[i], argument->tensor()));
      } else {
        distribute({.value = argument}, listing_.element_of(call.results[i]), kAnyZeros);
      }
    }
  }

  void reverse_call(const Step& step) {
    std::vector<int> gradients;
    Zeros all;
    for (const int result : step.line.results) {
      const Zeros zeros = adjoints_.has(result) ? adjoints_.zeros_of(result) : Zeros{};
      all = {all.unused || zeros.unused, all.saturated || zeros.saturated};
      gradients.push_back(adjoints_.has(result) ? total_of_own_type(result) : -1);
    }
    call_backward(step.line, *step.callee, gradients, all,
                  [&](int tensor, int gradient) { add_whole(tensor, gradient, kAnyZeros); });
  }

  void reverse_loop(const Step& step) {
    const Tape& tape = *step.tape;
    for (const int source : step.sources()) masks_.forget(source);
    loop_.emplace(listing_, adjoints_, tape, sources_);
    for (const Tape::Entry& entry : tape.entries) {
      if (const int gradient = loop_->prepare(entry); gradient >= 0) distribute_all(entry.unrolled, gradient);
    }
    loop_->append(std::bind_front(&Differentiator::call_backward, this));
    loop_.reset();
  }

  int total_of_own_type(int tensor) {
    const int total = adjoints_.total(tensor, type_of(tensor));
    if (type_of(total) == type_of(tensor)) return total;
    const int widened = listing_.add_like(total, gradient_name(tensor), type_of(tensor));
    listing_.start(listing_.for_all(widened, listing_.element_of(total)));
    return widened;
  }

  const Forward& forward_;
  const BackwardOf& backward_of_;
  Backward backward_;
  Listing& listing_ = backward_.listing;
  Adjoints adjoints_{listing_};
  GradientMasks masks_{listing_, backward_.weights};
  /// Of the tensors of the forward listing.
  Sources sources_;
  std::map<int, Type> narrow_;
  /// The gradients of the statements that have been reversed, at the indices of their targets' dimensions.
  std::map<int, Formula> gradients_;
  /// Takes the shares while a loop is being reversed.
  std::optional<ReversedLoop> loop_;
};

}  // namespace

Backward make_backward(const Forward& forward, const Selection& selection, const BackwardOf& backward_of) {
  return Differentiator(forward, backward_of).run(selection);
}

}  // namespace tc::gradient
