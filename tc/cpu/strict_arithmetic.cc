#include "tc/cpu/strict_arithmetic.h"

#include <array>
#include <bit>
#include <cstdint>
#include <limits>

#include "tc/base/system/floating_point.h"
#include "tc/cpu/library.h"

namespace tc::cpu {
namespace {

// Before GCC 12, the pragma also resets flags that it does not name, so there it is only a last resort.
constexpr std::string_view kPragmas = R"(#ifdef __clang__
#pragma float_control(precise, on)
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12 || __GCC_IEC_559 == 0
#pragma GCC optimize("no-unsafe-math-optimizations", "no-associative-math", "no-reciprocal-math", "signed-zeros")
#pragma GCC optimize("no-finite-math-only", "no-single-precision-constant", "fp-contract=off", "no-trapping-math")
#pragma GCC optimize("no-strict-aliasing", "no-tree-loop-vectorize", "no-delete-null-pointer-checks")
#if defined __x86_64__ && __FLT_EVAL_METHOD__ != 0 && __FLT_EVAL_METHOD__ != 16
#pragma GCC target("fpmath=sse")
#endif
#endif
#line 1
)";

constexpr std::string_view kProbe = R"(
void tc_probe(const float* x, float* y) {
  y[0] = x[0] != x[0];
  y[1] = __builtin_isinf(x[1]) != 0;
  y[2] = x[2] + 0.0f;
  y[3] = x[3] + x[4] - x[4];
  y[4] = x[5] * x[5] - x[6];
  y[5] = x[7] / 3.0f;
  y[6] = sizeof 0.1;
}
)";

constexpr std::array kInputs{std::numeric_limits<float>::quiet_NaN(),
                             std::numeric_limits<float>::infinity(),
                             -0.0F,
                             1.0F,
                             0x1p30F,
                             0x1.001p0F,
                             0x1.002p0F,
                             5.0F};

struct Expectation {
  float value;
  std::string_view flaw;
};

constexpr auto kExpected = std::to_array<Expectation>({{1, "ignores NaNs"},
                                                       {1, "ignores infinities"},
                                                       {0, "ignores the sign of zero"},
                                                       {0, "reorders sums, or does not round them"},
                                                       {0, "fuses products with sums"},
                                                       {5.0F / 3, "divides by way of reciprocals"},
                                                       {8, "takes constants for single precision"}});

}  // namespace

std::string with_strict_arithmetic(const std::string& source) {
  return std::string(kPragmas) + source + std::string(kProbe);
}

std::string_view flaw_in_arithmetic(const std::string& binary) {
  const LoadedFunction probe("tc_probe", binary);
  std::array<float, kExpected.size()> results{};
  const DefaultFloatingPoint modes;
  reinterpret_cast<void (*)(const float*, float*)>(probe.address())(kInputs.data(), results.data());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (std::bit_cast<std::uint32_t>(results[i]) != std::bit_cast<std::uint32_t>(kExpected[i].value))
      return kExpected[i].flaw;
  }
  return {};
}

}  // namespace tc::cpu
