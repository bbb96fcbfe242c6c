#include "tc/options/dynamic.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "tc/base/error.h"
#include "tc/base/interval.h"

namespace tc {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(separator, start);
    std::string_view& part = parts.emplace_back(text.substr(start, end - start));
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    part.remove_suffix(part.size() - (part.find_last_not_of(' ') + 1));
  }
  return parts;
}

DynamicSize parse_size(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  std::vector<std::int64_t> numbers(parts.size() - 1);
  bool is_good = !parts[0].empty() && numbers.size() != 1 && numbers.size() <= 3;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const auto [end, error] = std::from_chars(parts[i + 1].begin(), parts[i + 1].end(), numbers[i]);
    is_good = is_good && error == std::errc{} && end == parts[i + 1].end();
  }
  if (!is_good)
    throw Error(fmt::format("'{}' is no dynamic size: write NAME, NAME:LEAST:MOST or NAME:LEAST:MOST:DIVISOR", text));
  if (numbers.empty()) return {std::string(parts[0])};
  return {std::string(parts[0]), numbers[0], numbers[1], numbers.size() == 3 ? numbers[2] : 1};
}

}  // namespace

Dynamic parse_dynamic(std::string_view text, bool automatic) {
  if (text == "none") return {};
  Dynamic dynamic{.all = text == "all", .automatic = automatic};
  if (!text.empty() && !dynamic.all)
    std::ranges::transform(split(text, ','), std::back_inserter(dynamic.named), parse_size);
  check(dynamic);
  return dynamic;
}

void check(const Dynamic& dynamic) {
  constexpr std::int64_t kLargestDivisor = 1 << 30;
  for (const auto& [name, least, most, divisor] : dynamic.named) {
    const auto require = [&, &name = name](bool holds, std::string_view fault) {
      if (!holds) throw Error(fmt::format("the dynamic size '{}' {}", name, fault));
    };
    require(std::ranges::count(dynamic.named, name, &DynamicSize::name) == 1, "is named twice");
    require(least.has_value() == most.has_value(), "needs both a least and a greatest value, or neither");
    require(divisor >= 1 && divisor <= kLargestDivisor, "needs a divisor from 1 to 2^30");
    require(!least || floor_div(most.value(), divisor) * divisor >= *least, "has no value in its interval");
  }
}

}  // namespace tc
