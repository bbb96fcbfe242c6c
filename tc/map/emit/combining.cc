#include "tc/map/emit/combining.h"

namespace tc::map {
namespace {

/// Up to this many warps' states are read by every thread; more are shared out among the lanes.
constexpr std::int64_t kFewWarps = 8;

Tuple named(kernel::Builder& builder, Tuple state) {
  for (Expr& value : state) value = builder.let("total", value);
  return state;
}

Tuple chosen(const Expr& condition, Tuple if_true, const Tuple& if_false) {
  for (std::size_t i = 0; i < if_true.size(); ++i) if_true[i] = select(condition, if_true[i], if_false[i]);
  return if_true;
}

/// Returns the part that one of `readers` lanes takes in a round. Neighbouring lanes take neighbouring parts if they
/// may, and else each takes a run.
Expr part_for(const Reducer& reducer, const Expr& reader, std::int64_t readers, std::int64_t round,
              std::int64_t rounds) {
  return reducer.commutes ? reader + round * readers : reader * rounds + round;
}

/// Each warp leaves its states in shared memory, and every thread then combines those of its results, in one order.
void combine_warps(Emitter& emitter, std::span<Partials> all, const Sharers& sharers) {
  kernel::Builder& builder = emitter.builder();
  const std::vector<Expr> place =
      coordinates_of(builder.thread_number(), std::array{sharers.sets, sharers.members, sharers.columns});
  const Expr& member = place[1];
  const std::int64_t lanes = sharers.in_warp(), warps = sharers.members / lanes, held = std::ssize(all[0].states);
  const std::int64_t pitch = sharers.columns * held, size = sharers.sets * warps * pitch;
  const Expr base = place[0] * (warps * pitch) + place[2] * held;
  std::vector<int> tables;
  for (const auto& [reducer, states] : all) {
    for (std::size_t v = 0; v < reducer.identity.size(); ++v) {
      const Array table{
          .buffer = builder.add_shared("partial", reducer.identity[v]->type, size), .shape = {size}, .strides = {1}};
      std::vector<Write> writes;
      for (std::int64_t p = 0; p < held; ++p)
        writes.push_back({{base + member / lanes * pitch + p}, states[p][v], less(member % lanes, 1)});
      emitter.memory().store(table, writes);
      emitter.memory().place(tables.emplace_back(kFirstAlias + table.buffer), table);
    }
  }
  builder.barrier();
  const std::int64_t readers = warps > kFewWarps ? lanes : 1, rounds = ceil_div(warps, readers);
  auto table = tables.begin();
  for (Partials& partials : all) {
    const Reducer& reducer = partials.reducer;
    const auto warp_of = [&](std::int64_t i) { return part_for(reducer, member % readers, readers, i / held, rounds); };
    std::vector<Tuple> loaded(rounds * held);
    for (const Expr& identity : reducer.identity) {
      std::vector<Expr> reads;
      for (std::int64_t i = 0; i < rounds * held; ++i)
        reads.push_back(make_read(*table, identity->type, {base + warp_of(i) * pitch + i % held}));
      const std::vector<Expr> values = emitter.memory().load(reads);
      for (std::int64_t i = 0; i < rounds * held; ++i)
        loaded[i].push_back(select(less(warp_of(i), warps), values[i], identity));
      ++table;
    }
    for (std::int64_t i = 0; i < rounds * held; ++i) {
      Tuple& state = partials.states[i % held];
      state = named(builder, i < held ? loaded[i] : reducer.combine(state, loaded[i]));
    }
    if (readers > 1) combine_lanes(builder, partials, sharers.lane_bits());
  }
}

}  // namespace

std::vector<Expr> Partials::results() const {
  std::vector<Expr> finished(states.size());
  std::ranges::transform(states, finished.begin(), reducer.finish);
  return finished;
}

void combine_lanes(kernel::Builder& builder, Partials& partials, int lane_bits) {
  const Reducer& reducer = partials.reducer;
  for (int bit = 1; bit < kWarpSize; bit *= 2) {
    if ((lane_bits & bit) == 0) continue;
    const Expr is_first = reducer.commutes ? make_bool(true) : less(builder.thread_number() / bit % 2, 1);
    for (Tuple& own : partials.states) {
      Tuple other = own;
      for (Expr& value : other) value = builder.shuffle(value, bit);
      own = named(builder, reducer.combine(chosen(is_first, own, other), chosen(is_first, other, own)));
    }
  }
}

void combine_in_block(Emitter& emitter, std::span<Partials> all, const Sharers& sharers) {
  for (Partials& partials : all) combine_lanes(emitter.builder(), partials, sharers.lane_bits());
  if (sharers.members > sharers.in_warp()) combine_warps(emitter, all, sharers);
}

void combine_blocks(Emitter& emitter, std::span<Partials> all, std::int64_t blocks, const BlockExchange& exchange) {
  kernel::Builder& builder = emitter.builder();
  const auto buffer_of = [&](std::size_t value) { return emitter.memory().global(exchange.tensors[value]).buffer; };
  const Expr first = exchange.result * blocks;
  std::size_t next = 0;
  for (const Partials& partials : all) {
    for (const Expr& value : partials.states[0])
      builder.store(buffer_of(next++), first + builder.block_index() % blocks, {value},
                    less(builder.thread_number(), 1));
  }
  builder.cooperative_barrier(emitter.memory().global(exchange.counters).buffer, exchange.counter);
  const std::int64_t rounds = ceil_div(blocks, kWarpSize);
  next = 0;
  for (Partials& partials : all) {
    const Reducer& reducer = partials.reducer;
    for (std::int64_t round = 0; round < rounds; ++round) {
      const Expr block = part_for(reducer, builder.thread_number() % kWarpSize, kWarpSize, round, rounds);
      Tuple loaded;
      for (const Expr& identity : reducer.identity)
        loaded.push_back(
            builder.load(buffer_of(next + loaded.size()), first + block, 1, less(block, blocks), {identity})[0]);
      partials.states[0] = round == 0 ? loaded : reducer.combine(partials.states[0], loaded);
    }
    next += reducer.identity.size();
    combine_lanes(builder, partials, kWarpSize - 1);
  }
}

}  // namespace tc::map
