#include "tc/group/expressions.h"
#include "tc/group/reductions/packed_keys.h"
#include "tc/map/ragged/search.h"
#include "tc/plan/passes.h"
#include "tc/plan/writes.h"

namespace tc {
namespace {

bool has_same_loops(const Statement& a, const Statement& b) {
  return std::ranges::equal(a.loops, b.loops, {}, &Loop::index, &Loop::index);
}

/// Appends to a program the statements that take the place of one selection.
class Packer {
 public:
  Packer(const Statement& selection, Program& program, const Target& target)
      : selection_(selection), program_(program), target_(target), axis_(selection.axes.back()) {
    std::ranges::copy_if(selection.axes, std::back_inserter(rows_),
                         [&](const Expr& axis) { return axis != axis_ && axis != selection.place; });
  }

  void run() {
    if (has_points(selection_)) add_keys();
    const Tensor target = program_.tensors[selection_.target];
    std::vector<Expr> element;
    for (const Extent& size : target.geometry().shape)
      element.push_back(make_axis(static_cast<int>(element.size()), "x", size));
    const Expr none = identity_for(selection_.reducer, target.layout.type);
    add({.axes = element, .target = selection_.target, .subscripts = element, .resets = true, .value = none});
    if (!chosen_) return;
    const Expr index = packing().position_in(chosen_) + cast(Type::Int32, selection_.first_index.expr());
    add({.axes = {selection_.axes.begin(), selection_.axes.end() - 1},
         .target = selection_.target,
         .subscripts = selection_.subscripts,
         .value = select(is_filled(), cast(target.layout.type, index), none)});
  }

  /// Where the statements that follow read the chosen values again, as in `X(b, Best(b,k))`, takes those from the keys.
  /// Then they need not be stored.
  void supply_values(std::span<Statement> later) {
    const Expr read = without_casts(selection_.value);
    // A cast would saturate the infinities of the one 8-bit float that has them.
    const bool is_exact = cast(Type::Float, read) == selection_.value && is_floating(read->type) &&
                          read->type != Type::Double && read->type != Type::Float8E5M2;
    if (!chosen_ || read->op != Op::Read || !is_exact || reads_in(read).size() > 1 || read->id == selection_.target ||
        !is_plain(simple(selection_), program_.tensors[selection_.target].geometry().shape))
      return;
    Rewriter supply({}, [&](const Expr& node) {
      return node->op == Op::Read && node->id == read->id ? value_for(node, read) : node;
    });
    for (Statement& statement : later) {
      if (!has_same_loops(statement, selection_)) break;
      if (has_points(statement) && mentions_chosen(statement)) statement.value = supply(statement.value);
      if (statement.target == read->id || statement.target == selection_.target) break;
    }
  }

 private:
  static Statement simple(Statement statement) {
    statement.subscripts = Rewriter({})(statement.subscripts);
    return statement;
  }

  bool mentions_chosen(const Statement& statement) const {
    return std::ranges::any_of(reads_in(statement.value),
                               [&](const Expr& read) { return read->id == selection_.target; });
  }

  Expr value_for(const Expr& gather, const Expr& selected) {
    for (const Expr& best : reads_in(gather)) {
      if (best->id != selection_.target || best->checked != 0) continue;
      ExprMap<Expr> point = pair_up(simple(selection_).subscripts, best->operands);
      std::erase_if(point, [](const auto& entry) { return entry.first->op != Op::Variable; });
      const auto read_at = [&](const Expr& index) {
        ExprMap<Expr> term = point;
        term.emplace(axis_, index - selection_.first_index);
        return Rewriter(std::move(term))(selected->operands);
      };
      if (read_at(cast(Type::Index, best)) != gather->operands) continue;
      const Expr value = cast(gather->type, in_direction(packing().value_in(Rewriter(point)(chosen_))));
      const Expr exists = Rewriter(point)(is_filled());
      if (is_true(exists)) return value;
      if (std::ranges::any_of(read_at(make_index(-1)), [](const Expr& subscript) { return subscript->range.high < 0; }))
        return select(exists, value, failure_of(gather));
    }
    return gather;
  }

  /// A read that fails its check, of a tensor with the same name and a single element.
  Expr failure_of(const Expr& read) {
    const int tensor = static_cast<int>(program_.tensors.size());
    program_.tensors.push_back(make_temporary(program_.tensors[read->id].name, read->type, {1}));
    add({.target = tensor,
         .subscripts = {make_index(0)},
         .resets = true,
         .value = identity_for(ReduceOp::None, read->type)});
    return make_read(tensor, read->type, {make_index(-1)}, 1);
  }

  Expr in_direction(const Expr& value) const {
    return selection_.reducer == ReduceOp::ArgMax ? value : reversed(value);
  }

  KeyPacking packing() const { return {value_, extent_of(axis_).bound()}; }

  /// Whether the selection's own place has a term.
  Expr is_filled() const {
    const Expr place = selection_.place ? selection_.place : make_index(0);
    if (is_true(selection_.condition)) return less(place, extent_of(axis_));
    return both(less(place, extent_of(place_)), less(identity_for(ReduceOp::Max, chosen_->type), chosen_));
  }

  void add(Statement statement) {
    std::tie(statement.text, statement.loops) = std::tie(selection_.text, selection_.loops);
    program_.statements.push_back(std::move(statement));
  }

  /// Returns the element of a new temporary.
  Expr add_temporary(const std::vector<Expr>& element, std::span<const Expr> reduced, ReduceOp reducer,
                     const Expr& value) {
    const int tensor = static_cast<int>(program_.tensors.size());
    program_.tensors.push_back(
        make_temporary(program_.tensors[selection_.target].name, value->type, extents_of(element)));
    add({.axes = joined(element, reduced),
         .target = tensor,
         .subscripts = element,
         .reducer = reducer,
         .resets = true,
         .value = value,
         .condition = selection_.condition});
    return make_read(tensor, value->type, element);
  }

  Expr add_largest(const Expr& key) {
    return add_temporary(joined(rows_, {&place_, 1}), {&axis_, 1},
                         extent_of(place_).bound() > 1 ? ReduceOp::Largest : ReduceOp::Max, key);
  }

  void add_keys() {
    const Extent places = selection_.place ? extent_of(selection_.place) : 1;
    const std::int64_t length = extent_of(axis_).bound();
    place_ = make_axis(axis_->id + 1, selection_.place ? selection_.place->name : "place",
                       places.bound() > length ? min(places, length) : places);
    value_ = in_direction(selection_.value);
    if (size_of(value_->type) == 8) {
      // Such a value leaves no room for its position. It stands in line behind as many as are larger.
      const Expr own = add_temporary(joined(rows_, {&axis_, 1}), {}, ReduceOp::None, ordered_bits(value_));
      const Expr is_behind = less(own, add_largest(own));
      value_ = reversed(cast(Type::Int32, map::count_while(is_behind, place_, points_of(own->operands), target_)));
    }
    chosen_ = map::at(add_largest(packing().key_of(value_, axis_)), place_,
                      selection_.place ? selection_.place : make_index(0));
  }

  const Statement& selection_;
  Program& program_;
  const Target& target_;
  Expr axis_, place_;
  std::vector<Expr> rows_;
  /// What the keys are made of, and the key at the selection's own place.
  Expr value_, chosen_;
};

}  // namespace

Program with_selections_by_keys(Program program, const Target& target) {
  std::vector<Statement> given = std::exchange(program.statements, {});
  for (auto statement = given.begin(); statement != given.end(); ++statement) {
    if (!is_selection(statement->reducer)) {
      program.statements.push_back(std::move(*statement));
      continue;
    }
    Packer packer(*statement, program, target);
    packer.run();
    packer.supply_values({statement + 1, given.end()});
  }
  return program;
}

}  // namespace tc
