#include "tc/core/lowering/workspace.h"

#include <gtest/gtest.h>

#include "test/lowering.h"

namespace tc::test {
namespace {

constexpr std::int64_t kUnit = 1024;

/// Temporaries of so many units, and launches that are passed those rows.
LaunchList planned(const std::vector<std::int64_t>& units, const std::vector<std::vector<int>>& launches) {
  LaunchList list;
  for (const std::int64_t size : units) list.buffers.push_back({.layout = Layout::dense(Type::UInt8, {size * kUnit})});
  for (const std::vector<int>& arguments : launches) list.launches.push_back({.arguments = arguments});
  plan_workspace(list);
  return list;
}

TEST(Workspace, IsSharedOnlyByTemporariesWithDisjointLifetimes) {
  struct Row {
    const char* what;
    std::vector<std::int64_t> units;
    std::vector<std::vector<int>> launches;
    std::vector<std::int64_t> offsets;
    std::int64_t total;
  };
  const Row rows[] = {
      {"one after the other", {2, 3}, {{0}, {0}, {1}, {1}}, {0, 0}, 3},
      {"both in one launch", {2, 3}, {{0}, {0, 1}, {1}}, {0, 2}, 5},
      {"one waits while the other is used", {2, 3}, {{0}, {1}, {1}, {0}}, {0, 2}, 5},
      {"a chain", {1, 1, 1, 1}, {{0}, {0, 1}, {1, 2}, {2, 3}, {3}}, {0, 1, 0, 1}, 2},
      {"a gap that fits", {2, 1, 2}, {{0, 1}, {1, 2}}, {0, 2, 0}, 3},
      {"a gap that is too small", {2, 1, 3}, {{0, 1}, {1, 2}}, {0, 2, 3}, 6},
  };
  for (const Row& row : rows) {
    const LaunchList list = planned(row.units, row.launches);
    std::vector<std::int64_t> offsets;
    for (const BufferSlot& slot : list.buffers) offsets.push_back(slot.workspace_offset / kUnit);
    EXPECT_EQ(offsets, row.offsets) << row.what;
    EXPECT_EQ(list.workspace_bytes, row.total * kUnit) << row.what;
  }
}

Program chain(std::int64_t length) {
  return program_of(R"(def f(float(N) X) -> (Y) {
      A(i) = X(i) + 1  B(i) = A(i) * 2  C(i) = B(i) - 3  D(i) = C(i) * C(i)  Y(i) = D(i) + 4 })",
                    {{length}});
}

constexpr SchedulerSettings kUnfused{FusionStrategy::Min};

TEST(Workspace, HoldsTwoTemporariesOfAnUnfusedChain) {
  EXPECT_EQ(lower_for_h100(chain(1 << 20), {kUnfused}).list.workspace_bytes, 2 * 4 << 20);
}

TEST(Workspace, KeepsTemporariesOfOddSizesAligned) {
  for (const BufferSlot& slot : lower_for_h100(chain(1001), {kUnfused}).list.buffers) {
    if (slot.role == Role::Temporary) {
      EXPECT_EQ(slot.workspace_offset % kVectorBytes, 0) << slot.name;
    } else {
      EXPECT_EQ(slot.workspace_offset, -1) << slot.name;
    }
  }
}

TEST(Workspace, IsNotNeededForFusedTemporaries) {
  const Program rows =
      program_of("def f(float(M,N) X) -> (Y) { S(m) +=! X(m,n)  Y(m,n) = X(m,n) / S(m) }", {{16384, 1024}});
  for (const Program& program : {chain(1 << 20), rows}) {
    const LaunchList list = lower_for_h100(program).list;
    EXPECT_EQ(list.workspace_bytes, 0);
    for (const BufferSlot& slot : list.buffers) EXPECT_EQ(slot.workspace_offset, -1) << slot.name;
  }
}

}  // namespace
}  // namespace tc::test
