#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tc/core/compile.h"
#include "tc/options/dynamic.h"

namespace tc {

/// Decides for each new signature of a def between kernels for just that one, and kernels with parameters. It remembers
/// the values that it has seen, and keeps the latter kernels loaded. It may be used from many threads.
class Specialiser {
 public:
  /// A size, scalar or stride that has had this many values becomes a parameter at the next.
  static constexpr std::size_t kMostFixedValues = 4;

  explicit Specialiser(Dynamic dynamic);

  const Dynamic& dynamic() const { return dynamic_; }

  /// As `tc::compile`, which it leaves all to if nothing is a parameter, or the cache has kernels or options for this
  /// very signature.
  std::shared_ptr<const Executable> compile(const lang::CheckedDef& def, const Signature& signature,
                                            const std::shared_ptr<const Device>& device,
                                            const std::optional<MappingOptions>& options, const CacheChoice& cache);

  /// The signature with the parameters that `compile` would make kernels for. It compiles and remembers nothing.
  Signature signature_for(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                          const std::optional<MappingOptions>& options, const CacheChoice& cache) const;

  /// As `Executable::check`, for the kernels with parameters.
  void check() const;

 private:
  using ExecutablePointer = std::shared_ptr<const Executable>;
  class Call;

  /// The first few distinct values of a symbol, and what divides all that it has had.
  struct History {
    std::set<std::int64_t> values;
    std::int64_t divisor = 0;

    void add(std::int64_t value);
  };
  /// The positions of parameters that must be fixed, and why.
  struct Refusal {
    std::set<int> positions;
    std::string reason;
    int count = 0;
  };

  Signature with_parameters(const lang::CheckedDef& def, Signature signature, std::span<const Parameter> symbols) const;

  Dynamic dynamic_;
  mutable std::mutex mutex_;
  /// By the def's instance and the symbol's name.
  std::map<std::pair<std::string, std::string>, History> histories_;
  /// By the id of a problem with parameters.
  std::map<std::string, Refusal> refusals_;
  /// Each with the id of its pattern. The newest is last.
  std::vector<std::pair<std::string, ExecutablePointer>> loaded_;
};

}  // namespace tc
