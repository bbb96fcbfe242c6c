#include "tc/options/cost_table.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdlib>

#include "tc/base/error.h"
#include "tc/base/hash.h"
#include "tc/base/source.h"
#include "tc/base/system/files.h"

namespace tc {
namespace {

constexpr auto kConstants = std::to_array<NamedNumber<CostTable>>({
    {"launch_microseconds", &CostTable::launch_microseconds},
    {"specialisation_microseconds", &CostTable::specialisation_microseconds},
    {"cluster_microseconds", &CostTable::cluster_microseconds},
    {"cycles_to_start_block", &CostTable::cycles_to_start_block},
    {"cycles_per_fetch", &CostTable::cycles_per_fetch},
    {"cycles_per_instruction", &CostTable::cycles_per_instruction},
    {"latency_per_instruction", &CostTable::latency_per_instruction},
    {"cycles_per_wgmma_column", &CostTable::cycles_per_wgmma_column},
    {"cycles_per_wavefront", &CostTable::cycles_per_wavefront},
    {"cycles_per_cache_byte", &CostTable::cycles_per_cache_byte},
    {"cycles_per_pipeline_byte", &CostTable::cycles_per_pipeline_byte},
    {"cycles_per_scattered_line", &CostTable::cycles_per_scattered_line},
    {"cycles_per_unwritten_byte", &CostTable::cycles_per_unwritten_byte},
    {"cycles_per_written_line", &CostTable::cycles_per_written_line},
    {"waiting_scale", &CostTable::waiting_scale},
    {"serial_scale", &CostTable::serial_scale},
    {"memory_scale", &CostTable::memory_scale},
    {"lockstep_of_waves", &CostTable::lockstep_of_waves},
    {"lockstep_of_rounds", &CostTable::lockstep_of_rounds},
    {"large_block_penalty", &CostTable::large_block_penalty},
    {"small_cache_penalty", &CostTable::small_cache_penalty},
    {"few_warps_penalty", &CostTable::few_warps_penalty},
    {"long_code_penalty", &CostTable::long_code_penalty},
    {"spill_penalty", &CostTable::spill_penalty},
});
static_assert(kConstants.size() * sizeof(double) == sizeof(CostTable));

/// The library's tables, by compute capability. The first serves the architectures that have none.
constexpr auto kTables = std::to_array<std::pair<int, std::string_view>>({
    {
        90,
#include "calibration/sm_90.json.inc"
    },
});

constexpr std::size_t kMostBytes = 1 << 16;
constexpr double kLargestConstant = 1e6;

CostTable parse_table(std::string_view text, std::string_view origin) {
  const nlohmann::json given = nlohmann::json::parse(text, nullptr, false);
  if (!given.is_object()) throw Error(fmt::format("'{}' is no cost table: it is not a JSON object", origin));
  CostTable table;
  for (const auto& [name, member] : kConstants) {
    const auto found = given.find(name);
    if (found == given.end() || !found->is_number() || *found < 0 || *found > kLargestConstant)
      throw Error(
          fmt::format("the cost table '{}' needs a number from 0 to {} for '{}'", origin, kLargestConstant, name));
    table.*member = found->get<double>();
  }
  return table;
}

std::optional<CostTable> given_table() {
  const char* const path = std::getenv("TC_COST_TABLE");
  if (path == nullptr || *path == 0) return std::nullopt;
  return parse_table(decode_text(read_file(path, kMostBytes)), path);
}

/// It is read once, so that a process plans with one table throughout.
const std::optional<CostTable>& table_of_process() {
  static const std::optional<CostTable> table = given_table();
  return table;
}

}  // namespace

std::span<const NamedNumber<CostTable>> cost_constants() { return kConstants; }

CostTable cost_table_for(int compute_capability) {
  if (const std::optional<CostTable>& given = table_of_process()) return *given;
  const auto* const own = std::ranges::find(kTables, compute_capability, &std::pair<int, std::string_view>::first);
  return parse_table((own != kTables.end() ? own : kTables.begin())->second, "the library's own");
}

std::string digest_of_given_cost_table() {
  const std::optional<CostTable>& given = table_of_process();
  return given ? to_string(digest_of(to_json(*given))) : "";
}

std::string to_json(const CostTable& table) {
  nlohmann::ordered_json object;
  for (const auto& [name, member] : kConstants) object[name] = table.*member;
  return object.dump(2) + '\n';
}

}  // namespace tc
