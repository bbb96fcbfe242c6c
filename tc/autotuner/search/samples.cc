#include "tc/autotuner/search/samples.h"

#include <algorithm>

#include "tc/core/executable.h"
#include "tc/core/overlap.h"

namespace tc::autotuner {

Samples samples_across(const LaunchList& list) {
  const std::vector<Parameter>& parameters = list.formulas->parameters;
  // Given strides leave no room to grow, and subscripts that come from data none to shrink.
  const bool may_grow = std::ranges::count(parameters, Parameter::Kind::Stride, &Parameter::kind) == 0;
  const bool may_shrink = std::ranges::none_of(list.launches, &Launch::can_fail);
  const auto at_share = [&](double share) {
    std::vector<std::int64_t> values;
    for (const Parameter& parameter : parameters) {
      std::int64_t& value = values.emplace_back(parameter.likely);
      if (parameter.kind != Parameter::Kind::Size) continue;
      const std::int64_t least = may_shrink ? parameter.values.low : value,
                         most = may_grow ? parameter.values.high : value;
      const std::int64_t wish = least + static_cast<std::int64_t>(share * static_cast<double>(most - least));
      value = std::max(wish / parameter.divisor * parameter.divisor, round_up(least, parameter.divisor));
    }
    return values;
  };
  Samples samples;
  std::optional<LaunchList> first;
  // The shares are uneven, so that most values leave ragged edges.
  for (const double share : {0.943, 0.611, 0.317, 0.073}) {
    const std::vector<std::int64_t> values = at_share(share);
    const std::optional<LaunchList> there = at_values(list, values);
    if (!there || std::ranges::count(samples, values) > 0) continue;
    if (!first) first = there;
    const auto fits = [](const BufferSlot& own, const BufferSlot& large) {
      return own.role == Role::Temporary || large.layout.span().contains(own.layout.span());
    };
    if (std::ranges::equal(there->buffers, first->buffers, fits)) samples.push_back(values);
  }
  if (samples.empty())
    std::ranges::transform(parameters, std::back_inserter(samples.emplace_back()), &Parameter::likely);
  return samples;
}

CompiledDef at_samples(const CompiledDef& def, const Samples& samples) {
  CompiledDef all{{.name = def.list.name}};
  for (const std::vector<std::int64_t>& values : samples) {
    LaunchList list = at_values(def.list, values).value();
    const auto temporaries = std::ranges::find(list.buffers, Role::Temporary, &BufferSlot::role);
    if (all.list.buffers.empty()) all.list.buffers.assign(list.buffers.begin(), temporaries);
    const auto arguments = static_cast<int>(temporaries - list.buffers.begin());
    const int shift = static_cast<int>(all.list.buffers.size()) - arguments;
    all.list.buffers.insert(all.list.buffers.end(), temporaries, list.buffers.end());
    const int launches = static_cast<int>(all.list.launches.size());
    for (LaunchLoop& loop : list.loops) {
      loop.first += launches;
      loop.end += launches;
      for (auto& [launch, position] : loop.uses) launch += launches;
      for (auto& [one, other] : loop.swaps) std::tie(one, other) = std::pair(one + shift, other + shift);
      all.list.loops.push_back(std::move(loop));
    }
    for (Launch& launch : list.launches) {
      for (int& row : launch.arguments) row += row < arguments ? 0 : shift;
      all.list.launches.push_back(std::move(launch));
    }
    all.list.workspace_bytes = std::max(all.list.workspace_bytes, list.workspace_bytes);
    all.code.insert(all.code.end(), def.code.begin(), def.code.end());
  }
  return all;
}

std::vector<Memory> enlarged_inputs(const LaunchList& given, std::span<const void* const> inputs,
                                    const LaunchList& large, const Device& device, Stream stream) {
  std::vector<Memory> enlarged(inputs.size());
  for (std::size_t row = 0; row < inputs.size(); ++row) {
    const BufferSlot& slot = large.buffers[row];
    const Interval from = byte_span(given.buffers[row].layout), to = byte_span(slot.layout);
    if (from.contains(to)) continue;
    std::string bytes(from.size(), '\0');
    device.download(bytes.data(), static_cast<const char*>(inputs[row]) + from.low, from.size(), stream);
    enlarged[row] = allocate_tensor(device, slot.layout, slot.name);
    while (std::ssize(bytes) < to.size()) bytes.append(bytes, 0, to.size() - bytes.size());
    device.upload(static_cast<char*>(enlarged[row].get()) + to.low, bytes.data(), to.size(), stream);
  }
  return enlarged;
}

}  // namespace tc::autotuner
