#include <fmt/format.h>
#include <gflags/gflags.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <sstream>

#include "tc/api/reports.h"
#include "tc/autotuner/job_list.h"
#include "tc/autotuner/progress.h"
#include "tc/base/system/files.h"
#include "tc/cli/arrays.h"
#include "tc/cli/commands.h"
#include "tc/cli/flags.h"
#include "tc/cli/interruption.h"
#include "tc/cli/job.h"
#include "tc/cli/outputs.h"
#include "tc/cli/tune_flags.h"
#include "tc/cuda/device.h"

namespace tc::cli {
namespace {

constexpr std::array<std::string_view, 6> kFlagsOfAJob{"entry", "types", "dynamic", "options", "seconds", "candidates"};

int terminal_columns() {
  constexpr int kUsual = 80;
  if (::isatty(STDERR_FILENO) == 0) return 0;
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsual;
}

std::string on_one_line(const std::string& text) {
  std::istringstream stream(text);
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  return fmt::format("{}", fmt::join(words, " "));
}

/// Whether a file starts with a line like those of `--record`: a title, and then three numbers, between tabs.
bool is_record(std::string_view start) {
  std::istringstream line(std::string(start.substr(0, start.find('\n'))));
  std::vector<std::string> fields;
  for (std::string field; std::getline(line, field, '\t');) fields.push_back(field);
  const auto is_number = [](const std::string& field) {
    return field == "inf" || field == fmt::format("{:.3f}", std::strtod(field.c_str(), nullptr));
  };
  return fields.size() >= 4 && std::all_of(fields.begin() + 1, fields.begin() + 4, is_number);
}

/// The first of the tuner's GPUs, unless the flags name another device.
std::shared_ptr<const Device> open_device_to_tune_for() {
  const std::vector<int> numbers = device_numbers(tune_config_from_flags().devices);
  const bool wants_gpu = FLAGS_device == "cuda" || (FLAGS_device.empty() && cuda::device_count() > 0);
  if (numbers.empty() || !wants_gpu || !FLAGS_target.empty()) return open_device_to_run_on();
  return open_device(fmt::format("cuda:{}", numbers.front()));
}

TuneConfig config_for(const Job& job) {
  TuneConfig config = tune_config_from_flags();
  config.start = job.options;
  config.dynamic = job.dynamic;
  return config;
}

/// Runs searches, and tells the user about them.
class Tuning {
 public:
  /// `inputs` are the paths that the command reads.
  explicit Tuning(std::span<const std::string> inputs) {
    constexpr std::size_t kLongestLine = 8192;
    if (FLAGS_record.empty()) return;
    check_is_no_input(FLAGS_record, inputs);
    check_is_own(FLAGS_record, "tune --record", kLongestLine, is_record);
    record_.reset(std::fopen(FLAGS_record.c_str(), "ae"));
    if (!record_) throw_file_error("write", FLAGS_record, errno);
  }

  TuneResult run(const Job& job, const std::shared_ptr<const Device>& device, const std::string& title) {
    const auto inputs = place_inputs(*job.def, job.arguments, *device);
    ProgressDisplay display(title, terminal_columns(),
                            [](const std::string& text) { std::fputs(text.c_str(), stderr); });
    TuneConfig config = config_for(job);
    config.progress = [&](const TuneProgress& progress) {
      display.show(progress);
      return !interruption.poll();
    };
    config.measured = [&](const TuneMeasurement& measured) {
      record(fmt::format("{}\t{:.3f}\t{:.3f}\t{:.3f}\t{}\n", title, measured.time, measured.estimate,
                         measured.compile_seconds, on_one_line(measured.options.toProtobufText())));
    };
    TuneResult result = tune(*job.def, job.arguments.signature, device, inputs.addresses, config, job.cache);
    display.clear();
    std::ranges::for_each(api::warnings_of(result), warn);
    return result;
  }

  Interruption interruption;

 private:
  void record(const std::string& line) {
    if (!record_ || (std::fputs(line.c_str(), record_.get()) >= 0 && std::fflush(record_.get()) == 0)) return;
    warn(fmt::format("cannot write '{}', so it ends here", FLAGS_record));
    record_.reset();
  }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> record_{nullptr, std::fclose};
};

/// Returns what became of it.
std::string tune_listed(std::span<const std::string> words, const std::string& place,
                        const std::shared_ptr<const Device>& device, Tuning& tuning) {
  const gflags::FlagSaver restore_flags;
  const Job job = read_job(parse_flags(words, kFlagsOfAJob), Shapes::Accepted);
  if (is_tuned(*job.def, job.arguments.signature, *device, config_for(job), job.cache))
    return fmt::format("{} on {}: already tuned", job.def->name, device->target().name);
  return api::summary_of(tuning.run(job, device, place));
}

void tune_jobs(const std::string& path) {
  const std::vector<ListedJob> jobs = read_job_list(path);
  const auto device = open_device_to_tune_for();
  std::vector inputs{path, FLAGS_options, FLAGS_cache};
  std::erase(inputs, "");
  Tuning tuning(inputs);
  int failures = 0;
  for (const auto& [line, words] : jobs) {
    if (tuning.interruption.happened()) break;
    const std::string place = fmt::format("{}:{}", path, line);
    try {
      fmt::print("{}: {}\n", place, tune_listed(words, place, device, tuning));
      std::fflush(stdout);
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}: error: {}\n", place, error.what());
      ++failures;
    }
  }
  tuning.interruption.pass_on();
  if (failures > 0) throw Error(fmt::format("{} of {} jobs failed", failures, jobs.size()));
}

}  // namespace

void tune_command(std::span<const std::string> words) {
  if (!FLAGS_jobs.empty()) {
    if (!words.empty()) throw UsageError("give either a program or --jobs");
    return tune_jobs(std::string(FLAGS_jobs));
  }
  const Job job = read_job(words, Shapes::Accepted);
  Tuning tuning(job.files);
  const TuneResult result = tuning.run(job, open_device_to_tune_for(), job.def->name);
  // The summary is a comment, so that the whole output serves as a file for --options.
  fmt::print("# {}\n{}", api::summary_of(result), result.options.toProtobufText());
  tuning.interruption.pass_on();
}

}  // namespace tc::cli
