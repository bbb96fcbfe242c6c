#include "tc/group/expressions.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

/// These bound the time to find a chain and to compile it.
constexpr std::size_t kWindow = 48;
constexpr std::size_t kMostLinks = 32;
/// A smaller intermediate costs less to keep than to think about.
constexpr double kLeastPoints = 4096;

/// A unit is one definition or a whole chain. It keeps a list of its reads, which are asked for many times.
struct Unit {
  explicit Unit(std::vector<Definition> own) : definitions(std::move(own)) {
    for (const Definition& definition : definitions) reads = joined(reads, definition.reads());
  }

  const Definition& first() const { return definitions[0]; }
  bool reads_any(const std::set<int>& tensors) const {
    return (first().scatter && tensors.contains(first().tensor)) ||
           std::ranges::any_of(reads, [&](const Expr& read) { return tensors.contains(read->id); });
  }

  std::vector<Definition> definitions;
  std::vector<Expr> reads;
};

/// Gathers the *links* of a chain: the units that must share a kernel with the first one, if its tensor is never to be
/// stored.
class Closure {
 public:
  Closure(std::span<Unit> units, const Tensors& tensors)
      : units_(units), tensors_(tensors), points_(points_of(units[0].first().axes)), large_{units[0].first().tensor} {
    for (std::size_t count = 0; count != links_.size() && links_.size() <= kMostLinks;) {
      count = links_.size();
      for (std::size_t i = 1; i < units_.size(); ++i) consider(i);
    }
    add_those_between();
  }

  /// Whether the intermediate is far larger than all else that the links touch.
  bool dwarfs_the_rest() const {
    double largest_other = 0;
    for (const std::size_t i : links_) {
      for (const Expr& access : joined(units_[i].reads, std::array{units_[i].first().element()})) {
        if (!large_.contains(access->id)) largest_other = std::max(largest_other, elements_of(tensors_[access->id]));
      }
    }
    return points_ >= 2 * largest_other;
  }

  bool is_chain(bool whatever_the_size) const {
    int totals = 0;
    for (const std::size_t i : links_) {
      const Definition& link = units_[i].first();
      if (units_[i].definitions.size() > 1 || link.scatter || link.pinned) return false;
      // A chain can store weights as it goes.
      const bool may_be_weight = !link.is_reduction() && link.value->type == Type::BFloat16;
      if (large_.contains(link.tensor) && tensors_[link.tensor].role != Role::Temporary && !may_be_weight) return false;
      totals += link.is_reduction() && !large_.contains(link.tensor) ? 1 : 0;
    }
    const bool saves_passes = totals > 1 && units_[0].first().is_reduction();
    return totals > 0 && links_.size() <= kMostLinks &&
           (whatever_the_size || (points_ >= kLeastPoints && (saves_passes || dwarfs_the_rest())));
  }

  std::vector<Definition> definitions() const {
    std::vector<Definition> all;
    for (const std::size_t i : links_) all.push_back(units_[i].first());
    return all;
  }

  /// Returns the units up to the last link, with `chain` in the place of the links.
  std::vector<Unit> reordered(Unit chain) const {
    std::vector<Unit> before, after{std::move(chain)};
    for (std::size_t i = 0; i < length(); ++i) {
      if (!links_.contains(i)) (downstream_.contains(i) ? after : before).push_back(units_[i]);
    }
    before.insert(before.end(), after.begin(), after.end());
    return before;
  }

  const std::set<int>& large() const { return large_; }
  std::size_t length() const { return *links_.rbegin() + 1; }

 private:
  /// Whether a link reads the tensor at the very subscripts at which it reads or writes a large one.
  bool is_read_alike(int tensor) const {
    return std::ranges::any_of(links_, [&](std::size_t i) {
      const std::vector<Expr>& reads = units_[i].reads;
      const std::vector<Expr> accesses = joined(reads, std::array{units_[i].first().element()});
      return std::ranges::any_of(reads, [&](const Expr& read) {
        return read->id == tensor && std::ranges::any_of(accesses, [&](const Expr& other) {
                 return large_.contains(other->id) && std::ranges::is_permutation(other->operands, read->operands);
               });
      });
    });
  }

  void consider(std::size_t position) {
    if (links_.contains(position)) return;
    const Definition& other = units_[position].first();
    const bool is_as_large = points_of(other.axes) == points_;
    const bool is_reader = units_[position].reads_any(large_);
    if (!is_reader && !(is_as_large && tensors_[other.tensor].role == Role::Temporary && is_read_alike(other.tensor)))
      return;
    links_.insert(position);
    if (is_as_large && !(is_reader && other.is_reduction())) large_.insert(other.tensor);
  }

  void add_those_between() {
    std::set<int> written;
    for (std::size_t i = 0; i < length(); ++i) {
      if (!links_.contains(i) && !units_[i].reads_any(written)) continue;
      downstream_.insert(i);
      for (const Definition& definition : units_[i].definitions) written.insert(definition.tensor);
    }
    for (auto i = downstream_.rbegin(); i != downstream_.rend(); ++i) {
      std::set<int> own;
      for (const Definition& definition : units_[*i].definitions) own.insert(definition.tensor);
      if (std::ranges::any_of(links_, [&](std::size_t link) { return units_[link].reads_any(own); })) links_.insert(*i);
    }
  }

  std::span<Unit> units_;
  const Tensors& tensors_;
  double points_;
  /// The tensors that are not to be stored, and the positions of the units that compute or read them.
  std::set<int> large_;
  std::set<std::size_t> links_{0}, downstream_;
};

std::vector<Unit> units_of(const Dataflow& flow) {
  std::vector<Unit> units;
  for (const Definition& definition : flow.definitions) units.emplace_back(std::vector{definition});
  return units;
}

/// Returns the links of the chain that would start with the first of the units.
std::optional<Closure> chain_from(std::span<Unit> units, const Tensors& tensors, bool whatever_the_size) {
  const Definition& seed = units[0].first();
  if (tensors[seed.tensor].role != Role::Temporary || seed.axes.empty() ||
      (!whatever_the_size && points_of(seed.axes) < kLeastPoints))
    return std::nullopt;
  // Nothing moves past a change to an inout.
  const std::span<Unit> window = units.first(std::min(kWindow, units.size()));
  const auto updates = [&](const Unit& unit) { return tensors[unit.first().tensor].inout; };
  const Closure closure({window.begin(), std::ranges::find_if(window, updates)}, tensors);
  return closure.is_chain(whatever_the_size) ? std::optional(closure) : std::nullopt;
}

}  // namespace

std::vector<std::vector<Definition>> find_chains(const Dataflow& flow, bool whatever_the_size,
                                                 const std::function<bool(std::vector<Definition>&)>& accept) {
  std::vector<Unit> units = units_of(flow);
  std::set<int> tried;
  for (std::size_t first = 0; first < units.size();) {
    const std::optional<Closure> closure =
        tried.insert(units[first].first().tensor).second
            ? chain_from(std::span(units).subspan(first), flow.tensors, whatever_the_size)
            : std::nullopt;
    std::vector<Definition> chain = closure ? closure->definitions() : std::vector<Definition>{};
    if (!closure || !accept(chain)) {
      ++first;
      continue;
    }
    const std::vector<Unit> reordered = closure->reordered(Unit(std::move(chain)));
    const auto start = units.begin() + static_cast<std::ptrdiff_t>(first);
    units.insert(units.erase(start, start + static_cast<std::ptrdiff_t>(closure->length())), reordered.begin(),
                 reordered.end());
  }
  std::vector<std::vector<Definition>> found;
  for (Unit& unit : units) found.push_back(std::move(unit.definitions));
  return found;
}

std::vector<std::set<int>> large_intermediates(const Dataflow& flow, bool whatever_the_size) {
  std::vector<Unit> units = units_of(flow);
  std::vector<std::set<int>> all;
  std::set<int> taken;
  for (std::size_t first = 0; first < units.size(); ++first) {
    const Definition& seed = units[first].first();
    const auto has_all_axes = [&](const Expr& read) {
      return std::ranges::all_of(seed.axes, [&](const Expr& axis) { return mentions(read, axis); });
    };
    if (taken.contains(seed.tensor) || std::ranges::any_of(units[first].reads, has_all_axes)) continue;
    const std::optional<Closure> closure = chain_from(std::span(units).subspan(first), flow.tensors, whatever_the_size);
    if (!closure || !(whatever_the_size || closure->dwarfs_the_rest()) ||
        std::ranges::any_of(closure->large(), [&](int tensor) { return taken.contains(tensor); }))
      continue;
    all.push_back(closure->large());
    taken.insert(all.back().begin(), all.back().end());
  }
  return all;
}

}  // namespace tc
