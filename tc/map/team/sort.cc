#include "tc/map/team/sort.h"

#include <bit>
#include <cmath>

#include "tc/group/expressions.h"
#include "tc/map/emit/combining.h"

namespace tc::map {
namespace {

/// The most places and terms that a thread has in registers, and the longest run that is merged in shared memory.
constexpr std::int64_t kShortList = 16, kMostTerms = 32, kLongestRun = 17;
constexpr std::int64_t kLanes = 4;
constexpr int kMostUnrolledSteps = 7;

int bits_in(std::int64_t count) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count))); }

Expr int32(std::int64_t value) { return cast(Type::Int32, make_index(value)); }

Expr has_none(const Expr& bits, const Expr& mask) { return equal(simplified(Op::BitAnd, {bits, mask}), int32(0)); }

/// Two lists that are to be merged lie back to back: the first from the left end of their space, and the second from
/// the right. So a merge that has used up one list runs into the other's smallest, and needs no test for the ends.
class SortEmitter {
 public:
  SortEmitter(const TeamSort& sort, Emitter& emitter, const Teams& teams, const Point& point)
      : sort_(sort),
        emitter_(emitter),
        builder_(emitter.builder()),
        point_(point),
        type_(sort.definition.value->type),
        size_(teams.count * sort.elements()),
        buffer_(builder_.add_shared("list", type_, size_)),
        member_(builder_.thread_number() % teams.threads),
        start_(builder_.thread_number() / teams.threads * sort.elements()) {}

  Array emit() {
    const Expr start = sort_.in_registers ? merge_lanes() : merge_in_shared_memory();
    Array list{.buffer = buffer_, .shape = extents_of(sort_.definition.subscripts), .start = start};
    list.strides.assign(list.shape.size(), 0);
    list.strides.back() = 1;
    return list;
  }

 private:
  /// The largest of a worker's terms, in order. Neighbouring workers have neighbouring terms, or vectors of them.
  Tuple sorted_run(const Expr& worker, std::int64_t count) {
    const Definition& definition = sort_.definition;
    const std::vector<Extent> extents = extents_of(definition.reduced);
    const std::int64_t lanes = sort_.run % kLanes == 0 ? kLanes : 1;
    std::vector<Point> terms;
    for (std::int64_t i = 0; i < sort_.run; ++i) {
      const Expr position =
          sort_.threads == 1 ? worker * sort_.run + i : (worker + i / lanes * sort_.workers) * lanes + i % lanes;
      const Expr exists = less(position, product_of(extents));
      if (!is_false(exists)) terms.push_back({pair_up(definition.reduced, coordinates_of(position, extents)), exists});
    }
    Tuple values = emitter_.evaluate({&definition.value, 1}, all_pairs(terms, {&point_, 1}))[0];
    const Expr lowest = identity_for(definition.reducer, type_);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = builder_.let("key", select(terms[i].valid, values[i], lowest));
    Tuple sorted = largest_of(values, count);
    sorted.resize(count, lowest);
    return sorted;
  }

  Expr merge_lanes() {
    Partials lists{reducer_for_largest(sort_.places, type_), {sorted_run(member_, sort_.places)}};
    for (Expr& key : lists.states[0]) key = builder_.let("key", key);
    combine_lanes(builder_, lists, static_cast<int>(sort_.threads - 1));
    for (std::int64_t k = 0; k < sort_.places; ++k)
      builder_.store(buffer_, start_ + k, {lists.states[0][k]}, less(member_, 1));
    return start_;
  }

  Expr index(const Expr& position) { return builder_.let("at", cast(Type::Index, position), {0, size_ - 1}); }
  Expr load(const Expr& position) { return builder_.load(buffer_, index(position), 1, make_bool(true))[0]; }

  /// Where the lists of a round lie. With several passes, rounds take turns between two halves of the buffer.
  Expr start_of(const Expr& round) const {
    return sort_.passes() > 1 ? start_ + round % 2 * (sort_.workers * sort_.run) : start_;
  }

  void for_each_worker(const std::function<void(const Expr&)>& action) {
    builder_.loop("pass", sort_.passes(), [&](const Expr& pass) { action(pass * sort_.threads + member_); });
  }

  /// A worker's place among the `width` that have one list, and whether its run is needed.
  Expr rank_of(const Expr& worker, const Expr& width) const {
    return simplified(Op::BitAnd, {worker, width - int32(1)});
  }
  Expr is_needed(const Expr& worker, const Expr& width) const {
    const std::int64_t needed = ceil_div(sort_.places, sort_.run);
    return needed >= sort_.workers
               ? make_bool(true)
               : both(less(worker, int32(sort_.workers)), less(rank_of(worker, width), int32(needed)));
  }

  /// The worker whose run a thread takes in a round. Once lists need only their first few, the others are passed over,
  /// so that whole warps are idle.
  Expr worker_for(const Expr& number, const Expr& round) {
    const int bits = bits_in(ceil_div(sort_.places, sort_.run) - 1);
    if (bits >= sort_.rounds()) return number;
    const Expr rank = rank_of(number, int32(1 << bits));
    const Expr shift = cast(Type::Int32, simplified(Op::Max, {round + (1 - bits), make_index(0)}));
    const Expr first = simplified(Op::Min, {number - rank, simplified(Op::ShiftRight, {int32(sort_.workers), shift})});
    return builder_.let("worker", simplified(Op::ShiftLeft, {first, shift}) + rank);
  }

  void store_run(const Tuple& keys, const Expr& start, const Expr& worker, const Expr& width) {
    const Expr run = int32(sort_.run), is_first = has_none(worker, width);
    const Expr mirrored = simplified(Op::BitXor, {worker, width - int32(1)}) * run + int32(sort_.run - 1);
    const Expr first = builder_.let("first", cast(Type::Int32, start) + select(is_first, worker * run, mirrored));
    const Expr step = builder_.let("step", select(is_first, int32(1), int32(-1)));
    for (std::int64_t i = 0; i < sort_.run; ++i)
      builder_.store(buffer_, index(first + step * int32(i)), {keys[i]}, make_bool(true));
  }

  /// Searches the merge path for how many of the keys `before` a run are from the first list.
  Expr taken_from_first(const Expr& left, const Expr& right, const Expr& before, const Expr& length,
                        const Expr& round) {
    const Expr one = int32(1), most = builder_.let("most", simplified(Op::Min, {before, length}));
    const Expr taken = builder_.assignable("taken", simplified(Op::Max, {before - length, int32(0)}));
    const auto try_step = [&](const Expr& step) {
      const Expr more = builder_.let("more", simplified(Op::Min, {taken + step, most}));
      // Where nothing is left to take, this compares a key with itself.
      const Expr is_open = builder_.let("is_open", less(taken, more));
      const Expr own = load(select(is_open, left + more - one, left)),
                 other = load(select(is_open, right + more, left));
      builder_.assign(taken, select(less(own, other), taken, more));
    };
    const int bits = bits_in(sort_.places);
    if (bits <= kMostUnrolledSteps) {
      for (int bit = bits; bit-- > 0;) try_step(int32(1 << bit));
    } else {
      const Expr steps = simplified(Op::Min, {round + bits_in(sort_.run), make_index(bits)});
      builder_.loop("search", make_index(0), steps, 1, [&](const Expr& done) {
        try_step(simplified(Op::ShiftLeft, {one, cast(Type::Int32, steps - done - 1)}));
      });
    }
    return builder_.let("low", taken);
  }

  /// Gives `keys` the worker's run of the list that two of `half` workers each make.
  void merge_run(const Tuple& keys, const Expr& round, const Expr& worker, const Expr& half) {
    const Expr run = int32(sort_.run), one = int32(1);
    const Expr length = builder_.let("length", half * run);
    const Expr before = builder_.let("before", rank_of(worker, half + half) * run);
    const Expr left = builder_.let("left", cast(Type::Int32, start_of(round)) + worker * run - before);
    // The second list's next key lies here, if none of those before is from the first.
    const Expr right = builder_.let("right", left + length + length - one - before);
    const Expr low = taken_from_first(left, right, before, length, round);
    // A position in the second list is kept negated, so that both advance by 1.
    Expr here = builder_.let("here", left + low), there = builder_.let("there", simplified(Op::Negate, {right + low}));
    Expr latest = load(here), waiting = load(right + low);
    for (std::int64_t i = 0; i < sort_.run; ++i) {
      const Expr swaps = builder_.let("swaps", less(latest, waiting));
      builder_.assign(keys[i], select(swaps, waiting, latest));
      if (i + 1 == sort_.run) break;
      waiting = builder_.let("waiting", select(swaps, latest, waiting));
      std::tie(here, there) = std::pair(builder_.let("here", select(swaps, there, here) + one),
                                        builder_.let("there", select(swaps, here, there)));
      latest = load(select(less(here, int32(0)), simplified(Op::Negate, {here}), here));
    }
  }

  void meet() {
    if (sort_.threads > 1) builder_.barrier();
  }

  Expr merge_in_shared_memory() {
    for_each_worker([&](const Expr& worker) {
      store_run(sorted_run(worker, sort_.run), start_, cast(Type::Int32, worker), int32(1));
    });
    builder_.loop("round", sort_.rounds(), [&](const Expr& round) {
      meet();
      const Expr half = builder_.let("half", simplified(Op::ShiftLeft, {int32(1), cast(Type::Int32, round)}));
      for_each_worker([&](const Expr& number) {
        const Expr worker = worker_for(cast(Type::Int32, number), round);
        const Expr has_run = builder_.let("has_run", is_needed(worker, half + half));
        Tuple keys(sort_.run);
        for (Expr& key : keys) key = builder_.assignable("key", identity_for(ReduceOp::None, type_));
        builder_.when(has_run, [&] { merge_run(keys, round, worker, half); });
        if (sort_.passes() == 1) meet();
        builder_.when(has_run, [&] { store_run(keys, start_of(round + 1), worker, half + half); });
      });
    });
    return start_of(make_index(sort_.rounds()));
  }

  const TeamSort& sort_;
  Emitter& emitter_;
  kernel::Builder& builder_;
  const Point& point_;
  Type type_;
  std::int64_t size_;
  int buffer_;
  Expr member_, start_;
};

}  // namespace

TeamSort::TeamSort(const Stage& stage, std::int64_t team, const Target& target)
    : definition(stage.reductions[0]), threads(team), places(extent_of(definition.place()).bound()), workers(team) {
  const std::int64_t terms = product_of(extents_of(definition.reduced)).bound();
  in_registers = places <= kShortList && threads <= kWarpSize && terms <= kMostTerms * threads;
  while (!in_registers && workers * kLongestRun < terms) workers *= 2;
  // An odd run keeps the workers of a GPU in different banks.
  run = ceil_div(terms, workers) | (in_registers || !target.is_gpu() ? 0 : 1);
}

int TeamSort::rounds() const { return bits_in(workers) - 1; }

std::int64_t TeamSort::elements() const { return in_registers ? places | 1 : workers * run * (passes() > 1 ? 2 : 1); }

void TeamSort::add_demand(Demand& demand, double runs, const Target& target) const {
  constexpr double kLatency = 45;
  const double words = size_of(definition.value->type) / 4.0, own = real(run), count = real(passes()) * runs;
  // A GPU issues integer instructions at half its rate.
  const double slots = target.is_gpu() ? 2 : 1, exchange = words > 1 ? 6 : 2;
  const double levels = std::log2(std::min(own, 2 * real(places)));
  const double network = exchange * own * levels * (levels + 1) / 5;
  const double search = std::min(bits_in(places), bits_in(run) + rounds() / 2);
  const double merge = in_registers ? real(places) * (words + exchange * std::log2(2 * real(places)) / 2)
                                    : 30 + 14 * search + own * (7 + 3 * words);
  // Short lists leave more and more workers idle.
  double merges = 0;
  for (int round = 1; round <= rounds(); ++round) {
    const double needed = std::exp2(bits_in(ceil_div(places, run) - 1));
    merges += in_registers ? 1 : std::min(1.0, needed / std::exp2(round));
  }
  demand.instructions += count * slots * (network + merges * merge);
  demand.code += network + merge * (in_registers ? rounds() : 1);
  demand.registers = std::max(demand.registers, 24 + words * (own + (in_registers ? real(places) : 0)));
  if (!target.is_gpu()) return;
  demand.wavefronts += count * merges * words * (in_registers ? real(places) : 4 * search + 3 * own);
  demand.waiting += count * (kMemoryLatency + 2 * network +
                             rounds() * (in_registers ? 2 * merge : (1.5 * search + own + 3) * kLatency));
}

Array TeamSort::emit(Emitter& emitter, const Teams& teams, const Point& point) const {
  return SortEmitter(*this, emitter, teams, point).emit();
}

}  // namespace tc::map
