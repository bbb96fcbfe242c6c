#include "tc/map/ragged/long_selections.h"

#include <bit>
#include <cmath>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/group/reductions/packed_keys.h"
#include "tc/map/ragged/search.h"

namespace tc::map {
namespace {

/// Chunks pay in a row of more than so many terms, and so many for each place: fewer if the row needs several tiles.
constexpr std::int64_t kShortRow = 1024, kTermsPerPlace = 256, kTermsPerPlaceOfTiles = 32;
/// A single place pays for them only where the time for packing each term's key shows.
constexpr double kManyTerms = 1 << 22;
/// A sort takes up to so many times its terms' bytes of shared memory.
constexpr std::int64_t kRoomPerByte = 3;
/// Marks the number of a chunk whose maximum is above the last place's.
constexpr std::int64_t kAbove = 1 << 30;

Extent length_of(const Definition& selection) { return product_of(extents_of(selection.reduced)); }

Extent places_of(const Definition& selection) { return selection.sorts() ? extent_of(selection.place()) : 1; }

/// The float that every term packs, or null.
Expr score_of(const Definition& selection) {
  return selection.reduced.size() == 1 ? float_behind(selection.value, selection.reduced[0]) : Expr();
}

class Shortener {
 public:
  Shortener(Tensors& tensors, const Target& target) : tensors_(tensors), target_(target) {}

  bool is_long(const Definition& selection) const {
    if (selection.sorts()) return has_few_places(selection) || length_of(selection).bound() > longest_for(selection);
    return selection.reducer == ReduceOp::Max && length_of(selection).likely() > 4 * kShortRow &&
           selection.terms() > kManyTerms && score_of(selection);
  }

  /// Returns definitions of which the last has the selection's results.
  std::vector<Definition> shortened(const Definition& selection) {
    add(selection);
    return std::exchange(definitions_, {});
  }

 private:
  std::int64_t longest_for(const Definition& selection) const {
    return longest_sorted_row(selection.value->type, target_);
  }

  bool has_few_places(const Definition& selection) const {
    const std::int64_t length = length_of(selection).likely(), longest = longest_for(selection);
    return length > std::min(kShortRow, longest) &&
           length >= (length > longest ? kTermsPerPlaceOfTiles : kTermsPerPlace) * places_of(selection).bound();
  }

  Expr new_axis(std::string name, const Extent& extent) { return make_axis(next_axis_++, std::move(name), extent); }

  static std::vector<Expr> rows_of(const Definition& selection) {
    std::vector<Expr> rows = selection.axes;
    if (selection.sorts()) std::erase(rows, selection.place());
    return rows;
  }

  static Expr term_at(const Definition& selection, const Expr& position) {
    const Expr term =
        Rewriter(pair_up(selection.reduced, coordinates_of(position, extents_of(selection.reduced))))(selection.value);
    return select(less(position, length_of(selection)), term, identity_for(selection.reducer, term->type));
  }

  /// Returns the element of a new temporary, which has the selection's rows and some `more` axes.
  Expr add_part(const Definition& selection, const std::vector<Expr>& more, const Expr& value,
                ReduceOp reducer = ReduceOp::None, std::vector<Expr> reduced = {}) {
    Definition part = define(tensors_, tensors_[selection.tensor].name, joined(rows_of(selection), more), value,
                             reducer, std::move(reduced));
    part.texts = selection.texts;
    add(part);
    return part.element();
  }

  void add(const Definition& definition) {
    if (!is_long(definition)) return definitions_.push_back(definition);
    add(!definition.sorts() || has_few_places(definition) ? among_best_chunks(definition) : from_tiles(definition));
  }

  /// Returns the chunk that has a place, as an `int32`, or a negative number. Maxima of floats cost less than those of
  /// keys, and are selected from like any others.
  Expr chunk_by_score(const Definition& selection, const Expr& chunk, const Expr& offset, const Expr& place) {
    Definition scores = selection;
    scores.value = score_of(selection);
    const Expr maximum =
        add_part(selection, {chunk}, term_at(scores, chunk * extent_of(offset) + offset), ReduceOp::Max, {offset});
    const KeyPacking packing(maximum, extent_of(chunk).bound());
    const Expr key = add_part(selection, {place}, packing.key_of(maximum, chunk), selection.reducer, {chunk});
    return select(less(place, extent_of(chunk)), packing.position_in(key), as_int32(make_index(-1)));
  }

  /// The same for any keys. A second sort lists the chunks that reach the last place's maximum.
  Expr chunk_by_key(const Definition& selection, const Expr& chunk, const Expr& offset, const Expr& place) {
    const Expr maximum =
        add_part(selection, {chunk}, term_at(selection, chunk * extent_of(offset) + offset), ReduceOp::Max, {offset});
    const Expr last =
        at(add_part(selection, {place}, maximum, ReduceOp::Largest, {chunk}), place, (extent_of(place) - 1).expr());
    const Expr none = identity_for(ReduceOp::Largest, Type::Int32);
    const Expr mark =
        select(less(last, maximum), as_int32(chunk + kAbove), select(equal(last, maximum), as_int32(chunk), none));
    return simplified(Op::BitAnd,
                      {add_part(selection, {place}, mark, ReduceOp::Largest, {chunk}), as_int32(make_index(~kAbove))});
  }

  Definition among_best_chunks(Definition selection) {
    const Extent length = length_of(selection), places = places_of(selection);
    // This balances the sort of the chunks with that of their terms.
    const double even = std::exp2(std::round(std::log2(1.5 * real(length.likely()) / real(places.likely())) / 2));
    const std::int64_t width = std::min(static_cast<std::int64_t>(even), length.likely() / places.bound() / 2);
    const Expr chunk = new_axis("chunk", ceil_div(length, width)), offset = new_axis("offset", width),
               slot = new_axis("chunk", places);
    const Expr place = selection.sorts() ? selection.place() : slot;
    const Expr best = at(score_of(selection) ? chunk_by_score(selection, chunk, offset, place)
                                             : chunk_by_key(selection, chunk, offset, place),
                         place, slot);
    const Expr term = term_at(selection, stored_index(best, 0, extent_of(chunk) - 1) * width + offset);
    selection.value =
        Rewriter({})(select(less(as_int32(make_index(-1)), best), term, identity_for(selection.reducer, term->type)));
    selection.reduced = selection.sorts() ? std::vector{slot, offset} : std::vector{offset};
    return selection;
  }

  Definition from_tiles(Definition selection) {
    const Extent length = length_of(selection);
    const std::int64_t places = places_of(selection).bound(), longest = longest_for(selection);
    const std::int64_t size = length.is_fixed() ? ceil_div(length.fixed(), ceil_div(length.fixed(), longest)) : longest;
    Expr list = new_axis("tile", ceil_div(length, size)), entry = new_axis("place", std::min(places, size));
    const Expr offset = new_axis("offset", size);
    Expr key =
        add_part(selection, {list, entry}, term_at(selection, list * size + offset), ReduceOp::Largest, {offset});
    if (4 * places <= size) {
      std::tie(selection.value, selection.reduced) = std::pair(key, std::vector{list, entry});
      return selection;
    }
    while (extent_of(list).bound() > 2) {
      const Expr pair = new_axis("pair", ceil_div(extent_of(list), 2));
      const Expr place = new_axis("place", std::min(places, 2 * extent_of(entry).bound()));
      key = add_part(selection, {pair, place}, merged(key, list, entry, pair, place, selection));
      std::tie(list, entry) = std::tie(pair, place);
    }
    selection.value = merged(key, list, entry, make_index(0), selection.place(), selection);
    selection.reducer = ReduceOp::None;
    selection.reduced.clear();
    return selection;
  }

  /// The key at a place of the list that a pair of lists makes. A search finds how many before it are from the first.
  Expr merged(const Expr& key, const Expr& list, const Expr& entry, const Expr& pair, const Expr& place,
              const Definition& selection) const {
    const auto key_at = [&](std::int64_t side, const Expr& position) {
      const Expr read = Rewriter(ExprMap<Expr>{{list, pair * 2 + side}, {entry, position}})(key);
      return select(both(less(pair * 2 + side, extent_of(list)), less(position, extent_of(entry))), read,
                    identity_for(ReduceOp::Largest, key->type));
    };
    const Expr comes_before = both(less(entry, place), negation(less(key_at(0, entry), key_at(1, place - entry - 1))));
    const Expr taken = count_while(comes_before, entry, points_of(selection.axes), target_);
    return combine(ReduceOp::Max, key_at(0, taken), key_at(1, place - taken));
  }

  Tensors& tensors_;
  const Target& target_;
  std::vector<Definition> definitions_;
  int next_axis_ = axis_ids::kSelection;
};

}  // namespace

std::int64_t longest_sorted_row(Type type, const Target& target) {
  return std::min<std::int64_t>(target.max_shared_per_block / kRoomPerByte, target.is_gpu() ? 1 << 15 : 1 << 19) /
         size_of(type);
}

std::optional<Replacement> with_short_selections(const Group& group, Tensors& tensors, const Target& target) {
  Shortener shortener(tensors, target);
  Replacement groups;
  std::vector<Definition> main;
  std::int64_t room = target.max_shared_per_block / kRoomPerByte / size_of(Type::Int64);
  const std::vector<Definition> definitions = group.definitions();
  for (const Definition& definition : definitions) {
    // A maximum that shares its pass with other reductions stays in it.
    const bool may_leave = definition.sorts() || std::ranges::count_if(definitions, &Definition::is_reduction) == 1;
    if (!may_leave || !shortener.is_long(definition) || reads_from(group, definition.value)) {
      main.push_back(definition);
      continue;
    }
    // The last few sorts of a row share a kernel.
    const std::vector<Definition> parts = shortener.shortened(definition);
    auto first = parts.end() - 1;
    room -= length_of(*first).bound();
    while (first[-1].is_reduction() && first[-1].axes == definition.axes && (room -= length_of(first[-1]).bound()) >= 0)
      --first;
    for (const Definition& part : std::span(parts.begin(), first)) groups.before.push_back(group_of(part));
    main.insert(main.end(), first, parts.end());
  }
  if (groups.before.empty()) return std::nullopt;
  groups.main = make_group(main, group.stored);
  return groups;
}

}  // namespace tc::map
