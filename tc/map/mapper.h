#pragma once

#include <memory>
#include <optional>

#include "tc/map/cost.h"
#include "tc/map/tiling_search.h"

namespace tc::map {

/// One way of making a group into a kernel.
class Mapping {
 public:
  virtual ~Mapping() = default;

  /// The estimated time.
  virtual double microseconds() const = 0;
  /// The settings that ask for this very mapping.
  virtual KernelSettings settings() const = 0;
  /// Those of a similar mapping, for a tuner.
  virtual KernelSettings mutated(Random& random) const = 0;
  /// What other kernels have to compute before this one, and after it.
  virtual std::vector<Group> preparation() const { return {}; }
  virtual std::vector<Group> completion() const { return {}; }
  /// The loops, and how they are mapped.
  virtual std::string describe() const = 0;
  virtual kernel::Kernel emit(std::string name) const = 0;
};

/// How hard a mapper looks for what the settings leave open.
struct Effort {
  /// Scales the number of alternatives that it estimates.
  double scale = 1;
  std::uint64_t seed = 0;
};

// A mapping refers to the context's members, which must outlive it. All throw `OptionsError`. All but
// `map_for_cpu` are for a GPU.

/// Applies to any group.
std::unique_ptr<Mapping> map_affine(const Group& group, const Context& context, const KernelSettings& settings,
                                    const Effort& effort);

std::unique_ptr<Mapping> map_reduction(const Group& group, const Context& context, const KernelSettings& settings);

/// Null unless the group is a product, in the sense of `as_product`.
std::unique_ptr<Mapping> map_contraction(const Group& group, const Context& context, const KernelSettings& settings);

/// The contraction mapper's form for sm_90, which splits by itself. Null unless the group is a product for tensor
/// cores, and the settings leave room for it.
std::unique_ptr<Mapping> map_warpgroup_product(const Group& group, const Context& context,
                                               const KernelSettings& settings);

/// For a group that `as_sweep` takes. It splits by itself.
std::unique_ptr<Mapping> map_chain(const Group& group, const Context& context, const KernelSettings& settings);

/// The form that all mappers have on a CPU.
std::unique_ptr<Mapping> map_for_cpu(const Group& group, const Context& context, const KernelSettings& settings);

/// Refuses the sizes that only `affine` takes, and lists of threads or points that do not have `count` sizes.
void check_size_lists(const KernelSettings& settings, std::string_view mapper, std::size_t count);

/// The values to try for an option.
inline std::set<std::int64_t> stated_or(std::optional<std::int64_t> stated, std::set<std::int64_t> usual) {
  return stated ? std::set{*stated} : std::move(usual);
}

/// For a tuner: one of the best few of some choices, ranked by their estimates, that is not far behind `present`.
template <class Choice>
const Choice* pick_near_best(const std::multimap<double, Choice>& ranked, double present, Random& random) {
  const auto count = static_cast<std::size_t>(std::distance(ranked.begin(), ranked.upper_bound(1.3 * present)));
  if (count == 0) return nullptr;
  return &std::next(ranked.begin(), static_cast<std::ptrdiff_t>(random() % std::min<std::size_t>(count, 16)))->second;
}

/// Why `map_reduction` does not apply, if it does not.
std::optional<std::string> reduction_obstacle(const Group& group);

}  // namespace tc::map
