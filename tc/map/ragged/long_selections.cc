#include "tc/map/ragged/long_selections.h"

#include <bit>
#include <cmath>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/ragged/search.h"

namespace tc::map {
namespace {

/// Chunks pay in a row of more than so many terms, and so many for each place: fewer if the row needs several tiles.
constexpr std::int64_t kShortRow = 1024, kTermsPerPlace = 256, kTermsPerPlaceOfTiles = 32;
/// A sort takes up to so many bytes of shared memory for a term.
constexpr std::int64_t kBytesPerTerm = 24;
/// Marks the number of a chunk whose maximum is above the last place's.
constexpr std::int64_t kAbove = 1 << 30;

Extent length_of(const Definition& selection) { return product_of(extents_of(selection.reduced)); }

class Shortener {
 public:
  Shortener(Tensors& tensors, const Target& target)
      : tensors_(tensors), target_(target), longest_(longest_sorted_row(target)) {}

  bool is_long(const Definition& selection) const {
    return has_few_places(selection) || length_of(selection).bound() > longest_;
  }

  /// Returns definitions of which the last has the selection's results.
  std::vector<Definition> shortened(const Definition& selection) {
    add(selection);
    return std::exchange(definitions_, {});
  }

 private:
  bool has_few_places(const Definition& selection) const {
    const std::int64_t length = length_of(selection).likely();
    return length > std::min(kShortRow, longest_) &&
           length >=
               (length > longest_ ? kTermsPerPlaceOfTiles : kTermsPerPlace) * extent_of(selection.place()).bound();
  }

  Expr new_axis(std::string name, const Extent& extent) { return make_axis(next_axis_++, std::move(name), extent); }

  static std::vector<Expr> rows_of(const Definition& selection) {
    std::vector<Expr> rows = selection.axes;
    std::erase(rows, selection.place());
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
    if (!definition.sorts() || !is_long(definition)) return definitions_.push_back(definition);
    add(has_few_places(definition) ? among_best_chunks(definition) : from_tiles(definition));
  }

  Definition among_best_chunks(Definition selection) {
    const Expr place = selection.place();
    const Extent length = length_of(selection), places = extent_of(place);
    // This balances the two sorts of the chunks with that of their terms.
    const auto size = static_cast<std::int64_t>(
        std::exp2(std::round(std::log2(1.5 * real(length.likely()) / real(places.likely())) / 2)));
    const std::int64_t width = std::min(size, length.likely() / places.bound() / 2);
    const Expr chunk = new_axis("chunk", ceil_div(length, width)), offset = new_axis("offset", width);
    const Expr maximum =
        add_part(selection, {chunk}, term_at(selection, chunk * width + offset), ReduceOp::Max, {offset});
    const Expr last = at(add_part(selection, {place}, maximum, ReduceOp::Largest, {chunk}), place, (places - 1).expr());
    const Expr none = identity_for(ReduceOp::Largest, Type::Int32);
    const Expr mark =
        select(less(last, maximum), as_int32(chunk + kAbove), select(equal(last, maximum), as_int32(chunk), none));
    const Expr slot = new_axis("chunk", places);
    const Expr best = at(add_part(selection, {place}, mark, ReduceOp::Largest, {chunk}), place, slot);
    const Expr number =
        stored_index(simplified(Op::BitAnd, {best, as_int32(make_index(kAbove - 1))}), 0, extent_of(chunk) - 1);
    selection.value = select(less(none, best), term_at(selection, number * width + offset),
                             identity_for(selection.reducer, maximum->type));
    selection.reduced = {slot, offset};
    return selection;
  }

  Definition from_tiles(Definition selection) {
    const Extent length = length_of(selection);
    const std::int64_t places = extent_of(selection.place()).bound();
    const std::int64_t size =
        length.is_fixed() ? ceil_div(length.fixed(), ceil_div(length.fixed(), longest_)) : longest_;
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
  std::int64_t longest_;
  std::vector<Definition> definitions_;
  int next_axis_ = axis_ids::kSelection;
};

}  // namespace

std::int64_t longest_sorted_row(const Target& target) {
  const std::int64_t fitting = target.max_shared_per_block / kBytesPerTerm;
  return std::min<std::int64_t>(fitting, target.is_gpu() ? 1 << 12 : 1 << 16);
}

std::optional<Replacement> with_short_selections(const Group& group, Tensors& tensors, const Target& target) {
  Shortener shortener(tensors, target);
  Replacement groups;
  std::vector<Definition> main;
  std::int64_t room = target.max_shared_per_block / kBytesPerTerm;
  for (const Definition& definition : group.definitions()) {
    if (!definition.sorts() || !shortener.is_long(definition) || reads_from(group, definition.value)) {
      main.push_back(definition);
      continue;
    }
    // The last few sorts of a row share a kernel.
    const std::vector<Definition> parts = shortener.shortened(definition);
    auto first = parts.end() - 1;
    room -= length_of(*first).bound();
    while (first[-1].sorts() && first[-1].axes == definition.axes && (room -= length_of(first[-1]).bound()) >= 0)
      --first;
    for (const Definition& part : std::span(parts.begin(), first)) groups.before.push_back(group_of(part));
    main.insert(main.end(), first, parts.end());
  }
  if (groups.before.empty()) return std::nullopt;
  groups.main = make_group(main, group.stored);
  return groups;
}

}  // namespace tc::map
