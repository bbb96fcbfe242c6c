// The builder, and the passes with which it finishes a kernel.

#include <gtest/gtest.h>

#include "tc/kernel/passes.h"
#include "test/kernel/support.h"

namespace tc::kernel {
namespace {

Expr number(double value) { return floating(Type::Float, value); }

/// How often an operation is evaluated, if each statement runs once and its expressions are walked as trees.
int count_of(Op op, const Block& block) {
  int count = 0;
  const std::function<void(const Expr&)> visit = [&](const Expr& expr) {
    count += expr->op == op && !expr->operands.empty() ? 1 : 0;
    for (const Expr& operand : expr->operands) visit(operand);
  };
  for_each_statement(block, [&](const Stmt& stmt) { std::ranges::for_each(operands_of(stmt), visit); });
  return count;
}

TEST(Builder, LeavesOutWhatCannotHappen) {
  Draft draft;
  const Expr never = less(draft.thread, 0);
  EXPECT_EQ(draft.load(draft.input, draft.thread, 2, never), std::vector(2, number(0)));
  EXPECT_EQ(draft.load(draft.input, draft.thread, 1, never, {number(7)})[0], number(7));
  draft.store(draft.output, draft.thread, {number(1)}, never);
  draft.when(never, [&] { draft.write(number(1)); });
  draft.when(less(draft.thread, 5), [] {});
  draft.loop("i", 0, [&](const Expr&) { draft.write(number(1)); });
  draft.fail_if(never, 0);
  const Kernel kernel = draft.done();
  EXPECT_TRUE(kernel.body.empty());
  EXPECT_FALSE(kernel.can_fail);
  EXPECT_FALSE(kernel.buffers[1].written);
}

TEST(Builder, WritesOnlyTheBodyOfWhatHappensExactlyOnce) {
  Draft draft;
  draft.loop("i", draft.thread, make_index(64), 64, [&](const Expr& i) {
    EXPECT_EQ(i, draft.thread);
    draft.when(less(i, 64), [&] { draft.write(number(1)); });
  });
  const Kernel kernel = draft.done();
  ASSERT_EQ(kernel.body.size(), 1);
  EXPECT_TRUE(std::holds_alternative<Store>(kernel.body[0].form));
}

TEST(Builder, KeepsALoopThatSomeThreadsSkip) {
  Draft draft;
  draft.loop("i", draft.thread, make_index(40), 64, [&](const Expr& i) {
    EXPECT_EQ(i->range.high, 39);
    draft.write(number(1));
  });
  EXPECT_EQ(all_in<For>(draft.done().body).size(), 1);
}

TEST(Builder, EndsAScopeWithItsBlockExceptForLoadsAtEntry) {
  Draft draft;
  Expr inner, first;
  draft.loop("i", 4, [&](const Expr&) {
    inner = draft.read();
    first = draft.load_at_entry(draft.input, 0);
    EXPECT_TRUE(draft.in_scope(inner + first));
    draft.write(inner);
  });
  EXPECT_FALSE(draft.in_scope(inner));
  EXPECT_FALSE(draft.in_scope(inner + first));
  EXPECT_TRUE(draft.in_scope(first));
  EXPECT_EQ(draft.load_at_entry(draft.input, 0), first);
  draft.write(first);
  EXPECT_TRUE(std::holds_alternative<Load>(draft.done().body.at(0).form));
}

TEST(Builder, AlignsSharedBuffersAndReusesTheirSpace) {
  Draft draft;
  draft.add_shared("a", Type::Float, 5);
  const std::int64_t top = draft.shared_top();
  EXPECT_EQ(draft.buffer(draft.add_shared("b", Type::Double, 8)).offset, 32);
  draft.set_shared_top(top);
  EXPECT_EQ(draft.buffer(draft.add_shared("c", Type::Float, 1)).offset, 32);
  EXPECT_EQ(draft.done().shared_bytes, 96);
}

TEST(Builder, NeedsNoBarrierForOneThread) {
  for (const std::int64_t threads : {1, 2}) {
    Builder builder("k", {4, 1, 1}, {1, threads, 1});
    builder.barrier();
    EXPECT_EQ(std::ssize(std::move(builder).finish().body), threads - 1);
  }
}

TEST(Tidying, RemovesUnusedLoadsAndLetsButNoEffect) {
  Draft draft;
  draft.let("unused", draft.let("only_used_by_the_unused", draft.read() + number(1)) * number(2));
  draft.load_matrices(draft.add_shared("S", Type::Half, 64), make_index(0), 1, false);
  draft.shuffle(number(1), 1);
  draft.loop("i", 4, [&](const Expr&) {
    draft.read();
    draft.write(draft.load(draft.input, make_index(0), 4, draft.always)[3]);
  });
  const Kernel kernel = draft.done();
  ASSERT_EQ(all_in<Load>(kernel.body).size(), 1);
  EXPECT_EQ(all_in<Load>(kernel.body)[0].variables.size(), 4);
  EXPECT_TRUE(all_in<Let>(kernel.body).empty());
  EXPECT_TRUE(all_in<LoadMatrices>(kernel.body).empty());
  EXPECT_EQ(all_in<Shuffle>(kernel.body).size(), 1);
  EXPECT_EQ(all_in<Store>(kernel.body).size(), 1);
}

TEST(Tidying, ComputesASharedExpressionOnce) {
  Draft draft;
  Expr value = draft.read();
  for (int i = 0; i < 12; ++i) value = value * value;
  draft.write(value);
  draft.when(less(draft.thread, 5), [&] { draft.write(value); });
  EXPECT_EQ(count_of(Op::Multiply, draft.done().body), 12);
}

TEST(Tidying, ComputesAnExpressionAgainWhereItsNameIsOutOfScope) {
  Draft draft;
  const Expr tripled = draft.read() * number(3);
  draft.when(less(draft.thread, 5), [&] { draft.write(tripled); });
  draft.write(tripled);
  EXPECT_EQ(count_of(Op::Multiply, draft.done().body), 2);
}

TEST(Tidying, ComputesAnExpressionAgainAfterAnAssignment) {
  Draft draft;
  const Expr total = draft.assignable("total", draft.read());
  draft.assign(total, total * number(3));
  draft.write(total * number(3));
  EXPECT_EQ(count_of(Op::Multiply, draft.done().body), 2);
}

TEST(Tidying, CutsDeepExpressions) {
  Draft draft;
  Expr value = draft.read();
  for (int i = 1; i <= 200; ++i) value = value + number(i);
  draft.write(value);
  const Kernel kernel = draft.done();
  EXPECT_EQ(count_of(Op::Add, kernel.body), 200);
  for (const Stmt& stmt : kernel.body) EXPECT_LE(count_of(Op::Add, {stmt}), 16);
}

/// The value of an index expression whose variables have `values`, by id. Nothing in it is negative.
std::int64_t value_of(const Expr& expr, const std::vector<std::int64_t>& values) {
  if (expr->op == Op::Constant) return expr->value.integer;
  if (expr->op == Op::Variable) return values[expr->id];
  const std::int64_t a = value_of(expr[0], values), b = value_of(expr[1], values);
  const std::int64_t result = expr->op == Op::Multiply   ? a * b
                              : expr->op == Op::Divide   ? a / b
                              : expr->op == Op::Modulo   ? a % b
                              : expr->op == Op::Subtract ? a - b
                                                         : a + b;
  if (result < expr->range.low || result > expr->range.high) ADD_FAILURE() << to_string(expr) << " leaves its range";
  return result;
}

/// A kernel of `blocks` blocks, which each store `op(block, divisor)`.
Kernel dividing(Op op, std::int64_t blocks, std::int64_t divisor) {
  Builder builder("k", {blocks, 1, 1}, {1, 1, 1});
  const int output = builder.add_parameter({.name = "Y", .span = {0, blocks}, .tensor = 0});
  builder.store(output, make_operation(op, {builder.block_index(), make_index(divisor)}), {number(0)}, make_bool(true));
  return std::move(builder).finish();
}

/// Where a block of such a kernel stores.
std::int64_t place_of(const Kernel& kernel, std::int64_t block) {
  std::vector<std::int64_t> values(kernel.variable_count);
  values[kernel.block_index[0]->id] = block;
  for (const Stmt& stmt : kernel.body) {
    if (const auto* let = std::get_if<Let>(&stmt.form)) values[let->variable->id] = value_of(let->value, values);
  }
  return value_of(std::get<Store>(kernel.body.back().form).index, values);
}

TEST(SmallDivisions, AgreeWithTrueDivisionOverTheWholeRange) {
  std::vector<std::int64_t> divisors{127, 255, 257, 641, 1000, 4097, 16383, 16385, 32767};
  for (std::int64_t divisor = 2; divisor <= 60; ++divisor) divisors.push_back(divisor);
  for (const std::int64_t extent : {7, 100, 1024, 32768, 32769}) {
    for (const std::int64_t divisor : divisors) {
      const Kernel quotient = dividing(Op::Divide, extent, divisor), remainder = dividing(Op::Modulo, extent, divisor);
      for (std::int64_t i = 0; i < extent; ++i) {
        ASSERT_EQ(place_of(quotient, i), i / divisor) << i << " / " << divisor << " below " << extent;
        ASSERT_EQ(place_of(remainder, i), i % divisor) << i << " % " << divisor << " below " << extent;
      }
    }
  }
}

TEST(SmallDivisions, BecomeMultiplicationsWhileLargeOnesStay) {
  EXPECT_EQ(count_of(Op::Modulo, dividing(Op::Modulo, 1024, 7).body), 0);
  EXPECT_EQ(count_of(Op::Multiply, dividing(Op::Divide, 1024, 7).body), 1);
  EXPECT_EQ(count_of(Op::Multiply, dividing(Op::Divide, 1024, 8).body), 0);
  EXPECT_EQ(count_of(Op::Multiply, dividing(Op::Divide, 1 << 20, 7).body), 0);
}

TEST(ReversedBlocks, DoTheSameWorkFromTheOtherEnd) {
  Kernel kernel = dividing(Op::Divide, 100, 3);
  reverse_blocks(kernel);
  verify(kernel);
  for (std::int64_t block = 0; block < 100; ++block) EXPECT_EQ(place_of(kernel, block), (99 - block) / 3);
}

}  // namespace
}  // namespace tc::kernel
