#include <gmock/gmock.h>

#include "tc/base/error.h"
#include "test/kernel/support.h"

namespace tc::kernel {
namespace {

enum BufferNumber { kInput, kOutput, kShared, kHalves, kSharedHalves };

/// An empty kernel with those buffers, and with ids to spare for variables.
Kernel empty_kernel() {
  Draft draft;
  draft.add_shared("S", Type::Float, 64);
  draft.add_parameter({.name = "H", .type = Type::Half, .span = {0, 63}, .tensor = 2});
  draft.add_shared("T", Type::Half, 64);
  Kernel kernel = draft.done();
  for (const int buffer : {kOutput, kShared, kHalves}) kernel.buffers[buffer].written = true;
  kernel.variable_count = 100;
  return kernel;
}

void expect_complaint(const Kernel& kernel, const std::string& complaint) {
  EXPECT_THAT([&] { verify(kernel); }, testing::ThrowsMessage<InternalError>(testing::HasSubstr(complaint)));
}

class Verifier : public testing::Test {
 protected:
  const Expr x = make_variable(50, "x", Type::Float), y = make_variable(51, "y", Type::Float),
             i = make_axis(52, "i", 4), one = floating(Type::Float, 1), half = floating(Type::Half, 1),
             zero = make_index(0), four = make_index(4), yes = make_bool(true);
  Kernel kernel = empty_kernel();
};

TEST_F(Verifier, AcceptsEveryKindOfStatement) {
  kernel.can_fail = true;
  kernel.body = {{Let{x, one, true}},
                 {For{i, zero, four, 1, {{Load{{y}, kInput, i, yes, {one}}}, {Assign{x, y}}}}},
                 {AsyncCopy{4, kShared, kInput, zero, zero, yes}},
                 {AsyncCommit{}},
                 {AsyncWait{0}},
                 {Barrier{}},
                 {Shuffle{make_variable(53, "z", Type::Float), x, 16}},
                 {If{yes, {{Store{{x}, kOutput, zero, yes}}}, {{Fail{0}}}}},
                 {Atomic{ReduceOp::Sum, {x}, kOutput, zero, yes}},
                 {Comment{"the end"}}};
  EXPECT_NO_THROW(verify(kernel));
}

TEST_F(Verifier, NamesTheRuleThatAStatementBreaks) {
  const std::pair<const char*, Block> rows[] = {
      {"not a variable of this kernel", {{Let{make_variable(100, "z", Type::Float), one}}}},
      {"defined twice", {{Let{x, one}}, {Let{x, one}}}},
      {"reads a tensor", {{Let{x, make_read(0, Type::Float, {zero})}}}},
      {"out of scope", {{Let{x, y}}}},
      {"out of scope", {{If{yes, {{Let{y, one}}}, {}}}, {Let{x, y}}}},
      {"out of scope", {{For{i, zero, four, 1, {}}}, {Store{{one}, kOutput, i, yes}}}},
      {"no such buffer", {{Load{{x}, 9, zero, yes}}}},
      {"bad index or predicate", {{Load{{x}, kInput, one, yes}}}},
      {"bad index or predicate", {{Load{{x}, kInput, zero, zero}}}},
      {"bad lanes", {{Store{{one, one, one}, kOutput, zero, yes}}}},
      {"bad lanes", {{Store{std::vector(8, one), kOutput, zero, yes}}}},
      {"differs in type from its buffer", {{Store{{half}, kOutput, zero, yes}}}},
      {"lacks some fallbacks", {{Load{{x, y}, kInput, zero, yes, {one}}}}},
      {"a store to a constant", {{Store{{one}, kInput, zero, yes}}}},
      {"bad atomic target", {{Atomic{ReduceOp::Sum, {one, one}, kShared, zero, yes}}}},
      {"bad atomic target", {{Atomic{ReduceOp::Sum, {half}, kHalves, zero, yes}}}},
      {"bad asynchronous copy", {{AsyncCopy{1, kOutput, kInput, zero, zero, yes}}}},
      {"bad asynchronous copy", {{AsyncCopy{1, kSharedHalves, kHalves, zero, zero, yes}}}},
      {"bad bounds", {{For{i, zero, four, 0, {}}}}},
      {"not a bool", {{If{zero, {}, {}}}}},
      {"assignment to a fixed variable", {{Let{x, one}}, {Assign{x, one}}}},
      {"an assignment changes a type", {{Let{x, one, true}}, {Assign{x, half}}}},
      {"a let changes a type", {{Let{x, half}}}},
      {"bad shuffle", {{Shuffle{x, one, 32}}}},
      {"without a status word", {{Fail{0}}}},
      {"negative count", {{AsyncWait{-1}}}},
  };
  for (const auto& [complaint, body] : rows) {
    kernel.body = body;
    expect_complaint(kernel, complaint);
  }
}

TEST_F(Verifier, NamesTheRuleThatAStatementOnMatricesBreaks) {
  const Expr pair = make_variable(60, "pair", Type::UInt32);
  const std::vector a(4, make_cast(Type::UInt32, zero));
  const std::vector b(2, a[0]);
  const std::vector c{x, y, make_variable(61, "z", Type::Float), make_variable(62, "w", Type::Float)};
  const Expr fixed = make_variable(63, "fixed", Type::Float);
  kernel.body = {{Let{fixed, one}}};
  for (const Expr& sum : c) kernel.body.push_back({Let{sum, one, true}});
  const auto with = [&](const Stmt& stmt) {
    Kernel longer = kernel;
    longer.body.push_back(stmt);
    return longer;
  };
  const std::pair<const char*, Stmt> rows[] = {
      {"bad load of matrices", {LoadMatrices{{pair}, kHalves, zero}}},
      {"bad load of matrices", {LoadMatrices{{pair}, kShared, zero, true}}},
      {"bad load of matrices", {LoadMatrices{{pair, pair, pair}, kSharedHalves, zero}}},
      {"bad load of matrices", {LoadMatrices{{i}, kSharedHalves, zero}}},
      {"bad product of matrices", {MultiplyMatrices{{Type::Double}, c, a, b}}},
      {"bad product of matrices", {MultiplyMatrices{{Type::Half}, c, b, a}}},
      {"bad product of matrices", {MultiplyMatrices{{Type::Half}, c, c, b}}},
      {"accumulator is a fixed variable", {MultiplyMatrices{{Type::Half}, {x, y, c[2], fixed}, a, b}}},
      {"same accumulator twice", {MultiplyMatrices{{Type::Half}, {x, y, c[2], x}, a, b}}},
  };
  for (const auto& [complaint, stmt] : rows) expect_complaint(with(stmt), complaint);
  for (const Stmt& stmt :
       Block{{LoadMatrices{{pair}, kSharedHalves, zero}}, {MultiplyMatrices{{Type::Half}, c, a, b}}}) {
    kernel.block = {64, 1, 1};
    EXPECT_NO_THROW(verify(with(stmt)));
    kernel.block = {48, 1, 1};
    expect_complaint(with(stmt), "partial warp");
  }
}

TEST_F(Verifier, RefusesAShuffleInAPartialWarp) {
  kernel.block = {48, 1, 1};
  kernel.body = {{Shuffle{x, one, 1}}};
  expect_complaint(kernel, "partial warp");
}

TEST_F(Verifier, RefusesASharedBufferThatIsMisalignedOrOutsideTheSharedAllocation) {
  for (const std::int64_t offset : {std::int64_t{4}, kernel.shared_bytes}) {
    kernel.buffers[kShared].offset = offset;
    expect_complaint(kernel, "outside the shared-memory allocation");
  }
}

}  // namespace
}  // namespace tc::kernel
