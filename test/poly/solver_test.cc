#include "tc/poly/solver.h"

#include <gtest/gtest.h>

#include "tc/poly/isl.h"
#include "test/poly/random_affine.h"
#include "test/poly/specialised.h"

namespace tc::poly {
namespace {

// The solver enumerates small boxes itself. An idle axis makes the box so large that it must ask isl.
TEST(Solver, IslAndEnumerationAgree) {
  const Expr idle = make_axis(9, "idle", 1 << 30);
  const Expr zero = make_operation(Op::Subtract, {idle, idle});
  const auto enlarged = [&](const Expr& expr) { return make_operation(Op::Add, {expr, zero}); };
  std::mt19937 random(1);
  for (int trial = 0; trial < 150; ++trial) {
    const std::string text = random_affine(random, "iik", 1 + trial % 3);
    SCOPED_TRACE(text);
    const Statement statement =
        specialised(fmt::format("def f() -> (Y) {{ Y({}) +=! 1 where i in -4:7, k in 0:3 }}", text), {}).statements[0];
    const Expr& small = statement.subscripts[0];
    const Expr large = enlarged(small);
    Solver solver;
    EXPECT_EQ(solver.range_of(large), solver.range_of(small));
    EXPECT_EQ(solver.determines({&large, 1}, statement.axes), solver.determines({&small, 1}, statement.axes));
    const Expr three = make_index(3);
    EXPECT_EQ(solver.find_point(make_operation(Op::Equal, {large, three})).has_value(),
              solver.find_point(make_operation(Op::Equal, {small, three})).has_value());
  }
}

// isl's quota stands in for the watchdog, since it can stop at a chosen step. Under ASan, this also finds leaks.
TEST(Solver, IslCanBeStoppedAtAnyStep) {
  const Expr i = make_axis(0, "i", 1 << 30);
  const Expr subscript = make_operation(Op::Modulo, {make_operation(Op::Add, {i, i}), make_index(8)});
  std::optional<Range> range;
  int stops = 0;
  for (; !range; ++stops) {
    isl_ctx_reset_operations(context().get());
    isl_ctx_set_max_operations(context().get(), stops + 1);
    try {
      range = Solver().range_of(subscript);
    } catch (const Undecided&) {
    } catch (const InternalError&) {  // only the watchdog's interruptions may surface as other errors
    }
  }
  isl_ctx_set_max_operations(context().get(), 0);
  EXPECT_GT(stops, 10);
  EXPECT_EQ(range, (Range{0, 7}));
}

}  // namespace
}  // namespace tc::poly
