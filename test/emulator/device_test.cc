#include "tc/emulator/device.h"

#include <gmock/gmock.h>

#include "tc/base/error.h"
#include "tc/emulator/instructions/assembler.h"
#include "tc/program/simplify.h"
#include "test/back_ends/harness.h"

namespace tc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::shared_ptr<const Device> hopper() { return emulator::open_device(target_named("sm_90")); }

INSTANTIATE_TEST_SUITE_P(Emulator, BackEnd, testing::Values(&hopper));

/// Two blocks of two warps, with an array of each kind.
class Checks : public testing::Test {
 protected:
  void expect_fault(const std::string& text) {
    EXPECT_THAT([&] { k.run_on(*hopper()); },
                ThrowsMessage<InternalError>(AllOf(HasSubstr("tc_test_kernel"), HasSubstr(text))));
  }
  /// Keeps a value from being dropped as unused.
  void use(const Expr& value) { k.put(k.add_output("Sink", value->type, 128), k.global_thread(), value); }
  Expr below(std::int64_t limit) const { return make_operation(Op::Less, {t, make_index(limit)}); }
  void start_copy() { k.copy_async({1, tile, in, t, t, yes}); }

  TestKernel k{{2, 1, 1}, {64, 1, 1}};
  const int in = k.add_array("In", generate(Type::Float, 128, [](std::int64_t i) { return i; }));
  const int out = k.add_output("Out", Type::Float, 128);
  const int tile = k.add_shared("Tile", Type::Float, 64);
  const Expr t = k.thread_number();
  const Expr neighbour = (t + 1) % 64;
  const Expr one = make_constant(number(Type::Float, 1));
  const Expr yes = make_bool(true);
};

TEST_F(Checks, AReadPastTheEndNamesThreadBufferAndIndex) {
  use(k.get(in, k.global_thread() + 1));
  expect_fault("thread 63 of block (1, 0, 0) accesses In[128], which is out of bounds");
}

TEST_F(Checks, AWriteBeforeTheStartIsCaught) {
  k.put(tile, t - 1, one);
  expect_fault("shared Tile[-1], which is out of bounds");
}

TEST_F(Checks, AMisalignedVectorIsCaught) {
  use(k.load(in, t, 4, yes)[0]);
  expect_fault("In[1], which is misaligned for 16 bytes");
}

TEST_F(Checks, SharedMemoryStartsUnwrittenInEveryBlock) {
  k.store(tile, t, {one}, make_operation(Op::Less, {k.block_index(), make_index(1)}));
  use(k.get(tile, t));
  expect_fault("block (1, 0, 0) reads shared Tile[0], which is unwritten");
}

TEST_F(Checks, AReadOfUnwrittenGlobalMemoryIsCaught) {
  use(k.get(out, t));
  expect_fault("reads Out[0], which is unwritten");
}

TEST_F(Checks, AnAtomicOnUnwrittenMemoryIsCaught) {
  k.store(out, t, {one}, yes, ReduceOp::Sum);
  expect_fault("updates Out[0], which is unwritten");
}

TEST_F(Checks, NoWrittenValuePassesForUnwritten) {
  const int bytes = k.add_output("Bytes", Type::UInt8, 512);
  k.loop("value", 256, [&](const Expr& value) {
    k.put(bytes, k.global_thread(), make_cast(Type::UInt8, value));
    use(k.get(bytes, k.global_thread()));
  });
  EXPECT_NO_THROW(k.run_on(*hopper()));
}

TEST_F(Checks, AReadOfAnotherThreadsWriteNeedsABarrierEvenInOneWarp) {
  k.put(tile, t, one);
  use(k.get(tile, neighbour));
  expect_fault("reads shared Tile[1], which thread 1 wrote since the last barrier");
}

TEST_F(Checks, AWriteOverWhatOthersReadNeedsABarrier) {
  k.put(tile, t, one);
  k.barrier();
  use(k.get(tile, t / 2 * 2 + 1));
  k.store(tile, t, {one}, make_operation(Op::Equal, {t, make_index(1)}));
  expect_fault("writes shared Tile[1], which other threads read");
}

TEST_F(Checks, BuffersThatOverlapInSharedMemoryRaceWithEachOther) {
  k.put(tile, t, one);
  k.set_shared_top(0);
  k.put(k.add_shared("Later", Type::Int16, 64), t, make_constant(number(Type::Int16, 1)));
  expect_fault("writes shared Later[1], which thread 0 wrote");
}

TEST_F(Checks, TwoThreadsMayNotWriteOneElement) {
  k.put(out, k.global_thread() / 2, one);
  expect_fault("writes Out[0], which thread 0 wrote");
}

TEST_F(Checks, ABarrierDoesNotOrderBlocks) {
  k.barrier();
  k.put(out, t, one);
  k.barrier();
  expect_fault("writes Out[0], which another block wrote");
}

TEST_F(Checks, ABlockMayNotWriteWhatAnotherRead) {
  use(k.get(in, t + 64));
  k.barrier();
  k.put(in, k.global_thread(), one);
  expect_fault("writes In[64], which another block read");
}

TEST_F(Checks, AnAtomicRacesWithAPlainWriteOfAnotherBlock) {
  k.store(out, t, {one}, make_operation(Op::Less, {k.block_index(), make_index(1)}));
  k.barrier();
  k.store(out, t, {one}, yes, ReduceOp::Sum);
  expect_fault("updates Out[0], which another block wrote");
}

TEST_F(Checks, ABarrierOrdersGlobalMemoryWithinABlock) {
  k.put(out, k.global_thread(), one);
  k.barrier();
  use(k.get(out, k.block_index() * 64 + neighbour));
  EXPECT_NO_THROW(k.run_on(*hopper()));
}

TEST_F(Checks, ACopyIsIncompleteUntilItsBatchIsWaitedFor) {
  start_copy();
  k.append({kernel::AsyncCommit{}});
  k.append({kernel::AsyncWait{1}});
  k.barrier();
  use(k.get(tile, t));
  expect_fault("which an asynchronous copy has yet to write");
}

TEST_F(Checks, AWaitDoesNotCoverAnUncommittedCopy) {
  start_copy();
  k.append({kernel::AsyncWait{0}});
  use(k.get(tile, t));
  expect_fault("which an asynchronous copy has yet to write");
}

TEST_F(Checks, OtherThreadsSeeACopyOnlyAfterABarrierThatFollowsTheWait) {
  start_copy();
  k.append({kernel::AsyncCommit{}});
  k.barrier();
  k.append({kernel::AsyncWait{0}});
  use(k.get(tile, neighbour));
  expect_fault("a data race");
}

TEST_F(Checks, ABarrierThatPartOfAWarpSkipsIsADeadlock) {
  k.when(below(5), [&] { k.barrier(); });
  expect_fault("thread 5 of block (0, 0, 0) does not come to a barrier");
}

TEST_F(Checks, WarpsAtDifferentBarriersAreADeadlock) {
  k.when(
      below(32), [&] { k.barrier(); }, [&] { k.barrier(); });
  expect_fault("do not come to the same barrier");
}

TEST_F(Checks, AShuffleNeedsItsWholeWarp) {
  k.when(below(40), [&] { use(k.shuffle(one, 1)); });
  expect_fault("thread 40 of block (0, 0, 0) does not come to a shuffle");
}

/// Adds a shared buffer in which each thread has written one row of a matrix.
class MatrixChecks : public Checks {
 protected:
  MatrixChecks() { k.store(rows, t * 8, std::vector(8, make_constant(number(Type::Half, 1))), yes); }
  void load(int buffer, const Expr& index) { use(k.load_matrices(buffer, index, 4, false)[0]); }

  const int rows = k.add_shared("Rows", Type::Half, 512);
};

TEST_F(MatrixChecks, ARowOutOfBoundsIsCaught) {
  k.barrier();
  load(rows, t * 8 + 8);
  expect_fault("thread 63 of block (0, 0, 0) accesses shared Rows[512], which is out of bounds");
}

TEST_F(MatrixChecks, AMisalignedRowIsCaught) {
  k.barrier();
  load(rows, t * 4);
  expect_fault("Rows[4], which is misaligned for 16 bytes");
}

TEST_F(MatrixChecks, AnUnwrittenRowIsCaught) {
  load(k.add_shared("Blank", Type::Half, 512), t * 8);
  expect_fault("Blank[0], which is unwritten");
}

TEST_F(MatrixChecks, RowsNeedABarrierEvenWithinTheirWarp) {
  load(rows, t * 8);
  expect_fault("a data race");
}

TEST_F(MatrixChecks, ALoadNeedsItsWholeWarp) {
  k.barrier();
  k.when(below(40), [&] { load(rows, t * 8); });
  expect_fault("thread 40 of block (0, 0, 0) does not come to a load of matrices");
}

TEST_F(MatrixChecks, AProductNeedsItsWholeWarp) {
  const Expr pair = make_constant(number(Type::UInt32, 0));
  std::vector<Expr> sums(4);
  for (Expr& sum : sums) sum = k.assignable("sum", one);
  k.when(below(40), [&] { k.multiply_matrices({Type::Half}, sums, std::vector(4, pair), std::vector(2, pair)); });
  expect_fault("thread 40 of block (0, 0, 0) does not come to a product of matrices");
}

TEST_F(Checks, AVariableMayNotLeaveItsRange) {
  const Expr narrow = make_variable(k.assignable("spare", t)->id, "narrow", Type::Index, {0, 62});
  k.assign(make_variable(narrow->id, "narrow", Type::Index), t);
  use(make_cast(Type::Int32, narrow));
  expect_fault("finds narrow = 63, which is outside its range of 0 to 62");
}

TEST_F(Checks, TheTargetsLimitsApply) {
  k.add_shared("Huge", Type::Float, 60000);
  expect_fault("too much shared memory for sm_90");
}

TEST_F(Checks, ABinaryThatNamesAMissingRegisterIsRefused) {
  use(k.get(in, t));
  const kernel::Kernel kernel = std::move(k).finish();
  emulator::Bytecode code = emulator::assemble(kernel);
  EXPECT_NO_THROW(hopper()->load(launch_of(kernel), emulator::serialize(code)));
  code.instructions.back().operands[0] = code.registers;
  EXPECT_THROW(hopper()->load(launch_of(kernel), emulator::serialize(code)), Error);
}

}  // namespace
}  // namespace tc::test
