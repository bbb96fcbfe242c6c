#include "tc/base/arithmetic.h"
#include "test/back_ends/swizzled.h"

namespace tc::test {
namespace {

using namespace kernel;  // NOLINT(google-build-using-namespace)

struct TmaTile {
  const char* what;
  Type type;
  TensorMap map;
  std::vector<std::int64_t> corner;

  std::int64_t elements() const { return map.lines * line_of(type); }

  std::int64_t array_size() const {
    std::int64_t size = map.start + 64;
    for (std::size_t d = 0; d < corner.size(); ++d) size += (map.extents[d] - 1) * map.strides[d];
    return size;
  }

  std::vector<Expr> coordinates() const {
    std::vector<Expr> list;
    for (const std::int64_t x : corner) list.push_back(make_index(x));
    return list;
  }

  /// Returns where element `n` of the tile lies in the array, or -1 outside the map.
  std::int64_t position(std::int64_t n) const {
    std::int64_t index = map.start;
    for (std::size_t d = 0; d < corner.size(); ++d) {
      const std::int64_t x = corner[d] + (d == 0 ? n % line_of(type) : d == 1 ? n / line_of(type) : 0);
      if (x < 0 || x >= map.extents[d]) return -1;
      index += x * map.strides[d];
    }
    return index;
  }
};

double label(std::int64_t n) { return static_cast<double>(n % 251 + 1); }

/// Each block of a cluster gets the TMA tile from the last one.
void check_load(const Device& device, const TmaTile& tma_tile, std::int64_t cluster) {
  SCOPED_TRACE(testing::Message() << tma_tile.what << ", in a cluster of " << cluster);
  TestKernel k({cluster, 1, 1}, {64, 1, 1});
  k.set_cluster(cluster);
  const MbarrierAt full{k.add_mbarrier("full", 2, 1), make_index(1)};
  const Expr atom = make_index(8 * line_of(tma_tile.type));
  const int tile = k.add_shared("tile", tma_tile.type, 8 * line_of(tma_tile.type) + tma_tile.elements(), true);
  TensorMap map = tma_tile.map;
  map.array = k.add_array("In", generate(tma_tile.type, tma_tile.array_size(), label));
  const int out = k.add_output("Out", tma_tile.type, cluster * tma_tile.elements());
  k.when(is_first_thread(k), [&] {
    k.append({Arrive{full, map.lines * kSwizzleBytes}});
    k.when(equal(k.block_index(), make_index(cluster - 1)), [&] {
      k.tma_load({k.add_map(map), tma_tile.coordinates(), tile, atom, full, cluster > 1});
    });
  });
  k.append({AwaitPhase{full, make_index(0)}});
  k.loop("i", k.thread_number(), make_index(tma_tile.elements()), k.thread_count(),
         [&](const Expr& i) { k.put(out, k.block_index() * tma_tile.elements() + i, k.get(tile, atom + i)); });
  if (!k.run_on(device)) return;
  const Values expected = generate(tma_tile.type, cluster * tma_tile.elements(), [&](std::int64_t n) {
    const std::int64_t position = tma_tile.position(n % tma_tile.elements());
    return position < 0 ? 0 : label(position);
  });
  expect_matrix(k.array(out), expected, line_of(tma_tile.type));
}

void check_store(const Device& device, const TmaTile& tma_tile) {
  SCOPED_TRACE(tma_tile.what);
  TestKernel k({1, 1, 1}, {64, 1, 1});
  const int tile = k.add_shared("tile", tma_tile.type, tma_tile.elements(), true);
  const int in = k.add_array("In", generate(tma_tile.type, tma_tile.elements(), label));
  Values expected(tma_tile.array_size(), number(tma_tile.type, 255));
  TensorMap map = tma_tile.map;
  map.array = k.add_array("Out", expected);
  k.loop("i", k.thread_number(), make_index(tma_tile.elements()), k.thread_count(),
         [&](const Expr& i) { k.put(tile, i, k.get(in, i)); });
  k.append({AsyncProxyFence{}});
  k.barrier();
  k.when(is_first_thread(k), [&] {
    k.tma_store({k.add_map(map), tma_tile.coordinates(), tile, make_index(0)});
    k.append({AwaitStores{0}});
  });
  if (!k.run_on(device)) return;
  for (std::int64_t n = 0; n < tma_tile.elements(); ++n) {
    if (tma_tile.position(n) >= 0) expected[tma_tile.position(n)] = number(tma_tile.type, label(n));
  }
  expect_matrix(k.array(map.array), expected, map.strides[1]);
}

/// These TMA tiles can be both loaded and stored.
std::vector<TmaTile> tma_tiles() {
  return {{"inside the map", Type::Half, {0, 8, {128, 40}, {1, 136}, 16}, {32, 3}},
          {"over the far corner", Type::Float, {0, 4, {40, 21}, {1, 44}, 24}, {16, 9}},
          {"larger than the map", Type::BFloat16, {0, 0, {8, 3}, {1, 16}, 8}, {0, 0}},
          {"wholly outside", Type::Half, {0, 0, {64, 8, 2}, {1, 64, 512}, 8}, {0, 0, 2}},
          {"bytes, in four dimensions", Type::UInt8, {0, 16, {144, 5, 2, 3}, {1, 144, 720, 1440}, 3}, {32, 1, 1, 2}},
          {"doubles, with falling strides",
           Type::Double,
           {0, 0, {16, 9, 2, 2, 2}, {1, 128, 64, 32, 16}, 8},
           {0, 2, 1, 0, 1}}};
}

TEST_P(BackEnd, ALoadedTmaTileIsZeroOutsideItsMap) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  for (const TmaTile& tma_tile : tma_tiles()) check_load(*device_, tma_tile, 1);
  check_load(*device_, {"before the origin", Type::Half, {0, 8, {100, 20}, {1, 104}, 16}, {-8, -3}}, 1);
  check_load(*device_, {"rows of odd length", Type::Half, {0, 0, {37, 300}, {1, 40}, 256}, {0, 1}}, 1);
  check_load(*device_, {"rows that overlap", Type::Float, {0, 0, {64, 20}, {1, 4}, 16}, {4, 1}}, 1);
}

TEST_P(BackEnd, ATmaTileCanGoToEveryBlockOfACluster) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  check_load(*device_, tma_tiles()[1], 2);
  check_load(*device_, tma_tiles()[4], 4);
}

TEST_P(BackEnd, AStoredTmaTileIsClippedToItsMap) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  for (const TmaTile& tma_tile : tma_tiles()) check_store(*device_, tma_tile);
}

/// Computes a ragged product by a cluster of two blocks, in tiles of 128x256. In each block, one producer thread fills
/// a pipeline, and multicasts its half of B; two consumer warpgroups drain it, and each of their warps stores by TMA.
class Pipeline : public TestKernel {
 public:
  static constexpr std::int64_t kM = 250, kN = 264, kK = 200;

  Pipeline() : TestKernel({2, 1, 1}, {384, 1, 1}) {
    set_cluster(2);
    const Expr warp = uniform("warp", thread_number() / kWarpSize);
    when(
        less(warp, 4), [&] { produce(); },
        [&] {
          consume(let("consumer", warp - 4, {0, 7}));
        });
  }

  const Values& result() const { return array(c_); }

 private:
  static constexpr std::int64_t kStages = 3, kKTiles = (kK + 63) / 64, kTiles = (kN + 255) / 256;
  static constexpr std::int64_t kOfA = std::int64_t{128} * 64, kStage = 3 * kOfA, kPiece = std::int64_t{16} * 64;
  static constexpr Type kType = Type::BFloat16;

  int add_factor(const std::string& name, std::int64_t rows, int seed) {
    const int factor = add_array(
        name, generate(kType, rows * kK, [&](std::int64_t n) { return small_integer(n / kK, n % kK, seed); }));
    return add_map({factor, 0, {kK, rows}, {1, kK}, 128});
  }

  void produce() {
    append({SetRegisters{40}});
    when(is_first_thread(*this), [&] {
      loop("iteration", kTiles * kKTiles, [&](const Expr& iteration) {
        const Expr stage = iteration % kStages;
        const Expr first_k = iteration % kKTiles * 64;
        const Expr half = block_index() * 128;
        append({AwaitPhase{{empty_, stage}, (iteration / kStages + 1) % 2}});
        append({Arrive{{full_, stage}, 2 * kStage}});
        tma_load({a_, {first_k, half}, stages_, stage * kStage, {full_, stage}});
        tma_load({b_,
                  {first_k, iteration / kKTiles * 256 + half},
                  stages_,
                  stage * kStage + kOfA + half * 64,
                  {full_, stage},
                  true});
      });
    });
  }

  void release(const Expr& iteration) {
    when(less(lane_, 2), [&] {
      append({Arrive{.at = {empty_, iteration % kStages}, .block = let("block", lane_, {0, 1})}});
    });
  }

  void consume(const Expr& warp) {
    append({SetRegisters{232}});
    loop("tile", kTiles, [&](const Expr& tile) {
      std::vector<Expr> sums(128);
      for (Expr& sum : sums) sum = assignable("sum", floating(Type::Float, 0));
      loop("k_tile", kKTiles, [&](const Expr& k_tile) {
        const Expr iteration = tile * kKTiles + k_tile;
        const Expr stage = iteration % kStages * kStage;
        append({AwaitPhase{{full_, iteration % kStages}, iteration / kStages % 2}});
        StartProducts batch{{kType}, {}};
        for (std::int64_t at = 0; at < 64; at += 16)
          batch.products.push_back({sums,
                                    true,
                                    SharedMatrix{stages_, stage + warp / 4 * (kOfA / 2) + at},
                                    {},
                                    {stages_, stage + kOfA + at}});
        append({std::move(batch)});
        append({AwaitProducts{1, {}}});
        when(less(make_index(0), k_tile), [&] { release(iteration - 1); });
      });
      append({AwaitProducts{0, sums}});
      release(tile * kKTiles + (kKTiles - 1));
      for (std::int64_t piece = 0; piece < 4; ++piece)
        store_piece(std::span(sums).subspan(32 * piece, 32), warp, tile, piece);
    });
    when(less(lane_, 1), [&] { append({AwaitStores{0}}); });
  }

  void store_piece(std::span<const Expr> sums, const Expr& warp, const Expr& tile, std::int64_t piece) {
    const Expr start = (warp * 2 + piece % 2) * kPiece;
    when(less(lane_, 1), [&] { append({AwaitStores{1}}); });
    append({WarpBarrier{}});
    for (std::int64_t j = 0; j < 4; ++j) {
      std::vector<Expr> words;
      for (std::int64_t i = 8 * j; i < 8 * j + 8; i += 2)
        words.push_back(pack({cast(kType, sums[i]), cast(kType, sums[i + 1])}));
      store_matrices(pieces_, start + lane_ % 16 * 64 + lane_ / 16 * 8 + 16 * j, words);
    }
    append({AsyncProxyFence{}});
    append({WarpBarrier{}});
    when(less(lane_, 1), [&] {
      tma_store({c_map_, {tile * 256 + piece * 64, block_index() * 128 + warp * 16}, pieces_, start});
    });
  }

  int a_ = add_factor("A", kM, 0), b_ = add_factor("B", kN, 4), c_ = add_output("C", kType, kM*kN);
  int c_map_ = add_map({c_, 0, {kN, kM}, {1, kN}, 16});
  int stages_ = add_shared("stages", kType, kStages*kStage, true),
      pieces_ = add_shared("pieces", kType, 16 * kPiece, true);
  int full_ = add_mbarrier("full", kStages, 1), empty_ = add_mbarrier("empty", kStages, 16);
  Expr lane_ = thread_number() % kWarpSize;
};

TEST_P(BackEnd, SpecialisedWarpsOfAClusterMultiplyThroughAPipeline) {
  if (!device_->target().has_wgmma()) GTEST_SKIP() << "needs sm_90";
  Pipeline k;
  if (!k.run_on(*device_, 1)) return;
  const Values expected = generate(Type::BFloat16, Pipeline::kM * Pipeline::kN, [](std::int64_t n) {
    double sum = 0;
    for (std::int64_t r = 0; r < Pipeline::kK; ++r)
      sum += small_integer(n / Pipeline::kN, r, 0) * small_integer(n % Pipeline::kN, r, 4);
    return sum;
  });
  expect_matrix(k.result(), expected, Pipeline::kN);
}

}  // namespace
}  // namespace tc::test
