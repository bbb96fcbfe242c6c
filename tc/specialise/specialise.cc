#include "tc/specialise/specialise.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "tc/base/system/stack.h"
#include "tc/lang/sizes.h"
#include "tc/lang/syntax/limits.h"
#include "tc/lang/syntax/printer.h"
#include "tc/program/parameters.h"
#include "tc/program/simplify.h"
#include "tc/specialise/arguments.h"
#include "tc/specialise/formulas.h"
#include "tc/specialise/inference.h"
#include "tc/specialise/loops.h"
#include "tc/specialise/ranges.h"
#include "tc/specialise/values.h"

namespace tc::specialise {
namespace {

using lang::Assignment;
using lang::Name;
using lang::NodeId;
using lang::Step;

constexpr std::size_t kLongestText = 500;

std::string abridged(std::string text) {
  if (text.size() > kLongestText) text.replace(kLongestText, std::string::npos, "...");
  return text;
}

std::vector<std::optional<Bounds>> ranges_from_zero(const std::vector<Extent>& shape) {
  std::vector<std::optional<Bounds>> ranges;
  ranges.reserve(shape.size());
  for (const Extent& size : shape) ranges.emplace_back(Bounds{0, size});
  return ranges;
}

/// Appends to `order` the indices below `id` that are not yet `seen`, as they appear.
void list_indices(const lang::Nodes& nodes, NodeId id, lang::IndexSet& seen, std::vector<int>& order) {
  const lang::Node& node = nodes[id];
  if ((node.indices & ~seen) == 0) return;
  for (const NodeId operand : node.operands) list_indices(nodes, operand, seen, order);
  if (node.kind == lang::Node::Kind::Index) order.push_back(node.id);
  seen |= node.indices;
}

/// Gives the statement its axes, and adds the value of each of their indices to those of the loops'.
std::vector<Expr> add_axes(Statement& statement, const lang::Nodes& nodes, const Assignment& assignment,
                           const std::vector<Bounds>& ranges, std::vector<Expr> indices) {
  lang::IndexSet seen = ~assignment.axes;
  std::vector<int> order;
  for (const NodeId subscript : assignment.subscripts) list_indices(nodes, subscript, seen, order);
  list_indices(nodes, assignment.value, seen, order);
  for (const NodeId condition : assignment.conditions) list_indices(nodes, condition, seen, order);
  indices.resize(ranges.size());
  for (const int index : order) {
    const std::string name(assignment.indices[index].name.text);
    statement.axes.push_back(make_axis(static_cast<int>(statement.axes.size()), name, ranges[index].size().actual()));
    if (index == assignment.place) statement.place = statement.axes.back();
    statement.origin.push_back(ranges[index].low.likely());
    indices[index] = shifted(statement.axes.back(), ranges[index].low);
  }
  return indices;
}

/// Whether two different points of the statement, at which the affine `condition` holds, write one element.
Expr collision_in(const Statement& statement, const Expr& condition) {
  std::vector<Expr> others;
  Expr differs = make_bool(false), meets = make_bool(true);
  for (const Expr& axis : statement.axes) {
    others.push_back(make_axis(axis->id + static_cast<int>(statement.axes.size()), axis->name, extent_of(axis)));
    differs = either(differs, negation(equal(axis, others.back())));
  }
  Rewriter at_other(pair_up(statement.axes, others));
  for (const Expr& subscript : statement.subscripts)
    meets = both(meets, equal(Rewriter({})(subscript), at_other(subscript)));
  return both(both(meets, differs), both(Rewriter({})(condition), at_other(condition)));
}

/// A constant that is too large for `int32` may widen a tensor that starts from a literal, which only sizes tell.
struct WiderTypes {
  /// By the tensor's place in the program.
  std::map<int, Type> types;
  /// Whether one has been found since the program was begun, which must then be begun again.
  bool have_grown = false;
};

/// Adds one call of a def to a program.
class Inliner {
 public:
  /// The frame has its sizes, its inputs, and its outputs' places in the program.
  Inliner(Program& program, Solver& solver, Frame& frame, WiderTypes& wider, int& loop_count,
          std::vector<Loop> loops = {})
      : program_(program),
        solver_(solver),
        frame_(frame),
        wider_(wider),
        loop_count_(loop_count),
        loops_(std::move(loops)) {}

  /// An error in a generic def gets a note at `call`.
  void run(const Name& call) {
    try {
      add_steps();
    } catch (const SourceError& error) {
      if (!body().def->is_generic()) throw;
      frame_.source.add_note(error, call.span,
                             fmt::format("in the call of '{}'", entry_name(*body().def, body().instance)));
    }
  }

 private:
  const lang::Body& body() const { return frame_.body; }

  [[noreturn]] void fail(const Name& name, std::string_view message, std::string_view help = {}) const {
    frame_.source.fail(name.span, message, help);
  }

  void add_steps() {
    frame_.tensors.resize(body().tensors.size());
    for (std::size_t id = body().def->inputs.size(); id < frame_.tensors.size(); ++id) declare(id);
    add_block(body().steps);
  }

  void add_block(std::span<const Step> steps) {
    const std::size_t depth = frame_.loops.size();
    for (auto step = steps.begin(); step != steps.end();) {
      const auto first = step++;
      if (first->loops.size() > depth) {
        while (step != steps.end() && step->loops.size() > depth && step->loops[depth] == first->loops[depth]) ++step;
        add_loop(body().loops[first->loops[depth]], {first, step});
      } else if (const auto* call = std::get_if<lang::Call>(&first->action)) {
        add_call(*first, *call);
      } else {
        add_assignment(*first, std::get<Assignment>(first->action));
      }
    }
  }

  void add_loop(const lang::LoopBounds& bounds, std::span<const Step> steps) {
    const auto start = std::ssize(program_.statements);
    std::vector<int> unwritten;
    for (int id = static_cast<int>(body().def->inputs.size()); frame_.loops.empty() && id < std::ssize(frame_.tensors);
         ++id) {
      if (frame_.tensors[id].written) continue;
      if (body().tensors[id].accumulator == ReduceOp::None) unwritten.push_back(id);
      if (body().tensors[id].has_sizes()) set_shape(id, body().tensors[id].name);
    }
    try {
      loops_.push_back(enter_loop(frame_, bounds, loop_count_++, solver_));
    } catch (const Undecided&) {
      fail(bounds.loop->index,
           fmt::format("the bounds of the loop over '{}' are too complex", bounds.loop->index.text));
    }
    add_block(steps);
    loops_.pop_back();
    frame_.loops.pop_back();
    const auto end = std::ssize(program_.statements);
    for (const int id : unwritten) {
      if (frame_.tensors[id].written) add(zeros_for(program_, frame_.tensors[id].tensor));
    }
    std::rotate(program_.statements.begin() + start, program_.statements.begin() + end, program_.statements.end());
  }

  /// Leaves out what is in a loop that never runs.
  void add(Statement statement) {
    statement.loops = loops_;
    if (has_points(Statement{.loops = loops_})) program_.statements.push_back(std::move(statement));
  }

  void declare(std::size_t id) {
    const lang::Variable& variable = body().tensors[id];
    Binding& tensor = frame_.tensors[id];
    tensor.type = variable.type;
    tensor.ranges.resize(variable.rank);
    ExactBuilder exact(frame_, body().nodes);
    for (std::size_t d = 0; d < variable.sizes.size(); ++d) {
      if (!variable.sizes[d].value) continue;
      const Extent size = Formulas(exact).constant(variable.sizes[d].value.value());
      require_size(variable.name, d, size.likely());
      frame_.guard.assume_within(size, {1, lang::kMaxSize}, "a dimension is empty");
      tensor.ranges[d] = Bounds{0, size};
    }
  }

  void require_size(const Name& name, std::size_t dimension, lang::Wide size) const {
    if (size >= 0 && size <= lang::kMaxSize) return;
    fail(name, fmt::format("dimension {} of '{}' would have size {}, but sizes go from 0 to {}", dimension, name.text,
                           size, lang::kMaxSize));
  }

  int add_temporary(std::string_view name) {
    program_.tensors.push_back({std::string(name)});
    return static_cast<int>(program_.tensors.size()) - 1;
  }

  /// Records the type and ranges that the first write has given a tensor.
  void settle(int id, const Name& name) {
    frame_.tensors[id].written = true;
    set_shape(id, name);
  }

  void set_shape(int id, const Name& name) {
    const Binding& binding = frame_.tensors[id];
    Tensor& tensor = program_.tensors[binding.tensor];
    tensor.origin.clear();
    tensor.sizes.clear();
    std::vector<Extent> shape;
    std::vector<std::int64_t> largest;
    for (const std::optional<Bounds>& range : binding.ranges) {
      largest.push_back(shape.emplace_back(tensor.sizes.emplace_back(range->size()).actual()).bound());
      tensor.origin.push_back(range->low.likely());
    }
    std::int64_t bytes = std::ranges::count(largest, 0) > 0 ? 0 : size_of(binding.type);
    if (std::ranges::any_of(largest, [&](std::int64_t size) { return __builtin_mul_overflow(bytes, size, &bytes); })) {
      fail(name, fmt::format("'{}', of shape ({}), does not fit in memory", name.text, fmt::join(largest, ",")));
    }
    require_agreeing_names(id, name, shape);
    tensor.layout.type = binding.type;
    tensor.set_geometry(Geometry::dense(std::move(shape)));
  }

  void require_agreeing_names(int id, const Name& name, const std::vector<Extent>& shape) {
    const lang::Variable& variable = body().tensors[id];
    for (std::size_t d = 0; d < variable.sizes.size(); ++d) {
      if (variable.sizes[d].value) continue;
      const std::string_view symbol = variable.sizes[d].term->token.text;
      const Extent& earlier = inferred_sizes_.emplace(symbol, shape[d]).first->second;
      if (earlier.likely() != shape[d].likely()) {
        fail(name, fmt::format("size '{}' is {} in dimension {} of '{}', but was inferred as {} before", symbol,
                               shape[d].likely(), d, name.text, earlier.likely()));
      }
      frame_.guard.assume_equal(earlier, shape[d]);
    }
  }

  Bounds stated_range(const Name& name, std::size_t dimension, const Bounds& bounds) const {
    const Range range = bounds.here();
    require_size(name, dimension, range.empty() ? 0 : lang::Wide{range.high} - range.low);
    frame_.guard.assume_within(bounds.high - bounds.low, {1, lang::kMaxSize}, "a dimension is empty");
    return {bounds.low, range.empty() ? bounds.low : bounds.high};
  }

  /// Gives a range to each dimension of the target that has none, and returns which those are.
  std::uint32_t fit_target(const Name& name, const Assignment& assignment, const std::vector<Bounds>& ranges,
                           ExactBuilder& exact) {
    std::uint32_t fitted = 0;
    for (std::size_t d = 0; d < assignment.subscripts.size(); ++d) {
      std::optional<Bounds>& range = frame_.tensors[assignment.target].ranges[d];
      if (range) continue;
      fitted |= 1U << d;
      if (const lang::StatedRange& stated = assignment.stated[d]) {
        range =
            stated_range(name, d, {Formulas(exact).constant(stated->first), Formulas(exact).constant(stated->second)});
        continue;
      }
      range = range_of_values(exact, solver_, ranges, assignment.subscripts[d],
                              [&](Range found) { require_size(name, d, lang::Wide{found.high} - found.low); });
    }
    return fitted;
  }

  void add_assignment(const Step& step, const Assignment& assignment) {
    const Name& name = step.sentence->targets[0];
    try {
      Statement statement = build_statement(step, assignment);
      if (frame_.loops.empty() || !statement.resets || !has_points(Statement{.loops = loops_}))
        return add(std::move(statement));
      for (Statement& part : resetting_what_it_names(std::move(statement), program_, frame_.guard, solver_))
        add(std::move(part));
    } catch (const Undecided&) {
      fail(name, fmt::format("the subscripts of '{}' are too complex to tell which elements they write", name.text),
           "declare the tensor's sizes, and use a reduction such as '+=!'");
    }
  }

  /// `condition` is affine, and holds at all points of the statement.
  void require_one_to_one(const Name& name, const Statement& statement, const Expr& condition) {
    std::vector<Expr> known = statement.subscripts;
    for (const Loop& loop : statement.loops) known.push_back(loop.index);
    if (!has_points(statement) || solver_.determines(known, statement.axes)) return;
    const Expr collision = collision_in(statement, condition);
    if (collision->has_parameters) return frame_.guard.assume_never(collision);
    if (!is_true(condition) && !solver_.find_point(collision)) return;
    fail(name, fmt::format("'=' would write an element of '{}' more than once", name.text),
         "make the subscripts one-to-one, or use a reduction such as '+=!'");
  }

  void require_start_at_zero(const Name& place, const Bounds& range) {
    if (range.low.likely() != 0)
      fail(place, fmt::format("'{}' counts places, so its range must start at 0, and not at {}", place.text,
                              range.low.likely()));
    frame_.guard.assume_equal(range.low, 0);
  }

  void choose_type(int id, const lang::Sentence& sentence, lang::Typing value) {
    const lang::Variable& variable = body().tensors[id];
    Binding& target = frame_.tensors[id];
    if (target.tensor < 0) target.tensor = add_temporary(sentence.targets[0].text);
    if (!variable.starts_from_literal) {
      if (!target.written && !variable.declared) target.type = lang::inferred_type(sentence.reducer, value);
      return;
    }
    Type& type = wider_.types.try_emplace(target.tensor, variable.type).first->second;
    target.type = lang::widened_type(type, sentence.reducer, value);
    if (std::exchange(type, target.type) != target.type) wider_.have_grown = true;
  }

  Statement build_statement(const Step& step, const Assignment& assignment) {
    const lang::Sentence& sentence = *step.sentence;
    Binding& target = frame_.tensors[assignment.target];
    Statement statement{
        .reducer = sentence.reducer,
        .resets = sentence.resets || (!target.written && sentence.reducer == ReduceOp::None && frame_.loops.empty()),
        .text = abridged(to_string(sentence)),
        .loops = loops_};
    const std::vector<Bounds> ranges = infer_ranges(frame_, step.nodes, assignment, solver_);
    const std::vector<Expr> indices = add_axes(statement, step.nodes, assignment, ranges, frame_.loop_values());
    if (is_selection(sentence.reducer)) statement.first_index = ranges[assignment.reduced].low.actual();
    if (assignment.place >= 0)
      require_start_at_zero(assignment.indices[assignment.place].name, ranges[assignment.place]);
    ExactBuilder exact(frame_, step.nodes, indices);
    std::vector<NodeId> roots = assignment.subscripts;
    roots.push_back(assignment.value);
    BoundsChecker bounds(exact, solver_, statement, roots, assignment.conditions);
    ValueBuilder values(exact, bounds);
    const lang::Promotion promotion = target.written && !is_selection(sentence.reducer)
                                          ? assignment.promotion.into(target.type)
                                          : assignment.promotion;

    for (const NodeId condition : assignment.conditions)
      statement.condition =
          make_decided(Op::And, {statement.condition, values.build(condition, promotion.without_widening()).expr});
    const Value value = values.build(assignment.value, promotion);
    choose_type(assignment.target, sentence, value.typing);
    lang::require_storable(frame_.source, sentence, target.type, value.typing);
    const Type combined = arithmetic_type(lang::combined_type(target.type, sentence.reducer, value.typing));
    statement.value = converted(value, sentence.reducer == ReduceOp::None ? target.type : combined);

    const std::uint32_t fitted = fit_target(sentence.targets[0], assignment, ranges, exact);
    if (!target.written) settle(assignment.target, sentence.targets[0]);
    Access write =
        values.build_access(sentence.targets[0], target, assignment.subscripts, promotion, bounds.points(), fitted);
    statement.target = target.tensor;
    statement.subscripts = std::move(write.subscripts);
    statement.checked = write.checked;
    const auto is_data = [&](NodeId id) { return step.nodes[id].dependence == lang::Dependence::Data; };
    if (statement.reducer == ReduceOp::None && std::ranges::none_of(assignment.subscripts, is_data))
      require_one_to_one(sentence.targets[0], statement, bounds.points().possible);
    return statement;
  }

  void add_call(const Step& step, const lang::Call& call) {
    Frame callee{frame_.source, *call.callee, frame_.guard};
    const lang::Term& term = *step.sentence->value;
    const bool updates = std::ranges::any_of(callee.body.def->inputs, &lang::Declaration::inout);
    for (std::size_t i = 0; i < call.arguments.size(); ++i) {
      const lang::Variable& input = callee.body.tensors[i];
      callee.tensors.push_back(
          input.is_scalar()
              ? pass_scalar(input, *term.operands[i], step.nodes, call.arguments[i], call.promotions[i], updates)
              : pass_tensor(input, term.operands[i]->token, frame_.tensors[call.arguments[i]]));
    }
    bind_sizes(term, callee);
    for (std::size_t i = 0; i < call.results.size(); ++i) {
      Binding& result = frame_.tensors[call.results[i]];
      if (result.tensor < 0) result.tensor = add_temporary(step.sentence->targets[i].text);
      // In a loop, a result may also be an argument.
      const bool is_read = !frame_.loops.empty() && body().tensors[call.results[i]].has_sizes();
      callee.tensors.push_back({is_read ? add_temporary(step.sentence->targets[i].text) : result.tensor});
    }
    Inliner(program_, solver_, callee, wider_, loop_count_, loops_).run(term.token);
    for (std::size_t i = 0; i < call.results.size(); ++i) {
      take_result(call.results[i], step.sentence->targets[i], callee.tensors[call.arguments.size() + i]);
    }
  }

  void bind_sizes(const lang::Term& call, Frame& callee) const {
    std::vector<lang::Given> inputs;
    for (const Binding& input : callee.tensors) {
      inputs.push_back({.value = input.integer});
      if (!input.ranges.empty()) inputs.back().shape = program_.tensors[input.tensor].layout.shape;
    }
    try {
      const std::vector<std::int64_t> sizes = lang::bind_sizes(callee.body, inputs);
      callee.sizes.assign(sizes.begin(), sizes.end());
    } catch (const lang::BindingError& error) {
      fail(call.operands[error.argument]->token, fmt::format("in the call of '{}', {}", call.token.text, error.what()));
    }
    for (const auto& [symbol, input, d] : callee.body.symbols) {
      const Bounds& given = callee.tensors[input].ranges[d].value();
      ExactBuilder exact(callee, callee.body.nodes);
      callee.sizes[symbol] =
          Formulas(exact).solution(callee.body.tensors[input].sizes[d].value.value(), symbol, given.size());
    }
    ExactBuilder exact(callee, callee.body.nodes);
    for (const Extent& size : callee.sizes) frame_.guard.assume_within(size, {0, lang::kMaxSize});
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      const std::vector<lang::DeclaredSize>& sizes = callee.body.tensors[input].sizes;
      for (std::size_t d = 0; d < sizes.size(); ++d)
        frame_.guard.assume_equal(Formulas(exact).constant(sizes[d].value.value()),
                                  callee.tensors[input].ranges[d].value().size());
    }
  }

  Binding pass_tensor(const lang::Variable& input, const Name& name, const Binding& tensor) const {
    if (tensor.type != input.type) {
      fail(name, fmt::format("parameter '{}' is {}, but '{}' is {}", input.name.text, name_of(input.type), name.text,
                             name_of(tensor.type)));
    }
    return {tensor.tensor, tensor.type, ranges_from_zero(program_.tensors[tensor.tensor].sizes), true};
  }

  Binding pass_scalar(const lang::Variable& input, const lang::Term& argument, const lang::Nodes& nodes, NodeId id,
                      lang::Promotion promotion, bool callee_updates) {
    Binding scalar{.type = input.type};
    ExactBuilder exact(frame_, nodes, frame_.loop_values());
    if (!is_floating(input.type)) {
      scalar.integer = exact.constant(id);
      require_fitting(exact, id, argument.token, input.name.text, input.type);
      if (exact.is_parametric(id))
        scalar.parametric = cast(input.type == Type::Bool ? Type::Bool : Type::Index, exact.build(id));
      return scalar;
    }
    Statement statement{.resets = true, .loops = loops_};
    BoundsChecker bounds(exact, solver_, statement, {&id, 1});
    scalar.real = converted(ValueBuilder(exact, bounds).build(id, promotion), input.type);
    if (scalar.real->operands.empty() && !(callee_updates && scalar.real->has_reads)) return scalar;
    // Pasted in, the argument would be computed at every point, and would grow with every level of calls.
    statement.target = add_temporary(input.name.text);
    statement.value = scalar.real;
    statement.text = abridged(fmt::format("{} = {}", input.name.text, to_string(argument)));
    program_.tensors.back().layout = Layout::dense(input.type, {});
    scalar.real = make_read(statement.target, input.type, {});
    add(std::move(statement));
    return scalar;
  }

  void take_result(int id, const Name& name, const Binding& given) {
    Binding& tensor = frame_.tensors[id];
    if (body().tensors[id].declared && tensor.type != given.type) {
      fail(name, fmt::format("'{}' is declared as {}, but the call gives {}", name.text, name_of(tensor.type),
                             name_of(given.type)));
    }
    tensor.type = given.type;
    for (std::size_t d = 0; d < tensor.ranges.size(); ++d) {
      if (!tensor.ranges[d]) tensor.ranges[d] = given.ranges[d];
      if (tensor.ranges[d]->here().size() == given.ranges[d]->here().size()) {
        frame_.guard.assume_equal(tensor.ranges[d]->size(), given.ranges[d]->size());
        continue;
      }
      fail(name, fmt::format("dimension {} of '{}' is declared with size {}, but the call gives {}", d, name.text,
                             tensor.ranges[d]->here().size(), given.ranges[d]->here().size()));
    }
    settle(id, name);
    if (given.tensor == tensor.tensor) return;
    Statement copy = zeros_for(program_, tensor.tensor);
    copy.value = make_read(given.tensor, given.type, copy.axes);
    add(std::move(copy));
  }

  Program& program_;
  Solver& solver_;
  Frame& frame_;
  WiderTypes& wider_;
  int& loop_count_;
  /// The loops around the step at hand, those of the callers included.
  std::vector<Loop> loops_;
  /// Of the names by which declared outputs leave a size to inference.
  std::map<std::string_view, Extent> inferred_sizes_;
};

/// Adds the def's inputs and outputs to the program.
Frame enter(const lang::CheckedDef& def, const Signature& signature, std::span<const std::int64_t> symbols,
            Program& program, Guard& guard) {
  const lang::Body& body = *def.body;
  Frame frame{def.module->source, body, guard};
  for (int id = 0; id < std::ssize(symbols); ++id) {
    const Expr symbol = make_variable(id, std::string(body.size_names[id]), Type::Index);
    frame.sizes.push_back(signature.parameters.empty() ? Extent(symbol, symbols[id]) : symbols[id]);
  }
  for (const Argument& argument : signature.inputs)
    frame.tensors.push_back({.integer = argument.constant ? lang::wide_value(*argument.constant) : 0});
  for (std::size_t number = 0; number < program.parameters.size(); ++number) {
    const Parameter& parameter = program.parameters[number];
    const Extent value = extent_of_parameter(program, number);
    if (parameter.kind == Parameter::Kind::Size) {
      frame.sizes[parameter.id] = value;
    } else if (parameter.kind == Parameter::Kind::Scalar) {
      frame.tensors[parameter.id] = {.integer = value.likely(), .parametric = value.is_fixed() ? Expr() : value.expr()};
    }
  }
  ExactBuilder exact(frame, body.nodes);
  for (int id = 0; id < std::ssize(def.inputs); ++id) {
    const Argument& argument = signature.inputs[id];
    const Layout& layout = argument.layout;
    std::vector<Extent> sizes;
    for (const lang::DeclaredSize& size : body.tensors[id].sizes)
      guard.assume_within(sizes.emplace_back(Formulas(exact).constant(size.value.value())), {1, lang::kMaxSize},
                          "a dimension is empty");
    Binding& input = frame.tensors[id];
    input = {id, layout.type, ranges_from_zero(sizes), true, input.integer, input.parametric};
    program.tensors.push_back({def.inputs[id].name, Role::Input, layout, std::vector<std::int64_t>(layout.rank()),
                               std::move(sizes), argument.by_value, ReduceOp::None, def.inputs[id].inout});
    adopt_layout(program, id, layout);
    if (layout.rank() == 0) input.real = make_read(id, layout.type, {});
  }
  for (const lang::Parameter& output : def.outputs) {
    frame.tensors.push_back({static_cast<int>(program.tensors.size())});
    program.tensors.push_back({.name = output.name, .role = Role::Output, .accumulator = output.accumulator});
  }
  return frame;
}

void adopt_layouts(const lang::CheckedDef& def, const std::vector<Layout>& layouts, Program& program) {
  if (!layouts.empty() && layouts.size() != def.outputs.size()) {
    throw Error(fmt::format("'{}' has {} output{}, but was given {}", def.name, def.outputs.size(),
                            def.outputs.size() == 1 ? "" : "s", layouts.size()));
  }
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    Tensor& output = program.tensors[def.inputs.size() + i];
    // The likely shape of a parametric output is not that of the signature, which has been checked without parameters.
    if (layouts[i].type != output.layout.type || (!output.parametric && layouts[i].shape != output.layout.shape)) {
      throw Error(fmt::format("output '{}' must be {}, but is {}({})", output.name, to_string(output.layout),
                              name_of(layouts[i].type), fmt::join(layouts[i].shape, ",")));
    }
    adopt_layout(program, static_cast<int>(def.inputs.size() + i), layouts[i]);
  }
}

/// Cuts from the intervals the ends at which the guard cannot hold, so that ranges show what it says. Returns whether
/// there were any.
bool narrow_to_guard(const Program& program, std::vector<Parameter>& parameters, Solver& solver) {
  if (program.guard.empty()) return false;
  const Expr guard = all_of(program.guard);
  bool narrowed = false;
  for_each_node(guard, [&](const Expr& node) {
    if (node->op != Op::Parameter) return;
    Interval values = node->range;
    try {
      values = solver.values_where(node, guard);
    } catch (const Undecided&) {
      throw MustBeFixed(guard, "the guard is too complex");
    }
    if (values.low == values.high) throw MustBeFixed(node, "the ranges hold only at this value");
    if (values == node->range) return;
    Parameter& parameter = parameters[node->id];
    parameter.values = values * Interval{parameter.divisor, parameter.divisor};
    narrowed = true;
  });
  return narrowed;
}

}  // namespace

Program to_program(const lang::CheckedDef& def, const Signature& signature) {
  const std::vector<std::int64_t> symbols = lang::check_signature(def, signature);
  Program program;
  with_large_stack([&] {
    Solver solver;
    WiderTypes wider;
    std::vector<Parameter> parameters = signature.parameters;
    do {
      program = {.name = def.name, .parameters = parameters};
      Guard guard(solver);
      Frame frame = enter(def, signature, symbols, program, guard);
      int loop_count = 0;
      Inliner(program, solver, frame, wider, loop_count).run(def.body->def->name);
      program.guard = std::move(guard.conditions);
    } while (std::exchange(wider.have_grown, false) || narrow_to_guard(program, parameters, solver));
  });
  adopt_layouts(def, signature.outputs, program);
  return program;
}

}  // namespace tc::specialise
