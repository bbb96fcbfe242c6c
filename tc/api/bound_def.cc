#include "tc/api/bound_def.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory_resource>
#include <mutex>
#include <unordered_map>

#include "tc/api/recompilation.h"
#include "tc/api/reports.h"
#include "tc/base/error.h"

namespace tc::api {
namespace {

DLDevice place_of(const Device& device) {
  const std::optional<int> ordinal = ordinal_in(name_of(device).name);
  return ordinal ? DLDevice{kDLCUDA, *ordinal} : kHost;
}

[[noreturn]] void mismatch(const lang::CheckedDef& def, std::string_view name, std::string_view given,
                           std::string_view expected) {
  throw Error(fmt::format("'{}' is {}, but '{}' was compiled for {}", name, given, def.name, expected));
}

}  // namespace

struct BoundDef::Family {
  static constexpr std::size_t kMostRecent = 1024;

  BoundDef compile(std::shared_ptr<const lang::CheckedDef> def, const Binding& binding) const {
    auto executable = specialiser->compile(*def, binding.signature, device_for(binding, device), options, cache);
    std::vector<std::string> warnings = executable->provenance().warnings;
    if (!executable->provenance().cache_hit) {
      if (const std::optional<std::string> warning = note_compilation(*def, binding)) warnings.push_back(*warning);
    }
    return {std::move(def), binding, std::move(executable), std::move(warnings)};
  }

  std::shared_ptr<Specialiser> specialiser;
  std::string device;
  std::optional<MappingOptions> options;
  CacheChoice cache;
  std::mutex mutex;
  std::unordered_map<Binding, std::shared_ptr<const BoundDef>, BindingHash> recent;
};

BoundDef BoundDef::compile(std::shared_ptr<const lang::CheckedDef> def, const Binding& binding, std::string_view device,
                           const std::optional<MappingOptions>& options, const CacheChoice& cache,
                           const std::shared_ptr<Specialiser>& specialiser) {
  auto family = std::make_shared<Family>(specialiser, std::string(device), options, cache);
  BoundDef bound = family->compile(std::move(def), binding);
  if (specialiser->dynamic().names_any() || bound.executable().list().formulas) bound.family_ = std::move(family);
  return bound;
}

std::shared_ptr<const BoundDef> BoundDef::recent(const Binding& binding) const {
  const std::lock_guard lock(family_->mutex);
  const auto found = family_->recent.find(binding);
  return found == family_->recent.end() ? nullptr : found->second;
}

std::shared_ptr<const BoundDef> BoundDef::at(const Binding& binding) const {
  if (auto found = recent(binding)) return found;
  check_place(binding);
  auto made = std::make_shared<const BoundDef>(family_->compile(def_, binding));
  const std::lock_guard lock(family_->mutex);
  if (family_->recent.size() == Family::kMostRecent) family_->recent.clear();
  return family_->recent[binding] = std::move(made);
}

BoundDef::BoundDef(std::shared_ptr<const lang::CheckedDef> def, Binding binding,
                   std::shared_ptr<const Executable> executable, std::vector<std::string> warnings)
    : def_(std::move(def)),
      inputs_(std::move(binding.signature.inputs)),
      executable_(std::move(executable)),
      place_(place_of(*executable_->device())),
      warnings_(std::move(warnings)) {}

void BoundDef::check_inputs(const Binding& binding) const {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Argument& given = binding.signature.inputs[i];
    if (!same(given, inputs_[i])) mismatch(*def_, def_->inputs[i].name, describe(given), describe(inputs_[i]));
  }
  check_place(binding);
}

void BoundDef::check_place(const Binding& binding) const {
  if (binding.place && *binding.place != place_) {
    throw Error(fmt::format("the tensors are on {}, but '{}' was compiled for {}", to_string(*binding.place),
                            def_->name, to_string(place_)));
  }
}

void BoundDef::check_outputs(Tensors outputs) const {
  check_count(def_->syntax(), def_->syntax().outputs, "outputs", outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const BufferSlot& slot = executable_->outputs()[i];
    const Layout given = layout_of(outputs[i], slot.name);
    if (given != slot.layout) mismatch(*def_, slot.name, tc::to_string(given), tc::to_string(slot.layout));
  }
}

void BoundDef::check() const {
  executable_->check();
  if (!family_) return;
  family_->specialiser->check();
  const std::lock_guard lock(family_->mutex);
  for (const auto& [binding, other] : family_->recent) other->executable_->check();
}

void BoundDef::run(Tensors inputs, Tensors outputs, void* workspace, Stream stream) const {
  // A warm call should not allocate.
  std::array<void*, 64> usual;  // NOLINT(*-member-init)
  std::pmr::monotonic_buffer_resource memory(usual.data(), sizeof usual);
  std::pmr::vector<void*> addresses(&memory);
  addresses.reserve(inputs.size() + outputs.size());
  for (const Tensors tensors : {inputs, outputs})
    std::ranges::transform(tensors, std::back_inserter(addresses), address_of);
  const std::span all(addresses);
  executable_->run(all.first(inputs.size()), all.last(outputs.size()), workspace, stream);
}

std::shared_ptr<const Device> device_for(const Binding& binding, std::string_view name) {
  const std::string place = to_string(binding.place.value_or(kHost));
  const bool follows_tensors = name.empty() || (name == "cuda" && place != "cpu");
  auto device = open_device(follows_tensors ? place : name);
  if (binding.place && *binding.place != place_of(*device)) {
    throw Error(fmt::format("the tensors are on {}, out of reach of the device '{}'", place, name));
  }
  return device;
}

std::vector<const void*> addresses_of(Tensors inputs) {
  std::vector<const void*> addresses(inputs.size());
  std::ranges::transform(inputs, addresses.begin(), address_of);
  return addresses;
}

std::string find_tensorc() {
  // This code is beside the program, or in PREFIX/lib or PREFIX/python/tensor_comprehensions with it in PREFIX/bin.
  Dl_info info{};
  if (::dladdr(reinterpret_cast<void*>(&find_tensorc), &info) != 0 && info.dli_fname) {
    const std::string file = info.dli_fname;
    for (const char* way : {"", "../bin/", "../../bin/"}) {
      const std::string path = file.substr(0, file.rfind('/') + 1) + way + "tensorc";
      if (::access(path.c_str(), X_OK) == 0) return path;
    }
  }
  return "tensorc";
}

TuneConfig tune_config(const TuningBudget& budget, std::optional<MappingOptions> start, Dynamic dynamic) {
  if (!std::isfinite(budget.seconds) || budget.seconds < 0 || budget.candidates < 0 || budget.threads < 0) {
    throw Error("the seconds, candidates and threads of a search must be finite and not negative");
  }
  return {.seconds = budget.seconds,
          .threads = budget.threads,
          .seed = budget.seed,
          .max_candidates = budget.candidates,
          .start = std::move(start),
          .worker = {find_tensorc(), "worker"},
          .devices = budget.devices,
          .min_threads = budget.min_threads,
          .dynamic = std::move(dynamic)};
}

BoundDef winner_of(const TuneResult& result, std::shared_ptr<const lang::CheckedDef> def, const Binding& binding,
                   std::string_view device, const Dynamic& dynamic, const CacheChoice& cache) {
  if (!dynamic.names_any()) return {std::move(def), binding, result.executable, warnings_of(result)};
  return BoundDef::compile(std::move(def), binding, device, result.options, cache,
                           std::make_shared<Specialiser>(dynamic));
}

}  // namespace tc::api
