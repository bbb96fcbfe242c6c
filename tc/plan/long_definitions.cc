#include <map>
#include <utility>

#include "tc/group/expressions.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

/// A piece of a reduction's term has an element for each term, so it is stored only if that is not far more than the
/// definition touches anyway.
constexpr double kFewElements = 1 << 20, kLargestGrowth = 2;

bool is_operation(const Expr& node) {
  return !node->operands.empty() && (node->has_reads || (node->type != Type::Index && node->type != Type::Bool));
}

class Cutter {
 public:
  /// The pieces are appended to `pieces`, each after those that it reads.
  Cutter(const Definition& whole, int piece_size, Tensors& tensors, std::vector<Definition>& pieces)
      : whole_(whole), piece_size_(piece_size), tensors_(tensors), pieces_(pieces) {
    double largest = points_of(whole.axes);
    for (const Expr& read : whole.reads()) largest = std::max(largest, elements_of(tensors[read->id]));
    most_elements_ = std::max(kFewElements, kLargestGrowth * largest);
  }

  /// An expression with reads in place of its pieces, and its operations that have not been counted elsewhere.
  struct Rest {
    Expr value;
    int operations = 0;
  };

  /// `guard` is the condition under which the definition evaluates `expr`.
  Rest cut(const Expr& expr, const Expr& guard) {
    if (expr->operands.empty() || (!expr->has_reads && is_affine(expr))) return {expr};
    Expr& known = done_[{expr->digest, guard->digest}];
    if (known) return {known};
    const bool guards = expr->op == Op::Select || expr->op == Op::And || expr->op == Op::Or;
    std::vector<Expr> operands;
    int operations = is_operation(expr) ? 1 : 0;
    for (const Expr& operand : expr->operands) {
      Expr inner = guard;
      if (guards && !operands.empty())
        inner = both(guard, operands.size() == 2 || expr->op == Op::Or ? negation(operands[0]) : operands[0]);
      const Rest rest = cut(operand, inner);
      operands.push_back(rest.value);
      operations += rest.operations;
    }
    known = with_operands(expr, std::move(operands));
    const Expr read = operations >= piece_size_ && expr != whole_.value ? store(known, guard) : Expr();
    return read ? Rest{known = read, 1} : Rest{known, operations};
  }

 private:
  /// Returns the read of a new piece, or null.
  Expr store(const Expr& value, const Expr& guard) {
    if (value->type == Type::Index) return {};
    Definition piece{.axes = joined(whole_.axes, whole_.reduced),
                     .value = select(guard, value, identity_for(ReduceOp::None, value->type)),
                     .texts = whole_.texts};
    std::erase_if(piece.axes, [&](const Expr& axis) { return !mentions(piece.value, axis); });
    if (points_of(piece.axes) > most_elements_) return {};
    piece.subscripts = piece.axes;
    piece.tensor = add_temporary(tensors_, tensors_[whole_.tensor].name, value->type, extents_of(piece.axes));
    return pieces_.emplace_back(std::move(piece)).element();
  }

  const Definition& whole_;
  int piece_size_;
  double most_elements_;
  Tensors& tensors_;
  std::vector<Definition>& pieces_;
  std::map<std::pair<Digest, Digest>, Expr> done_;
};

}  // namespace

int operations_in(const Definition& definition) {
  int count = 0;
  for_each_node(definition.value, [&](const Expr& node) { count += is_operation(node) ? 1 : 0; });
  return count;
}

int most_operations(const Target& target) { return target.is_gpu() ? 900 : 600; }

void cut_long_definitions(Dataflow& flow, const Target& target) {
  AxisRenamer renamer(flow);
  std::vector<Definition> definitions;
  for (Definition& definition : flow.definitions) {
    if (operations_in(definition) > most_operations(target)) {
      std::vector<Definition> pieces;
      Cutter cutter(definition, most_operations(target) * 2 / 3, flow.tensors, pieces);
      definition.value = cutter.cut(definition.value, definition.condition).value;
      for (const Definition& piece : pieces) definitions.push_back(renamer.with_fresh_axes(piece));
    }
    definitions.push_back(std::move(definition));
  }
  flow.definitions = std::move(definitions);
}

}  // namespace tc
