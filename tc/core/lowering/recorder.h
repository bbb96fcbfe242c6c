#pragma once

#include "tc/core/lowering/decisions.h"
#include "tc/core/lowering/lower.h"

namespace tc {

/// Writes down what lowering decides, as far as a `Trace` asks for it. With a null one it does nothing.
class Recorder {
 public:
  explicit Recorder(Trace* trace) : trace_(trace), decisions_(trace != nullptr ? trace->decisions : nullptr) {}

  /// These lists are null unless somebody asks. The second is for the next group.
  std::vector<Separation>* separations() const { return decisions_ != nullptr ? &decisions_->separations : nullptr; }
  std::vector<map::PassedOver>* passed_over() { return decisions_ != nullptr ? &passed_over_ : nullptr; }

  /// The group has been mapped for the plan's table as `chosen`, and emitted as `kernels`.
  void add_group(const Plan& plan, int group, const map::Candidate& chosen, std::span<const kernel::Kernel> kernels);
  void add_to_schedule(const std::string& lines);
  void finish(Plan plan, const LaunchList& list);

 private:
  Trace* trace_;
  Decisions* decisions_;
  std::vector<map::PassedOver> passed_over_;
};

}  // namespace tc
