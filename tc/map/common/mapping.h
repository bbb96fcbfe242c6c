#pragma once

#include <memory>

#include "tc/kernel/kernel.h"
#include "tc/map/common/context.h"
#include "tc/map/common/cost.h"
#include "tc/map/common/random.h"

namespace tc::map {

/// One way of making a group into a kernel. It keeps a copy of its `Context`.
/// A mapper that cannot make one with the settings that it is given throws `OptionsError`.
class Mapping {
 public:
  virtual ~Mapping() = default;

  virtual Demand demand() const = 0;
  /// The estimated time: that of the demand, or more for a kernel that the mapper would rather avoid.
  virtual double microseconds() const = 0;
  /// The settings that ask for this very mapping.
  virtual KernelSettings settings() const = 0;
  /// Returns the settings of a similar mapping, for a tuner.
  virtual KernelSettings mutated(Random& random) const = 0;
  /// What other kernels have to compute before this one, and after it.
  virtual std::vector<Group> preparation() const { return {}; }
  virtual std::vector<Group> completion() const { return {}; }
  /// Describes the loops and how they are mapped, for `tensorc explain`.
  virtual std::string describe() const = 0;
  virtual kernel::Kernel emit(std::string name) const = 0;
};

/// How hard a mapper looks for what the settings leave open.
struct Effort {
  /// Scales the number of alternatives that it estimates.
  double scale = 1;
  std::uint64_t seed = 0;
};

/// Refuses the sizes that only `affine` takes, and lists of threads or points that do not have `count` sizes.
void check_size_lists(const KernelSettings& settings, std::string_view mapper, std::size_t count);

}  // namespace tc::map
