#include "tc/map/chain/running_list.h"

#include <bit>

#include "tc/group/expressions.h"
#include "tc/group/reductions/packed_keys.h"
#include "tc/map/emit/combining.h"

namespace tc::map {
namespace {

constexpr std::size_t kBitsInWord = 32;

Expr word(std::int64_t value) { return cast(Type::UInt32, make_index(value)); }

Expr bits_of(std::span<const Expr> conditions) {
  Expr bits = word(0);
  for (std::size_t i = 0; i < conditions.size(); ++i)
    bits = select(conditions[i], simplified(Op::BitOr, {bits, word(std::int64_t{1} << i)}), bits);
  return bits;
}

/// Registers cannot be indexed, so this is a tree of choices by the bits of `number`.
Expr nth_of(std::span<const Expr> values, const Expr& number) {
  if (values.size() == 1) return values[0];
  const std::size_t half = std::bit_floor(values.size() - 1);
  const Expr is_first = equal(simplified(Op::BitAnd, {number, word(static_cast<std::int64_t>(half))}), word(0));
  const Expr first = nth_of(values.first(half), number), shift = values[half] - values[0];
  const auto is_shifted = [&](const Expr& late, const Expr& early) { return late - early == shift; };
  if (shift->type == Type::Index &&
      std::ranges::equal(values.subspan(half), values.first(values.size() - half), is_shifted))
    return first + select(is_first, make_index(0), shift);
  return select(is_first, first, nth_of(values.subspan(half), number));
}

}  // namespace

std::vector<Point> KeyTile::counted(Emitter& emitter, const Chain& chain) const {
  std::vector<Point> keys = points;
  for (Point& key : keys) key.valid = both(counts, less(key.axes.at(chain.key), extent_of(chain.key)));
  return emitter.where(chain.mask, keys);
}

RunningList::RunningList(Emitter& emitter, const Chain& chain, const Definition& total, std::size_t rows, int lane_bits)
    : emitter_(emitter),
      builder_(emitter.builder()),
      chain_(chain),
      total_(total),
      ranked_(chain.ranked_by(total)),
      lane_bits_(lane_bits),
      reducer_(reducer_for_largest(extent_of(chain.column).bound(), total.value->type)),
      lists_(rows, reducer_.identity) {
  for (Tuple& list : lists_) {
    for (Expr& key : list) key = builder_.assignable("best", key);
  }
}

/// If each lane has its share of the places above some value, the row has all of them there.
Expr RunningList::bound_on(const Tuple& list) {
  const std::size_t lanes = std::size_t{1} << std::popcount(static_cast<unsigned>(lane_bits_));
  Partials least{reducer_for(ReduceOp::Min, list[0]->type), {{list[(list.size() - 1) / lanes]}}};
  combine_lanes(builder_, least, lane_bits_);
  const KeyPacking packing(ranked_.score, extent_of(chain_.key).bound());
  return builder_.let("bound", packing.value_in(combine(ReduceOp::Max, least.results()[0], list.back())));
}

void RunningList::insert(const Tuple& list, const Expr& hits, std::span<const Expr> scores,
                         std::span<const Expr> keys) {
  const KeyPacking packing(ranked_.score, extent_of(chain_.key).bound());
  const Expr count =
      builder_.let("count", cast(Type::Index, simplified(Op::Popcount, {hits})), {0, std::ssize(scores)});
  builder_.loop("hit", make_index(0), count, 1, [&](const Expr&) {
    const Expr below = builder_.let("below", hits - word(1));
    const Expr number = builder_.let(
        "number", simplified(Op::Popcount, {simplified(Op::BitAnd, {below, simplified(Op::BitNot, {hits})})}));
    builder_.assign(hits, simplified(Op::BitAnd, {hits, below}));
    const Expr score = builder_.let("score", nth_of(scores, number));
    Tuple next = reducer_.add(list, builder_.let("key", packing.key_of(score, nth_of(keys, number))));
    for (Expr& key : next) key = builder_.let("next", key);
    for (std::size_t k = 0; k < list.size(); ++k) builder_.assign(list[k], next[k]);
  });
}

void RunningList::add(const KeyTile& tile) {
  const std::vector<std::vector<Expr>> values =
      emitter_.evaluate(std::array{ranked_.score, ranked_.condition}, tile.points);
  for (std::size_t r = 0; r < lists_.size(); ++r) {
    const Expr bound = bound_on(lists_[r]);
    std::vector<std::size_t> own;
    for (std::size_t p = 0; p < tile.points.size(); ++p) {
      if (tile.rows[p] == r) own.push_back(p);
    }
    for (std::size_t first = 0; first < own.size(); first += kBitsInWord) {
      KeyTile part{.counts = tile.counts};
      std::vector<Expr> scores, keys, passes;
      for (const std::size_t p : std::span(own).subspan(first, std::min(kBitsInWord, own.size() - first))) {
        keys.push_back(part.points.emplace_back(tile.points[p]).axes.at(chain_.key));
        // A tie is lost to an earlier key. A NaN passes, and so does everything while the bound is NaN.
        const Expr is_out =
            simplified(Op::LessEqual, {scores.emplace_back(builder_.let("score", values[0][p])), bound});
        passes.push_back(both(values[1][p], negation(is_out)));
      }
      const Expr hits = builder_.assignable("hits", bits_of(passes));
      builder_.when(negation(tile.is_full), [&] {
        std::ranges::transform(part.counted(emitter_, chain_), passes.begin(), &Point::valid);
        builder_.assign(hits, simplified(Op::BitAnd, {hits, bits_of(passes)}));
      });
      insert(lists_[r], hits, scores, keys);
    }
  }
}

void RunningList::finish(std::span<const Point> rows) {
  Partials all{reducer_, lists_};
  combine_lanes(builder_, all, lane_bits_);
  for (std::size_t k = 0; k < reducer_.identity.size(); ++k) {
    const std::array place{Point{{{chain_.column, make_index(static_cast<std::int64_t>(k))}}, make_bool(true)}};
    std::vector<Expr> keys;
    for (const Tuple& list : all.states) keys.push_back(list[k]);
    emitter_.remember(total_, all_pairs(rows, place), keys);
  }
}

}  // namespace tc::map
