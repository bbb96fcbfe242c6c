#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tc/api/binding.h"
#include "tc/api/executor.h"
#include "tc/autotuner/tuner.h"
#include "tc/core/specialiser.h"

// What the C++ and the Python interface share.
namespace tc::api {

/// An executable that is called with DLPack tensors.
class BoundDef {
 public:
  /// `device` is as in `CompileConfig`. The specialiser may serve other calls of the def too.
  static BoundDef compile(std::shared_ptr<const lang::CheckedDef> def, const Binding& binding, std::string_view device,
                          const std::optional<MappingOptions>& options, const CacheChoice& cache,
                          const std::shared_ptr<Specialiser>& specialiser);

  /// `executable` was made for `binding`.
  BoundDef(std::shared_ptr<const lang::CheckedDef> def, Binding binding, std::shared_ptr<const Executable> executable,
           std::vector<std::string> warnings = {});

  const lang::CheckedDef& def() const { return *def_; }
  const Executable& executable() const { return *executable_; }
  const DLDevice& place() const { return place_; }
  /// What cost time while it was made, for the interface to pass on.
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Whether it has dynamic sizes, and so can give executables for other bindings.
  bool is_dynamic() const { return family_ != nullptr; }
  /// The one for that binding, which is compiled only if no kernels so far are right for it. It has no dynamic sizes
  /// itself.
  std::shared_ptr<const BoundDef> at(const Binding& binding) const;
  /// The same, but null unless it has been asked for lately.
  std::shared_ptr<const BoundDef> recent(const Binding& binding) const;

  /// Each throws an `Error` that says how they differ from what was compiled for.
  void check_inputs(const Binding& binding) const;
  void check_outputs(Tensors outputs) const;

  /// As `Executable::check`, for all that `at` has given too.
  void check() const;

  /// The tensors have passed those checks.
  void run(Tensors inputs, Tensors outputs, void* workspace, Stream stream) const;

 private:
  struct Family;

  void check_place(const Binding& binding) const;

  std::shared_ptr<const lang::CheckedDef> def_;
  std::vector<Argument> inputs_;
  std::shared_ptr<const Executable> executable_;
  DLDevice place_;
  std::vector<std::string> warnings_;
  std::shared_ptr<Family> family_;
};

/// The device called `name`, or if that is empty the one of the binding's arrays. Throws if it cannot reach them.
std::shared_ptr<const Device> device_for(const Binding& binding, std::string_view name);

std::vector<const void*> addresses_of(Tensors inputs);

/// The `tensorc` that was installed with this code; failing that just its name, for $PATH.
std::string find_tensorc();

/// With that as its worker. Throws `Error` for a senseless budget.
TuneConfig tune_config(const TuningBudget& budget, std::optional<MappingOptions> start, Dynamic dynamic);

/// The winner of a search, with the search's dynamic sizes.
BoundDef winner_of(const TuneResult& result, std::shared_ptr<const lang::CheckedDef> def, const Binding& binding,
                   std::string_view device, const Dynamic& dynamic, const CacheChoice& cache);

}  // namespace tc::api
