#include "test/map/random/campaign.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <sstream>

#include "tc/base/error.h"
#include "tc/base/system/files.h"
#include "tc/core/devices.h"
#include "tc/core/symbols.h"
#include "test/map/random/backward.h"
#include "test/map/random/families.h"
#include "test/map/random/features.h"
#include "test/map/random/parameters.h"
#include "test/map/random/shrink.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

constexpr std::string_view kRefusal = "the options are refused: ";
constexpr std::string_view kDrawn = "options from ", kRefused = "refusals of options from ";

/// The first words without numbers, which two faults of one kind have in common.
std::string kind_of(const std::string& fault) {
  constexpr int kWords = 6;
  std::istringstream words(fault.substr(0, fault.find('\n')));
  std::string kind;
  int count = 0;
  for (std::string word; count < kWords && words >> word;) {
    if (word.find_first_of("0123456789") != std::string::npos) continue;
    kind += word + ' ';
    ++count;
  }
  return kind;
}

std::string misfit_in(const Lowered& lowered, const Trace& trace, const Target& target) {
  for (const kernel::Kernel& kernel : lowered.kernels) {
    const auto [x, y, z] = kernel.block;
    if (x * y * z > target.max_threads_per_block || kernel.shared_bytes > target.max_shared_per_block)
      return kernel.name + " does not fit the device";
    if (trace.schedule.find(kernel.name) == std::string::npos) return "the schedule leaves out " + kernel.name;
  }
  return "";
}

/// What `find_fault` returns or throws.
std::string caught(const std::function<std::string()>& find_fault) {
  try {
    return find_fault();
  } catch (const OptionsError& error) {
    return std::string(kRefusal) + error.what();
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::string in_child_process(const std::function<std::string()>& find_fault) {
  const TemporaryDirectory directory;
  const pid_t child = ::fork();
  ensure(child >= 0, "there is no room for a process");
  if (child == 0) {
    write_file(directory / "fault", caught(find_fault));
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return read_file_if_present(directory / "fault").value_or(fmt::format("the process ends with status {}", status));
}

/// A seed on one device.
class Attempt {
 public:
  Attempt(const Campaign& campaign, std::int64_t seed, const NamedDevice& place, const Observer& observer)
      : campaign_(campaign), seed_(seed), place_(place), observer_(observer) {}

  /// Returns whether all is well.
  bool run(const Example& example, Trial& trial, Random& random) const {
    const Target& target = place_.device->target();
    const SettingsSource& source = random.pick_weighted(settings_sources(family_of(seed_).aim, target));
    Case whole{example};
    observer_(Event::Starts, report(whole, fmt::format("drawing options from {}", source.name)));
    std::string fault = caught([&] {
      whole.settings = source.draw(random, trial.program(), target);
      observer_(Event::Starts, report(whole, "running"));
      return fault_of(trial, whole.settings, observer_);
    });
    observer_(Event::Counts, fmt::format("{}{}", kDrawn, source.name));
    if (fault.starts_with(kRefusal) && source.most_refused > 0) {
      observer_(Event::Counts, fmt::format("{}{}", kRefused, source.name));
      return true;
    }
    observer_(Event::Counts, "cases");
    observer_(Event::Counts, "cases on the " + place_.name);
    if (fault.empty()) return true;
    observer_(Event::Fails, report(whole, fault));
    if (!fault.starts_with(kRefusal)) shrink(whole, kind_of(fault));
    return false;
  }

 private:
  std::string report(const Case& whole, std::string_view fault) const {
    if (fault.ends_with('\n')) fault.remove_suffix(1);
    return fmt::format("seed {} on the {}: {}\n{}", seed_, place_.name, fault,
                       replay_script(whole.example, whole.settings, *place_.device));
  }

  std::string fault_here(Trial& trial, const Settings& settings, const Observer& observer) const {
    const Device& device = *place_.device;
    Trace trace;
    const auto print = [&](const Program& program) {
      PrintedDef def{campaign_.lower(program, settings, device.target(), &(trace = {}))};
      for (const kernel::Kernel& kernel : def.lowered.kernels) def.sources.push_back(device.print(kernel));
      return def;
    };
    const auto count = [&](const std::string& what) { observer ? observer(Event::Counts, what) : void(); };
    const std::optional<PrintedDef> printed =
        campaign_.dynamic ? with_random_parameters(trial.example(), seed_, print) : print(trial.program());
    if (!printed) return "";
    const PrintedDef& def = *printed;
    if (campaign_.dynamic) count("cases with parameters");
    for (const std::string& feature : observer ? features_of(def.lowered, trace) : std::set<std::string>{})
      observer(Event::Counts, feature);
    if (std::string misfit = misfit_in(def.lowered, trace, device.target()); !misfit.empty()) return misfit;
    if (campaign_.depth == Depth::Lower) return "";
    if (campaign_.depth == Depth::Run && campaign_.dynamic) {
      // At other sizes an element may fail that no output depends on. Then kernels for those very sizes skip it too.
      const auto is_fair = [&](Trial& other) {
        return passes_plainly(other) && (other.expected_values() ||
                                         caught([&] { return other.difference_on(place_.device, settings); }).empty());
      };
      return difference_with_parameters(trial.example(), seed_, def, place_.device, is_fair,
                                        [&] { count("runs with parameters"); });
    }
    if (campaign_.depth == Depth::Run) return trial.difference_of(def, place_.device);
    return std::ranges::count(Builder(device).build(def, 1).code, "", &KernelCode::binary) == 0 ? ""
                                                                                                : "a binary is empty";
  }

  std::string fault_of(Trial& trial, const Settings& settings, const Observer& observer = {}) const {
    const auto find_fault = [&] { return fault_here(trial, settings, observer); };
    return campaign_.isolates ? in_child_process(find_fault) : caught(find_fault);
  }

  /// An edit can make a def whose result depends on rounding. Then even the plainest kernels are likely to be "wrong".
  bool passes_plainly(Trial& trial) const {
    const Settings plain{.outer_schedule = {FusionStrategy::Min}, .kernel = {.mapper = MapperKind::Affine}};
    return campaign_.depth == Depth::Run &&
           caught([&] { return trial.difference_on(open_device("emulator"), plain); }).empty();
  }

  void shrink(const Case& whole, const std::string& kind) const {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                             std::chrono::duration<double>(campaign_.seconds_to_shrink));
    Trial original(whole.example, seed_);
    const bool has_control = passes_plainly(original);
    const auto fails = [&](const Case& smaller) {
      Trial trial(smaller.example, seed_);
      const std::string fault = fault_of(trial, smaller.settings);
      if (kind_of(fault) != kind || (has_control && !passes_plainly(trial))) return false;
      observer_(Event::Shrinks, report(smaller, fault));
      return true;
    };
    // A GPU that has faulted fails whatever it is given.
    if (caught([&] { return place_.device->synchronize(nullptr), ""; }).empty()) shrunk(whole, fails, deadline);
  }

  const Campaign& campaign_;
  std::int64_t seed_;
  const NamedDevice& place_;
  const Observer& observer_;
};

}  // namespace

void Tally::note(Event event, const std::string& text) {
  switch (event) {
    case Event::Starts: last_started = text; break;
    case Event::Counts: ++counts[text]; break;
    case Event::Fails: failures.push_back(text); break;
    case Event::Shrinks: failures.back() = text; break;
  }
}

void Tally::add(const Tally& other) {
  for (const auto& [name, count] : other.counts) counts[name] += count;
  failures.insert(failures.end(), other.failures.begin(), other.failures.end());
}

std::int64_t Tally::count(const std::string& name) const { return counts.contains(name) ? counts.at(name) : 0; }

void Campaign::try_seed(std::int64_t seed, const Observer& observer) const {
  if (family_of(seed).name.find(family) == std::string_view::npos) return;
  Example example = random_example(seed, scale);
  observer(Event::Starts, fmt::format("seed {}: specialising\n{}", seed, example.source));
  try {
    if (gradients) {
      std::optional<Example> backward = backward_of(example, seed);
      if (!backward) return;
      example = std::move(*backward);
    }
    if (dynamic && symbols_of(*def_of(example), example.signature).empty()) return;
    observer(Event::Counts, "programs");
    observer(Event::Counts, fmt::format("programs of the family {}", family_of(seed).name));
    Trial trial(example, seed);
    Random random(~seed);
    for (int i = 0; i < cases_each; ++i) {
      const NamedDevice place = random.pick(devices);
      if (!Attempt(*this, seed, place, observer).run(example, trial, random)) return;
    }
  } catch (const std::exception& error) {
    observer(Event::Fails, fmt::format("seed {} is refused: {}\n{}", seed, error.what(), example.source));
  }
}

std::vector<std::string> excess_refusals(const Tally& tally) {
  std::vector<std::string> complaints;
  for (const auto& [name, refused] : tally.counts) {
    if (!name.starts_with(kRefused)) continue;
    const std::string source = name.substr(kRefused.size());
    const std::int64_t drawn = tally.count(std::string(kDrawn) + source);
    const double allowed = most_refused_of(source) * static_cast<double>(drawn);
    if (static_cast<double>(refused) > allowed + 3 * std::sqrt(allowed))
      complaints.push_back(fmt::format("{} of {} options from {} are refused", refused, drawn, source));
  }
  return complaints;
}

}  // namespace tc::test
