#include "tc/group/reductions/split_k.h"

#include <gtest/gtest.h>

#include "tc/core/devices.h"
#include "tc/plan/plan.h"
#include "test/lowering.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

/// Two reductions along the rows of `U`, which `source_with` defines.
struct Case {
  std::string name, first, second;
  int passes = 1;
};

std::string source_with(const Case& row, const std::string& score) {
  return "def f(float(M,N) X, float(M,N) W) -> (T, Z) {\n  U(m,n) = " + score + "\n  " + row.first + "\n  " +
         row.second + "\n}";
}

std::vector<Case> cases() {
  const std::string top = "T(m) max=! U(m,n)", bottom = "T(m) min=! -U(m,n)";
  return {
      {"SumOfExponentials", top, "Z(m) +=! exp(U(m,n) - T(m))"},
      {"PowersOfTwo", top, "Z(m) +=! exp2(U(m,n) - T(m))"},
      {"ScaledExponent", top, "Z(m) +=! exp(0.5 * (U(m,n) - T(m)))"},
      {"ScaledScores", "T(m) max=! 0.3 * U(m,n)", "Z(m) +=! exp(0.3 * U(m,n) - T(m))"},
      {"AnotherFactor", top, "Z(m) +=! exp(U(m,n) - T(m)) * W(m,n)"},
      {"Minimum", bottom, "Z(m) +=! exp(T(m) - -U(m,n))"},
      {"MaximumOutsideTheExponent", top, "Z(m) +=! exp(U(m,n) - T(m)) * T(m)"},
      {"Normalised", top, "S(m) +=! exp(U(m,n) - T(m))  Z(m) +=! exp(U(m,n) - T(m)) / S(m) * W(m,n)"},
      {"Argmax", top, "Z(m) min=! U(m,n) == T(m) ? n : N"},
      {"IndependentSum", top, "Z(m) +=! W(m,n)"},
      {"ExponentOfAnotherValue", top, "Z(m) +=! exp(W(m,n) - T(m))", 2},
      {"WrongSign", top, "Z(m) +=! exp(T(m) - U(m,n))", 2},
      {"NegativeScale", top, "Z(m) +=! exp(-2 * (U(m,n) - T(m)))", 2},
      {"ExponentialPlusAnotherTerm", top, "Z(m) +=! exp(U(m,n) - T(m)) + W(m,n)", 2},
      {"Variance", "T(m) +=! U(m,n)", "Z(m) +=! (U(m,n) - T(m) / N) * (U(m,n) - T(m) / N)", 2},
  };
}

class Split : public testing::TestWithParam<Case> {
 protected:
  static constexpr Tolerance kClose{1e-4, 10};

  static Settings fused_and_split(std::int64_t slices) {
    return {.outer_schedule = {FusionStrategy::Max}, .kernel = {.split = slices}};
  }
};

TEST_P(Split, TakesOnePassOverTheDataOnlyWhereThatIsSafe) {
  const Program program = program_of(source_with(GetParam(), "X(m,n)"), {{4, 1 << 22}, {4, 1 << 22}});
  Plan plan = make_plan(program, fused_and_split(64), target_named("sm_90"));
  ASSERT_EQ(plan.groups.size(), 1);
  ASSERT_TRUE(can_split(plan.groups[0]));
  const std::vector<Piece> pieces = split_reductions(plan.groups[0], 64, plan.tensors);
  EXPECT_EQ(std::ranges::count(pieces, true, &Piece::partial), GetParam().passes);
}

TEST_P(Split, AgreesWithTheEvaluatorAlsoOnMaskedRows) {
  // Row 0 is whole, 1 lacks its first slices, 2 its last, and 3 everything.
  // Row 4 would underflow beside a maximum of 0.
  const std::string score =
      "(m == 1 && n < 130) || (m == 2 && n >= 40) || m == 3 || (m == 4 && n < 100) ? -inf : "
      "X(m,n) - (m == 4 ? 500 : 0) where n in 0:N";
  Trial trial({source_with(GetParam(), score), all_floats({{5, 203}, {5, 203}}), {}, {kClose, kClose}});
  for (const std::int64_t slices : {2, 7}) {
    EXPECT_EQ(trial.difference_on(open_device("emulator"), fused_and_split(slices)), "") << slices << " slices";
  }
}

INSTANTIATE_TEST_SUITE_P(, Split, testing::ValuesIn(cases()), [](const auto& row) { return row.param.name; });

TEST(LongSoftmax, ReadsItsInputTwiceByDefault) {
  const Lowered lowered = lower_for_h100(program_of(R"(def f(float(M,N) X) -> (Y) {
      Top(m) max=! X(m,n)  E(m,n) = exp(X(m,n) - Top(m))  Z(m) +=! E(m,n)  Y(m,n) = E(m,n) / Z(m) })",
                                                    {{4, 1 << 24}}));
  const auto reads_input = [](const Launch& launch) { return std::ranges::count(launch.arguments, 0) > 0; };
  EXPECT_EQ(std::ranges::count_if(lowered.list.launches, reads_input), 2);
  EXPECT_LT(lowered.list.workspace_bytes, 1 << 22);
}

}  // namespace
}  // namespace tc::test
