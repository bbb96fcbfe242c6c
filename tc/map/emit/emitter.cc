#include "tc/map/emit/emitter.h"

#include <numbers>

#include "tc/group/division.h"
#include "tc/group/expressions.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

Expr element_at(const Definition& definition, const Point& point) { return Rewriter(point.axes)(definition.element()); }

}  // namespace

std::vector<Point> all_pairs(std::span<const Point> outer, std::span<const Point> inner) {
  std::vector<Point> pairs;
  for (const Point& first : outer) {
    for (const Point& second : inner) {
      pairs.emplace_back(second.axes, both(second.valid, first.valid))
          .axes.insert(first.axes.begin(), first.axes.end());
    }
  }
  return pairs;
}

std::int64_t largest_divisor(std::int64_t number, std::int64_t limit) {
  std::int64_t divisor = std::min(number, limit);
  while (number % divisor != 0) --divisor;
  return divisor;
}

Emitter::Emitter(kernel::Builder& builder, const Group& group, const Context& context, const KernelSettings& settings)
    : builder_(builder),
      context_(context),
      stored_(group.stored),
      memory_(builder, context.tensors, group, settings.use_readonly_cache.value_or(false), context.target.is_gpu()) {
  for (const Definition& definition : group.definitions()) computed_.insert(definition.tensor);
}

bool Emitter::is_known(const Expr& read) const {
  const auto found = known_.find(read);
  return found != known_.end() && builder_.in_scope(found->second);
}

/// Loads in rounds: a gather waits for the round that loads its subscripts.
void Emitter::load_missing(std::span<const Expr> exprs) {
  std::vector<std::vector<Expr>> rounds;
  ExprMap<std::size_t> waits;
  for_each_node(exprs, [&](const Expr& node) {
    if (!node->has_reads) return;
    std::size_t wait = 0;
    for (const Expr& operand : node->operands) wait = std::max(wait, operand->has_reads ? waits.at(operand) : 0);
    if (node->op == Op::Read && !is_known(node)) {
      rounds.resize(std::max(rounds.size(), wait + 1));
      rounds[wait++].push_back(node);
    }
    waits.emplace(node, wait);
  });
  ExprMap<Expr> done;
  for (const std::vector<Expr>& round : rounds) {
    std::vector<Expr> reads;
    for (const Expr& read : round) {
      std::vector<Expr> subscripts;
      for (const Expr& subscript : read->operands) subscripts.push_back(resolve(subscript, done));
      reads.push_back(with_operands(read, std::move(subscripts)));
    }
    const std::vector<Expr> values = memory_.load(reads);
    // A call on a GPU returns before its error is known, so its results must not look right meanwhile.
    const bool is_gpu = context_.target.is_gpu();
    for (std::size_t i = 0; i < round.size(); ++i)
      known_.insert_or_assign(round[i], is_gpu ? nan_if_failed(reads[i], values[i], context_.tensors) : values[i]);
  }
}

/// The operation on these operands, with the short cuts that the planner has left to the kernel.
Expr Emitter::as_computed(const Expr& expr, std::vector<Expr> operands) const {
  if (is_shared_division(expr)) return by_reciprocal(operands[0], operands[1]);
  const bool through_exp2 = expr->op == Op::Call && expr->builtin == Builtin::Exp && expr->type == Type::Float &&
                            context_.target.is_gpu() && !context_.settings.exact_math.value_or(false);
  return through_exp2 ? make_call(Builtin::FastExp2, {operands[0] * floating(Type::Float, std::numbers::log2e)})
                      : simplified(expr, std::move(operands));
}

Expr Emitter::resolve(const Expr& expr, ExprMap<Expr>& done) const {
  if (expr->op == Op::Read) return known_.at(expr);
  if (expr->operands.empty() || (!expr->has_reads && expr->type == Type::Index)) return expr;
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  std::vector<Expr> operands;
  for (const Expr& operand : expr->operands) operands.push_back(resolve(operand, done));
  Expr value = as_computed(expr, std::move(operands));
  done.emplace(expr, value);
  return value;
}

std::vector<Expr> Emitter::resolved(std::span<const Expr> exprs) {
  load_missing(exprs);
  std::vector<Expr> values;
  ExprMap<Expr> done;
  for (const Expr& expr : exprs) values.push_back(resolve(expr, done));
  return values;
}

/// The condition under which evaluating `expr`, guards respected, reads outside `tensor`.
Expr Emitter::failure_in(const Expr& expr, int tensor, ExprMap<Expr>& done) const {
  Expr failure = make_bool(false);
  if (!expr->has_reads) return failure;
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  if (expr->op == Op::Read && expr->id == tensor) failure = out_of_bounds(expr, context_.tensors);
  const bool guards = expr->op == Op::Select || expr->op == Op::And || expr->op == Op::Or;
  for (std::size_t i = 0; i < expr->operands.size(); ++i) {
    Expr inner = failure_in(expr[i], tensor, done);
    if (guards && i > 0) inner = both(i == 2 || expr->op == Op::Or ? negation(expr[0]) : expr[0], inner);
    failure = either(failure, inner);
  }
  done.emplace(expr, failure);
  return failure;
}

std::vector<std::vector<Expr>> Emitter::evaluate(std::span<const Expr> exprs, std::span<const Point> points) {
  return evaluate_checking(exprs, exprs, points);
}

Expr Emitter::holds(const Expr& condition) {
  const Point anywhere{{}, make_bool(true)};
  return condition ? evaluate({&condition, 1}, {&anywhere, 1})[0][0] : anywhere.valid;
}

std::vector<Point> Emitter::where(const Expr& condition, std::span<const Point> points) {
  std::vector<Point> narrowed(points.begin(), points.end());
  if (is_true(condition)) return narrowed;
  const std::vector<Expr> values = evaluate({&condition, 1}, points)[0];
  for (std::size_t p = 0; p < points.size(); ++p) narrowed[p].valid = all_of(std::array{points[p].valid, values[p]});
  return narrowed;
}

void Emitter::check(std::span<const Expr> exprs, std::span<const Point> points) {
  evaluate_checking({}, exprs, points);
}

void Emitter::prefetch(std::span<const Expr> exprs, std::span<const Point> points, const Expr& unknown) {
  std::vector<Expr> reads;
  ExprSet later;
  for_each_node(exprs, [&](const Expr& node) {
    if (node == unknown || (node->op == Op::Read && (computed_.contains(node->id) || node->id >= kFirstPlaceholder)) ||
        std::ranges::any_of(node->operands, [&](const Expr& operand) { return later.contains(operand); })) {
      later.insert(node);
    } else if (node->op == Op::Read) {
      reads.push_back(node);
    }
  });
  evaluate_checking(reads, {}, points);
}

std::vector<std::vector<Expr>> Emitter::evaluate_checking(std::span<const Expr> exprs, std::span<const Expr> to_check,
                                                          std::span<const Point> points) {
  // Tensors are checked outermost first: of several failures the last is reported, and a bad subscript is the cause of
  // what it indexes.
  std::vector<int> checked;
  for_each_node(to_check, [&](const Expr& node) {
    if (node->checked != 0 && std::ranges::find(checked, node->id) == checked.end())
      checked.insert(checked.begin(), node->id);
  });
  std::vector<Expr> wanted(exprs.begin(), exprs.end());
  for (const int tensor : checked) {
    ExprMap<Expr> done;
    wanted.push_back(make_bool(false));
    for (const Expr& expr : to_check) wanted.back() = either(wanted.back(), failure_in(expr, tensor, done));
  }
  std::vector<Expr> instances;
  for (const Point& point : points) {
    for (Expr& instance : Rewriter(point.axes)(wanted)) instances.push_back(std::move(instance));
  }
  const std::vector<Expr> all = resolved(instances);
  std::vector<std::vector<Expr>> values(wanted.size());
  for (std::size_t i = 0; i < all.size(); ++i) values[i % wanted.size()].push_back(all[i]);
  for (std::size_t c = 0; c < checked.size(); ++c) {
    Expr failure = make_bool(false);
    ExprSet seen;
    for (std::size_t p = 0; p < points.size(); ++p) {
      const Expr here = both(points[p].valid, values[exprs.size() + c][p]);
      if (seen.insert(here).second) failure = either(failure, here);
    }
    builder_.fail_if(failure, checked[c]);
  }
  values.resize(exprs.size());
  return values;
}

void Emitter::remember(const Definition& definition, std::span<const Point> points, std::span<const Expr> values) {
  for (std::size_t p = 0; p < points.size(); ++p) {
    // An earlier value is the same, and its scope is at least as wide.
    if (const Expr element = element_at(definition, points[p]); !is_known(element))
      known_.insert_or_assign(element, cast(element->type, values[p]));
  }
}

void Emitter::forget(const std::set<int>& tensors) {
  std::erase_if(known_, [&](const auto& entry) {
    return std::ranges::any_of(reads_in(entry.first), [&](const Expr& read) { return tensors.contains(read->id); });
  });
}

void Emitter::compute(std::span<const Definition> definitions, std::span<const Point> points) {
  // Substituted into each other, the definitions make one batch, whose loads are all in flight together.
  std::vector<Expr> exprs;
  ExprMap<Expr> earlier;
  for (const Definition& definition : definitions) {
    exprs.push_back(Rewriter(earlier)(definition.value));
    earlier.emplace(definition.element(), exprs.back());
  }
  const std::vector<std::vector<Expr>> values = evaluate(exprs, points);
  for (std::size_t i = 0; i < definitions.size(); ++i) remember(definitions[i], points, values[i]);
}

Expr Emitter::value_at(const Definition& definition, const Point& point) const {
  // The subscripts of a copy need not tell an overhanging point from another, but those of its original do.
  const bool is_copy =
      !definition.is_reduction() && definition.value->op == Op::Read && computed_.contains(definition.value->id);
  const Expr original = is_copy ? Rewriter(point.axes)(definition.value) : Expr();
  return known_.at(original && is_known(original) ? original : element_at(definition, point));
}

std::vector<Write> Emitter::places_of(const Definition& definition, std::span<const Point> points) {
  const std::vector<Point> existing = where(definition.condition, points);
  const std::vector<std::vector<Expr>> subscripts = evaluate(definition.subscripts, existing);
  std::vector<Write> writes(points.size());
  for (std::size_t p = 0; p < points.size(); ++p) {
    for (const std::vector<Expr>& subscript : subscripts) writes[p].subscripts.push_back(subscript[p]);
    writes[p].predicate = existing[p].valid;
  }
  return writes;
}

void Emitter::write(const Definition& definition, std::span<const Point> points, const Array& array) {
  std::vector<Write> writes = places_of(definition, points);
  for (std::size_t p = 0; p < points.size(); ++p) writes[p].value = value_at(definition, points[p]);
  memory_.store(array, writes);
}

void Emitter::finish(const Stage& stage, std::span<const Point> points) {
  compute(stage.pointwise, points);
  write_stored(stage, points);
}

void Emitter::write_stored(const Stage& stage, std::span<const Point> points) {
  for (const Definition& definition : stage.definitions()) {
    if (stored_.contains(definition.tensor)) write(definition, points, memory_.global(definition.tensor));
  }
}

std::vector<Write> Emitter::locate(const Expr& access, std::span<const Point> points, const Expr& value) {
  const Expr outside = out_of_bounds(access, context_.tensors);
  const std::vector<std::vector<Expr>> values =
      evaluate(joined({value ? value : outside, outside}, access->operands), points);
  std::vector<Write> writes;
  Expr failure = make_bool(false);
  for (std::size_t p = 0; p < points.size(); ++p) {
    Write& write = writes.emplace_back(Write{{}, values[0][p], both(points[p].valid, negation(values[1][p]))});
    for (std::size_t d = 2; d < values.size(); ++d) write.subscripts.push_back(values[d][p]);
    failure = either(failure, both(points[p].valid, values[1][p]));
  }
  builder_.fail_if(failure, access->id);
  return writes;
}

Array Emitter::keep_tile(const Definition& definition, const Layout& tile, const ExprMap<Expr>& origins) {
  Array array{.buffer = builder_.add_shared(context_.tensors[definition.tensor].name, tile.type, tile.elements()),
              .strides = Geometry::of(tile).strides};
  for (const Expr& axis : definition.subscripts) {
    array.shape.push_back(origins.contains(axis) ? tile.shape[array.origin.size()] : extent_of(axis));
    array.origin.push_back(origins.contains(axis) ? origins.at(axis) : make_index(0));
  }
  memory_.place(definition.tensor, array);
  return array;
}

void Emitter::scatter(const Definition& definition, std::span<const Point> points, const Array* copy) {
  if (definition.reducer == ReduceOp::None && !std::ranges::all_of(definition.subscripts, is_affine))
    builder_.let_stores_collide(memory_.global(definition.tensor).buffer);
  const std::vector<Point> existing = where(definition.condition, points);
  // The lanes of a CPU cannot branch apart.
  Expr any = make_bool(is_true(definition.condition) || !context_.target.is_gpu());
  for (const Point& point : existing) any = either(any, point.valid);
  builder_.when(any, [&] {
    memory_.store(copy != nullptr ? *copy : memory_.global(definition.tensor),
                  locate(definition.element(), existing, definition.value),
                  reducer_on(definition.value->type, definition.reducer));
  });
}

void Emitter::comment(const Stage& stage) {
  std::set<std::string> said;
  for (const Definition& definition : stage.definitions()) {
    for (const std::string& text : definition.texts) {
      if (said.insert(text).second) builder_.append({kernel::Comment{text.substr(0, 400)}});
    }
  }
}

}  // namespace tc::map
