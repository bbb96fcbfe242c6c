#include "tc/gradient/histories.h"

#include <algorithm>
#include <span>

#include "tc/gradient/forward/tape.h"

namespace tc::gradient {
namespace {

/// An output that an entry fills from a state, after all writes of that.
struct History {
  const Statement* statement = nullptr;
  /// As the statement reads it.
  Formula state;
  /// The positions of the first and the last entry that write the state.
  std::size_t first = 0, last = 0;
};

bool is_whole(const Listing& listing, const Formula& access, const Indices& indices) {
  return listing.covers({.target = access->tensor(), .subscripts = access->operands, .indices = indices});
}

std::optional<History> history_at(const Forward& forward, const Tape& tape, std::size_t position) {
  const Listing& listing = forward.listing;
  const Statement& statement = tape.entries[position].line.statement;
  const Type type = listing.tensors[statement.target].type;
  const Formula& read =
      statement.value->kind == Kind::Cast && statement.value->type() == type ? statement.value[0] : statement.value;
  if (read->kind != Kind::Read || !tape.records.contains(read->tensor()) || statement.reducer != ReduceOp::None ||
      !statement.conditions.empty() || std::ranges::count(forward.outputs, statement.target) == 0)
    return std::nullopt;
  History history{&statement, tape.records.at(read->tensor()), tape.entries.size()};
  const Indices& all = tape.entries[position].unrolled.line.statement.indices;
  const auto reads_output = [&](const auto& record) { return record.second->tensor() == statement.target; };
  if (!(type == read->type() || (is_16_bit_float(type) && read->type() == Type::Float)) ||
      !is_whole(listing, history.state, statement.indices) || statement.subscripts.size() != all.size() ||
      history.state->operands.size() != statement.indices.size() ||
      !is_whole(listing, listing.read(statement.target, statement.subscripts), all) ||
      std::ranges::any_of(tape.records, reads_output))
    return std::nullopt;
  for (std::size_t i = 0; i < tape.entries.size(); ++i) {
    const int target = tape.entries[i].line.statement.target;
    if (target == statement.target && i != position) return std::nullopt;
    if (target == history.state->tensor())
      std::tie(history.first, history.last) = std::pair(std::min(history.first, i), i);
  }
  const auto starts_at_zero = [&](const Index& index) { return listing.start_of(index.range) == 0; };
  return history.last < position && std::ranges::all_of(all, starts_at_zero) &&
                 tape.written.at(history.state->tensor()) >= 0
             ? std::optional(history)
             : std::nullopt;
}

/// Returns a record of the state, which the entry at `position` reads, in terms of the history; or null.
Formula from_history(const Listing& listing, const Tape& tape, const History& history, int record,
                     std::size_t position) {
  const Formula& read = tape.records.at(record);
  if (read->tensor() != history.state->tensor() || (history.first < position && position <= history.last) ||
      !is_whole(listing, read, listing.tensors[record].dimensions))
    return {};
  const Loop& loop = *tape.entries[position].line.loops[0];
  const Formula now = index_named(loop.index.name), one = integer(1);
  const auto at_iteration = [&](const Formula& iteration) {
    std::map<std::string, Formula> point{{loop.index.name, iteration}};
    for (std::size_t d = 0; d < read->operands.size(); ++d) point.emplace(history.state[d]->name, read[d]);
    return cast(read->type(),
                substituted(listing.read(history.statement->target, history.statement->subscripts), point));
  };
  if (position > history.last) return at_iteration(now);
  const Formula is_later =
      loop.reversed ? operation(Op::Less, {now + one, loop.high}) : operation(Op::Less, {loop.low, now});
  return select(is_later, at_iteration(loop.reversed ? now + one : now - one),
                cast(read->type(), listing.read(tape.written.at(read->tensor()), read->operands)));
}

/// The records that follow from histories, each at the indices of its dimensions.
std::map<int, Formula> known_records(const Forward& forward, const Tape& tape) {
  const auto is_simple = [](const Tape::Entry& entry) {
    return entry.callee == nullptr && entry.line.loops.size() == 1;
  };
  std::map<int, Formula> known;
  for (std::size_t i = 0; i < tape.entries.size() && std::ranges::all_of(tape.entries, is_simple); ++i) {
    const std::optional<History> history = history_at(forward, tape, i);
    for (std::size_t position = 0; history && position < tape.entries.size(); ++position) {
      for_each_read(tape.entries[position].line.formulas(), [&](const Formula& read, bool) {
        if (!tape.records.contains(read->tensor())) return;
        if (const Formula value = from_history(forward.listing, tape, *history, read->tensor(), position))
          known.emplace(read->tensor(), value);
      });
    }
  }
  return known;
}

Formula with_records_replaced(const Listing& listing, const Formula& formula, const std::map<int, Formula>& known) {
  std::map<Formula, Formula> done;
  for (const Formula& node : nodes_of({formula})) {
    Formulas operands;
    for (const Formula& operand : node->operands) operands.push_back(done.at(operand));
    const bool is_known = node->kind == Kind::Read && known.contains(node->tensor());
    done[node] = is_known ? listing.at(node->tensor(), known.at(node->tensor()), operands)
                          : with_operands(node, std::move(operands));
  }
  return done.at(formula);
}

}  // namespace

std::set<int> read_histories(const Forward& forward, Backward& backward) {
  Listing& listing = backward.listing;
  const std::span<Line> lines = std::span(listing.lines).subspan(forward.listing.lines.size());
  const std::set<int> needed = listing.needed_for({backward.wanted.begin(), backward.wanted.end()});
  std::set<int> read, outputs;
  for (const Line& line : lines) {
    if (std::ranges::any_of(line.targets(), [&](int target) { return needed.contains(target); }))
      for_each_read(line.formulas(), [&](const Formula& one, bool) { read.insert(one->tensor()); });
  }
  for (const Step& step : forward.steps) {
    std::map<int, Formula> known = step.tape ? known_records(forward, *step.tape) : std::map<int, Formula>{};
    std::erase_if(known, [&](const auto& entry) { return !read.contains(entry.first); });
    const auto needs_loop = [&](int tensor) {
      return (step.tape->own.contains(tensor) && !known.contains(tensor)) || step.tape->written.contains(tensor);
    };
    if (known.empty() || std::ranges::any_of(read, needs_loop)) continue;
    for (Line& line : lines) {
      for (Formulas* formulas : {&line.arguments, &line.statement.subscripts, &line.statement.conditions}) {
        for (Formula& formula : *formulas) formula = with_records_replaced(listing, formula, known);
      }
      if (line.callee.empty()) line.statement.value = with_records_replaced(listing, line.statement.value, known);
    }
    for (const auto& [record, value] : known) {
      for_each_read({value}, [&](const Formula& one, bool) {
        if (step.tape->written.contains(one->tensor())) outputs.insert(one->tensor());
      });
    }
  }
  return outputs;
}

}  // namespace tc::gradient
