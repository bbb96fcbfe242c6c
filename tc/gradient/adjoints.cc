#include "tc/gradient/adjoints.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tc/lang/syntax/limits.h"

namespace tc::gradient {
namespace {

/// `start` minus what a subscript adds to `index`, which it must have once, as a term of a sum. Else null.
Formula solved(const Formula& subscript, const std::string& index, const Formula& start) {
  if (subscript->kind == Kind::Index) return start;
  if (subscript->op != Op::Add && subscript->op != Op::Subtract) return {};
  const bool first = subscript[0]->indices.contains(index);
  if (first == subscript[1]->indices.contains(index) || (!first && subscript->op == Op::Subtract)) return {};
  const Formula& rest = subscript[first ? 1 : 0];
  return solved(subscript[first ? 0 : 1], index, subscript->op == Op::Add ? start - rest : start + rest);
}

}  // namespace

/// An element is unused only if all of its readers leave it so.
void Adjoints::note_zeros(int tensor, Zeros zeros) {
  Zeros& all = sums_[tensor].zeros;
  all = {all.unused && zeros.unused, all.saturated || zeros.saturated};
}

void Adjoints::add(Share share, Indices indices, const Formulas& conditions) {
  const bool reads_all =
      conditions.empty() &&
      listing_.covers({.target = share.read->tensor(), .subscripts = share.read->operands, .indices = indices});
  note_zeros(share.read->tensor(),
             {share.zeros.unused || share.guard || share.condition || !reads_all, share.zeros.saturated});
  if (share.guard && conditions.empty()) undo_shifts(share, indices);
  const Formula guard = share.guard;
  share.guard = both(share.guard, share.condition);
  account_for_unused_indices(share, indices, conditions);
  if (conditions.empty() && try_dense(share, indices)) return;

  const int tensor = share.read->tensor();
  Statement statement{
      tensor, share.read->operands, ReduceOp::Sum, false, only_if(share.guard, share.value), indices, {}, conditions};
  // A write has no guard, so it must be in bounds even where the read does not happen.
  const std::vector<std::size_t> unsafe = guard ? unsafe_dimensions(share.read, indices) : std::vector<std::size_t>{};
  const auto is_affine = [](const Formula& subscript) { return subscript->affine; };
  if (!unsafe.empty() && std::ranges::all_of(statement.subscripts, is_affine)) {
    return add_through_padding(statement, unsafe);
  }
  for (const std::size_t d : unsafe) {
    const Formula first = first_of(Index(listing_.tensors[tensor].dimensions[d]));
    statement.subscripts[d] = select(guard, statement.subscripts[d], first);
  }
  // The dimension may have no first element.
  if (!unsafe.empty()) statement.conditions.push_back(guard);
  sums_[tensor].others.push_back(std::move(statement));
}

void Adjoints::add_whole(int tensor, int gradient, Zeros zeros) {
  note_zeros(tensor, zeros);
  sums_[tensor].dense.push_back(listing_.read(gradient, listing_.element_of(tensor)->operands));
}

/// Those in which a read is not known to be in bounds at every point of the indices.
std::vector<std::size_t> Adjoints::unsafe_dimensions(const Formula& read, const Indices& indices) const {
  std::vector<std::size_t> unsafe;
  for (std::size_t d = 0; d < read->operands.size(); ++d) {
    const Range* range = range_of(read[d], indices);
    if (!range || !lies_within(*range, listing_.tensors[read->tensor()].dimensions[d].range)) unsafe.push_back(d);
  }
  return unsafe;
}

/// An index that a statement does not mention adds no loop, but each of its values has its share.
void Adjoints::account_for_unused_indices(Share& share, Indices& indices, const Formulas& conditions) const {
  // If such an index is empty, the other accesses need not be in bounds, and then only the loop keeps them from
  // happening.
  bool in_bounds = true;
  Formulas parts = conditions;
  parts.insert(parts.end(), {share.read, only_if(share.guard, share.value)});
  for_each_read(parts,
                [&](const Formula& read, bool) { in_bounds = in_bounds && unsafe_dimensions(read, indices).empty(); });
  std::erase_if(indices, [&](const Index& index) {
    for (const Formula& part : parts) {
      if (part->indices.contains(index.name)) return false;
    }
    const Formula size = in_bounds ? listing_.size_of(index.range) : Formula();
    if (size) {
      share.value = share.value * size;
    } else {
      share.guard = both(share.guard, equal(index_named(index.name), index_named(index.name)));
    }
    return static_cast<bool>(size);
  });
}

/// If a guarded read such as `X(i + r - 1)` shifts an index that runs over the very dimension, as padding does, the
/// share becomes one of `X(i)`, from the point `i + 1 - r` if there is such a point.
void Adjoints::undo_shifts(Share& share, const Indices& indices) const {
  const Indices& dimensions = listing_.tensors[share.read->tensor()].dimensions;
  Formulas subscripts = share.read->operands;
  bool shifted = false;
  for (std::size_t d = 0; d < subscripts.size(); ++d) {
    const Formula size = listing_.size_of(dimensions[d].range);
    for (const Index& index : indices) {
      const auto has_it = [&](const Formula& formula) { return formula->indices.contains(index.name); };
      if (!size || index.range != dimensions[d].range || !subscripts[d]->affine) continue;
      if (!has_it(subscripts[d]) || std::ranges::count_if(subscripts, has_it) > 1) continue;
      const Formula point = solved(subscripts[d], index.name, index_named(index.name));
      if (!point || point == subscripts[d]) continue;
      const Formula exists =
          both(operation(Op::LessEqual, {point, integer(0)}, true), operation(Op::Less, {point, size}));
      share.has_unguarded_factor = share.has_unguarded_factor && !has_it(share.value[1]);
      share.guard = both(exists, substituted(share.guard, {{index.name, point}}));
      share.value = substituted(share.value, {{index.name, point}});
      if (share.condition) share.condition = substituted(share.condition, {{index.name, point}});
      subscripts[d] = index_named(index.name);
      shifted = true;
    }
  }
  share.read = listing_.read(share.read->tensor(), subscripts);
  if (shifted && share.has_unguarded_factor && !share.condition && unsafe_dimensions(share.read, indices).empty()) {
    // The gradient is then a product with a padded factor, as the statement was.
    share.value = only_if(std::exchange(share.guard, {}), share.value[0]) * share.value[1];
  }
}

/// If each index runs over a dimension of its own, an element has at most one share, which comparisons pick out.
bool Adjoints::try_dense(const Share& share, const Indices& indices) {
  const Indices& dimensions = listing_.tensors[share.read->tensor()].dimensions;
  std::map<std::string, Formula> renaming;
  std::vector<std::size_t> compared;
  for (std::size_t d = 0; d < dimensions.size(); ++d) {
    const Range* range = range_of(share.read[d], indices);
    const bool runs_over = range && *range == dimensions[d].range;
    if (!runs_over || !renaming.emplace(share.read[d]->name, index_named(dimensions[d].name)).second) {
      compared.push_back(d);
    }
  }
  if (renaming.size() < indices.size()) return false;
  Formula guard = share.guard ? substituted(share.guard, renaming) : Formula();
  for (const std::size_t d : compared) {
    guard = both(guard, equal(index_named(dimensions[d].name), substituted(share.read[d], renaming)));
  }
  sums_[share.read->tensor()].dense.push_back(only_if(guard, substituted(share.value, renaming)));
  return true;
}

/// The shares go to a temporary that is as large as the subscripts need, and its part within the tensor is added.
void Adjoints::add_through_padding(const Statement& statement, const std::vector<std::size_t>& unsafe) {
  const int tensor = statement.target;
  const Type type = arithmetic_type(listing_.tensors[tensor].type);
  const int padded = listing_.add_like(tensor, "d" + listing_.tensors[tensor].name + "Padded", type);
  Statement cropping = listing_.for_all(tensor, listing_.element_of(padded));
  cropping.reducer = ReduceOp::Sum;
  for (std::size_t d = 0; d < statement.subscripts.size(); ++d) {
    const Range* own =
        std::ranges::count(unsafe, d) > 0 ? nullptr : range_of(statement.subscripts[d], statement.indices);
    const Range range = own ? *own : listing_.inferred_range(std::nullopt);
    listing_.tensors[padded].dimensions[d].range = range;
    cropping.indices[d].range.insert(range.begin(), range.end());
  }
  listing_.append({padded,
                   statement.subscripts,
                   ReduceOp::Sum,
                   true,
                   cast(type, statement.value),
                   statement.indices,
                   {},
                   statement.conditions});
  sums_[tensor].others.push_back(std::move(cropping));
}

/// The first valid subscript.
Formula Adjoints::first_of(const Index& dimension) {
  if (const std::optional<std::int64_t> start = listing_.start_of(dimension.range)) return integer(*start);
  const int first = listing_.add_tensor({listing_.new_name("First"), Type::Int32});
  listing_.append({first, {}, ReduceOp::Min, true, index_named(dimension.name), {dimension}});
  return listing_.element_of(first);
}

Formula Adjoints::only_term(int tensor) const {
  const Sum& sum = sums_.at(tensor);
  return sum.others.empty() && sum.dense.size() == 1 ? sum.dense[0] : Formula();
}

int Adjoints::total(int tensor, Type type) {
  if (const Formula only = only_term(tensor); only && only->kind == Kind::Read) {
    const auto ranges = [&](int id) { return std::views::transform(listing_.tensors[id].dimensions, &Index::range); };
    if (only->operands == listing_.element_of(tensor)->operands &&
        std::ranges::equal(ranges(tensor), ranges(only->tensor())) &&
        (only->type() == type || arithmetic_type(only->type()) == type)) {
      return only->tensor();
    }
  }
  const int result = listing_.add_like(tensor, "d" + listing_.tensors[tensor].name, type);
  write_total(tensor, result);
  return result;
}

void Adjoints::write_total(int tensor, int result) {
  const Sum& sum = sums_[tensor];
  std::vector<Statement> parts = sum.others;
  // Dense shares go into one statement, as long as that is not too long.
  for (auto first = sum.dense.begin(); first != sum.dense.end();) {
    auto last = first + 1;
    for (double terms = (*first)->terms; last != sum.dense.end() && terms < lang::kMaxTerms / 16.0; ++last) {
      terms += (*last)->terms;
    }
    parts.push_back(listing_.for_all(tensor, sum_of({first, last})));
    first = last;
  }
  if (parts.empty()) parts.push_back(listing_.for_all(tensor, integer(0)));
  std::ranges::stable_partition(parts, [&](const Statement& part) { return listing_.covers(part); });

  const Tensor target = listing_.tensors[result];
  const Type wide = arithmetic_type(target.type);
  const bool rounds_once = parts.size() == 1 && (target.declared || parts[0].reducer == ReduceOp::None);
  const int total = wide == target.type || rounds_once ? result : listing_.add_like(result, target.name + "Sum", wide);
  for (Statement& part : parts) {
    part.target = total;
    if (&part != parts.data()) {
      part.reducer = ReduceOp::Sum;
      listing_.append(part);
      continue;
    }
    if (part.reducer == ReduceOp::Sum && !listing_.tensors[total].declared) part.value = cast(wide, part.value);
    listing_.start(part);
  }
  if (total != result) listing_.start(listing_.for_all(result, listing_.element_of(total)));
}

}  // namespace tc::gradient
