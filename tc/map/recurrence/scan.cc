#include "tc/map/recurrence/scan.h"

#include "tc/program/simplify.h"

namespace tc::map {
namespace {

std::vector<Expr> values_in(const Scan::Maps& maps) {
  std::vector<Expr> values;
  for (const LinearMap& map : maps)
    transformed(map, [&](const Expr& value, std::size_t) { return values.emplace_back(value); });
  return values;
}

Scan::Maps with_values(Scan::Maps maps, std::span<const Expr> values) {
  auto next = values.begin();
  for (LinearMap& map : maps) map = transformed(std::move(map), [&](const Expr&, std::size_t) { return *next++; });
  return maps;
}

Scan::Maps chosen(const Expr& condition, Scan::Maps if_true, const Scan::Maps& if_false) {
  for (std::size_t e = 0; e < if_true.size(); ++e)
    if_true[e] = map::chosen(condition, std::move(if_true[e]), if_false[e]);
  return if_true;
}

}  // namespace

Scan::Scan(Emitter& emitter, const LinearRecurrence& linear, const RecurrenceLayout& layout,
           const ScanExchange& exchange)
    : emitter_(emitter),
      builder_(emitter.builder()),
      linear_(linear),
      layout_(layout),
      exchange_(exchange),
      across_(layout.columns * layout.team()) {
  const std::vector<Expr> places =
      coordinates_of(builder_.thread_number(), std::array{layout.sets, layout.segments, across_});
  std::tie(set_, segment_, column_) = std::tie(places[0], places[1], places[2]);
}

Scan::Maps Scan::named(Maps maps) {
  for (LinearMap& map : maps)
    map = transformed(std::move(map), [&](const Expr& value, std::size_t) { return builder_.let("map", value); });
  return maps;
}

Scan::Maps Scan::composed(const Maps& earlier, Maps later) {
  for (std::size_t e = 0; e < later.size(); ++e) later[e] = linear_.composed(earlier[e], later[e]);
  return named(std::move(later));
}

Scan::States Scan::applied(const Maps& maps, States states) {
  for (std::size_t e = 0; e < states.size(); ++e) {
    states[e] = linear_.applied(maps[e], states[e]);
    for (Expr& value : states[e]) value = builder_.let("start", value);
  }
  return states;
}

std::vector<std::vector<Expr>> Scan::shared(std::span<const Expr> values, const Expr& gives, const Expr& place,
                                            std::int64_t places, const Expr& round) {
  // Rounds use two halves in turn, so one barrier in each is enough.
  const Expr base = (round % 2 * layout_.sets + set_) * (places * across_) + column_;
  std::vector<int> buffers;
  for (const Expr& value : values)
    builder_.store(
        buffers.emplace_back(builder_.add_shared("totals", value->type, 2 * layout_.sets * places * across_)),
        base + place * across_, {value}, gives);
  builder_.barrier();
  std::vector<std::vector<Expr>> all(places);
  for (std::int64_t other = 0; other < places; ++other) {
    for (const int buffer : buffers)
      all[other].push_back(builder_.load(buffer, base + other * across_, 1, make_bool(true))[0]);
  }
  return all;
}

Scan::Sums Scan::upsweep(std::vector<Maps> runs, const Expr& round) {
  const std::int64_t lanes = layout_.segments_in_warp(), warps = layout_.segments / lanes;
  const Maps identity(runs[0].size(), linear_.identity());
  Sums sums;
  Maps so_far;
  for (Maps& total : runs) {
    total = named(std::move(total));
    Maps prefix = identity;
    for (std::int64_t bit = 1; bit < lanes; bit *= 2) {
      std::vector<Expr> values = values_in(total);
      for (Expr& value : values) value = builder_.shuffle(value, static_cast<int>(bit * across_));
      const Maps other = with_values(total, values);
      const Expr is_first = less(segment_ / bit % 2, 1);
      prefix = named(chosen(is_first, prefix, bit == 1 ? other : composed(other, prefix)));
      total = composed(chosen(is_first, total, other), chosen(is_first, other, total));
    }
    sums.prefixes.push_back(so_far.empty() ? prefix : composed(so_far, prefix));
    so_far = so_far.empty() ? total : composed(so_far, total);
  }
  if (warps == 1) return {std::move(sums.prefixes), {so_far}};
  for (const std::vector<Expr>& values :
       shared(values_in(so_far), less(segment_ % lanes, 1), segment_ / lanes, warps, round))
    sums.warps.push_back(with_values(so_far, values));
  return sums;
}

std::vector<Scan::States> Scan::downsweep(const Sums& sums, States& carry) {
  States own = carry;
  for (std::int64_t warp = 0; warp < std::ssize(sums.warps); ++warp) {
    const Expr is_own = equal(segment_ / layout_.segments_in_warp(), make_index(warp));
    for (std::size_t e = 0; e < own.size(); ++e) {
      for (std::size_t i = 0; i < own[e].size(); ++i)
        own[e][i] = builder_.let("own", select(is_own, carry[e][i], own[e][i]));
    }
    carry = applied(sums.warps[warp], carry);
  }
  std::vector<States> starts;
  for (const Maps& prefix : sums.prefixes)
    starts.push_back(prefix[0] == linear_.identity() ? own : applied(prefix, own));
  return starts;
}

Scan::States Scan::across_blocks(const Sums& sums, States& carry, const Expr& round) {
  const std::int64_t blocks = layout_.cooperative_blocks;
  Maps total = sums.warps[0];
  for (const Maps& next : std::span(sums.warps).subspan(1)) total = composed(total, next);
  const Expr own = builder_.block_index() % blocks, first = builder_.block_index() - own;
  const auto for_each_slot = [&](const Expr& block,
                                 const std::function<Expr(const Expr&, const Array&, const Expr&)>& access) {
    Maps maps = total;
    std::vector<std::int64_t> slots(linear_.rows.size());
    for (LinearMap& map : maps) {
      map = transformed(std::move(map), [&](const Expr& value, std::size_t row) {
        const Array& array = emitter_.memory().global(exchange_.rows[row]);
        return access(
            value, array,
            array.index_of(std::array{round % 2, make_index(slots[row]++), (first + block) * across_ + column_}));
      });
    }
    return maps;
  };
  for_each_slot(own, [&](const Expr& value, const Array& array, const Expr& index) {
    builder_.store(array.buffer, index, {cast(builder_.buffer(array.buffer).type, value)}, less(segment_, 1));
    return value;
  });
  builder_.cooperative_barrier(emitter_.memory().global(exchange_.counters).buffer,
                               builder_.block_index() / blocks * exchange_.rounds + round);
  // Each segment stands for one block.
  const Maps theirs = for_each_slot(segment_, [&](const Expr& value, const Array& array, const Expr& index) {
    return cast(value->type, builder_.load(array.buffer, index, 1, less(segment_, blocks))[0]);
  });
  States start = downsweep(
      upsweep({chosen(less(segment_, blocks), theirs, Maps(total.size(), linear_.identity()))}, round), carry)[0];
  std::vector<Expr> values;
  for (const std::vector<Expr>& rows : start) values.insert(values.end(), rows.begin(), rows.end());
  values = shared(values, equal(segment_, own), make_index(0), 1, round)[0];
  for (auto next = values.begin(); std::vector<Expr> & rows : start) {
    for (Expr& value : rows) value = *next++;
  }
  return start;
}

std::vector<Scan::States> Scan::starts_of(std::vector<Maps> runs, States& carry, const Expr& round) {
  const Sums sums = upsweep(std::move(runs), round);
  if (layout_.cooperative_blocks == 1) return downsweep(sums, carry);
  States start = across_blocks(sums, carry, round);
  return downsweep(sums, start);
}

}  // namespace tc::map
