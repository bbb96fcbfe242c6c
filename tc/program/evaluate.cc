#include "tc/program/evaluate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <new>

#include "tc/base/arithmetic.h"
#include "tc/base/error.h"
#include "tc/base/system/stack.h"

namespace tc {
namespace {

using Point = std::vector<std::int64_t>;

/// Calls `action` with `point` set to each point of the box, in row-major order.
template <class Action>
void for_each_point(const Point& extents, Point& point, const Action& action) {
  if (std::ranges::find(extents, 0) != extents.end()) return;
  point.assign(extents.size(), 0);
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

/// A statement's expressions at one point. Each node is computed when it is first needed there, so guards hold.
class PointEvaluator {
 public:
  PointEvaluator(const Statement& statement, const std::vector<Array>& arrays, const Point& point)
      : statement_(statement), arrays_(arrays), point_(point) {
    ExprMap<std::size_t> positions;
    for_each_node(statement.roots(), [&](const Expr& expr) { positions.emplace(expr, positions.size()); });
    slots_.resize(positions.size());
    for (const auto& [expr, position] : positions) {
      Slot& slot = slots_[position];
      slot.node = &*expr;
      for (const Expr& operand : expr->operands) slot.operands.push_back(&slots_[positions.at(operand)]);
      if (expr->op == Op::Variable) slot.axis = std::ranges::find(statement.axes, expr) - statement.axes.begin();
      ensure(expr->op != Op::Variable || slot.axis < statement.axes.size(),
             "a variable is not an axis of its statement");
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
        cells_(allocate_for<Cell>(*target.tensor, layout_.elements())) {
    Point element;
    for_each_point(layout_.shape, element, [&] {
      const Scalar start = statement.resets ? identity_of(reducer_, layout_.type)
                                            : load_scalar(layout_.type, target.address_of(element));
      Cell& cell = cell_of(element);
      cell.value = convert(start, type_);
      cell.total = cell.value.real;
      cell.is_written = statement.resets;
    });
  }

  void combine(const Point& element, const Scalar& value) {
    Cell& cell = cell_of(element);
    cell.is_written = true;
    if (wide_) {
      cell.total = reducer_ == ReduceOp::Sum ? cell.total + value.real : cell.total * value.real;
    } else {
      cell.value = reducer_ == ReduceOp::None ? value : apply(operation_of(reducer_), cell.value, value);
    }
  }

  void store() {
    Point element;
    for_each_point(layout_.shape, element, [&] {
      const Cell& cell = cell_of(element);
      if (!cell.is_written) return;
      const Scalar value = wide_ ? convert({Type::Double, 0, static_cast<double>(cell.total)}, type_) : cell.value;
      store_scalar(convert(value, layout_.type), target_.address_of(element));
    });
  }

 private:
  struct Cell {
    Scalar value;
    /// Stands in for `value` in a floating sum or product.
    long double total = 0;
    bool is_written = false;
  };

  Cell& cell_of(const Point& element) {
    std::int64_t position = 0;
    for (std::size_t d = 0; d < element.size(); ++d) position = position * layout_.shape[d] + element[d];
    return cells_[position];
  }

  const Array& target_;
  const Layout& layout_;
  ReduceOp reducer_;
  Type type_;
  bool wide_;
  std::vector<Cell> cells_;
};

void run(const Statement& statement, const std::vector<Array>& arrays) {
  Point extents;
  for (const Expr& axis : statement.axes) extents.push_back(extent_of(axis).fixed());
  Point point;
  PointEvaluator evaluator(statement, arrays, point);
  Result result(statement, arrays[statement.target]);
  for_each_point(extents, point, [&] {
    evaluator.forget();
    if (!evaluator.exists()) return;
    const Scalar& value = evaluator.value();
    result.combine(evaluator.element(), value);
  });
  result.store();
}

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
  with_large_stack([&] {
    for (const Statement& statement : program.statements) run(statement, arrays);
  });
}

}  // namespace tc
