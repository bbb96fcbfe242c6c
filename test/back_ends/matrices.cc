#include <gmock/gmock.h>

#include "tc/program/simplify.h"
#include "test/back_ends/harness.h"

namespace tc::test {
namespace {

/// Copies `values` to a new shared buffer, through a global one.
int stage(TestKernel& k, const std::string& name, const Values& values) {
  const int array = k.add_array(name, values);
  const int tile = k.add_shared(name + "_tile", values[0].type, std::ssize(values));
  k.loop("i", k.thread_number(), make_index(std::ssize(values)), k.thread_count(),
         [&](const Expr& i) { k.put(tile, i, k.get(array, i)); });
  k.barrier();
  return tile;
}

/// A matrix of small integers, so that every sum is exact. Its outer axis is the one that is not reduced.
struct Factor {
  std::int64_t outer, k_extent;
  /// Whether the outer axis is the contiguous one.
  bool transposed;

  double at(std::int64_t i, std::int64_t r) const {
    return static_cast<double>((i * i + 5 * r + i * r + outer) % 13 - 6);
  }

  Values values(Type type) const {
    return generate(type, outer * k_extent, [&](std::int64_t n) {
      return transposed ? at(n % outer, n / outer) : at(n / k_extent, n % k_extent);
    });
  }

  /// The index of row `row` in memory of the 8x8 matrix that starts at (i, r).
  Expr index(const Expr& i, const Expr& r, const Expr& row) const {
    return transposed ? (r + row) * outer + i : (i + row) * k_extent + r;
  }
};

/// Each warp computes 16x16 elements, on top of their own indices.
void check_product(const Device& device, Type type, const Factor& a, const Factor& b) {
  SCOPED_TRACE(testing::Message() << name_of(type) << ", transposed: " << a.transposed << " and " << b.transposed);
  TestKernel k({b.outer / 16, 1, 1}, {a.outer / 16 * kWarpSize, 1, 1});
  const int a_tile = stage(k, "A", a.values(type));
  const int b_tile = stage(k, "B", b.values(type));
  const int c = k.add_output("C", Type::Float, a.outer * b.outer);
  const Expr lane = k.thread_number() % kWarpSize;
  const Expr top = k.thread_number() / kWarpSize * 16;
  const Expr left = k.block_index() * 16;
  std::vector<Expr> places;
  std::vector<Expr> sums;
  for (std::int64_t i = 0; i < 8; ++i) {
    places.push_back((top + lane / 4 + i / 2 % 2 * 8) * b.outer + left + lane % 4 * 2 + (i / 4 * 8 + i % 2));
    sums.push_back(k.assignable("sum", make_cast(Type::Float, places.back())));
  }
  const Expr first = k.let("first", sums[0]);
  k.loop("k_tile", a.k_extent / 16, [&](const Expr& k_tile) {
    const auto rows = k.load_matrices(a_tile, a.index(top + lane / 8 % 2 * 8, k_tile * 16 + lane / 16 * 8, lane % 8), 4,
                                      a.transposed);
    for (std::int64_t j = 0; j < 2; ++j) {
      const auto columns =
          k.load_matrices(b_tile, b.index(left + j * 8, k_tile * 16 + lane / 8 % 2 * 8, lane % 8), 2, b.transposed);
      k.multiply_matrices({type}, {sums.begin() + 4 * j, sums.begin() + 4 * j + 4}, rows, columns);
    }
  });
  for (int i = 0; i < 8; ++i) k.put(c, places[i], sums[i]);
  const int kept = k.add_output("Kept", Type::Float, b.outer / 16 * k.thread_count());
  k.put(kept, k.global_thread(), make_operation(Op::Subtract, {first, make_cast(Type::Float, places[0])}));
  if (!k.run_on(device)) return;
  const Values expected = generate(Type::Float, a.outer * b.outer, [&](std::int64_t n) {
    auto sum = static_cast<double>(n);
    for (std::int64_t r = 0; r < a.k_extent; ++r) sum += a.at(n / b.outer, r) * b.at(n % b.outer, r);
    return sum;
  });
  EXPECT_EQ(doubles(k.array(c)), doubles(expected));
  EXPECT_THAT(doubles(k.array(kept)), testing::Each(0)) << "a copy of an accumulator has changed with it";
}

TEST_P(BackEnd, WarpsMultiplyMatricesOfEitherTypeInEveryLayout) {
  if (!is_gpu()) GTEST_SKIP() << "a CPU has no warps";
  for (const Type type : {Type::Half, Type::BFloat16}) {
    for (int layout = 0; layout < 4; ++layout) {
      check_product(*device_, type, {32, 64, layout / 2 != 0}, {48, 64, layout % 2 != 0});
    }
  }
}

/// The rows lie backwards from element 248 + `shift` on, and lanes that name none have an index out of bounds.
void check_fragments(const Device& device, std::int64_t count, bool transposed, std::int64_t shift) {
  SCOPED_TRACE(testing::Message() << count << " matrices, transposed: " << transposed);
  TestKernel k({1, 1, 1}, {kWarpSize, 1, 1});
  const int tile = stage(k, "In", generate(Type::UInt16, 512, [](std::int64_t i) { return 65535 - i; }));
  const int out = k.add_output("Out", Type::UInt32, count * kWarpSize);
  const Expr lane = k.thread_number();
  const Expr base = k.let("base", (make_index(31) - lane) * 8 + lane / (8 * count) * 512);
  const auto fragments = k.load_matrices(tile, base + shift, static_cast<int>(count), transposed);
  k.store(out, lane * count, fragments, make_bool(true));
  if (!k.run_on(device)) return;
  const Values expected = generate(Type::UInt32, count * kWarpSize, [&](std::int64_t n) {
    const auto element = [&](std::int64_t half) {
      const std::int64_t row = n / count / 4;
      const std::int64_t column = n / count % 4 * 2 + half;
      return 65535 - (248 + shift - 64 * (n % count) + (transposed ? row - 8 * column : column - 8 * row));
    };
    return element(0) + 65536 * element(1);
  });
  EXPECT_EQ(doubles(k.array(out)), doubles(expected));
}

TEST_P(BackEnd, LoadedMatricesAreSpreadOverTheLanesAsFragments) {
  if (!is_gpu()) GTEST_SKIP() << "a CPU has no warps";
  for (const bool transposed : {false, true}) {
    check_fragments(*device_, 1, transposed, -64);
    check_fragments(*device_, 2, transposed, 0);
    check_fragments(*device_, 4, transposed, 128);
  }
}

}  // namespace
}  // namespace tc::test
