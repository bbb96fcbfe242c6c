#include "tc/gradient/forward/tape.h"

#include <algorithm>

namespace tc::gradient {
namespace {

Indices mentioned_by(const Formulas& formulas, Indices indices) {
  std::erase_if(indices, [&](const Index& index) {
    return std::ranges::none_of(
        formulas, [&](const Formula& formula) { return formula && formula->indices.contains(index.name); });
  });
  return indices;
}

template <class Item>
std::vector<Item> joined(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Where each node of a formula is evaluated; null for everywhere.
std::map<Formula, Formula> guards_in(const Formula& root) {
  std::map<Formula, Formula> guards{{root, {}}};
  const Formulas nodes = nodes_of({root});
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (std::size_t i = 0; i < (*node)->operands.size(); ++i) {
      Formula guard = guards.at(*node);
      if ((*node)->guards(i))
        guard = both(guard, i == 2 || (*node)->op == Op::Or ? operation(Op::Not, {(*node)[0]}) : (*node)[0]);
      const auto [entry, is_new] = guards.emplace((*node)[i], guard);
      if (!is_new && entry->second != guard)
        entry->second = entry->second && guard ? operation(Op::Or, {entry->second, guard}) : Formula();
    }
  }
  return guards;
}

}  // namespace

Formulas iterations_of(const Loops& loops) {
  Formulas conditions;
  for (const std::shared_ptr<const Loop>& loop : loops) {
    const Formula index = index_named(loop->index.name);
    if (!loop->low->indices.empty()) conditions.push_back(operation(Op::LessEqual, {loop->low, index}));
    if (!loop->high->indices.empty()) conditions.push_back(operation(Op::Less, {index, loop->high}));
  }
  return conditions;
}

Indices Recorder::loop_indices() const {
  Indices indices;
  for (const std::shared_ptr<const Loop>& loop : loops) indices.push_back(loop->index);
  return indices;
}

void Recorder::append_for_ranges(Line line) {
  for (const std::shared_ptr<const Loop>& loop : loops) line.loops.push_back(std::make_shared<const Loop>(*loop));
  listing_.lines.push_back(std::move(line));
}

Formulas Recorder::unless_empty(Formulas conditions, const Indices& indices, const Indices& kept) {
  for (const Index& index : indices) {
    if (std::ranges::count(kept, index.name, &Index::name) > 0) continue;
    Formula size = listing_.size_of(index.range);
    if (!size) {
      const int span = listing_.add_tensor({listing_.new_name("Span"), Type::Int32, {index}});
      listing_.append(listing_.for_all(span, integer(0)));
      size = Formula({.kind = Kind::Dimension, .integer = span});
    }
    conditions.insert(conditions.begin(), operation(Op::Less, {integer(0), size}));
  }
  return conditions;
}

int Recorder::add_record(const Formula& read, const Formula& value, const Indices& indices,
                         const Formulas& conditions) {
  const Tensor source = listing_.tensors[read->tensor()];
  const int record =
      listing_.add_tensor({listing_.new_name(source.name + "Then"), source.type, joined(loop_indices(), indices)});
  Statement copy = listing_.for_all(record, cast(source.type, value)).where(conditions);
  copy.indices = indices;
  lines_.push_back({.statement = std::move(copy), .loops = loops});
  tape_.records.emplace(record, read);
  tape_.own.insert(record);
  return record;
}

Formula Recorder::recorded(const Formula& formula, const Indices& indices, const Formulas& conditions) {
  const std::map<Formula, Formula> guards = guards_in(formula);
  std::map<Formula, Formula> done;
  for (const Formula& node : nodes_of({formula})) {
    Formulas operands;
    for (const Formula& operand : node->operands) operands.push_back(done.at(operand));
    Formula& result = done[node] = operands == node->operands ? node : with_operands(node, std::move(operands));
    if (node->kind != Kind::Read || !writes(node->tensor())) continue;
    // An element that is there anyway needs no guard, which keeps the record free of the guard's indices.
    const Indices& dimensions = listing_.tensors[node->tensor()].dimensions;
    const bool is_safe =
        std::ranges::equal(node->operands, dimensions, [&](const Formula& subscript, const Index& dimension) {
          const Range* const range = range_of(subscript, indices);
          return range != nullptr && lies_within(*range, dimension.range);
        });
    const Formula value = only_if(is_safe ? Formula() : guards.at(node),
                                  is_8_bit_float(node->type()) ? conversion(Type::Float, node) : node);
    const Formulas tested = is_safe ? Formulas{} : conditions;
    const Indices kept = mentioned_by(joined({value}, tested), indices);
    result =
        listing_.element_of(add_record(result, value, kept, is_safe ? tested : unless_empty(tested, indices, kept)));
  }
  return done.at(formula);
}

/// A subscript stays if it names one element for each value of its own index, or has none. Any other can name its whole
/// dimension. `subscripts` gets those of the unrolled statement.
void Recorder::name_elements(Tape::Entry& entry, Formulas& subscripts) {
  const Statement& statement = entry.line.statement;
  const auto is_varied = [&](const Formula& formula) { return !mentioned_by({formula}, statement.indices).empty(); };
  const Indices indices = loop_indices();
  const auto is_within = [&](const Formula& index, std::size_t d) {
    return lies_within(*range_of(index, indices), listing_.tensors[statement.target].dimensions[d].range);
  };
  Formulas named;
  for (std::size_t d = 0; d < statement.subscripts.size(); ++d) {
    const Formula& subscript = statement.subscripts[d];
    const Range* const range = range_of(subscript, statement.indices);
    if (!is_varied(subscript) && subscript->affine && std::ranges::none_of(statement.conditions, is_varied)) {
      named.push_back(subscript);
      entry.naming.conditions = statement.conditions;
    } else if (!is_varied(subscript) && subscript->kind == Kind::Index && is_within(subscript, d)) {
      named.push_back(subscript);
    } else {
      const bool is_own = range != nullptr && std::ranges::count(statement.subscripts, subscript) == 1;
      const Index index =
          is_own ? Index{subscript->name, *range}
                 : Index{listing_.new_name("element"), listing_.tensors[statement.target].dimensions[d].range};
      named.push_back(index_named(entry.naming.indices.emplace_back(index).name));
      subscripts.push_back(subscript);
    }
  }
  entry.named = listing_.read(statement.target, named);
  entry.has_points = unless_empty({}, statement.indices, mentioned_by(statement.subscripts, statement.indices));
  if (named.size() > entry.naming.indices.size())
    entry.naming.conditions = unless_empty(entry.naming.conditions, statement.indices, entry.naming.indices);
}

void Recorder::add(const Statement& statement) {
  Tape::Entry entry{{.statement = statement, .loops = loops}};
  Statement& own = entry.line.statement;
  for (std::size_t i = 0; i < own.conditions.size(); ++i)
    own.conditions[i] =
        recorded(statement.conditions[i], statement.indices,
                 {statement.conditions.begin(), statement.conditions.begin() + static_cast<std::ptrdiff_t>(i)});
  for (Formula& subscript : own.subscripts) subscript = recorded(subscript, statement.indices, statement.conditions);
  own.value = recorded(statement.value, statement.indices, statement.conditions);

  Statement all = own;
  all.subscripts = subscripts_of(loop_indices());
  name_elements(entry, all.subscripts);
  const Tensor target = listing_.tensors[statement.target];
  all.target = listing_.add_tensor(
      {listing_.new_name(target.name + "All"), target.type, joined(loop_indices(), entry.naming.indices)});
  all.indices = joined(loop_indices(), own.indices);
  all.conditions = joined(iterations_of(loops), own.conditions);
  tape_.own.insert(all.target);
  // A sum needs nothing of what it starts from.
  if (statement.reducer > ReduceOp::Sum && !statement.resets) {
    entry.unrolled.previous = add_record(entry.named, entry.named, entry.naming.indices, entry.naming.conditions);
  }
  entry.unrolled.line = {all};
  tape_.entries.push_back(std::move(entry));
  lines_.push_back({.statement = statement, .loops = loops});
}

void Recorder::add(const Line& call, const Forward& callee) {
  Tape::Entry entry{call, &callee};
  entry.line.loops = loops;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    Formula& argument = entry.line.arguments[i];
    if (callee.listing.tensors[i].dimensions.empty()) {
      argument = recorded(argument, {}, {});
    } else if (writes(argument->tensor())) {
      const Formula element = listing_.element_of(argument->tensor());
      argument =
          listing_.read(add_record(element, element, Indices(listing_.tensors[argument->tensor()].dimensions), {}), {});
    }
  }
  tape_.entries.push_back(std::move(entry));
  // A call's results must be new.
  Line again = call;
  again.loops = loops;
  for (int& result : again.results)
    result = listing_.add_like(result, listing_.tensors[result].name, listing_.tensors[result].type);
  lines_.push_back(again);
  for (std::size_t i = 0; i < call.results.size(); ++i)
    lines_.push_back(
        {.statement = listing_.for_all(call.results[i],
                                       listing_.read(again.results[i], listing_.element_of(call.results[i])->operands)),
         .loops = loops});
}

Step Recorder::finish() && {
  Line whole{.callee = "for"};
  std::set<int> sources;
  for (const auto& [tensor, previous] : tape_.written) {
    whole.results.push_back(tensor);
    if (previous >= 0) sources.insert(previous);
  }
  for (const Tape::Entry& entry : tape_.entries) {
    for_each_read(entry.line.formulas(), [&](const Formula& read, bool) {
      if (!tape_.own.contains(read->tensor())) sources.insert(read->tensor());
    });
  }
  for (const int source : sources) whole.arguments.push_back(listing_.read(source, {}));
  listing_.lines.insert(listing_.lines.end(), lines_.begin(), lines_.end());
  for (const Tape::Entry& entry : tape_.entries) {
    const auto& [all, previous] = std::tie(entry.unrolled.line.statement, entry.unrolled.previous);
    if (previous >= 0)
      listing_.append(listing_.for_all(all.target, listing_.read(previous, listing_.element_of(all.target)->operands)));
    if (entry.callee == nullptr) previous >= 0 ? listing_.append(all) : listing_.start(all);
  }
  return {.line = std::move(whole), .tape = std::make_shared<const Tape>(std::move(tape_))};
}

}  // namespace tc::gradient
