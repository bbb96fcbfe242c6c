#include "tc/core/symbols.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/core/overlap.h"
#include "tc/lang/body.h"
#include "tc/lang/syntax/syntax.h"
#include "tc/specialise/arguments.h"

namespace tc {
namespace {

using Kind = Parameter::Kind;

/// Null for an output that is dense, or a row that a damaged file has made up.
const Layout* layout_in(const Signature& signature, std::size_t row) {
  if (row < signature.inputs.size()) return &signature.inputs[row].layout;
  row -= signature.inputs.size();
  return row < signature.outputs.size() ? &signature.outputs[row] : nullptr;
}

void add_strides(std::vector<Parameter>& symbols, int row, std::string_view name, const Layout& layout) {
  for (const int d : specialise::dimensions_with_gaps(layout))
    symbols.push_back({.kind = Kind::Stride,
                       .id = row,
                       .dimension = d,
                       .name = specialise::name_of_stride(name, d),
                       .likely = std::abs(layout.strides[d])});
}

bool mentions(const lang::Term& size, std::string_view name) {
  return size.token.text == name ||
         std::ranges::any_of(size.operands, [&](const lang::Term* operand) { return mentions(*operand, name); });
}

bool declares(const lang::Def& def, std::string_view name) {
  return std::ranges::any_of(def.inputs, [&](const lang::Declaration& input) {
    return input.sizes.empty()
               ? input.name.text == name
               : std::ranges::any_of(input.sizes, [&](const lang::Term* size) { return mentions(*size, name); });
  });
}

const Parameter* find(std::span<const Parameter> among, const Parameter& wanted) {
  const auto found = std::ranges::find_if(among, [&](const Parameter& other) {
    return other.kind == wanted.kind && other.id == wanted.id && other.dimension == wanted.dimension;
  });
  return found == among.end() ? nullptr : &*found;
}

}  // namespace

std::vector<Parameter> symbols_of(const lang::CheckedDef& def, const Signature& signature) {
  std::vector<Parameter> symbols;
  for (int id = 0; const std::int64_t value : lang::check_signature(def, signature)) {
    symbols.push_back({.id = id, .name = std::string(def.body->size_names[id]), .likely = value});
    ++id;
  }
  for (int row = 0; row < std::ssize(def.inputs); ++row) {
    const auto& [layout, constant, by_value] = signature.inputs[row];
    if (constant && layout.type != Type::Bool)
      symbols.push_back({.kind = Kind::Scalar, .id = row, .name = def.inputs[row].name, .likely = constant->integer});
  }
  int row = 0;
  for (; row < std::ssize(def.inputs); ++row)
    add_strides(symbols, row, def.inputs[row].name, signature.inputs[row].layout);
  for (std::size_t i = 0; i < std::min(def.outputs.size(), signature.outputs.size()); ++i)
    add_strides(symbols, row++, def.outputs[i].name, signature.outputs[i]);
  return symbols;
}

void check_names(const Dynamic& dynamic, const lang::CheckedDef& def, std::span<const Parameter> symbols) {
  for (const DynamicSize& size : dynamic.named) {
    const auto has_it = [&](const lang::Def& other) { return &other != &def.syntax() && declares(other, size.name); };
    if (std::ranges::count(symbols, size.name, &Parameter::name) > 0 || std::ranges::any_of(def.module->defs, has_it))
      continue;
    std::vector<std::string_view> names;
    for (const Parameter& symbol : symbols) {
      if (symbol.kind != Kind::Stride) names.push_back(symbol.name);
    }
    throw Error(fmt::format("'{}' cannot be dynamic, since it is no size or integer scalar of '{}', which has {}{}",
                            size.name, def.name, names.empty() ? "none" : "", fmt::join(names, ", ")));
  }
}

std::string pattern_of(const lang::CheckedDef& def, const Signature& signature) {
  std::string text = def.name + '\n' + def.canonical_text;
  for (const Parameter& symbol : symbols_of(def, signature)) {
    if (symbol.kind != Kind::Stride)
      text += find(signature.parameters, symbol) != nullptr ? "\n?" : fmt::format("\n{}", symbol.likely);
  }
  for (const auto& [layout, constant, by_value] : signature.inputs) {
    const bool is_true = layout.type == Type::Bool && constant && constant->integer != 0;
    text += fmt::format("\n{} {:d} {:d}", layout.misalignment, by_value, is_true);
  }
  return text;
}

std::vector<std::int64_t> values_in(const Signature& signature, std::span<const Parameter> symbols,
                                    std::span<const Parameter> parameters) {
  std::vector<std::int64_t> values;
  for (const Parameter& parameter : parameters) {
    std::int64_t& value = values.emplace_back(parameter.likely);
    if (parameter.kind != Kind::Stride) {
      if (const Parameter* const symbol = find(symbols, parameter)) value = symbol->likely;
      continue;
    }
    // Any stride will do for a dimension of size 1.
    const Layout* const layout = layout_in(signature, parameter.id);
    const auto d = static_cast<std::size_t>(parameter.dimension);
    if (layout != nullptr && d < layout->shape.size() && layout->shape[d] != 1) value = std::abs(layout->strides[d]);
  }
  return values;
}

std::optional<LaunchList> for_call(const LaunchList& list, const Signature& signature,
                                   std::span<const Parameter> symbols) {
  if (!list.formulas) return std::nullopt;
  std::optional<LaunchList> there = at_values(list, values_in(signature, symbols, list.formulas->parameters));
  if (!there) return std::nullopt;
  std::size_t row = 0;
  for (; row < there->buffers.size() && there->buffers[row].role != Role::Temporary; ++row) {
    const BufferSlot& slot = there->buffers[row];
    const Layout* const given = layout_in(signature, row);
    if (slot.layout != (given != nullptr ? *given : Layout::dense(slot.layout.type, slot.layout.shape)))
      return std::nullopt;
    if (slot.is_result() && may_overlap_itself(slot.layout)) return std::nullopt;
    // A signature does not tell where a single element lies.
    if (slot.layout.elements() == 1 && list.buffers[row].layout.elements() > 1) return std::nullopt;
  }
  if (!signature.outputs.empty() && row != signature.inputs.size() + signature.outputs.size()) return std::nullopt;
  return there;
}

}  // namespace tc
