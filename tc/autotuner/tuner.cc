#include "tc/autotuner/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "tc/autotuner/search/search.h"
#include "tc/cache/store.h"
#include "tc/core/build.h"
#include "tc/core/specialiser.h"

namespace tc {
namespace {

using autotuner::Contender;

void check_arguments(const lang::CheckedDef& def, std::span<const void* const> inputs, const TuneConfig& config) {
  if (!(config.seconds > 0)) throw Error(fmt::format("the time for tuning must be positive, not {}", config.seconds));
  if (config.threads < 0) throw Error(fmt::format("the tuner cannot use {} threads", config.threads));
  if (config.max_candidates < 0) throw Error(fmt::format("the tuner cannot try {} candidates", config.max_candidates));
  if (config.restored < 0 || config.kept < 1) throw Error("the tuner must keep some options, and restore 0 or more");
  device_numbers(config.devices);
  if (config.worker.empty()) throw Error("the tuner has no command for its worker");
  if (inputs.size() != def.inputs.size()) {
    throw Error(fmt::format("'{}' takes {} inputs, not {}", def.name, def.inputs.size(), inputs.size()));
  }
}

Arithmetic arithmetic_of(const TuneConfig& config) { return Arithmetic::of(config.start.value_or(MappingOptions())); }

struct Stored {
  /// The problem's own options with the search's arithmetic, fastest first.
  std::vector<MappingOptions> own;
  std::vector<Neighbour> neighbours;
};

/// A file that the caller named must take the result, and that is best learnt before the time is spent.
Stored read_stored(CacheStore& store, const CacheChoice& cache, const TuneConfig& config) {
  const Arithmetic arithmetic = arithmetic_of(config);
  Stored stored;
  try {
    if (cache.kind == CacheChoice::Kind::File) store.update_options([](OptionsCache&) {});
    stored.own = store.tuned_options(arithmetic.allow_tf32);
    stored.neighbours = store.nearest_options(config.restored, arithmetic.allow_tf32);
  } catch (const Error&) {
    if (cache.kind == CacheChoice::Kind::File) throw;
  }
  std::erase_if(stored.own, [&](const MappingOptions& options) { return Arithmetic::of(options) != arithmetic; });
  stored.own.resize(std::min<std::size_t>(stored.own.size(), config.restored));
  return stored;
}

std::vector<MappingOptions> seeds_from(const Stored& stored, const TuneConfig& config) {
  std::vector<MappingOptions> seeds;
  if (config.start) seeds.push_back(*config.start);
  const auto add = [&](const MappingOptions& options) {
    if (std::ranges::find(seeds, options) == seeds.end()) seeds.push_back(options);
  };
  std::ranges::for_each(stored.own, add);
  const Settings defaults = autotuner::defaults_for(config);
  for (const Neighbour& neighbour : stored.neighbours) {
    Settings settings = neighbour.options.settings();
    settings.exact_math = defaults.exact_math;
    settings.allow_tf32 = defaults.allow_tf32;
    add(MappingOptions(settings));
  }
  return seeds;
}

/// The times of the `retimed` options give way to those of this search. Of the others only the winner is new to the
/// cache, since the finalists are mostly small variations of it.
void record(OptionsCache& cache, const Problem& problem, const std::vector<MappingOptions>& retimed,
            const std::vector<Contender>& ranking, int kept) {
  for (const MappingOptions& options : retimed) cache.forget(problem, options);
  cache.forget(problem, ranking.front().options);
  for (const Contender& contender : ranking) {
    const bool is_winner = &contender == &ranking.front();
    if (is_winner || (std::ranges::count(retimed, contender.options) > 0 && kept-- > 1))
      cache.recordRuntime(problem, contender.options, contender.microseconds);
  }
}

Specialiser specialiser_for(const TuneConfig& config) {
  return Specialiser({config.dynamic.named, config.dynamic.all, false, true});
}

}  // namespace

std::vector<int> device_numbers(std::string_view list) {
  std::vector<int> numbers;
  for (const char* at = list.begin(); !list.empty(); ++at) {
    int number = -1;
    at = std::from_chars(at, list.end(), number).ptr;
    if (number < 0 || std::ranges::count(numbers, number) > 0 || (at != list.end() && *at != ','))
      throw Error(fmt::format("the tuner's devices must be distinct numbers, as in 0,2, and not '{}'", list));
    numbers.push_back(number);
    if (at == list.end()) break;
  }
  return numbers;
}

Signature signature_to_tune(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                            const TuneConfig& config) {
  return specialiser_for(config).signature_for(def, signature, device, MappingOptions(autotuner::defaults_for(config)),
                                               CacheChoice::none());
}

bool is_tuned(const lang::CheckedDef& def, const Signature& signature, const Device& device, const TuneConfig& config,
              const CacheChoice& cache) {
  CacheStore store(cache, problem_of(def, signature_to_tune(def, signature, device, config), device));
  if (read_stored(store, cache, {.start = config.start}).own.empty()) return false;
  const SearchEffort effort = store.search_effort(arithmetic_of(config));
  return effort.seconds >= config.seconds || (config.max_candidates > 0 && effort.candidates >= config.max_candidates);
}

TuneResult tune(const lang::CheckedDef& def, const Signature& signature, const std::shared_ptr<const Device>& device,
                std::span<const void* const> inputs, const TuneConfig& config, const CacheChoice& cache,
                Stream stream) {
  check_arguments(def, inputs, config);
  const Signature tuned = signature_to_tune(def, signature, *device, config);
  CacheStore store(cache, problem_of(def, tuned, *device));
  const Program program = specialise_def(def, tuned);
  const Stored stored = read_stored(store, cache, config);
  autotuner::Samples samples;
  std::vector<Memory> enlarged(inputs.size());
  if (!tuned.parameters.empty()) {
    const LaunchList list = print_def(program, autotuner::defaults_for(config), *device).lowered.list;
    samples = autotuner::samples_across(list);
    enlarged = autotuner::enlarged_inputs(list, inputs, at_values(list, samples[0]).value(), *device, stream);
  }
  std::vector<const void*> addresses;
  for (std::size_t i = 0; i < inputs.size(); ++i) addresses.push_back(enlarged[i] ? enlarged[i].get() : inputs[i]);

  autotuner::Search search(program, device, config, samples);
  search.start(addresses, stream, seeds_from(stored, config));
  search.search();
  TuneResult result = search.finish();

  const Contender& winner = search.ranking().front();
  try {
    store.update_options([&](OptionsCache& options) {
      // Recording may make the entry anew.
      const SearchEffort earlier = options.searchEffort(store.problem(), arithmetic_of(config));
      record(options, store.problem(), stored.own, search.ranking(), config.kept);
      options.recordSearch(store.problem(), earlier, arithmetic_of(config));
      options.recordSearch(store.problem(), {search.seconds_searched(), result.candidates}, arithmetic_of(config));
    });
    if (samples.empty()) store.store_kernels(winner.options, *winner.def);
  } catch (const Error& error) {
    result.warnings.push_back(fmt::format("the result is not in the cache: {}", error.what()));
  }
  for (const auto& [name, reason] : tuned.fixed)
    result.warnings.push_back(fmt::format("'{}' stays fixed, since {}", name, reason));
  result.executable = !samples.empty()
                          ? specialiser_for(config).compile(def, signature, device, winner.options, cache)
                          : std::make_shared<const Executable>(device, winner.def->list, winner.def->code,
                                                               Provenance{.options = winner.options, .tuned = true});
  return result;
}

}  // namespace tc
