#include "tc/autotuner/calibration/recording.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "tc/base/error.h"
#include "tc/base/source.h"
#include "tc/base/system/files.h"

namespace tc::autotuner {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostBytes = 256 << 20;
constexpr double kLargestNumber = 1e18;

/// Visits what the time formula needs of a target, beside its table.
void for_each_limit(auto& target, const auto& visit) {
  visit("processors", target.processors);
  visit("max_threads_per_block", target.max_threads_per_block);
  visit("max_threads_per_processor", target.max_threads_per_processor);
  visit("max_blocks_per_processor", target.max_blocks_per_processor);
  visit("shared_per_processor", target.shared_per_processor);
  visit("bytes_per_microsecond", target.bytes_per_microsecond);
  visit("cycles_per_microsecond", target.cycles_per_microsecond);
}

double number_in(const Json& value, double least, double most = kLargestNumber) {
  if (!value.is_number() || value < least || value > most)
    throw Error(fmt::format("a number from {} to {} is missing", least, most));
  return value.get<double>();
}

/// Returns the member of `Demand` for each column.
std::vector<double map::Demand::*> read_header(const Json& header, Recording& recording) {
  recording.device = header.at("device").get<std::string>();
  for_each_limit(recording.target, [&]<class Number>(const char* name, Number& limit) {
    limit = static_cast<Number>(number_in(header.at("target").at(name), 1, 1e9));
  });
  std::vector<double map::Demand::*> columns;
  for (const std::string& name : header.at("demand").get<std::vector<std::string>>()) {
    const auto field = std::ranges::find(map::demand_fields(), name, &NamedNumber<map::Demand>::name);
    if (field == map::demand_fields().end()) throw Error(fmt::format("this version has no demand '{}'", name));
    columns.push_back(field->member);
  }
  return columns;
}

Recording::Timing read_timing(const Json& line, std::span<double map::Demand::*const> columns) {
  Recording::Timing timing{static_cast<int>(number_in(line.at(0), 0, 1e9)), number_in(line.at(1), 1e-3)};
  for (std::size_t k = 2; k < std::max<std::size_t>(3, line.size()); ++k) {
    map::Demand& demand = timing.kernels.emplace_back();
    for (std::size_t c = 0; c < columns.size(); ++c) {
      const bool is_divisor = map::Demand().*columns[c] > 0;
      demand.*columns[c] = number_in(line.at(k).at(c), is_divisor ? 1e-3 : -kLargestNumber);
    }
  }
  return timing;
}

/// Whole numbers are written without a point, which halves a file.
Json short_number(double value) {
  value = rounded(value);
  return value == std::trunc(value) && std::abs(value) < kLargestNumber ? Json(static_cast<std::int64_t>(value))
                                                                        : Json(value);
}

}  // namespace

double rounded(double number) { return Json::parse(fmt::format("{:.4e}", number)).get<double>(); }

std::string header_line(const std::string& device, const Target& target) {
  Json header{{"device", device}};
  for_each_limit(target, [&](const char* name, auto limit) { header["target"][name] = limit; });
  for (const auto& field : map::demand_fields()) header["demand"].push_back(field.name);
  return header.dump() + '\n';
}

std::string timing_line(const Recording::Timing& timing) {
  Json line{timing.job, short_number(timing.microseconds)};
  for (const map::Demand& demand : timing.kernels) {
    Json& kernel = line.emplace_back();
    for (const auto& field : map::demand_fields()) kernel.push_back(short_number(demand.*field.member));
  }
  return line.dump() + '\n';
}

bool is_recording(std::string_view text) {
  return Json::parse(text.substr(0, text.find('\n')), nullptr, false).contains("demand");
}

Recording read_recording(const std::string& path) {
  const std::string text = decode_text(read_file(path, kMostBytes));
  if (!is_recording(text)) throw Error(fmt::format("'{}' is no recording of 'tensorc calibrate record'", path));
  Recording recording;
  std::vector<double map::Demand::*> columns;
  std::istringstream lines(text);
  int number = 0;
  try {
    for (std::string line; std::getline(lines, line);) {
      if (++number == 1) {
        columns = read_header(Json::parse(line), recording);
      } else if (line.find_first_not_of(" \t\r") != std::string::npos) {
        recording.timings.push_back(read_timing(Json::parse(line), columns));
      }
    }
  } catch (const std::exception& error) {
    throw Error(fmt::format("{}:{}: {}", path, number, error.what()));
  }
  if (recording.timings.empty()) throw Error(fmt::format("'{}' has no timings", path));
  return recording;
}

}  // namespace tc::autotuner
