#include "tc/runtime/formulas.h"

#include <algorithm>
#include <array>

#include "tc/base/arithmetic.h"

namespace tc {
namespace {

/// The operation of the language for each one from `Add` on.
constexpr std::array kOperations{Op::Add, Op::Subtract, Op::Multiply, Op::Divide, Op::Modulo,
                                 Op::Min, Op::Max,      Op::Less,     Op::Equal};

}  // namespace

bool Formulas::is_sound() const {
  const auto is_below = [](std::int64_t position, std::size_t end) {
    return static_cast<std::uint64_t>(position) < end;
  };
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const auto& [op, first, second] = nodes[i];
    if (op == Op::Parameter && !is_below(first, parameters.size())) return false;
    if (op > Op::Equal || (op >= Op::Add && !(is_below(first, i) && is_below(second, i)))) return false;
  }
  return is_below(guard, nodes.size()) &&
         std::ranges::all_of(results, [&](int node) { return is_below(node, nodes.size()); }) &&
         std::ranges::all_of(parameters, [](const Parameter& parameter) { return parameter.divisor >= 1; });
}

std::optional<std::vector<std::int64_t>> Formulas::evaluate(std::span<const std::int64_t> values) const {
  if (!std::ranges::equal(parameters, values, &Parameter::admits)) return std::nullopt;
  std::vector<std::int64_t> computed;
  computed.reserve(nodes.size());
  for (const auto& [op, first, second] : nodes) {
    if (op < Op::Add) {
      computed.push_back(op == Op::Constant ? first : values[first]);
      continue;
    }
    const tc::Op operation = kOperations[static_cast<int>(op) - static_cast<int>(Op::Add)];
    computed.push_back(
        apply(operation, Scalar{Type::Int64, computed[first]}, Scalar{Type::Int64, computed[second]}).integer);
  }
  if (computed[guard] == 0) return std::nullopt;
  std::vector<std::int64_t> numbers;
  numbers.reserve(results.size());
  for (const int node : results) numbers.push_back(computed[node]);
  return numbers;
}

}  // namespace tc
