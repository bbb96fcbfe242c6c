#include "tc/map/chain/tensor_cores.h"

#include "tc/group/division.h"
#include "tc/group/expressions.h"
#include "tc/map/product/tensor_cores.h"

namespace tc::map {
namespace {

/// Whether the language lets the weights be rounded: the products have operands of at most 16 bits, and the results
/// have 16.
bool is_16_bit(const Chain& chain, const Context& context) {
  const auto is_wide_result = [&](const Definition& definition) {
    return chain.online.has_columns(definition) && chain.online.stored.contains(definition.tensor) &&
           !is_16_bit_float(definition.value->type);
  };
  return !context.settings.exact_math.value_or(false) && size_of(chain.scores.atom.left) <= 2 &&
         std::ranges::none_of(chain.online.finishing, is_wide_result);
}

/// Whether the value has an exponential from which something is taken away for a whole row or key, as a maximum is.
bool is_stabilised(const Expr& value, const Chain& chain) {
  bool found = false;
  for_each_node(value, [&](const Expr& node) {
    const bool is_power = node->op == Op::Call && (node->builtin == Builtin::Exp || node->builtin == Builtin::Exp2);
    found = found || std::ranges::count(chain.weights, node, &OnlineReduction::Weight::element) > 0 ||
            (is_power && node[0]->op == Op::Subtract && node[0][1]->has_reads &&
             !(mentions(node[0][1], chain.row) && mentions(node[0][1], chain.key)));
  });
  return found;
}

/// Rounds the computed operands to `type`, if the others have that too. Returns whether it did.
bool round_weights(Chain& chain, Type type) {
  const auto suits = [&](const Operand& operand) {
    if (operand.value->type != Type::Float) return false;
    // Any other weight could well outgrow a half.
    return narrowed(operand.value, type) ||
           (operand.side == 0 && (type == Type::BFloat16 || is_stabilised(operand.value, chain)));
  };
  // The range of a half has no room below the weights.
  if (!std::ranges::all_of(chain.output.operands, suits) || (type == Type::Half && chain.online.headroom > 0))
    return false;
  ExprSet quotients;
  Rewriter by_reciprocals({}, [&](const Expr& node) {
    for (std::size_t i = 0; node->op == Op::Add && i < 2; ++i) {
      if (quotients.contains(node[i]) && node[i]->op == Op::Multiply) return fma(node[i][0], node[i][1], node[1 - i]);
    }
    const bool is_shared = is_shared_division(node) && !(mentions(node[1], chain.row) && mentions(node[1], chain.key));
    if (!is_shared) return node;
    if (node[1]->op == Op::Constant) return node[0] * (floating(Type::Float, 1) / node[1]);
    return *quotients.insert(node[0] * make_call(Builtin::FastReciprocal, {node[1]})).first;
  });
  for (const std::size_t i : chain.computed_operands()) {
    Operand& operand = chain.output.operands[i];
    const Expr value = by_reciprocals(operand.value);
    operand.set_value(narrowed(value, type) ? value : cast(Type::Float, cast(type, value)));
  }
  return true;
}

/// Cuts the computed operands into several values of 16 bits that add up to them.
std::optional<Chain> in_pieces_of_16_bits(Chain chain, const Context& context) {
  // Three bfloat16 have all the bits of a float, and two more than any 16-bit result shows.
  const auto is_narrow = [&](int tensor) { return is_16_bit_float(context.tensors[tensor].layout.type); };
  chain.pieces = std::ranges::all_of(chain.online.stored, is_narrow) ? 2 : 3;
  for (const Type type : {Type::BFloat16, Type::Half}) {
    const auto suits = [&](const Operand& operand) {
      if (operand.value->type != Type::Float) return false;
      if (operand.side == 1) return static_cast<bool>(narrowed(operand.value, type));
      // The range of a half holds only a weight, and that only to 2^-25 of the largest.
      return type == Type::BFloat16 ||
             (chain.pieces == 2 && chain.online.headroom == 0 &&
              std::ranges::count(chain.weights, operand.value, &OnlineReduction::Weight::element) > 0);
    };
    if (!std::ranges::all_of(chain.output.operands, suits)) continue;
    for (Operand& operand : chain.output.operands) {
      if (operand.side == 1) operand.set_value(narrowed(operand.value, type));
    }
    std::tie(chain.output.operation, chain.output.atom) = std::tuple(TileOperation::Mma, MmaAtom{{type}});
    return chain;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Chain> for_tensor_cores(Chain chain, const Context& context, bool in_pieces,
                                      const std::function<bool(const MmaAtom&)>& usable) {
  if (chain.scores.operands.empty() || !chain.output.pads_with_zeros) return std::nullopt;
  // Neither product has room for partial sums.
  std::optional<Product> scores =
      for_tensor_cores(chain.scores, context, [&](const Product& form) { return form.run == 0 && usable(form.atom); });
  if (!scores) return std::nullopt;
  chain.scores = std::move(*scores);
  if (const Type type = chain.scores.atom.left; is_16_bit(chain, context) && is_16_bit_float(type)) {
    round_weights(chain, type);
  } else if (is_16_bit(chain, context) && !round_weights(chain, Type::BFloat16)) {
    round_weights(chain, Type::Half);
  }
  const auto takes_weights = [&](const Product& form) {
    const auto has_type = [&](const Definition& sum) { return sum.value->type == form.atom.sum(); };
    return form.run == 0 && is_floating(form.atom.left) && std::ranges::all_of(form.stage.reductions, has_type) &&
           (in_pieces ? size_of(form.atom.left) == 2 : size_of(form.atom.left) >= 2);
  };
  if (std::optional<Product> output = for_tensor_cores(chain.output, context, takes_weights)) {
    chain.output = std::move(*output);
    return chain;
  }
  if (!in_pieces || context.settings.exact_math.value_or(false)) return std::nullopt;
  return in_pieces_of_16_bits(std::move(chain), context);
}

}  // namespace tc::map
