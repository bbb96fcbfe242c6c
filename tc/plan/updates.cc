#include <fmt/core.h>

#include <utility>

#include "tc/group/expressions.h"
#include "tc/group/scatter_rows.h"
#include "tc/plan/passes.h"
#include "tc/plan/writes.h"
#include "tc/poly/solver.h"
#include "tc/program/linear.h"
#include "tc/program/parameters.h"

namespace tc {
namespace {

/// Whether each subscript is `a * axis + b` or a constant. Then no two points meet, even beyond the ends of the axes,
/// so a point may read the element that it writes.
bool is_slice(const Statement& statement) {
  return !assigns_repeatedly(statement) && std::ranges::all_of(statement.subscripts, [&](const Expr& subscript) {
    Linear sum = Linear::of(subscript);
    // A sum has no term for what has only one value.
    const auto axes = std::ranges::count_if(statement.axes, [&](const Expr& axis) {
      return mentions_any(subscript, {&axis, 1});
    });
    std::erase_if(sum.terms, [](const Linear::Term& term) { return is_parametric(term.atom); });
    return axes == std::ssize(sum.terms) && (axes == 0 || (axes == 1 && sum.terms[0].atom->op == Op::Variable));
  });
}

bool is_one_to_one(const Statement& statement) {
  try {
    return poly::Solver().determines(statement.subscripts, statement.axes);
  } catch (const poly::Undecided&) {
    return false;
  }
}

class Updater {
 public:
  explicit Updater(Program& program) : program_(program) {}

  void run() {
    std::set<int> replaced;
    for (Statement& statement : std::exchange(program_.statements, {})) {
      const int target = statement.target;
      const bool is_in_memory = program_.tensors[target].inout && !replaced.contains(target);
      if (is_in_memory && !statement.resets && (!has_points(statement) || try_update(statement))) continue;
      if (is_in_memory) replaced.insert(target);
      program_.statements.push_back(std::move(statement));
    }
  }

 private:
  Expr element_of(const Statement& statement) const {
    return make_read(statement.target, program_.tensors[statement.target].layout.type, statement.subscripts,
                     statement.checked);
  }

  /// Appends the statement as the first write of a temporary, and returns what it writes.
  Expr add_temporary(Statement statement, std::vector<Extent> shape) {
    program_.tensors.push_back(
        make_temporary(program_.tensors[statement.target].name, statement.value->type, std::move(shape)));
    statement.target = static_cast<int>(program_.tensors.size()) - 1;
    statement.resets = true;
    return element_of(program_.statements.emplace_back(std::move(statement)));
  }

  /// Returns the read of a temporary that has `value` at each point of `axes`.
  Expr stored(const Statement& like, const std::vector<Expr>& axes, const Expr& value) {
    return add_temporary({.axes = axes,
                          .target = like.target,
                          .subscripts = axes,
                          .value = value,
                          .text = like.text,
                          .condition = like.condition},
                         extents_of(axes));
  }

  /// Returns false, and adds nothing, if writing the whole tensor would cost no more.
  bool try_update(Statement statement) {
    Rewriter simplify({});
    statement.axes = without_units(statement.axes);
    statement.subscripts = simplify(statement.subscripts);
    statement.value = simplify(statement.value);
    statement.condition = simplify(statement.condition);
    const Layout layout = program_.tensors[statement.target].layout;
    const bool rounds = statement.value->type != layout.type;
    const bool is_regular = statement.checked == 0 && std::ranges::all_of(statement.subscripts, is_affine);
    if ((is_true(statement.condition) && is_plain(statement, program_.tensors[statement.target].geometry().shape)) ||
        (rounds && !is_regular && !is_slice(statement) &&
         points_of(axes_where(statement, true)) > real(layout.elements()))) {
      return false;
    }
    reduce_ignored_axes(statement);
    if (statement.reducer != ReduceOp::None && !is_slice(statement)) {
      if (is_regular && (rounds || order_matters(statement)) && !is_one_to_one(statement)) reduce_over_box(statement);
      if (!is_regular && rounds) reduce_by_rows(statement);
    }
    if (statement.reducer != ReduceOp::None && (is_slice(statement) || rounds)) {
      const Expr old = cast(statement.value->type, element_of(statement));
      statement.value =
          cast(layout.type, combine(std::exchange(statement.reducer, ReduceOp::None), old, statement.value));
    }
    read_beforehand(statement);
    statement.in_place = true;
    program_.statements.push_back(std::move(statement));
    return true;
  }

  void reduce_ignored_axes(Statement& statement) {
    if (axes_where(statement, false).empty() || assigns_repeatedly(statement)) return;
    Statement partial = statement;
    if (mentions_any(statement.condition, axes_where(statement, false))) {
      Statement any = any_point_of(statement);
      any.target = statement.target;
      statement.condition = add_temporary(any, extents_of(any.subscripts));
    }
    statement.axes = partial.subscripts = axes_where(statement, true);
    partial.checked = 0;
    statement.value = add_temporary(std::move(partial), extents_of(statement.axes));
  }

  /// The terms are combined in a temporary for the box that holds the subscripts, which makes the write a slice.
  void reduce_over_box(Statement& statement) {
    Statement terms = statement;
    std::vector<Expr> box;
    for (int d = 0; d < std::ssize(terms.subscripts); ++d) {
      const Extent low = max(Extent(lowest(terms.subscripts[d])), 0);
      const Extent end = min(Extent(highest(terms.subscripts[d])) + 1, program_.tensors[terms.target].size(d));
      terms.subscripts[d] = terms.subscripts[d] - low;
      statement.subscripts[d] = box.emplace_back(make_axis(d, fmt::format("x{}", d), max(end - low, 1))) + low;
    }
    statement.value = with_operands(add_temporary(std::move(terms), extents_of(box)), box);
    statement.axes = box;
    if (is_true(statement.condition)) return;
    // The condition may be what keeps the subscripts in bounds, and then the box may miss the tensor.
    statement.condition = in_bounds(statement.subscripts, program_.tensors[statement.target]);
  }

  /// A narrow element is rounded once, so its terms are combined in a row of the first point that picks it. Then every
  /// point that picks it stores the same result.
  void reduce_by_rows(Statement& statement) {
    const Expr element = element_of(statement);
    const ScatterRows rows(statement.axes, element, statement.condition, program_.tensors[statement.target]);
    const Layout points = Layout::dense(rows.counting_type(), bounds_of(rows.picking));
    const Expr first = add_temporary({.axes = rows.picking,
                                      .target = statement.target,
                                      .subscripts = rows.place,
                                      .checked = rows.checked,
                                      .reducer = ReduceOp::Min,
                                      .value = cast(points.type, flat_index(rows.picking, points.strides)),
                                      .text = statement.text,
                                      .condition = statement.condition},
                                     rows.shape);
    Statement terms = statement;
    // The remainder changes no value, but shows that the subscript is in bounds.
    terms.subscripts = joined({cast(Type::Index, first) % points.elements()}, rows.along);
    terms.checked = 0;
    std::vector<Extent> shape = extents_of(rows.along);
    shape.insert(shape.begin(), points.elements());
    statement.value = add_temporary(std::move(terms), std::move(shape));
  }

  /// All reads come before all writes, so those of the target are made by earlier statements.
  void read_beforehand(Statement& statement) {
    const Expr own = is_slice(statement) ? element_of(statement) : Expr();
    const auto reads_target = [&](const Expr& expr) {
      return std::ranges::any_of(reads_in(expr),
                                 [&](const Expr& read) { return read->id == statement.target && read != own; });
    };
    if (reads_target(statement.condition)) statement.condition = stored(statement, statement.axes, make_bool(true));
    if (reads_target(statement.value)) statement.value = stored(statement, statement.axes, statement.value);
    for (std::size_t d = 0; d < statement.subscripts.size(); ++d) {
      Expr& subscript = statement.subscripts[d];
      if (!reads_target(subscript)) continue;
      subscript = cast(Type::Index, stored(statement, statement.axes, cast(Type::Int64, subscript)));
      statement.checked |= 1U << d;
    }
  }

  Program& program_;
};

}  // namespace

Program with_updates_in_place(Program program) {
  Updater(program).run();
  return program;
}

}  // namespace tc
