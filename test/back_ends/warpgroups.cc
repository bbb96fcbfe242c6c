#include "tc/base/arithmetic.h"
#include "test/back_ends/swizzled.h"

namespace tc::test {
namespace {

using namespace kernel;  // NOLINT(google-build-using-namespace)

constexpr std::int64_t kM = 128;

enum class LoadPath : std::uint8_t { Stores, Copies, Tma };
enum class Left : std::uint8_t { KMajor, MMajor, Loaded, Packed };

struct Case {
  Type type = Type::BFloat16;
  std::int64_t n = 64;
  Left a = Left::KMajor;
  bool b_is_n_major = false;
  LoadPath path = LoadPath::Stores;
  bool by_warps = false;
  /// Sets bits that TF32 lacks, so many that rounding would differ from ignoring them.
  bool excess_bits = false;

  std::int64_t k_extent() const { return 2 * line_of(type); }

  std::string describe() const {
    constexpr std::array kLefts{"K-major", "M-major", "from LoadMatrices", "from Pack"};
    constexpr std::array kPaths{"Store", "AsyncCopy", "TmaLoad"};
    return (testing::Message() << name_of(type) << ", N = " << n << ", A " << kLefts[static_cast<int>(a)] << ", B "
                               << (b_is_n_major ? "N-major" : "K-major") << ", filled by "
                               << kPaths[static_cast<int>(path)] << (excess_bits ? ", with excess bits" : ""))
        .GetString();
  }
};

/// A row-major matrix in a swizzled buffer, cut into panels that are one line wide.
struct Tile {
  int buffer = 0;
  std::int64_t lines = 0, line = 0;
  bool transposed = false;

  Expr index(const Expr& y, const Expr& x) const { return x / line * (lines * line) + y * line + x % line; }
  Expr at(const Expr& outer, const Expr& inner) const { return transposed ? index(inner, outer) : index(outer, inner); }
  SharedMatrix matrix(const Expr& outer, const Expr& inner) const {
    return {buffer, at(outer, inner), transposed ? lines * line : 0};
  }
};

void load_panels(TestKernel& k, int array, const Tile& tile, std::int64_t width) {
  const int map =
      k.add_map({.array = array, .extents = {width, tile.lines}, .strides = {1, width}, .lines = tile.lines});
  const MbarrierAt full{k.add_mbarrier("full", 1, 1), make_index(0)};
  k.when(is_first_thread(k), [&] {
    k.append({Arrive{full, ceil_div(width, tile.line) * tile.lines * kSwizzleBytes}});
    for (std::int64_t x = 0; x < width; x += tile.line)
      k.tma_load({map, {make_index(x), make_index(0)}, tile.buffer, make_index(x * tile.lines), full});
  });
  k.append({AwaitPhase{full, make_index(0)}});
}

Tile stage(TestKernel& k, const Case& c, const std::string& name, std::int64_t outer, bool transposed, int seed) {
  const std::int64_t lines = transposed ? c.k_extent() : outer;
  const std::int64_t width = transposed ? outer : c.k_extent();
  const int array = k.add_array(name, generate(c.type, lines * width, [&](std::int64_t n) {
                                  const double value = transposed ? small_integer(n % width, n / width, seed)
                                                                  : small_integer(n / width, n % width, seed);
                                  return c.excess_bits ? value * (1 + 0x1p-11) : value;
                                }));
  const std::int64_t line = line_of(c.type);
  const Tile tile{k.add_shared(name + "_tile", c.type, lines * round_up(width, line), true), lines, line, transposed};
  if (c.path == LoadPath::Tma) {
    load_panels(k, array, tile, width);
    return tile;
  }
  const int lanes = kVectorBytes / size_of(c.type);
  const Expr always = make_bool(true);
  k.loop("piece", k.thread_number(), make_index(lines * width / lanes), k.thread_count(), [&](const Expr& piece) {
    const Expr to = tile.index(piece * lanes / width, piece * lanes % width);
    if (c.path == LoadPath::Copies) return k.copy_async({lanes, tile.buffer, array, to, piece * lanes, always});
    k.store(tile.buffer, to, k.load(array, piece * lanes, lanes, always), always);
  });
  if (c.path == LoadPath::Copies) {
    const MbarrierAt full{k.add_mbarrier("full", 1, static_cast<int>(k.thread_count())), make_index(0)};
    k.append({Arrive{.at = full, .after_copies = true}});
    k.append({AwaitPhase{full, make_index(0)}});
  }
  if (!c.by_warps) k.append({AsyncProxyFence{}});
  k.barrier();
  return tile;
}

/// The warp's 16 rows of A, for 32 bytes along K.
std::vector<Expr> fragments(TestKernel& k, const Case& c, const Tile& a, const Expr& inner) {
  const Expr lane = k.thread_number() % kWarpSize;
  const Expr top = k.thread_number() / kWarpSize * 16;
  const std::int64_t in_word = 4 / size_of(c.type);
  if (c.a == Left::Loaded)
    return k.load_matrices(a.buffer, a.at(top + lane % 16, inner + lane / 16 * 4 * in_word), 4, false);
  std::vector<Expr> words;
  for (std::int64_t i = 0; i < 4; ++i) {
    std::vector<Expr> values;
    for (std::int64_t j = 0; j < in_word; ++j) {
      const Expr value =
          k.get(a.buffer, a.at(top + lane / 4 + i % 2 * 8, inner + (lane % 4 + i / 2 * 4) * in_word + j));
      values.push_back(in_word == 2 && i < 2 ? make_cast(c.type, make_cast(Type::Float, value)) : value);
    }
    words.push_back(k.pack(values));
  }
  return words;
}

void multiply_by_warpgroups(TestKernel& k, const Case& c, const Tile& a, const Tile& b, const std::vector<Expr>& sums) {
  const Expr top = k.uniform("warpgroup", k.thread_number() / kWarpgroupSize) * 64;
  for (std::int64_t first = 0; first < c.k_extent(); first += a.line) {
    StartProducts batch{{c.type}, {}};
    for (std::int64_t inner = first; inner < first + a.line; inner += a.line / 4) {
      WarpgroupProduct product{
          .accumulators = sums, .accumulates = inner > 0, .b = b.matrix(make_index(0), make_index(inner))};
      if (c.a == Left::Loaded || c.a == Left::Packed) {
        product.a_fragments = fragments(k, c, a, make_index(inner));
      } else {
        product.a = a.matrix(top, make_index(inner));
      }
      batch.products.push_back(std::move(product));
    }
    k.append({std::move(batch)});
  }
  k.append({AwaitProducts{0, sums}});
}

void multiply_by_warps(TestKernel& k, const Case& c, const Tile& a, const Tile& b, const std::vector<Expr>& sums) {
  const Expr lane = k.thread_number() % kWarpSize;
  k.loop("k_tile", c.k_extent() / 8, [&](const Expr& k_tile) {
    const std::vector<Expr> rows = fragments(k, c, a, k_tile * 8);
    for (std::int64_t j = 0; j < c.n / 8; ++j) {
      const auto columns = k.load_matrices(b.buffer, b.at(lane % 8 + j * 8, k_tile * 8 + lane / 8 % 2 * 4), 2, false);
      k.multiply_matrices({c.type}, {sums.begin() + 4 * j, sums.begin() + 4 * j + 4}, rows, columns);
    }
  });
}

void check_product(const Device& device, const Case& c) {
  SCOPED_TRACE(c.describe());
  TestKernel k({1, 1, 1}, {2 * kM, 1, 1});
  const Tile a = stage(k, c, "A", kM, c.a == Left::MMajor, 0);
  const Tile b = stage(k, c, "B", c.n, c.b_is_n_major, 4);
  const int out = k.add_output("C", Type::Float, kM * c.n);
  // A warpgroup's first product must overwrite this.
  std::vector<Expr> sums(c.n / 2);
  for (Expr& sum : sums) sum = k.assignable("sum", floating(Type::Float, c.by_warps ? 0 : 1e6));
  (c.by_warps ? multiply_by_warps : multiply_by_warpgroups)(k, c, a, b, sums);
  const Expr lane = k.thread_number() % kWarpSize;
  const Expr corner = (k.thread_number() / kWarpSize * 16 + lane / 4) * c.n + lane % 4 * 2;
  for (std::int64_t i = 0; i < std::ssize(sums); ++i)
    k.put(out, corner + (i / 2 % 2 * 8 * c.n + i / 4 * 8 + i % 2), sums[i]);
  // The products relied on the mbarriers alone; this is only so that no copy outlives its thread.
  k.append({AsyncCommit{}});
  k.append({AsyncWait{0}});
  if (!k.run_on(device)) return;
  const Values expected = generate(Type::Float, kM * c.n, [&](std::int64_t n) {
    double sum = 0;
    for (std::int64_t inner = 0; inner < c.k_extent(); ++inner)
      sum += small_integer(n / c.n, inner, 0) * small_integer(n % c.n, inner, 4);
    return sum;
  });
  expect_matrix(k.array(out), expected, c.n);
}

TEST_P(BackEnd, WarpgroupsMultiplySharedMatricesInEveryLayout) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  for (const Left a : {Left::KMajor, Left::MMajor}) {
    for (const bool b : {false, true}) check_product(*device_, {b ? Type::Half : Type::BFloat16, 128, a, b});
  }
}

TEST_P(BackEnd, WarpgroupsMultiplyAnyMultipleOfEightColumns) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  for (const std::int64_t columns : {8, 32, 80, 256}) {
    for (const bool b : {false, true}) check_product(*device_, {Type::BFloat16, columns, Left::KMajor, b});
  }
}

TEST_P(BackEnd, WarpgroupsTakeAFromRegisters) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  check_product(*device_, {Type::Half, 32, Left::Loaded, false});
  check_product(*device_, {Type::Half, 32, Left::Packed, false});
  check_product(*device_, {Type::BFloat16, 80, Left::Packed, true});
}

TEST_P(BackEnd, WarpgroupsMultiplyWhatCopiesAndTmaTilesBring) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  for (const LoadPath path : {LoadPath::Copies, LoadPath::Tma}) {
    check_product(*device_, {Type::BFloat16, 32, Left::KMajor, false, path});
    check_product(*device_, {Type::Half, 80, Left::MMajor, true, path});
  }
}

TEST_P(BackEnd, WarpgroupsMultiplyFloatsAsTf32) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  check_product(*device_, {Type::Float, 32, Left::KMajor});
  check_product(*device_, {Type::Float, 80, Left::Loaded});
  check_product(*device_, {.type = Type::Float, .n = 8, .path = LoadPath::Tma, .excess_bits = true});
  check_product(*device_, {.type = Type::Float, .n = 8, .a = Left::Packed, .excess_bits = true});
}

TEST_P(BackEnd, WarpsMultiplyFloatsAsTf32) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  check_product(*device_, {.type = Type::Float, .n = 16, .a = Left::Loaded, .by_warps = true});
  check_product(*device_, {.type = Type::Float, .n = 8, .a = Left::Packed, .by_warps = true, .excess_bits = true});
}

}  // namespace
}  // namespace tc::test
