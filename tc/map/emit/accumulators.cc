#include "tc/map/emit/accumulators.h"

#include "tc/group/expressions.h"
#include "tc/program/simplify.h"

namespace tc::map {
namespace {

constexpr int kStepsBetweenCarries = 1024;
constexpr std::size_t kLargeTile = 32;

Expr count(std::int64_t value) { return cast(Type::Int32, make_index(value)); }

}  // namespace

Accumulators::Accumulators(Emitter& emitter, std::vector<Definition> reductions, std::span<const Point> points,
                           double steps)
    : emitter_(emitter), reductions_(std::move(reductions)), points_(points) {
  kernel::Builder& builder = emitter.builder();
  for (const Definition& reduction : reductions_) {
    const Type type = reduction.value->type;
    const bool is_long = steps > kLongestFloatSum && reduction.reducer == ReduceOp::Sum && type == Type::Float;
    Partials& running = running_.emplace_back(reducer_of(reduction));
    carried_.emplace_back();
    for (std::size_t p = 0; p < points.size(); ++p) {
      for (Expr& value : running.states.emplace_back(running.reducer.identity))
        value = builder.assignable("running", value);
      if (is_long) carried_.back().push_back(builder.assignable("carried", floating(Type::Double, 0)));
    }
    if (is_long && !steps_since_carry_) steps_since_carry_ = builder.assignable("steps", count(0));
  }
}

void Accumulators::add(std::span<const Point> steps) {
  std::vector<Expr> terms;
  for (const Definition& reduction : reductions_) terms.push_back(reduction.value);
  const std::vector<Point> instances = all_pairs(steps, points_);
  const std::vector<std::vector<Expr>> values = emitter_.evaluate(terms, instances);
  for (std::size_t i = 0; i < instances.size(); ++i) {
    for (std::size_t r = 0; r < reductions_.size(); ++r) {
      const Tuple& state = running_[r].states[i % points_.size()];
      Tuple next = running_[r].reducer.add(state, values[r][i]);
      // Each of the new values may read all of the old ones.
      for (std::size_t v = 1; v < state.size(); ++v) next[v] = emitter_.builder().let("next", next[v]);
      for (std::size_t v = 0; v < state.size(); ++v)
        emitter_.builder().assign(state[v], select(steps[i / points_.size()].valid, next[v], state[v]));
    }
  }
}

void Accumulators::carry_if_due(std::int64_t steps) {
  if (!steps_since_carry_) return;
  kernel::Builder& builder = emitter_.builder();
  builder.assign(steps_since_carry_, steps_since_carry_ + count(steps));
  builder.when(less(count(kStepsBetweenCarries), steps_since_carry_), [&] {
    builder.assign(steps_since_carry_, count(0));
    for (std::size_t r = 0; r < carried_.size(); ++r) {
      for (std::size_t p = 0; p < carried_[r].size(); ++p) {
        builder.assign(carried_[r][p], carried_[r][p] + cast(Type::Double, running_[r].states[p][0]));
        builder.assign(running_[r].states[p][0], floating(Type::Float, 0));
      }
    }
  });
}

std::vector<Partials> Accumulators::partials() {
  std::vector<Partials> results = running_;
  for (std::size_t r = 0; r < results.size(); ++r) {
    for (std::size_t p = 0; p < points_.size(); ++p) {
      Expr& result = results[r].states[p][0];
      if (!carried_[r].empty()) result = cast(Type::Float, carried_[r][p] + cast(Type::Double, result));
      // A vector store of the accumulators themselves would fix their register banks, and slow every multiplication.
      if (points_.size() >= kLargeTile && result->type == Type::Float && reductions_[r].reducer == ReduceOp::Sum)
        result = result + floating(Type::Float, 0);
      result = emitter_.builder().let("total", result);
    }
  }
  return results;
}

std::vector<std::vector<Expr>> Accumulators::finish() {
  std::vector<std::vector<Expr>> results;
  for (const Partials& own : partials()) results.push_back(own.results());
  return results;
}

}  // namespace tc::map
