// Combinations that are rare among random programs, on the emulator.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tc/core/devices.h"
#include "tc/options/mapping_options.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

Argument floats(std::vector<std::int64_t> shape) { return {Layout::dense(Type::Float, std::move(shape))}; }

std::string difference(const Example& example, const MappingOptions& options = {}) {
  return Trial(example).difference_on(open_device("emulator"), options.settings());
}

TEST(ReductionMapper, OnlyTheThreadThatStoresReadsAnAccumulator) {
  const Example sum{"def f(float(N) X) -> (S) { S += X(i) }", {{floats({16})}}};
  const Example spread{"def f(float(N) X) -> (Y) { S +=! X(i)  Y(i) += S * X(i) }", {{floats({16})}}};
  const auto options = MappingOptions().mapper("reduction").threads(2, 16, 1);
  EXPECT_EQ(difference(sum, options), "");
  EXPECT_EQ(difference(spread, options), "");
}

TEST(Mappers, TakeAComparisonAsATermOfASubscript) {
  const Example skip{"def f(float(N) X) -> (S) { S +=! X(i + (i > 3)) where i in 0:N - 1 }", {{floats({32})}}};
  EXPECT_EQ(difference(skip), "");
  EXPECT_EQ(Trial(skip).difference_on(open_device("cpu"), {}), "");
}

TEST(SmallPowers, BecomeProductsWithTheSameSpecialValues) {
  for (const int exponent : {1, 2, 3, 4}) {
    const Example power{fmt::format("def f(float(N) X) -> (Y) {{ Y(i) = pow(X(i), {}) }}", exponent),
                        {{floats({4000})}},
                        {{.has_edges = true}},
                        {{.relative = 0x1p-22, .floor = 0x1p-126, .tells_zeros_apart = true}}};
    Trace trace;
    EXPECT_EQ(Trial(power).difference_on(open_device("emulator"), {}, &trace), "");
    EXPECT_EQ(trace.plan.find("pow("), std::string::npos) << trace.plan;
  }
}

}  // namespace
}  // namespace tc::test
