#include "tc/lang/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/base/system/log.h"
#include "tc/base/system/stack.h"
#include "tc/lang/scope.h"

namespace tc::lang {
namespace {

const Def& entry_of(const Module& module, std::string_view entry) {
  if (entry.empty() && module.defs.size() == 1) return module.defs[0];
  const auto found = std::ranges::find_if(module.defs, [&](const Def& def) { return def.name.text == entry; });
  if (found != module.defs.end()) return *found;
  const std::string names = fmt::format("{:.1000}", fmt::to_string(fmt::join(def_names(module), ", ")));
  const std::string& file = module.source.name();
  if (entry.empty()) throw Error(fmt::format("{} has several defs, so name the entry: one of {}", file, names));
  throw Error(fmt::format("{} has no def '{}' to be the entry; it has {}", file, entry, names));
}

std::shared_ptr<const CheckedDef> check_instance(const std::shared_ptr<const Module>& module, const Def& def,
                                                 const Instance& instance) {
  const LoggedStage logged("check", def.name.text);
  Library library(*module);
  CheckedDef checked{.name = std::string(def.name.text), .entry = entry_name(def, instance), .module = module};
  try {
    with_large_stack([&] { checked.body = library.check(def, instance); });
  } catch (const SourceError& error) {
    if (!def.is_generic()) throw;
    module->source.add_note(error, def.name.span, fmt::format("in the call of '{}'", checked.entry));
  }
  for (std::size_t i = 0; i < def.inputs.size() + def.outputs.size(); ++i) {
    const Variable& tensor = checked.body->tensors[i];
    (i < def.inputs.size() ? checked.inputs : checked.outputs)
        .push_back({std::string(tensor.name.text), tensor.type, tensor.rank, tensor.accumulator, tensor.inout});
  }
  checked.canonical_text = library.canonical_text();
  if (def.is_generic()) checked.canonical_text += fmt::format("# {}\n", checked.entry);
  return std::make_shared<const CheckedDef>(std::move(checked));
}

}  // namespace

const Def& CheckedDef::syntax() const { return *body->def; }

Entry::Entry(std::shared_ptr<const Module> module, std::string_view name)
    : module_(std::move(module)), def_(entry_of(*module_, name.substr(0, name.find('<')))) {
  if (const std::size_t open = name.find('<'); open != std::string_view::npos) {
    if (!name.ends_with('>')) throw Error(fmt::format("the entry '{}' lacks its closing '>'", name));
    stated_ = parse_stated(def_, name.substr(open + 1, name.size() - open - 2));
  }
  if (!def_.is_generic()) only_ = check_instance(module_, def_, {});
}

std::shared_ptr<const CheckedDef> Entry::instantiate(std::span<const Actual> actuals) const {
  if (only_) return only_;
  check_input_count(def_, actuals.size());
  try {
    return instantiate(bind_generics(def_, actuals, stated_));
  } catch (const BindingError& error) {
    if (error.argument >= 0) throw;
    throw Error(
        fmt::format("in the call of '{0}', {1}; state it, as in the entry '{0}<{2}=float>' or --types={2}=float",
                    def_.name.text, error.what(), error.variable));
  }
}

std::shared_ptr<const CheckedDef> Entry::instantiate() const {
  if (only_) return only_;
  if (def_.has_dots() && !stated_.dots) {
    throw Error(
        fmt::format("without arguments, '{0}' needs to be told how many dimensions '...' stands for, as in the "
                    "entry '{0}<...=2>' or --types=...=2",
                    def_.name.text));
  }
  return instantiate(std::vector<Actual>(def_.inputs.size()));
}

std::shared_ptr<const CheckedDef> Entry::instantiate(const Instance& instance) const {
  if (const std::lock_guard lock(mutex_); instances_.contains(instance)) return instances_.at(instance);
  std::shared_ptr<const CheckedDef> checked = check_instance(module_, def_, instance);
  const std::lock_guard lock(mutex_);
  return instances_.emplace(instance, std::move(checked)).first->second;
}

std::shared_ptr<const CheckedDef> check(std::shared_ptr<const Module> module, std::string_view entry) {
  return Entry(std::move(module), entry).instantiate();
}

}  // namespace tc::lang
