#include "test/map/random/parameters.h"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "tc/core/intervals.h"
#include "tc/core/overlap.h"
#include "tc/core/symbols.h"
#include "tc/program/parameters.h"

namespace tc::test {
namespace {

using Kind = Parameter::Kind;

std::int64_t value_within(Interval values, std::int64_t divisor, Random& random) {
  const std::int64_t least = -floor_div(-values.low, divisor), most = floor_div(values.high, divisor);
  return divisor * random.pick({least, most, random.between(least, most), random.between(least, most),
                                random.between(least, most)});
}

/// A symbol's draws depend on its name alone, so that they stay as a case shrinks.
std::vector<Parameter> random_parameters(std::span<const Parameter> symbols, std::uint64_t seed) {
  std::vector<Parameter> parameters;
  for (Parameter symbol : symbols) {
    Random random(seed ^ digest_of(symbol.name).low);
    const std::int64_t value = symbol.likely;
    if (random.one_in(symbol.kind == Kind::Stride ? 2 : 4) || (symbol.kind == Kind::Size && value < 2) ||
        value > 1 << 30 || value < -(1 << 30))
      continue;
    symbol.values = value < 1 ? Interval{value, value + 100}
                              : random.pick({bucket_of(value), bucket_of(value), Interval{1, value + 1},
                                             Interval{1, 8 * value}, Interval{value / 2 + 1, 2 * value}});
    if (symbol.kind == Kind::Scalar)
      symbol.values.high = std::min(symbol.values.high, std::max<std::int64_t>(value, 127));
    if (symbol.kind != Kind::Scalar && random.one_in(2)) symbol.divisor = std::gcd(value, 16);
    if (symbol.kind != Kind::Stride && random.one_in(2))
      symbol.likely = value_within(symbol.values, symbol.divisor, random);
    parameters.push_back(std::move(symbol));
  }
  return parameters;
}

std::string describe(std::span<const Parameter> parameters, std::span<const std::int64_t> values) {
  std::string text;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    text += fmt::format("with {}:{}:{}:{}, likely {}, at {}\n", parameter.name, parameter.values.low,
                        parameter.values.high, parameter.divisor, parameter.likely, values[i]);
  }
  return text;
}

/// Other values are mostly smaller, since an example's sums are exact only up to its own sizes.
std::vector<std::int64_t> other_values(std::span<const Parameter> parameters, std::vector<std::int64_t> values,
                                       Random& random) {
  const bool has_strides = std::ranges::count(parameters, Kind::Stride, &Parameter::kind) > 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto& [kind, id, dimension, name, admitted, divisor, likely] = parameters[i];
    if (kind == Kind::Stride) {
      values[i] = value_within({values[i], std::min(admitted.high, values[i] + 2 * divisor)}, divisor, random);
    } else if (!random.one_in(4)) {
      values[i] = value_within(
          {admitted.low, std::min(admitted.high, values[i] + (has_strides ? 0 : std::abs(values[i]) / 4 + 1))}, divisor,
          random);
    }
  }
  return values;
}

Example resized(Example example, const LaunchList& list, std::span<const std::int64_t> values) {
  Signature& signature = example.signature;
  signature.outputs.clear();
  for (std::size_t row = 0; row < list.buffers.size() && list.buffers[row].role != Role::Temporary; ++row)
    (row < signature.inputs.size() ? signature.inputs[row].layout : signature.outputs.emplace_back()) =
        list.buffers[row].layout;
  for (auto value = values.begin(); const Parameter& parameter : list.formulas->parameters) {
    if (parameter.kind == Kind::Scalar) signature.inputs[parameter.id].constant.value().integer = *value;
    ++value;
  }
  return example;
}

}  // namespace

std::optional<PrintedDef> with_random_parameters(const Example& example, std::uint64_t seed,
                                                 const std::function<PrintedDef(const Program&)>& print) {
  const auto def = def_of(example);
  Signature signature = example.signature;
  const std::vector<Parameter> symbols = symbols_of(*def, signature);
  std::vector<Parameter>& parameters = signature.parameters = random_parameters(symbols, seed);
  const auto take_given_values = [&] {
    bool have_changed = false;
    for (auto value = values_in(signature, symbols, parameters); Parameter & parameter : parameters)
      have_changed |= std::exchange(parameter.likely, value[&parameter - parameters.data()]) !=
                      value[&parameter - parameters.data()];
    return have_changed;
  };
  while (!parameters.empty()) {
    try {
      PrintedDef printed = print(specialise_def(*def, signature));
      if (for_call(printed.lowered.list, signature, symbols)) return printed;
      ensure(take_given_values(), "the guard fails at the likely values");
    } catch (const MustBeFixed& refusal) {
      const std::size_t culprit = refusal.parameters.empty() ? 0 : *refusal.parameters.begin();
      if (!take_given_values())
        parameters.erase(parameters.begin() + static_cast<std::ptrdiff_t>(std::min(culprit, parameters.size() - 1)));
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      // The intervals are too wide for the def, or for the options.
      if (!take_given_values()) parameters.pop_back();
    }
  }
  return std::nullopt;
}

std::string difference_with_parameters(const Example& example, std::uint64_t seed, const PrintedDef& def,
                                       const std::shared_ptr<const Device>& device,
                                       const std::function<bool(Trial&)>& is_fair,
                                       const std::function<void()>& count_run) {
  constexpr std::size_t kMostRuns = 4;
  constexpr int kMostDraws = 12;
  CompiledDef built = Builder(*device).build(def, 1);
  const Executable general(device, std::move(built.list), std::move(built.code));
  const std::vector<Parameter>& parameters = general.list().formulas->parameters;
  const std::vector<std::int64_t> given =
      values_in(example.signature, symbols_of(*def_of(example), example.signature), parameters);
  std::set<std::vector<std::int64_t>> tried;
  Random random(seed);
  for (int draw = 0; draw < kMostDraws && tried.size() < kMostRuns; ++draw) {
    const std::vector<std::int64_t> values = draw == 0 ? given : other_values(parameters, given, random);
    const std::optional<LaunchList> list = at_values(general.list(), values);
    const auto overlaps = [](const BufferSlot& slot) { return slot.is_result() && may_overlap_itself(slot.layout); };
    if (!list || std::ranges::any_of(list->buffers, overlaps) || !tried.insert(values).second) continue;
    count_run();
    try {
      Trial trial(resized(example, *list, values), seed);
      const std::string difference = trial.difference_of(Executable(general, *list, {}));
      if (!difference.empty() && (draw == 0 || is_fair(trial))) return difference + describe(parameters, values);
    } catch (const Error& error) {
      return fmt::format("{}\n{}", error.what(), describe(parameters, values));
    }
  }
  return "";
}

}  // namespace tc::test
