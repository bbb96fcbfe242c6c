#include "tc/program/evaluate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <new>

#include "tc/base/arithmetic.h"
#include "tc/base/error.h"
#include "tc/base/system/interruption.h"
#include "tc/base/system/stack.h"

namespace tc {
namespace {

using Point = std::vector<std::int64_t>;

/// Calls `action` with the start of `point` set to each point of the box, in row-major order.
template <class Action>
void for_each_point(const Point& extents, Point& point, const Action& action) {
  if (std::ranges::find(extents, 0) != extents.end()) return;
  point.resize(std::max(point.size(), extents.size()));
  std::fill_n(point.begin(), extents.size(), 0);
  for (bool more = true; more;) {
    action();
    more = false;
    for (std::size_t d = extents.size(); d-- > 0 && !more;) {
      more = ++point[d] < extents[d];
      if (!more) point[d] = 0;
    }
  }
}

template <class Element>
std::vector<Element> allocate_for(const Tensor& tensor, std::int64_t count) {
  try {
    if (static_cast<std::size_t>(count) <= std::vector<Element>().max_size()) return std::vector<Element>(count);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): reported below
  }
  throw Error(fmt::format("'{}', of {}, does not fit in memory", tensor.name, to_string(tensor.layout)));
}

/// A tensor and the address of its element 0.
struct Array {
  const Tensor* tensor = nullptr;
  std::byte* data = nullptr;

  std::byte* address_of(const Point& element) const {
    std::int64_t offset = 0;
    for (std::size_t d = 0; d < element.size(); ++d) offset += element[d] * tensor->layout.strides[d];
    return data + offset * size_of(tensor->layout.type);
  }
};

/// A statement's expressions at one point, which has a value for each axis and then for each loop's index. Each node is
/// computed when it is first needed there, so guards hold.
class PointEvaluator {
 public:
  PointEvaluator(const Statement& statement, const std::vector<Array>& arrays, const Point& point)
      : statement_(statement), arrays_(arrays), point_(point) {
    std::vector<Expr> variables = statement.axes;
    for (const Loop& loop : statement.loops) variables.push_back(loop.index);
    ExprMap<std::size_t> positions;
    for_each_node(statement.roots(), [&](const Expr& expr) { positions.emplace(expr, positions.size()); });
    slots_.resize(positions.size());
    for (const auto& [expr, position] : positions) {
      Slot& slot = slots_[position];
      slot.node = &*expr;
      for (const Expr& operand : expr->operands) slot.operands.push_back(&slots_[positions.at(operand)]);
      if (expr->op == Op::Variable) slot.axis = std::ranges::find(variables, expr) - variables.begin();
      ensure(expr->op != Op::Variable || slot.axis < variables.size(), "a variable is not an axis of its statement");
    }
    for (const Expr& subscript : statement.subscripts) write_.operands.push_back(&slots_[positions.at(subscript)]);
    value_ = &slots_[positions.at(statement.value)];
    condition_ = &slots_[positions.at(statement.condition)];
  }

  /// To be called whenever the point has changed.
  void forget() { ++visit_; }

  bool exists() { return get(*condition_).integer != 0; }

  const Scalar& value() { return get(*value_); }

  const Point& element() { return element_of(write_, statement_.target, statement_.checked); }

 private:
  struct Slot {
    const ExprNode* node = nullptr;
    std::vector<Slot*> operands;
    std::size_t axis = 0;
    /// The last visit at which `value` was computed.
    std::uint64_t visit = 0;
    Scalar value;
    Point element;
  };

  const Scalar& get(Slot& slot) {
    if (slot.visit != visit_) {
      slot.value = compute(slot);
      slot.visit = visit_;
    }
    return slot.value;
  }

  Scalar compute(Slot& slot) {
    const ExprNode& node = *slot.node;
    const auto operand = [&](std::size_t position) -> const Scalar& { return get(*slot.operands[position]); };
    switch (node.op) {
      case Op::Constant: return node.value;
      case Op::Variable: return {Type::Index, point_[slot.axis]};
      case Op::Read:
        return load_scalar(node.type, arrays_[node.id].address_of(element_of(slot, node.id, node.checked)));
      case Op::Cast: return convert(operand(0), node.type);
      case Op::Bitcast: return bitcast(operand(0), node.type);
      case Op::Negate:
      case Op::BitNot:
      case Op::Popcount:
      case Op::Not: return apply(node.op, operand(0));
      case Op::And: return operand(operand(0).integer != 0 ? 1 : 0);
      case Op::Or: return operand(operand(0).integer != 0 ? 0 : 1);
      case Op::Select: return operand(operand(0).integer != 0 ? 1 : 2);
      case Op::Call: {
        std::array<Scalar, 5> operands;
        for (std::size_t i = 0; i < slot.operands.size(); ++i) operands.at(i) = operand(i);
        return apply(node.builtin, std::span<const Scalar>(operands.data(), slot.operands.size()));
      }
      default: return apply(node.op, operand(0), operand(1));
    }
  }

  /// The element that an access names. Those that are said to be proven are checked too.
  const Point& element_of(Slot& access, int id, std::uint32_t checked) {
    const Tensor& tensor = *arrays_[id].tensor;
    access.element.resize(access.operands.size());
    for (std::size_t d = 0; d < access.operands.size(); ++d) {
      const std::int64_t subscript = access.element[d] = get(*access.operands[d]).integer;
      if (subscript >= 0 && subscript < tensor.layout.shape[d]) continue;
      ensure((checked >> d & 1) != 0, "an access that was proven safe is out of bounds");
      throw Error(fmt::format("an access to '{}' is out of bounds: position {} in dimension {}, of size {}",
                              tensor.name, subscript, d, tensor.layout.shape[d]));
    }
    return access.element;
  }

  const Statement& statement_;
  const std::vector<Array>& arrays_;
  const Point& point_;
  std::vector<Slot> slots_;
  Slot write_;
  Slot *value_ = nullptr, *condition_ = nullptr;
  std::uint64_t visit_ = 0;
};

/// The next values of a statement's target. They are kept apart until every read is done.
class Result {
 public:
  Result(const Statement& statement, const Array& target)
      : target_(target),
        layout_(target.tensor->layout),
        reducer_(statement.reducer),
        type_(statement.value->type),
        wide_(is_floating(type_) && (reducer_ == ReduceOp::Sum || reducer_ == ReduceOp::Product)),
        resets_(statement.resets) {}

  void combine(const Point& element, const Scalar& value) {
    std::byte* const address = target_.address_of(element);
    const auto [entry, is_new] = cells_.try_emplace(address);
    Cell& cell = entry->second;
    if (is_selection(reducer_)) {
      cell.value = value;
      return;
    }
    if (is_new && reducer_ != ReduceOp::None) {
      cell.value = convert(resets_ ? identity_of(reducer_, layout_.type) : load_scalar(layout_.type, address), type_);
      cell.total = cell.value.real;
    }
    if (wide_) {
      cell.total = reducer_ == ReduceOp::Sum ? cell.total + value.real : cell.total * value.real;
    } else {
      cell.value = reducer_ == ReduceOp::None ? value : apply(operation_of(reducer_), cell.value, value);
    }
  }

  void store() {
    Point element;
    if (resets_) {
      for_each_point(layout_.shape, element,
                     [&] { store_scalar(identity_of(reducer_, layout_.type), target_.address_of(element)); });
    }
    for (const auto& [address, cell] : cells_) {
      const Scalar value = wide_ ? convert({Type::Double, 0, static_cast<double>(cell.total)}, type_) : cell.value;
      store_scalar(convert(value, layout_.type), address);
    }
  }

 private:
  struct Cell {
    Scalar value;
    /// Stands in for `value` in a floating sum or product.
    long double total = 0;
  };

  const Array& target_;
  const Layout& layout_;
  ReduceOp reducer_;
  Type type_;
  bool wide_, resets_;
  std::unordered_map<std::byte*, Cell> cells_;
};

/// Runs one statement, any number of times.
class Runner {
 public:
  Runner(const Statement& statement, const std::vector<Array>& arrays)
      : statement_(statement), target_(arrays[statement.target]), evaluator_(statement, arrays, point_) {
    for (const Expr& axis : statement.axes) extents_.push_back(extent_of(axis).fixed());
  }

  void run(const Point& indices) {
    point_ = extents_;
    point_.insert(point_.end(), indices.begin(), indices.end());
    Result result(statement_, target_);
    is_selection(statement_.reducer) ? select(result) : reduce(result);
    result.store();
  }

 private:
  void reduce(Result& result) {
    for_each_point(extents_, point_, [&] {
      evaluator_.forget();
      if (!evaluator_.exists()) return;
      const Scalar& value = evaluator_.value();
      result.combine(evaluator_.element(), value);
    });
  }

  bool comes_before(const Scalar& a, const Scalar& b) const {
    if (is_floating(a.type) && (std::isnan(a.real) || std::isnan(b.real))) return !std::isnan(b.real);
    return (statement_.reducer == ReduceOp::ArgMax ? apply(Op::Less, b, a) : apply(Op::Less, a, b)).integer != 0;
  }

  void select(Result& result) {
    const std::size_t last = extents_.size() - 1;
    const std::size_t place =
        statement_.place ? std::ranges::find(statement_.axes, statement_.place) - statement_.axes.begin() : last;
    const std::int64_t places = statement_.place ? extents_[place] : 1;
    Point rows = extents_;
    rows[last] = 1;
    rows[place] = std::min<std::int64_t>(places, 1);
    for_each_point(rows, point_, [&] {
      std::vector<std::pair<Scalar, std::int64_t>> terms;
      for (point_[last] = 0; point_[last] < extents_[last]; ++point_[last]) {
        evaluator_.forget();
        if (evaluator_.exists()) terms.emplace_back(evaluator_.value(), statement_.first_index.fixed() + point_[last]);
      }
      std::ranges::stable_sort(terms, [&](const auto& a, const auto& b) { return comes_before(a.first, b.first); });
      for (point_[place] = 0; point_[place] < std::min(places, std::ssize(terms)); ++point_[place]) {
        evaluator_.forget();
        result.combine(evaluator_.element(), {Type::Int32, terms[point_[place]].second});
      }
      point_[last] = point_[place] = 0;
    });
  }

  const Statement& statement_;
  const Array& target_;
  Point extents_, point_;
  PointEvaluator evaluator_;
};

class Interpreter {
 public:
  explicit Interpreter(const std::vector<Array>& arrays) : arrays_(arrays) {}

  void run(std::span<const Statement> statements) {
    for (const std::span<const Statement> part : split_at_loops(statements, indices_.size())) {
      if (part[0].loops.size() == indices_.size()) {
        runners_.try_emplace(part.data(), part[0], arrays_).first->second.run(indices_);
        continue;
      }
      const std::span<const Loop> loops = std::span(part[0].loops).first(indices_.size() + 1);
      const std::int64_t begin = bound(loops.back().begin, loops), end = bound(loops.back().end, loops);
      for (indices_.push_back(begin); indices_.back() < end; ++indices_.back()) {
        check_interruption();
        run(part);
      }
      indices_.pop_back();
    }
  }

 private:
  std::int64_t bound(const Expr& expr, std::span<const Loop> loops) const {
    const Statement statement{.value = expr, .loops = {loops.begin(), loops.end() - 1}};
    PointEvaluator evaluator(statement, arrays_, indices_);
    evaluator.forget();
    return evaluator.value().integer;
  }

  const std::vector<Array>& arrays_;
  Point indices_;
  std::map<const Statement*, Runner> runners_;
};

}  // namespace

void evaluate(const Program& program, std::span<const void* const> inputs, std::span<void* const> outputs) {
  ensure(std::ranges::count(program.tensors, Role::Input, &Tensor::role) == std::ssize(inputs) &&
             std::ranges::count(program.tensors, Role::Output, &Tensor::role) == std::ssize(outputs),
         "the evaluator needs an address for each input and output");
  std::vector<void*> addresses;
  for (const void* input : inputs) addresses.push_back(const_cast<void*>(input));  // Only an inout is written.
  addresses.insert(addresses.end(), outputs.begin(), outputs.end());

  std::vector<std::vector<std::byte>> temporaries;
  std::vector<Array> arrays;
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role == Role::Temporary) {
      temporaries.push_back(allocate_for<std::byte>(tensor, tensor.layout.elements() * size_of(tensor.layout.type)));
      addresses.push_back(temporaries.back().data());
    }
    arrays.push_back({&tensor, static_cast<std::byte*>(addresses[arrays.size()])});
  }
  with_large_stack([&] { Interpreter(arrays).run(program.statements); });
}

}  // namespace tc
