#include "tc/gradient/reversed_loop.h"

#include <algorithm>
#include <ranges>

namespace tc::gradient {

ReversedLoop::ReversedLoop(Listing& listing, Adjoints& adjoints, const Tape& tape, Sources& sources)
    : listing_(listing), adjoints_(adjoints), tape_(tape), sources_(sources) {
  for (const auto& [tensor, previous] : tape.written) carry(tensor);
}

void ReversedLoop::carry(int tensor) {
  if (!sources_.varied[tensor] || carried_.contains(tensor)) return;
  const Type type = arithmetic_type(listing_.tensors[tensor].type);
  const int gradient = carried_[tensor] = listing_.add_like(tensor, "d" + listing_.tensors[tensor].name, type);
  tape_.written.contains(tensor) ? adjoints_.write_total(tensor, gradient)
                                 : listing_.start(listing_.for_all(gradient, integer(0)));
}

int ReversedLoop::prepare(const Tape::Entry& entry) {
  entry_ = &entry;
  if (entry.callee != nullptr) {
    for_each_read(entry.line.arguments, [&](const Formula& read, bool) {
      if (!tape_.records.contains(read->tensor())) carry(read->tensor());
    });
    return -1;
  }
  const int target = entry.line.statement.target;
  if (!carried_.contains(target)) return -1;
  const Tensor carried = listing_.tensors[carried_.at(target)];
  return shares_[&entry].gradient =
             listing_.add_like(entry.unrolled.line.statement.target, carried.name + "Then", carried.type);
}

void ReversedLoop::add(Share share, const Statement& statement) {
  const bool is_recorded = tape_.records.contains(share.read->tensor());
  if (!is_recorded && entry_->callee == nullptr) {
    share.zeros = kAnyZeros;
    outside_.emplace_back(std::move(share), statement);
    return;
  }
  const Formula read = is_recorded ? tape_.records.at(share.read->tensor()) : share.read;
  const bool is_start = share.read->tensor() == entry_->unrolled.previous;
  const Formula guard = both(share.guard, share.condition);
  const Statement& own = is_start ? entry_->naming : entry_->line.statement;
  Statement sum{carried_.at(read->tensor()),
                read->operands,
                ReduceOp::Sum,
                false,
                only_if(guard, share.value),
                own.indices,
                {},
                own.conditions};
  if (share.guard) sum.conditions.push_back(share.guard);
  // An index that a statement does not mention would add no terms.
  for (const Index& index : sum.indices) {
    if (std::ranges::none_of(Line{sum}.formulas(),
                             [&](const Formula& part) { return part->indices.contains(index.name); }))
      sum.conditions.push_back(equal(index_named(index.name), index_named(index.name)));
  }
  entry_->callee != nullptr ? listing_.append(std::move(sum)) : shares_[entry_].inside.push_back(std::move(sum));
}

void ReversedLoop::append_statement(const Tape::Entry& entry) {
  const Statement& statement = entry.line.statement;
  const Shares& shares = shares_.at(&entry);
  const int carried = carried_.at(statement.target);
  Statement seed = entry.naming;
  seed.target = shares.gradient;
  seed.subscripts = listing_.element_of(shares.gradient)->operands;
  seed.value = listing_.read(carried, entry.named->operands);
  listing_.append(seed);
  if (entry.unrolled.previous >= 0) {
    listing_.append(
        {carried, entry.named->operands, ReduceOp::None, false, integer(0), seed.indices, {}, seed.conditions});
  } else if (statement.reducer == ReduceOp::None || statement.resets) {
    Statement clearing{carried,
                       statement.subscripts,
                       statement.resets ? ReduceOp::Sum : ReduceOp::None,
                       statement.resets,
                       integer(0),
                       statement.indices,
                       {},
                       statement.conditions};
    clearing.conditions.insert(clearing.conditions.begin(), entry.has_points.begin(), entry.has_points.end());
    std::erase_if(clearing.indices, [&](const Index& index) {
      return std::ranges::none_of(Line{clearing}.formulas(),
                                  [&](const Formula& part) { return part->indices.contains(index.name); });
    });
    listing_.append(std::move(clearing));
  }
  for (const Statement& sum : shares.inside) listing_.append(sum);
}

void ReversedLoop::append_call(const Tape::Entry& entry, const CallBackward& call_backward) {
  entry_ = &entry;
  Line line = entry.line;
  std::map<int, int> originals;
  for (std::size_t i = 0; i < line.arguments.size(); ++i) {
    Formula& argument = line.arguments[i];
    if (entry.callee->listing.tensors[i].dimensions.empty() || !tape_.records.contains(argument->tensor())) continue;
    const int original = tape_.records.at(argument->tensor())->tensor();
    const int copy = listing_.add_like(original, listing_.tensors[original].name, listing_.tensors[original].type);
    listing_.start(listing_.for_all(copy, listing_.element_of(argument->tensor())));
    for (std::vector<bool>* const flags : {&sources_.varied, &sources_.overflowing}) {
      flags->resize(copy + 1);
      (*flags)[copy] = (*flags)[original];
    }
    originals.emplace(copy, original);
    argument = listing_.read(copy, {});
  }
  std::vector<int> gradients;
  for (const int result : line.results) {
    gradients.push_back(carried_.contains(result) ? listing_.add_like(result, "d" + listing_.tensors[result].name,
                                                                      listing_.tensors[result].type)
                                                  : -1);
    if (gradients.back() < 0) continue;
    listing_.start(listing_.for_all(gradients.back(), listing_.element_of(carried_.at(result))));
    listing_.append(listing_.for_all(carried_.at(result), integer(0)));
  }
  call_backward(line, *entry.callee, gradients, kAnyZeros, [&](int tensor, int gradient) {
    Statement sum = listing_.for_all(carried_.at(originals.contains(tensor) ? originals.at(tensor) : tensor),
                                     listing_.element_of(gradient));
    sum.reducer = ReduceOp::Sum;
    listing_.append(std::move(sum));
  });
}

void ReversedLoop::append(const CallBackward& call_backward) {
  std::map<const Loop*, std::shared_ptr<const Loop>> reversed;
  for (const Tape::Entry& entry : tape_.entries | std::views::reverse) {
    listing_.loops.clear();
    for (const std::shared_ptr<const Loop>& loop : entry.line.loops) {
      std::shared_ptr<const Loop>& own = reversed[loop.get()];
      if (!own) own = std::make_shared<const Loop>(Loop{loop->index, loop->low, loop->high, !loop->reversed});
      listing_.loops.push_back(own);
    }
    if (entry.callee != nullptr) append_call(entry, call_backward);
    if (shares_.contains(&entry)) append_statement(entry);
  }
  listing_.loops.clear();
  for (auto& [share, statement] : outside_) adjoints_.add(std::move(share), statement.indices, statement.conditions);
  for (const auto& [tensor, gradient] : carried_) {
    const int source = tape_.written.contains(tensor) ? tape_.written.at(tensor) : tensor;
    if (source >= 0 && sources_.varied[source]) adjoints_.add_whole(source, gradient, kAnyZeros);
  }
}

}  // namespace tc::gradient
