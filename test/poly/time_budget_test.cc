#include "tc/poly/time_budget.h"

#include <gtest/gtest.h>

#include <ctime>

#include "tc/poly/isl.h"

namespace tc::poly {
namespace {

using std::chrono::milliseconds;

int quick() {
  for (const std::clock_t start = std::clock(); std::clock() - start < CLOCKS_PER_SEC / 500;) continue;
  return 1;
}

/// Like a part of isl that passes over the failure of a step, and answers all the same.
int careless() {
  while (isl_ctx_aborted(context().get()) == 0) quick();
  return 1;
}

TEST(TimeBudget, QuickQuestionsCountToo) {
  TimeBudget budget(milliseconds(50));
  int answers = 0;
  for (int question = 0; question < 100; ++question) answers += budget.ask(quick).value_or(0);
  EXPECT_GE(answers, 1);
  EXPECT_LE(answers, 30);
}

TEST(TimeBudget, ASlowQuestionGetsNoAnswerAndLeavesTimeForQuickOnes) {
  TimeBudget budget(milliseconds(1100));
  EXPECT_EQ(budget.ask(careless), std::nullopt);
  EXPECT_EQ(budget.ask(careless), std::nullopt);
  EXPECT_EQ(budget.ask([] { return isl::set(context(), "{ [i] : 0 < i < 1 }").is_empty(); }), true);
}

}  // namespace
}  // namespace tc::poly
