#include "tc/core/compile.h"

#include <fmt/format.h>

#include "tc/base/system/log.h"
#include "tc/base/system/stack.h"
#include "tc/cache/store.h"
#include "tc/core/build.h"
#include "tc/core/forgiving_cache.h"

namespace tc {
namespace {

/// A key leaves out dense outputs, so a hit has not yet shown that those of the caller have the right shapes.
bool has_outputs_of(const LaunchList& list, const Signature& signature) {
  std::vector<Layout> outputs;
  for (const BufferSlot& slot : list.buffers) {
    if (slot.role == Role::Output) outputs.push_back(slot.layout);
  }
  return signature.outputs.empty() || outputs == signature.outputs;
}

/// The tuned options that an untuned problem may take, nearest first.
std::vector<MappingOptions> options_to_borrow(ForgivingCache& cache) {
  constexpr std::size_t kMostLenders = 3;
  constexpr double kNear = 3;
  std::vector<Neighbour> neighbours;
  cache.attempt([&](CacheStore& store) { neighbours = store.nearest_options(kMostLenders); });
  std::vector<MappingOptions> options;
  for (const Neighbour& neighbour : neighbours) {
    // Where the tuner found nothing better than the defaults, what is farther away is not worth more.
    if (neighbour.imported || neighbour.distance > kNear || neighbour.options == MappingOptions()) break;
    options.push_back(neighbour.options);
  }
  return options;
}

struct Choice {
  MappingOptions options;
  PrintedDef def;
};

/// The first of `offered` that fits the program, or else the defaults.
Choice choose_among(const std::vector<MappingOptions>& offered, const Program& program, const Device& device) {
  // The defaults have the best estimate, so options that were measured to be faster still look somewhat worse.
  constexpr double kClearlyWorse = 1.25;
  PrintedDef by_default = print_def(program, {}, device);
  for (const MappingOptions& options : offered) {
    try {
      PrintedDef def = print_def(program, options.settings(), device);
      if (def.lowered.microseconds <= kClearlyWorse * by_default.lowered.microseconds) return {options, std::move(def)};
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): they were never meant for this program
    }
  }
  return {{}, std::move(by_default)};
}

using ExecutablePointer = std::shared_ptr<const Executable>;

struct Compilation {
  ExecutablePointer with(const MappingOptions& options, bool tuned) {
    const Provenance provenance{.options = options, .tuned = tuned};
    if (ExecutablePointer found = from_cache(provenance)) return found;
    refuse_miss(options);
    return build(print_def(specialise_def(def, signature), options.settings(), *device), provenance);
  }

  /// What is chosen here is noted with its kernels, so that a hit neither reads other problems nor estimates.
  ExecutablePointer untuned() {
    const std::string stamp = cache.stamp();
    const std::optional<MappingOptions> noted = cache.chosen_options(stamp);
    if (ExecutablePointer found = noted ? from_cache(taking(*noted)) : nullptr) return found;
    refuse_miss(noted.value_or(MappingOptions()));
    const Program program = specialise_def(def, signature);
    const Choice chosen = choose_among(options_to_borrow(cache), program, *device);
    try {
      return settle_on(chosen, stamp);
    } catch (const Error&) {
      if (chosen.options == MappingOptions()) throw;
    }
    return settle_on(choose_among({}, program, *device), stamp);
  }

  static Provenance taking(const MappingOptions& options) {
    return {.options = options, .borrowed = options != MappingOptions()};
  }

  ExecutablePointer settle_on(const Choice& chosen, const std::string& stamp) {
    const Provenance provenance = taking(chosen.options);
    // While nothing is tuned, the defaults' kernels need no note.
    const auto chosen_at = provenance.borrowed || !stamp.empty() ? std::optional(stamp) : std::nullopt;
    if (ExecutablePointer found = from_cache(provenance, chosen_at)) return found;
    return build(chosen.def, provenance, chosen_at);
  }

  void refuse_miss(const MappingOptions& options) {
    if (!choice.cache_only) return;
    const std::string reason = reason_for_miss(options);
    log_message(fmt::format("cache miss for {}: {}", def.name, reason));
    throw Error(fmt::format("the cache{} has no kernel of '{}' for these arguments, options and device: {}",
                            choice.path.empty() ? "" : fmt::format(" '{}'", choice.path), def.name, reason));
  }

  std::string reason_for_miss(const MappingOptions& options) {
    if (options == refused) return "the device refused its binary: " + refusal;
    std::string reason;
    cache.attempt([&](CacheStore& store) { reason = store.reason_for_miss(options); });
    if (!cache.warnings().empty()) return cache.warnings().front();
    return choice.kind == CacheChoice::Kind::None && !CudaCache::cacheEnabled() ? "no cache is in use" : reason;
  }

  ExecutablePointer build(const PrintedDef& printed, const Provenance& provenance,
                          const std::optional<std::string>& chosen_at = {}) {
    if (is_logging()) log_message(fmt::format("cache miss for {}: {}", def.name, reason_for_miss(provenance.options)));
    CompiledDef built = Builder(*device).build(printed);
    cache.attempt([&](CacheStore& store) {
      const LoggedStage logged("store", def.name);
      store.store_kernels(provenance.options, built, chosen_at);
    });
    return load(std::move(built), provenance);
  }

  ExecutablePointer from_cache(Provenance provenance, const std::optional<std::string>& chosen_at = {}) {
    if (provenance.options == refused) return nullptr;
    std::optional<CompiledDef> found;
    cache.attempt([&](CacheStore& store) { found = store.find_kernels(provenance.options); });
    if (!found || !has_outputs_of(found->list, signature)) return nullptr;
    if (chosen_at)
      cache.attempt([&](CacheStore& store) { store.store_kernels(provenance.options, *found, chosen_at); });
    provenance.cache_hit = true;
    try {
      ExecutablePointer loaded = load(std::move(*found), provenance);
      if (is_logging()) log_message(fmt::format("cache hit for {}", def.name));
      return loaded;
    } catch (const Error& error) {
      // Another driver or C library may refuse a binary that was good where it was made.
      if (choice.cache_only) throw;
      refused = provenance.options;
      refusal = error.what();
      return nullptr;
    }
  }

  ExecutablePointer load(CompiledDef built, Provenance provenance) const {
    const LoggedStage logged("load", def.name);
    provenance.warnings = cache.warnings();
    return std::make_shared<const Executable>(device, std::move(built.list), std::move(built.code),
                                              std::move(provenance));
  }

  const lang::CheckedDef& def;
  const Signature& signature;
  const std::shared_ptr<const Device>& device;
  const CacheChoice& choice;
  ForgivingCache cache{choice, problem_of(def, signature, *device)};
  /// The options of stored kernels that the device did not load, and its reason.
  std::optional<MappingOptions> refused;
  std::string refusal;
};

/// Calls `use(options, tuned)` with the caller's options, else with the tuned ones; else it calls `untuned()`.
template <class Use, class Untuned>
auto with_chosen_options(const std::optional<MappingOptions>& options, ForgivingCache& cache, const Use& use,
                         const Untuned& untuned) {
  if (options) return use(*options, false);
  if (const std::optional<MappingOptions> tuned = cache.best_options()) {
    try {
      return use(*tuned, true);
    } catch (const OptionsError&) {  // NOLINT(bugprone-empty-catch): they were tuned with another version
    }
  }
  return untuned();
}

/// The options that `Compilation::untuned` takes.
MappingOptions untuned_options(ForgivingCache& cache, const lang::CheckedDef& def, const Signature& signature,
                               const Device& device) {
  if (const std::optional<MappingOptions> chosen = cache.chosen_options(cache.stamp())) return *chosen;
  const std::vector<MappingOptions> offered = options_to_borrow(cache);
  return offered.empty() ? MappingOptions() : choose_among(offered, specialise_def(def, signature), device).options;
}

/// What the process's `ManualCudaCache` holds for the call.
std::unique_ptr<SourceKernel> manual_kernel(const lang::CheckedDef& def, const Signature& signature,
                                            const Device& device) {
  bool is_named = false;
  ManualCudaCache::withCache([&](const ManualCudaCache& cache) { is_named = cache.hasKernelsFor(def.name); });
  if (!is_named || device.on_host()) return nullptr;
  std::vector<KeyTensor> outputs;
  for (const Layout& layout : infer_outputs(def, signature)) outputs.push_back({layout});
  const std::vector<KeyTensor> inputs = problem_of(def, signature, device).inputs;
  std::unique_ptr<SourceKernel> kernel;
  ManualCudaCache::withCache(
      [&](const ManualCudaCache& cache) { kernel = cache.retrieveKernel(def.name, inputs, outputs); });
  return kernel;
}

}  // namespace

std::shared_ptr<const Executable> compile(const lang::CheckedDef& def, const Signature& signature,
                                          const std::shared_ptr<const Device>& device,
                                          const std::optional<MappingOptions>& options, const CacheChoice& cache) {
  if (const auto kernel = manual_kernel(def, signature, *device))
    return compile_manual(def, signature, device, *kernel);
  ExecutablePointer executable;
  Compilation compilation{def, signature, device, cache};
  // Even the destruction of a program recurses.
  with_large_stack([&] {
    executable = with_chosen_options(
        options, compilation.cache,
        [&](const MappingOptions& chosen, bool tuned) { return compilation.with(chosen, tuned); },
        [&] { return compilation.untuned(); });
  });
  return executable;
}

bool is_cached(const lang::CheckedDef& def, const Signature& signature, const Device& device,
               const std::optional<MappingOptions>& options, const CacheChoice& cache) {
  ForgivingCache stored(cache, problem_of(def, signature, device));
  bool is_found = !options && (stored.best_options() || stored.chosen_options(stored.stamp()));
  stored.attempt(
      [&](CacheStore& store) { is_found = is_found || store.find_kernels(options.value_or(MappingOptions())); });
  return is_found || manual_kernel(def, signature, device);
}

std::vector<Layout> infer_outputs(const lang::CheckedDef& def, const Signature& signature) {
  std::vector<Layout> layouts;
  for (const BufferSlot& slot : parameters_of(def, signature)) {
    if (slot.role == Role::Output) layouts.push_back(slot.layout);
  }
  return layouts;
}

std::vector<MappingOptions> tuned_options(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                                          const CacheChoice& cache) {
  return CacheStore(cache, problem_of(def, signature, device)).tuned_options();
}

Provenance choose_options(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                          const std::optional<MappingOptions>& options, const CacheChoice& cache) {
  Provenance provenance;
  with_large_stack([&] {
    ForgivingCache stored(cache, problem_of(def, signature, device));
    const auto use = [&](const MappingOptions& chosen, bool tuned) {
      // This throws if they no longer work.
      if (tuned) lower(specialise_def(def, signature), chosen.settings(), device.target());
      return Provenance{.options = chosen, .tuned = tuned};
    };
    provenance = with_chosen_options(
        options, stored, use, [&] { return Compilation::taking(untuned_options(stored, def, signature, device)); });
    provenance.warnings = stored.warnings();
  });
  return provenance;
}

}  // namespace tc
