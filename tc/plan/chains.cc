#include "tc/plan/passes.h"

namespace tc {
namespace {

using Unit = std::vector<Definition>;

/// These bound the time to find a chain and to compile it.
constexpr std::size_t kWindow = 48;
constexpr std::size_t kMostLinks = 24;
/// A smaller intermediate costs less to keep than to think about.
constexpr double kLeastPoints = 4096;

bool reads_any(const Unit& unit, const std::set<int>& tensors) {
  return std::ranges::any_of(unit, [&](const Definition& reader) {
    return (reader.scatter && tensors.contains(reader.tensor)) ||
           std::ranges::any_of(reader.reads(), [&](const Expr& read) { return tensors.contains(read->id); });
  });
}

/// What goes with the first of some units if that is never to be stored.
class Closure {
 public:
  Closure(std::span<Unit> units, const Tensors& tensors)
      : units_(units), tensors_(tensors), points_(points_of(units[0][0].axes)), large_{units[0][0].tensor} {
    for (std::size_t count = 0; count != links_.size() && links_.size() <= kMostLinks;) {
      count = links_.size();
      for (std::size_t i = 1; i < units_.size(); ++i) consider(i);
    }
    add_those_between();
  }

  bool is_chain(bool whatever_the_size) const {
    int totals = 0;
    double largest_other = 0;
    for (const std::size_t i : links_) {
      const Definition& link = units_[i][0];
      if (units_[i].size() > 1 || link.scatter || link.pinned) return false;
      if (large_.contains(link.tensor) && tensors_[link.tensor].role != Role::Temporary) return false;
      totals += link.is_reduction() && !large_.contains(link.tensor) ? 1 : 0;
      for (const Expr& access : joined(link.reads(), std::array{link.element()})) {
        if (!large_.contains(access->id)) largest_other = std::max(largest_other, elements_of(tensors_[access->id]));
      }
    }
    const bool saves_passes = totals > 1 && units_[0][0].is_reduction();
    return totals > 0 && links_.size() <= kMostLinks &&
           (whatever_the_size || (points_ >= kLeastPoints && (saves_passes || points_ >= 2 * largest_other)));
  }

  Unit definitions() const {
    Unit all;
    for (const std::size_t i : links_) all.push_back(units_[i][0]);
    return all;
  }

  /// The units up to the last link, with `chain` in the place of the links.
  std::vector<Unit> reordered(Unit chain) const {
    std::vector<Unit> before, after{std::move(chain)};
    for (std::size_t i = 0; i < length(); ++i) {
      if (!links_.contains(i)) (downstream_.contains(i) ? after : before).push_back(units_[i]);
    }
    before.insert(before.end(), after.begin(), after.end());
    return before;
  }

  std::size_t length() const { return *links_.rbegin() + 1; }

 private:
  /// Whether a link reads the tensor at the very subscripts at which it reads a large one.
  bool is_read_alike(int tensor) const {
    return std::ranges::any_of(links_, [&](std::size_t i) {
      const std::vector<Expr> reads = units_[i][0].reads();
      return std::ranges::any_of(reads, [&](const Expr& read) {
        return read->id == tensor && std::ranges::any_of(reads, [&](const Expr& other) {
                 return large_.contains(other->id) && std::ranges::is_permutation(other->operands, read->operands);
               });
      });
    });
  }

  void consider(std::size_t position) {
    if (links_.contains(position)) return;
    const Definition& other = units_[position][0];
    const bool is_as_large = points_of(other.axes) == points_;
    const bool is_reader = reads_any(units_[position], large_);
    if (!is_reader && !(is_as_large && tensors_[other.tensor].role == Role::Temporary && is_read_alike(other.tensor)))
      return;
    links_.insert(position);
    if (is_as_large && !(is_reader && other.is_reduction())) large_.insert(other.tensor);
  }

  void add_those_between() {
    std::set<int> written;
    for (std::size_t i = 0; i < length(); ++i) {
      if (!links_.contains(i) && !reads_any(units_[i], written)) continue;
      downstream_.insert(i);
      for (const Definition& definition : units_[i]) written.insert(definition.tensor);
    }
    for (auto i = downstream_.rbegin(); i != downstream_.rend(); ++i) {
      std::set<int> own;
      for (const Definition& definition : units_[*i]) own.insert(definition.tensor);
      if (std::ranges::any_of(links_, [&](std::size_t link) { return reads_any(units_[link], own); }))
        links_.insert(*i);
    }
  }

  std::span<Unit> units_;
  const Tensors& tensors_;
  double points_;
  /// The tensors that are not to be stored, and the positions of the units that compute or read them.
  std::set<int> large_;
  std::set<std::size_t> links_{0}, downstream_;
};

}  // namespace

std::vector<Unit> find_chains(const Dataflow& flow, bool whatever_the_size,
                              const std::function<bool(std::vector<Definition>&)>& accept) {
  std::vector<Unit> units;
  for (const Definition& definition : flow.definitions) units.push_back({definition});
  std::set<int> tried;
  for (std::size_t first = 0; first < units.size();) {
    const Definition& seed = units[first][0];
    const bool may_start = flow.tensors[seed.tensor].role == Role::Temporary && !seed.axes.empty() &&
                           (whatever_the_size || points_of(seed.axes) >= kLeastPoints);
    if (may_start && tried.insert(seed.tensor).second) {
      const Closure closure(std::span<Unit>{units}.subspan(first, std::min(kWindow, units.size() - first)),
                            flow.tensors);
      if (Unit chain = closure.definitions(); closure.is_chain(whatever_the_size) && accept(chain)) {
        const std::vector<Unit> reordered = closure.reordered(std::move(chain));
        const auto start = units.begin() + static_cast<std::ptrdiff_t>(first);
        units.insert(units.erase(start, start + static_cast<std::ptrdiff_t>(closure.length())), reordered.begin(),
                     reordered.end());
        continue;
      }
    }
    ++first;
  }
  return units;
}

}  // namespace tc
