#include "tc/report/report.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <charconv>

#include "tc/base/error.h"
#include "tc/base/source.h"
#include "tc/core/explain.h"
#include "tc/cuda/device.h"
#include "tc/cuda/nvrtc.h"
#include "tc/report/survey.h"

namespace tc::report {
namespace {

std::optional<int> number_before(std::string_view log, std::string_view words) {
  const std::size_t end = log.find(words);
  if (end == std::string_view::npos) return {};
  int number = 0;
  const std::size_t start = log.find_last_not_of("0123456789", end - 1) + 1;
  if (std::from_chars(log.begin() + start, log.begin() + end, number).ec != std::errc{}) return {};
  return number;
}

/// Only the assembler knows them.
void add_registers(Survey& survey, const Target& target) {
  if (!target.is_gpu() || !cuda::can_compile()) return;
  for (int position = 0; position < survey.plan.kernels_size(); ++position) {
    std::string log;
    try {
      log = cuda::compile(survey.sources[position], target.compute_capability, cuda::Product::Log);
    } catch (const Error&) {
      return;  // This NVRTC may not know the target, which takes nothing from the rest of the story.
    }
    // Remarks on performance come first, and may speak of registers too.
    log.erase(0, log.find("Function properties"));
    const auto registers = number_before(log, " registers"), spills = number_before(log, " bytes spill stores");
    if (!registers || !spills) continue;
    survey.plan.mutable_kernels(position)->set_registers(*registers);
    survey.plan.mutable_kernels(position)->set_spill_bytes(*spills);
  }
}

/// Protobuf has renamed this option.
void print_every_field(auto& options) {
  if constexpr (requires { options.always_print_fields_with_no_presence; }) {
    options.always_print_fields_with_no_presence = true;
  } else {
    options.always_print_primitive_fields = true;
  }
}

}  // namespace

std::string to_json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = options.preserve_proto_field_names = true;
  print_every_field(options);
  std::string json;
  ensure(google::protobuf::util::MessageToJsonString(message, &json, options).ok(), "a report has no form as JSON");
  return json;
}

void check_request(std::string_view stage, std::string_view format) {
  try {
    if (stage != "summary") stage_named(stage);
  } catch (const Error& error) {
    throw Error(fmt::format("{}, or summary", error.what()));
  }
  if (format == "text") return;
  if (format != "json" && format != "html")
    throw Error(fmt::format("unknown format '{}': expected text, json or html", format));
  if (stage != "summary" && stage != "plan")
    throw Error(fmt::format("the stage '{}' is only text: the summary and the plan are also {}", stage, format));
}

std::string explain(const Subject& subject, std::string_view stage, std::string_view format) {
  check_request(stage, format);
  const auto& [def, signature, device, options, cache] = subject;
  if (format == "text" && stage != "summary")
    return tc::explain(stage_named(stage), def, signature, device, options, cache);
  Survey survey = survey_of(subject, choose_options(def, signature, device, options, cache));
  verify(survey.plan);
  add_registers(survey, device.target());
  return format == "text"   ? summary_of(survey.plan)
         : format == "json" ? to_json(survey.plan)
                            : page_of(subject, survey);
}

std::string verify(std::string_view json, std::string_view format) {
  constexpr std::size_t kLongestReason = 200;
  PlanProto plan;
  if (const auto status = google::protobuf::util::JsonStringToMessage(decode_text(json), &plan); !status.ok())
    throw Error("it is not a plan in JSON: " + std::string(status.message()).substr(0, kLongestReason));
  verify(plan);
  return format == "json" ? to_json(plan) : summary_of(plan);
}

}  // namespace tc::report
