#pragma once

#include <span>
#include <string_view>

#include "tc/options/settings.h"
#include "tc/options/target.h"
#include "tc/plan/plan.h"
#include "tc/program/program.h"
#include "test/random.h"

namespace tc::test {

/// One way in which settings come about.
struct SettingsSource {
  std::string_view name;
  int weight = 1;
  /// The share of its settings that may be refused with an `OptionsError`.
  double most_refused = 0;
  Settings (*draw)(Random&, const Program&, const Target&) = nullptr;
};

/// The mapper that a def is shaped for.
enum class Aim { Any, Reduction, Contraction, TensorCores, Chain, Loop, Selection };

/// Gives a group these settings, unless it has its own already or they are refused.
void try_override(Settings& settings, const Plan& plan, int group, const KernelSettings& kernel, const Target& target);

std::span<const SettingsSource> settings_sources(Aim aim, const Target& target);
/// The `most_refused` of the sources of that name.
double most_refused_of(std::string_view name);

}  // namespace tc::test
