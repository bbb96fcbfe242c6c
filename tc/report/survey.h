#pragma once

#include <string>
#include <vector>

#include "proto/tc_plan.pb.h"
#include "tc/report/report.h"
#include "tc/report/work.h"

namespace tc::report {

/// All that the reports are made from.
struct Survey {
  PlanProto plan;
  /// For each kernel, its CUDA or C.
  std::vector<std::string> sources;
  /// For each kernel, those of its operations that are on doubles.
  std::vector<double> double_flops;
};

/// Lowers the def with the options of `provenance`. It compiles nothing, so it leaves out registers and spills.
Survey survey_of(const Subject& subject, const Provenance& provenance, Count count = Count::AsWritten);

/// Throws an `Error` that names the buffers at fault.
void verify(const PlanProto& plan);

std::string to_json(const google::protobuf::Message& message);
std::string summary_of(const PlanProto& plan);
std::string page_of(const Subject& subject, const Survey& survey);

// The phrases that the summary and the page share.
std::string headline_of(const PlanProto& plan);
/// The parameters, the guard, and what stays fixed, a line each.
std::vector<std::string> parameters_of(const PlanProto& plan);
/// "float(M,N) = 4x8".
std::string shape_of(const PlanBufferProto& buffer);
std::string place_of(const PlanBufferProto& buffer);
/// Its launch and work, and the reasons for it, a line each.
std::vector<std::string> facts_of(const PlanKernelProto& kernel, int position);
/// "1.5 MB", for the unit "B".
std::string amount_of(double count, std::string_view unit);

}  // namespace tc::report
