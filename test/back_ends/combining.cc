#include "tc/map/emit/combining.h"

#include "test/back_ends/harness.h"

namespace tc::test {
namespace {

Expr word(std::int64_t value) { return cast(Type::UInt32, make_index(value)); }

/// Composes the maps `x -> a * x + b`, as the scan of a linear recurrence does. No two orders give the same.
const Reducer& composition() {
  static const Reducer reducer{.identity = {word(1), word(0)},
                               .combine =
                                   [](const Tuple& f, const Tuple& g) {
                                     return Tuple{g[0] * f[0], g[0] * f[1] + g[1]};
                                   },
                               .finish = [](const Tuple& f) { return f[0] + f[1]; },
                               .commutes = false};
  return reducer;
}

/// Term `n` of result `r` is the map with `a = 2 * n + 3` and `b = n + r`.
map::Partials term(TestKernel& k, const Expr& n, const Expr& r) {
  return {composition(), {{k.let("a", cast(Type::UInt32, n * 2 + 3)), k.let("b", cast(Type::UInt32, n + r))}}};
}

double composed(std::int64_t terms, std::int64_t r) {
  std::uint32_t x = 1;
  for (std::int64_t n = 0; n < terms; ++n) x = static_cast<std::uint32_t>((2 * n + 3) * x + n + r);
  return x;
}

TEST_P(BackEnd, CombinesAReducerThatDoesNotCommuteInOrder) {
  if (!is_gpu()) GTEST_SKIP();
  const Settings settings;
  const map::Context context({}, device_->target(), settings);
  for (const map::Sharers& sharers :
       {map::Sharers{4, 8, 1}, {2, 4, 8}, {2, 96, 1}, {1, 32, 4}, {1, 640, 1}, {1, 160, 4}}) {
    const auto [sets, members, columns] = sharers;
    TestKernel k({1, 1, 1}, {sets * members * columns, 1, 1});
    map::Emitter emitter(k, {}, context, {});
    const int out = k.add_output("out", Type::UInt32, k.thread_count());
    const Expr thread = k.thread_number();
    map::Partials partials =
        term(k, thread / columns % members, thread / (columns * members) * columns + thread % columns);
    map::combine_in_block(emitter, {&partials, 1}, sharers);
    k.put(out, thread, partials.results()[0]);
    if (!k.run_on(*device_)) return;
    const Values expected = generate(Type::UInt32, sets * members * columns, [&](std::int64_t t) {
      return composed(sharers.members, t / (sharers.columns * sharers.members) * sharers.columns + t % sharers.columns);
    });
    EXPECT_EQ(doubles(k.array(out)), doubles(expected)) << sets << " x " << members << " x " << columns;
  }
}

}  // namespace
}  // namespace tc::test
