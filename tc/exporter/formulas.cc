#include "tc/exporter/formulas.h"

#include <fmt/format.h>

#include <array>
#include <string_view>

namespace tc::exporter {
namespace {

using Step = Formulas::Op;

constexpr std::string_view kQuotient = R"(static inline long long tc_quotient(long long a, long long b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

)";

/// For each operation from `Add` on.
constexpr std::array<std::string_view, 9> kSpellings{"{0} + {1}",
                                                     "{0} - {1}",
                                                     "{0} * {1}",
                                                     "tc_quotient({0}, {1})",
                                                     "{1} == 0 ? 0 : {0} - tc_quotient({0}, {1}) * {1}",
                                                     "{0} < {1} ? {0} : {1}",
                                                     "{0} < {1} ? {1} : {0}",
                                                     "{0} < {1}",
                                                     "{0} == {1}"};

}  // namespace

std::string value_of(const Formulas& formulas, std::int64_t node) {
  const auto& [op, first, second] = formulas.nodes[node];
  return op == Step::Constant ? fmt::format("{}LL", first) : fmt::format("tc_n[{}]", node);
}

std::string quotient_for(std::string_view code) {
  return std::string(code.find("tc_quotient") == std::string::npos ? "" : kQuotient);
}

std::string spelled_out(const Formulas& formulas, std::int64_t node, std::span<const std::string> parameters) {
  const auto& [op, first, second] = formulas.nodes[node];
  if (op < Step::Add) return op == Step::Constant ? value_of(formulas, node) : parameters[first];
  return '(' +
         fmt::format(fmt::runtime(kSpellings[static_cast<int>(op) - static_cast<int>(Step::Add)]),
                     spelled_out(formulas, first, parameters), spelled_out(formulas, second, parameters)) +
         ')';
}

std::string evaluator_of(const Formulas& formulas) {
  std::string text;
  for (int position = 0; const Parameter& parameter : formulas.parameters) {
    text +=
        fmt::format("  if (tc_values[{0}] < {1}LL || tc_values[{0}] > {2}LL || tc_values[{0}] % {3} != 0) return 0;\n",
                    position++, parameter.values.low, parameter.values.high, parameter.divisor);
  }
  for (int node = 0; node < std::ssize(formulas.nodes); ++node) {
    const auto& [op, first, second] = formulas.nodes[node];
    if (op == Step::Constant) continue;
    text += fmt::format("  tc_n[{}] = {};\n", node,
                        op == Step::Parameter
                            ? fmt::format("tc_values[{}]", first)
                            : fmt::format(fmt::runtime(kSpellings[static_cast<int>(op) - static_cast<int>(Step::Add)]),
                                          value_of(formulas, first), value_of(formulas, second)));
  }
  return fmt::format(
      "static int tc_evaluate(long long* tc_n, const long long* tc_values) {{\n{}  return {} != 0;\n}}\n\n", text,
      value_of(formulas, formulas.guard));
}

}  // namespace tc::exporter
