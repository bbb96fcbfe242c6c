#include "tc/core/output_formulas.h"

#include <algorithm>

#include "tc/base/system/stack.h"
#include "tc/core/build.h"
#include "tc/core/lowering/list_formulas.h"
#include "tc/core/symbols.h"
#include "tc/lang/body.h"
#include "tc/program/parameters.h"

namespace tc {
namespace {

using Kind = Parameter::Kind;
using Step = Formulas::Op;

/// The ends of the intervals that are tried, until the tensors would fit in memory. The guard leaves them out,
/// since a tracer's sizes have none.
constexpr std::array<std::int64_t, 4> kLimits{1 << 28, 1 << 19, 1 << 14, 1 << 11};

/// A symbol is taken only from a dimension that is just that symbol.
std::optional<Place> place_of(const lang::Body& body, const Parameter& symbol) {
  if (symbol.kind != Kind::Size)
    return symbol.kind == Kind::Scalar ? std::optional(Place(symbol.id, -1)) : std::nullopt;
  const auto [id, input, dimension] = *std::ranges::find(body.symbols, symbol.id, &lang::Symbol::id);
  const lang::Node& size = body.nodes[body.tensors[input].sizes[dimension].value.value()];
  return size.kind == lang::Node::Kind::Size ? std::optional(Place(input, dimension)) : std::nullopt;
}

Formulas formulas_for(const lang::CheckedDef& def, const Signature& signature) {
  const Program program = specialise_def(def, signature);
  FormulaWriter writer(program.parameters, program.guard);
  const auto require_at_most = [&](int first, int second) {
    const int holds = writer.add(Step::Equal, writer.add(Step::Less, second, first), writer.add(make_index(0)));
    writer.formulas.guard = writer.add(Step::Min, writer.formulas.guard, holds);
  };
  for (int position = 0; position < std::ssize(signature.parameters); ++position) {
    const Interval &asked = signature.parameters[position].values, &narrowed = program.parameters[position].values;
    const int value = writer.add(Step::Parameter, position);
    if (narrowed.low > asked.low || signature.parameters[position].kind == Kind::Size)
      require_at_most(writer.add(make_index(narrowed.low)), value);
    if (narrowed.high < asked.high / 2) require_at_most(value, writer.add(make_index(narrowed.high)));
  }
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role != Role::Output) continue;
    for (const Extent& size : tensor.geometry().shape)
      writer.formulas.results.push_back(writer.add(size.actual().expr()));
  }
  return std::move(writer.formulas);
}

}  // namespace

std::pair<std::vector<Place>, Formulas> output_formulas(const lang::CheckedDef& def, const Signature& signature,
                                                        std::span<const Place> varying) {
  std::vector<Parameter> symbols = symbols_of(def, signature);
  std::erase_if(symbols, [&](const Parameter& symbol) {
    return std::ranges::count(varying, place_of(*def.body, symbol)) == 0 ||
           (symbol.kind == Kind::Size && symbol.likely == 0) || symbol.likely > kLimits[0] ||
           symbol.likely < -kLimits[0];
  });
  std::pair<std::vector<Place>, Formulas> found;
  with_large_stack([&] {
    for (auto limit = kLimits.begin();;) {
      Signature general = signature;
      for (Parameter symbol : symbols) {
        const std::int64_t end = std::max(*limit, 2 * std::abs(symbol.likely));
        const Interval held = symbol.kind == Kind::Size
                                  ? Interval{1, end}
                                  : make_variable(0, {}, signature.inputs[symbol.id].layout.type)->range;
        symbol.values = {std::max(held.low, -end), std::min(held.high, end)};
        general.parameters.push_back(symbol);
      }
      try {
        found.second = formulas_for(def, general);
        break;
      } catch (const MustBeFixed& refusal) {
        const auto culprit = refusal.parameters.begin();
        culprit == refusal.parameters.end() ? symbols.clear() : void(symbols.erase(symbols.begin() + *culprit));
      } catch (const Error&) {
        if (symbols.empty()) throw;
        limit + 1 == kLimits.end() ? symbols.clear() : void(++limit);
      }
    }
  });
  for (const Parameter& symbol : symbols) found.first.push_back(place_of(*def.body, symbol).value());
  return found;
}

}  // namespace tc
