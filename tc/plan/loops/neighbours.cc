#include "tc/plan/loops/neighbours.h"

#include "tc/group/expressions.h"
#include "tc/plan/writes.h"

namespace tc::loops {
namespace {

/// The part of a tensor that one iteration has: the one with this subscript in this dimension.
struct Slice {
  std::size_t dimension = 0;
  Expr subscript;

  template <class Item>
  std::vector<Item> of(std::vector<Item> all) const {
    all.erase(all.begin() + static_cast<std::ptrdiff_t>(dimension));
    return all;
  }
};

bool depend(const Node& a, const Node& b) {
  const auto meet = [](const Node& writer, const Node& other) {
    const std::set<int> read = read_by({&other, 1}), written = written_by({&other, 1});
    return std::ranges::any_of(written_by({&writer, 1}),
                               [&](int tensor) { return read.contains(tensor) || written.contains(tensor); });
  };
  return meet(a, b) || meet(b, a);
}

class NeighbourFusion {
 public:
  NeighbourFusion(std::span<const Node> nodes, Planning& planning)
      : nodes_(nodes),
        position_(std::ranges::find_if(nodes, &Node::is_loop) - nodes.begin()),
        loop_(nodes[position_]),
        planning_(planning),
        tensors_(planning.tensors) {}

  std::optional<Block> run(const std::set<std::size_t>& candidates, const Live& after) && {
    for (std::size_t known = 1; std::exchange(known, moved_.size()) != moved_.size();) {
      for (const std::size_t candidate : candidates) {
        if (!moved_.contains(candidate)) take(candidate);
      }
    }
    if (moved_.empty()) return std::nullopt;
    Block before, later;
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (i == position_ || moved_.contains(i)) continue;
      (i < position_ ? before : later).push_back(nodes_[i]);
      for (const auto& [other, statement] : moved_) {
        if ((i < position_ ? other < i : other > i) && depend(nodes_[i], nodes_[other])) return std::nullopt;
      }
    }
    const Live live = live_before(later, after, tensors_);
    Node fused = loop_;
    fused.body = body();
    for (const int tensor : written_by(fused.body)) {
      if (!accesses_to(tensor, moved(), tensors_).empty() && !shrink(tensor, fused, live.contains(tensor)))
        return std::nullopt;
    }
    before.push_back(std::move(fused));
    std::ranges::move(later, std::back_inserter(before));
    return before;
  }

 private:
  Block moved() const {
    Block block;
    for (const auto& [position, statement] : moved_) block.push_back(node_of(statement));
    return block;
  }

  Block body() const {
    Block block = moved();
    block.insert(block.begin() + std::distance(moved_.begin(), moved_.lower_bound(position_)), loop_.body.begin(),
                 loop_.body.end());
    return block;
  }

  /// Returns the slice that all of the accesses keep to, if each iteration has another.
  std::optional<Slice> slice_of(std::span<const Expr> accesses) const {
    const Expr& index = loop_.loop.index;
    for (std::size_t d = 0; !accesses.empty() && d < accesses[0]->operands.size(); ++d) {
      const Expr& subscript = accesses[0][d];
      const bool is_step = offset_from(subscript, index) || ((subscript + index)->newest < 0 && !subscript->has_reads);
      if (is_step && std::ranges::all_of(
                         accesses, [&](const Expr& access) { return access[d] == subscript && access->checked == 0; }))
        return Slice{d, subscript};
    }
    return std::nullopt;
  }

  std::vector<Expr> writes_to(int tensor, std::span<const Node> block) const {
    std::vector<Expr> elements;
    for_each_statement(block, [&](const Statement& statement) {
      if (statement.target == tensor) elements.push_back(element_of(statement, tensors_));
    });
    return elements;
  }

  /// Whether the iterations have all slices of a dimension of this size.
  bool covers(const Slice& slice, const Extent& size) const {
    return runs_over(slice.subscript, loop_.loop.index, size);
  }

  /// Moves a statement that writes what the loop reads slice by slice, or reads what it writes so.
  void take(std::size_t candidate) {
    const Statement& statement = nodes_[candidate].statement;
    const Block inside = body();
    for (const Expr& access : accesses_of(statement, tensors_)) {
      const bool is_target = access->id == statement.target;
      const std::optional<Slice> slice =
          slice_of(is_target ? accesses_to(access->id, inside, tensors_) : writes_to(access->id, inside));
      if (!slice || (!is_target && candidate < position_)) continue;
      const Expr time = access[slice->dimension];
      const Extent size = tensors_[access->id].size(slice->dimension);
      if (!contains(statement.axes, time) || !contains(statement.subscripts, time) || extent_of(time) != size) continue;
      // Only a statement that cannot fail may lose the slices that the loop does not read.
      if (!covers(*slice, size) && (!is_target || std::ranges::any_of(statement.roots(), has_checks))) continue;
      Statement& own = moved_[candidate] = statement;
      own.resets = replaces_all(statement, tensors_);
      std::erase(own.axes, time);
      Rewriter at_slice(ExprMap<Expr>{{time, slice->subscript}});
      rewrite(own, at_slice);
      own.condition = both(within(slice->subscript, size), own.condition);
      if (!covers(*slice, size)) partial_.insert(statement.target);
      return;
    }
  }

  /// Puts one slice in the place of a tensor that an iteration writes before it reads it. Returns false if iterations
  /// would share the tensor in a way that they did not before.
  bool shrink(int tensor, Node& fused, bool is_live) {
    const bool is_moved = !writes_to(tensor, moved()).empty();
    const std::optional<Slice> slice = slice_of(accesses_to(tensor, fused.body, tensors_));
    // What only the loop writes, it may read anywhere, if the others read it afterwards.
    if (!slice) {
      const bool is_read_before = std::ranges::any_of(moved_, [&](const auto& entry) {
        return entry.first < position_ && read_by({&nodes_[entry.first], 1}).contains(tensor);
      });
      return !is_moved && !is_read_before &&
             slice_of(joined(writes_to(tensor, fused.body), accesses_to(tensor, moved(), tensors_)));
    }
    const std::vector<Extent> shape = tensors_[tensor].geometry().shape;
    const auto first = std::ranges::find(fused.body, tensor, [](const Node& node) { return node.statement.target; });
    Statement part = first->statement;
    part.subscripts = slice->of(part.subscripts);
    const bool assigns = part.reducer == ReduceOp::None && is_true(part.condition) && is_whole(part, slice->of(shape));
    const auto resets = [&](const Node& node) { return node.statement.target == tensor && node.statement.resets; };
    // A reset that was in the loop all along clears the other slices too.
    if (std::ranges::any_of(loop_.body, resets) || (partial_.contains(tensor) && is_live)) return false;
    if (!(assigns || part.resets) || read_by({fused.body.begin(), first + 1}).contains(tensor) ||
        (is_live && !covers(*slice, shape[slice->dimension])))
      return std::ranges::none_of(fused.body, resets);
    // A slice that is only assigned needs no temporary on its way out.
    if (is_live && assigns && !read_by(fused.body).contains(tensor) &&
        std::none_of(first + 1, fused.body.end(), resets)) {
      first->statement.resets = false;
      return true;
    }

    const int small = planning_.new_tensor(tensor, slice->of(shape));
    redirect(fused, tensor, tensors_,
             [&](const Expr& access) { return planning_.read(small, slice->of(access->operands)); });
    if (!is_live) return true;
    const std::vector<Expr> element = planning_.new_element(slice->of(shape));
    std::vector<Expr> place = element;
    place.insert(place.begin() + static_cast<std::ptrdiff_t>(slice->dimension), slice->subscript);
    fused.body.push_back(node_of({.axes = without_units(element),
                                  .target = tensor,
                                  .subscripts = place,
                                  .value = planning_.read(small, element)}));
    return true;
  }

  std::span<const Node> nodes_;
  std::size_t position_;
  const Node& loop_;
  Planning& planning_;
  const Tensors& tensors_;
  /// The statements that move, by their positions and as they are for one iteration.
  std::map<std::size_t, Statement> moved_;
  /// The tensors of which some slices are no longer computed.
  std::set<int> partial_;
};

}  // namespace

std::optional<Block> with_neighbours_inside(std::span<const Node> nodes, const std::set<std::size_t>& candidates,
                                            const Live& after, Planning& planning) {
  return NeighbourFusion(nodes, planning).run(candidates, after);
}

}  // namespace tc::loops
