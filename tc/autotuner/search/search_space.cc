#include "tc/autotuner/search/search_space.h"

#include <array>
#include <deque>
#include <mutex>

#include "tc/base/error.h"
#include "tc/group/reductions/split_k.h"
#include "tc/map/selection.h"
#include "tc/options/fields.h"
#include "tc/options/mapping_options.h"
#include "tc/plan/plan.h"

namespace tc {
namespace {

using map::Random;
using Sizes = std::vector<std::int64_t>;
using Strategy = std::optional<FusionStrategy>;

constexpr std::array<Strategy, 4> kStrategies{std::nullopt, FusionStrategy::Max, FusionStrategy::Preserve3Coincident,
                                              FusionStrategy::Min};
/// A mapper or a fusion is left out if its estimate is this many times that of the usual one.
constexpr double kHopeless = 2.5;
constexpr int kAttemptsAtAField = 12;

template <class Enum>
std::vector<Enum> all_of_type() {
  std::vector<Enum> values(names_of(Enum{}).size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i + 1);
  return values;
}

/// Calls `visit(member, other)` for each member of `settings`, with the same member of `others`.
void for_each_pair(KernelSettings& settings, const KernelSettings& others, const auto& visit) {
  std::vector<const void*> members;
  for_each_kernel_field(others, [&](const OptionField&, const auto& member) { members.push_back(&member); });
  auto next = members.begin();
  for_each_kernel_field(settings, [&]<class Member>(const OptionField&, Member& member) {
    visit(member, *static_cast<const Member*>(*next++));
  });
}

/// Returns `settings`, with those single values of `others` that it leaves open.
KernelSettings filled(KernelSettings settings, const KernelSettings& others) {
  for_each_pair(settings, others, []<class Member>(Member& member, const Member& other) {
    if constexpr (!std::is_same_v<Member, Sizes>) member = member ? member : other;
  });
  return settings;
}

/// The single values of `asked` that a mapping does not count among its own settings.
KernelSettings unreported(KernelSettings asked, const KernelSettings& reported) {
  for_each_pair(asked, reported, []<class Member>(Member& member, const Member& other) {
    if (other != Member{}) member = {};
  });
  return asked;
}

void change(std::int64_t& size, Random& random) { size = random() % 2 == 0 ? 2 * size : ceil_div(size, 2); }
void change(Sizes& sizes, Random& random) {
  if (!sizes.empty()) change(sizes[random() % sizes.size()], random);
}
void change(std::optional<std::int64_t>& size, Random& random) {
  if (size) return change(*size, random);
  size = map::pick(random, {1, 2, 3, 4, 8, 16});
}
void change(std::optional<bool>& flag, Random& random) { flag = flag ? !*flag : random() % 2 == 0; }
/// Another mapper or operation needs other sizes too, which is for `explore`.
template <class Enum>
void change(std::optional<Enum>& /*choice*/, Random& /*random*/) {}

KernelSettings with_a_field_changed(KernelSettings settings, Random& random) {
  std::uint64_t count = 0;
  for_each_kernel_field(settings, [&](const OptionField&, const auto&) { ++count; });
  std::uint64_t chosen = random() % count;
  for_each_kernel_field(settings, [&](const OptionField&, auto& member) {
    if (chosen-- == 0) change(member, random);
  });
  return settings;
}

/// Holds the settings that a group's mapper arrives at, and its estimate for them.
struct Resolved {
  KernelSettings settings;
  double microseconds = 0;
  std::vector<map::Demand> demands;
};

/// One way to fuse the program, and the choices for its groups.
class Fusion {
 public:
  Fusion(const Program& program, const Settings& settings, const Target& target)
      : plan_(make_plan(program, settings, target)), target_(target), variants_(plan_.groups.size()) {
    for (const Group& group : plan_.groups) texts_.push_back(to_string(group, plan_.tensors));
  }

  int size() const { return static_cast<int>(texts_.size()); }
  /// Groups that are the same in two fusions have the same text.
  const std::vector<std::string>& texts() const { return texts_; }

  Resolved resolve(const Settings& whole, int group, const KernelSettings& own) {
    const Settings relevant{.intra_tile_schedule = whole.intra_tile_schedule, .kernel = own};
    const std::pair key(group, MappingOptions(relevant).toProtobufSerializedString());
    std::unique_lock lock(mutex_);
    if (const auto known = resolved_.find(key); known != resolved_.end()) return known->second;
    lock.unlock();
    const map::Candidate candidate = candidate_for(whole, group, own);
    Resolved result{filled(candidate.settings(), own), plan_.runs_of(group) * candidate.microseconds()};
    for (const auto& kernel : candidate.kernels) result.demands.push_back(kernel->demand());
    lock.lock();
    return resolved_[key] = result;
  }

  /// Picks a group, the more likely the longer it takes.
  int pick_group(const Settings& whole, Random& random) {
    std::vector<double> times(size());
    for (int group = 0; group < size(); ++group) times[group] = resolve(whole, group, {}).microseconds + 1e-3;
    return std::discrete_distribution(times.begin(), times.end())(random);
  }

  KernelSettings explore(const Settings& whole, int group, Random& random) {
    const std::vector<KernelSettings>& variants = variants_of(whole, group);
    const std::size_t variant = random() % 2 == 0 ? 0 : random() % variants.size();
    KernelSettings asked = variants[variant];
    if (can_split(plan_.groups[group]) && random() % (asked.split == 1 ? 5 : 2) == 0) {
      asked.split = std::max<std::int64_t>(1, asked.split.value_or(1) * map::pick(random, {0, 1, 2, 3, 6, 8, 16}) / 4);
    }
    // Only the affine mapper's search on a GPU has chance in it.
    const bool is_random = target_.is_gpu() && asked.mapper == MapperKind::Affine;
    if (is_random && random() % 2 == 0) asked.use_shared_memory = random() % 2 == 0;
    const map::Effort effort{map::pick(random, {0.2, 0.5, 1.0}), random()};
    const KernelSettings found = filled(candidate_for(whole, group, asked, effort).settings(), asked);
    return found == resolve(whole, group, {}).settings || random() % 3 == 0 ? step(whole, group, found, random) : found;
  }

  /// Changes the settings by the mapper's own mutation, and else by a change of one option, which also reaches those
  /// that the mapper leaves open.
  KernelSettings step(const Settings& whole, int group, const KernelSettings& own, Random& random) {
    const map::Candidate present = candidate_for(whole, group, own);
    const bool resplit = present.split > 1 && random() % 5 == 0;
    KernelSettings near = resplit ? present.settings() : present.kernels[present.main]->mutated(random);
    near.split =
        resplit ? std::max<std::int64_t>(2, present.split * map::pick(random, {2, 3, 6, 8}) / 4) : present.split;
    KernelSettings next = filled(near, unreported(own, present.settings()));
    if (next != own && (!target_.is_gpu() || random() % 5 != 0)) return next;
    const double before = resolve(whole, group, own).microseconds;
    for (int attempt = 0; attempt < kAttemptsAtAField; ++attempt) {
      try {
        const Resolved after = resolve(whole, group, with_a_field_changed(own, random));
        // On a GPU, an option that leaves the estimate as it was is one that the mapper ignores.
        if (target_.is_gpu() ? after.microseconds != before : after.settings != own) return after.settings;
      } catch (const OptionsError&) {
        continue;
      }
    }
    return next;
  }

 private:
  struct Variants {
    std::once_flag made;
    std::vector<KernelSettings> list;
  };

  map::Candidate candidate_for(const Settings& whole, int group, const KernelSettings& own,
                               const map::Effort& effort = {}) const {
    return map::map_group(plan_.groups[group], plan_.tensors, target_, whole, own, effort);
  }

  /// The mappers and tile operations that apply and are not hopeless, the usual ones first.
  const std::vector<KernelSettings>& variants_of(const Settings& whole, int group) {
    std::vector<KernelSettings>& list = variants_[group].list;
    std::call_once(variants_[group].made, [&] {
      const Resolved usual = resolve(whole, group, {});
      const auto add = [&](const KernelSettings& found) {
        const KernelSettings variant{
            .mapper = found.mapper, .split = found.split, .tile_operation = found.tile_operation};
        if (std::ranges::find(list, variant) == list.end()) list.push_back(variant);
      };
      const auto has_operations = [&](const KernelSettings& asked) {
        try {
          const Resolved found = resolve(whole, group, asked);
          if (found.microseconds < kHopeless * usual.microseconds) add(found.settings);
          return found.settings.tile_operation.has_value();
        } catch (const OptionsError&) {
          return false;
        }
      };
      add(usual.settings);
      for (const MapperKind mapper : all_of_type<MapperKind>()) {
        if (!has_operations({.mapper = mapper})) continue;
        for (const TileOperation operation : all_of_type<TileOperation>())
          has_operations({.mapper = mapper, .tile_operation = operation});
      }
    });
    return list;
  }

  const Plan plan_;
  const Target& target_;
  std::vector<std::string> texts_;
  std::deque<Variants> variants_;
  std::mutex mutex_;
  std::map<std::pair<int, std::string>, Resolved> resolved_;
};

}  // namespace

/// Fusions are planned when they are first asked for, so that the tuner's threads share that work.
class SearchSpace::State {
 public:
  State(Program program, Settings start, Target target)
      : program_(std::move(program)), start_(std::move(start)), target_(std::move(target)) {}

  Fusion& fusion_of(const Settings& settings) { return fusion(settings.outer_schedule.fusion_strategy); }

  /// Whether the strategy gives groups that none before it gives, and is not hopeless.
  bool is_worth_trying(const SearchSpace& space, Strategy strategy) {
    try {
      for (auto earlier = kStrategies.begin(); *earlier != strategy; ++earlier) {
        if (fusion(*earlier).texts() == fusion(strategy).texts()) return false;
      }
      return space.forecast(with(strategy)).microseconds < kHopeless * space.forecast(with({})).microseconds;
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      return false;  // a temporary that is not fused may be beyond any memory
    }
  }

  /// Returns `parent` under another strategy. The groups that stay as they were keep their settings.
  Settings fused_by(const Settings& parent, Strategy strategy) {
    Settings settings = with(strategy);
    const std::vector<std::string>&before = fusion_of(parent).texts(), &after = fusion(strategy).texts();
    for (const auto& [group, own] : parent.overrides) {
      const auto same = group < std::ssize(before) ? std::ranges::find(after, before[group]) : after.end();
      if (same != after.end()) settings.overrides[static_cast<int>(same - after.begin())] = own;
    }
    return settings;
  }

 private:
  Settings with(Strategy strategy) const {
    Settings settings = start_;
    settings.outer_schedule.fusion_strategy = strategy;
    return settings;
  }

  Fusion& fusion(Strategy strategy) {
    const std::size_t index = std::ranges::find(kStrategies, strategy) - kStrategies.begin();
    const std::lock_guard lock(mutexes_[index]);
    if (!fusions_[index]) fusions_[index] = std::make_unique<Fusion>(program_, with(strategy), target_);
    return *fusions_[index];
  }

  const Program program_;
  const Settings start_;
  const Target target_;
  std::array<std::mutex, kStrategies.size()> mutexes_;
  std::array<std::unique_ptr<Fusion>, kStrategies.size()> fusions_;
};

SearchSpace::SearchSpace(const Program& program, const Settings& start, const Target& target)
    : state_(std::make_unique<State>(program, start, target)) {}

SearchSpace::~SearchSpace() = default;

Settings SearchSpace::explore(const Settings& parent, Random& random) const {
  Settings settings = parent;
  const Strategy strategy = kStrategies[random() % kStrategies.size()];
  if (strategy != parent.outer_schedule.fusion_strategy && random() % 2 == 0 &&
      state_->is_worth_trying(*this, strategy)) {
    settings = state_->fused_by(parent, strategy);
    if (random() % 3 != 0) return settings;
  }
  Fusion& fusion = state_->fusion_of(settings);
  if (fusion.size() == 0) return settings;
  const int group = fusion.pick_group(settings, random);
  settings.overrides[group] = fusion.explore(settings, group, random);
  return settings;
}

Settings SearchSpace::mutate(const Settings& parent, Random& random) const {
  Fusion& fusion = state_->fusion_of(parent);
  if (fusion.size() == 0) return parent;
  const int group = fusion.pick_group(parent, random);
  Settings settings = parent;
  settings.overrides[group] =
      fusion.step(parent, group, fusion.resolve(parent, group, parent.for_group(group)).settings, random);
  return settings;
}

Settings SearchSpace::cross(const Settings& parent, const Settings& other, Random& random) const {
  Fusion& fusion = state_->fusion_of(parent);
  Settings settings = parent;
  for (const auto& [group, theirs] : state_->fused_by(other, parent.outer_schedule.fusion_strategy).overrides) {
    if (fusion.size() > 1) {
      if (random() % 2 == 0) settings.overrides[group] = theirs;
      continue;
    }
    KernelSettings own = fusion.resolve(parent, group, parent.for_group(group)).settings;
    if (own.mapper != theirs.mapper || own.tile_operation != theirs.tile_operation) continue;
    // The lists of sizes only make sense together.
    for_each_pair(own, theirs, [&]<class Member>(Member& member, const Member& their_member) {
      if (!std::is_same_v<Member, Sizes> && random() % 2 == 0) member = their_member;
    });
    settings.overrides[group] = own;
  }
  return settings;
}

SearchSpace::Forecast SearchSpace::forecast(const Settings& settings) const {
  Fusion& fusion = state_->fusion_of(settings);
  Forecast forecast{settings};
  for (int group = 0; group < fusion.size(); ++group) {
    const Resolved resolved = fusion.resolve(settings, group, settings.for_group(group));
    forecast.complete.overrides[group] = resolved.settings;
    forecast.microseconds += resolved.microseconds;
    std::ranges::copy(resolved.demands, std::back_inserter(forecast.demands));
  }
  return forecast;
}

}  // namespace tc
