#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tc/api/binding.h"
#include "tc/api/executor.h"
#include "tc/autotuner/tuner.h"

// What the C++ and the Python interface share.
namespace tc::api {

/// An executable that is called with DLPack tensors.
class BoundDef {
 public:
  /// `device` is as in `CompileConfig`.
  static BoundDef compile(std::shared_ptr<const lang::CheckedDef> def, const Binding& binding, std::string_view device,
                          const std::optional<MappingOptions>& options, const CacheChoice& cache);

  /// `executable` was made for `binding`.
  BoundDef(std::shared_ptr<const lang::CheckedDef> def, Binding binding, std::shared_ptr<const Executable> executable,
           std::vector<std::string> warnings = {});

  const lang::CheckedDef& def() const { return *def_; }
  const Executable& executable() const { return *executable_; }
  const DLDevice& place() const { return place_; }
  /// What cost time while it was made, for the interface to pass on.
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Each throws an `Error` that says how they differ from what was compiled for.
  void check_inputs(const Binding& binding) const;
  void check_outputs(Tensors outputs) const;

  /// The tensors have passed those checks.
  void run(Tensors inputs, Tensors outputs, void* workspace, Stream stream) const;

 private:
  std::shared_ptr<const lang::CheckedDef> def_;
  std::vector<Argument> inputs_;
  std::shared_ptr<const Executable> executable_;
  DLDevice place_;
  std::vector<std::string> warnings_;
};

/// The device called `name`, or if that is empty the one of the binding's arrays. Throws if it cannot reach them.
std::shared_ptr<const Device> device_for(const Binding& binding, std::string_view name);

std::vector<const void*> addresses_of(Tensors inputs);

/// The `tensorc` that was installed with this code; failing that just its name, for $PATH.
std::string find_tensorc();

/// With that as its worker. Throws `Error` for a senseless budget.
TuneConfig tune_config(const TuningBudget& budget, std::optional<MappingOptions> start);

}  // namespace tc::api
