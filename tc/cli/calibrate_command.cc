#include <fmt/format.h>
#include <gflags/gflags.h>

#include <filesystem>

#include "tc/autotuner/calibration/fit.h"
#include "tc/autotuner/job_list.h"
#include "tc/autotuner/search/build_pool.h"
#include "tc/autotuner/workers/bench.h"
#include "tc/autotuner/workers/shared_inputs.h"
#include "tc/base/error.h"
#include "tc/base/system/files.h"
#include "tc/base/system/interruption.h"
#include "tc/cli/arrays.h"
#include "tc/cli/commands.h"
#include "tc/cli/flags.h"
#include "tc/cli/interruption.h"
#include "tc/cli/job.h"
#include "tc/cli/outputs.h"
#include "tc/cli/tune_flags.h"
#include "tc/core/build.h"

namespace tc::cli {
namespace {

using autotuner::Candidate;

constexpr int kUsualCandidates = 15;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::size_t kLongestHeader = 8192;
constexpr std::array<std::string_view, 2> kFlagsOfAJob{"entry", "types"};

/// The tuner's bench, so that a candidate finds the device's cache cold, as the time formula assumes.
autotuner::Bench make_bench(const Executable& first, const Job& job) {
  const Descriptor file = autotuner::make_shared_memory();
  const Placed<const void*> inputs = place_inputs(*job.def, job.arguments, *first.device());
  autotuner::share_inputs(file, *first.device(), first.list(), inputs.addresses, nullptr);
  return {first, autotuner::map_inputs(file.number(), first.list()), /*tolerance=*/1, /*nudge=*/false};
}

/// Times the defaults, and candidates such as the tuner starts with. Returns their lines.
std::string record_job(const ListedJob& listed, const std::filesystem::path& folder,
                       const std::shared_ptr<const Device>& device) {
  const gflags::FlagSaver restore_flags;
  std::vector<std::string> words = parse_flags(listed.words, kFlagsOfAJob);
  if (!words.empty()) words[0] = folder / words[0];
  const Job job = read_job(words, Shapes::Accepted);
  const TuneConfig config = tune_config_from_flags();
  autotuner::BuildPool pool(specialise_def(*job.def, job.arguments.signature), {}, device, config,
                            config.threads > 0 ? config.threads : usable_cores());
  pool.order(MappingOptions());
  for (int seed = 0; seed < (config.max_candidates > 0 ? config.max_candidates : kUsualCandidates); ++seed)
    pool.order_new(seed);
  std::optional<autotuner::Bench> bench;
  std::string lines;
  while (pool.outstanding() > 0) {
    check_interruption();
    const std::optional<Candidate> candidate = pool.take(std::chrono::milliseconds(50));
    if (candidate && candidate->state == Candidate::State::Broken) throw Error(candidate->reason);
    if (!candidate || candidate->state != Candidate::State::Built) continue;
    // Kernels that share a launch take less than their sum.
    const std::vector<map::Demand>& demands = candidate->point->demands;
    if (demands.empty() || demands.size() != candidate->def->list.launches.size()) continue;
    const Executable executable(device, candidate->def->list, candidate->def->code);
    if (!bench) bench = make_bench(executable, job);
    if (!bench->make_room_for(executable)) continue;
    const double microseconds = bench->time(executable, kInfinity, /*once=*/true);
    lines += autotuner::timing_line({listed.line, microseconds, demands});
  }
  return lines;
}

void record(const std::string& path) {
  if (FLAGS_out.empty()) throw UsageError("--out must name the file for the recording");
  const std::vector<ListedJob> jobs = read_job_list(path);
  check_is_own(FLAGS_out, "calibrate record", kLongestHeader, autotuner::is_recording);
  const std::shared_ptr<const Device> device = open_device_to_run_on();
  if (!device->target().is_gpu()) throw Error("only a GPU can be calibrated");
  std::string text = autotuner::header_line(device->identity(), device->target());
  Interruption interruption;
  int failures = 0;
  for (auto job = jobs.begin(); job != jobs.end() && !interruption.poll(); ++job) {
    try {
      const std::string lines = record_job(*job, std::filesystem::path(path).parent_path(), device);
      text += lines;
      fmt::print(stderr, "{}:{}: {} timings\n", path, job->line, std::ranges::count(lines, '\n'));
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}:{}: error: {}\n", path, job->line, error.what());
      ++failures;
    }
  }
  if (std::ranges::count(text, '\n') > 1) write_file_atomically(FLAGS_out, text);
  interruption.pass_on();
  if (failures > 0) throw Error(fmt::format("{} of {} jobs failed", failures, jobs.size()));
}

void fit(const std::string& path) {
  if (!FLAGS_out.empty()) throw UsageError("'fit' prints the table, and takes no --out");
  const autotuner::Recording recording = autotuner::read_recording(path);
  const CostTable table = autotuner::fit_cost_table(recording);
  fmt::print(stderr, "{} timings on {}\n", recording.timings.size(), recording.device);
  for (const auto& [name, costs] : {std::pair("before", CostTable()), std::pair("after", table)}) {
    const auto [error, regret] = autotuner::accuracy_of(costs, recording);
    fmt::print(stderr,
               "{} the fit: estimates err by {:.1f}%, and the best estimate is {:.1f}% slower than the best time\n",
               name, 100 * (error - 1), 100 * (regret - 1));
  }
  fmt::print("{}", to_json(table));
}

}  // namespace

void calibrate_command(std::span<const std::string> words) {
  if (words.size() != 2 || (words[0] != "record" && words[0] != "fit"))
    throw UsageError("give 'record JOBS' or 'fit RECORDING'");
  (words[0] == "record" ? record : fit)(words[1]);
}

std::string calibrate_usage() {
  return "Usage: tensorc calibrate record JOBS --out=RECORDING\n"
         "       tensorc calibrate fit RECORDING > TABLE\n"
         "The first times 15 candidates for each job on a GPU. The second prints the constants that foretell those\n"
         "times best. $TC_COST_TABLE=TABLE puts them to use.\n";
}

}  // namespace tc::cli
