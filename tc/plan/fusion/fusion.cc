#include <fmt/core.h>

#include <cmath>

#include "tc/group/expressions.h"
#include "tc/group/halos.h"
#include "tc/group/reductions/across_rows.h"
#include "tc/group/reductions/row_epilogue.h"
#include "tc/group/reductions/wide_columns.h"
#include "tc/plan/fusion/nodes.h"
#include "tc/plan/fusion/refusals.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

using fusion::intersect;
using fusion::Node;

/// Bounds the time to estimate and compile a group.
constexpr std::size_t kMostDefinitions = 16;
/// How many earlier groups are tried as partners, and how many of those may be ones that it does not read.
constexpr std::size_t kWindow = 64;
constexpr int kMostSiblings = 4;
/// No GPU stores and reads again more than so many bytes in a microsecond, or takes less for a launch.
constexpr double kRoundTripBytes = 2e6;
constexpr double kLaunchMicroseconds = 1.5;

/// Reducing across rows in their own kernel takes workspace, so it has to save a tenth.
constexpr double kClearGain = 0.9, kAnyGain = 0.99;

/// The code for more instructions on each result may cost a product its large tiles.
constexpr double kShortEpilogue = 48;

/// The factor by which a plan may be slower if it spares so many bytes of workspace. At some size, any time is better
/// than running out of memory.
double price_of_workspace(double bytes) { return bytes > 0x1p25 ? std::max(2.0, bytes / 0x1p30) : 1; }

enum class Chaining : std::uint8_t { Never, WhereFaster, Always };

Chaining chaining_for(const Settings& settings, const Target& target) {
  const std::optional<FusionStrategy> strategy = settings.outer_schedule.fusion_strategy;
  const std::optional<MapperKind> mapper = settings.kernel.mapper;
  if (!target.is_gpu() || strategy == FusionStrategy::Min) return Chaining::Never;
  if (mapper || !leaves_mapper_open(settings.kernel))
    return mapper == MapperKind::Chain ? Chaining::Always : Chaining::Never;
  return strategy == FusionStrategy::Max ? Chaining::Always : Chaining::WhereFaster;
}

class Fuser {
 public:
  Fuser(const Dataflow& flow, const Settings& settings, const Target& target, std::vector<Separation>* separations)
      : flow_(flow),
        strategy_(settings.outer_schedule.fusion_strategy),
        may_tile_(!flow.is_part && !strategy_ && !settings.kernel.mapper && leaves_mapper_open(settings.kernel)),
        most_operations_(most_operations(target)),
        target_(target),
        factory_(flow, settings, target),
        refusals_(flow.tensors, strategy_, separations) {}

  /// A CPU has no chains. It keeps `on_chip` there by taking a tile of rows through all their links.
  std::vector<Group> run(Chaining chaining, const std::set<int>& on_chip = {}) {
    on_chip_ = on_chip;
    const bool joins_neighbours = chaining != Chaining::Never && !flow_.is_part;
    has_row_epilogues_ = joins_neighbours && target_.has_mma() && !changes_arguments();
    const auto accept = [&](std::vector<Definition>& links) {
      if (!target_.is_gpu()) return on_chip.contains(links[0].tensor) && join_as_chain(links, Chaining::Always);
      return chaining != Chaining::Never && join_as_chain(links, chaining);
    };
    for (std::vector<Definition>& unit : find_chains(flow_, chaining == Chaining::Always, accept)) {
      const bool is_chain = unit.size() > 1 && target_.is_gpu();
      nodes_.push_back(factory_.make_node(std::move(unit), is_chain));
      if (strategy_ != FusionStrategy::Min) merge_while_possible(nodes_.size() - 1);
    }
    have_readers_come_ = true;
    for (auto node = nodes_.begin(); (node = std::ranges::find(nodes_, true, &Node::is_tried_again)) != nodes_.end();) {
      node->is_tried_again = false;
      merge_while_possible(node - nodes_.begin());
    }
    if (joins_neighbours) merge_neighbours(&Fuser::across_rows, kClearGain);
    if (has_row_epilogues_) merge_neighbours(&Fuser::as_row_epilogue, kAnyGain);
    if (may_tile_) merge_neighbours(&Fuser::as_stencils, kClearGain);
    refusals_.list_separations(nodes_);
    std::vector<Group> groups;
    for (const Node& node : nodes_) groups.push_back(node.group);
    return groups;
  }

  /// The estimate for the groups that `run` has made.
  double microseconds() {
    double time = 0;
    for (Node& node : nodes_) time += factory_.time_of(node);
    return time;
  }

 private:
  bool changes_arguments() const {
    return std::ranges::any_of(flow_.definitions, [&](const Definition& definition) {
      const Tensor& tensor = flow_.tensors[flow_.tensors.owner_of(definition.tensor)];
      return tensor.inout || tensor.accumulator != ReduceOp::None;
    });
  }

  /// The links of a chain are judged all at once, since no part of them need pay by itself.
  bool join_as_chain(std::vector<Definition>& links, Chaining chaining) {
    Node chain = factory_.make_node({links[0]}, target_.is_gpu());
    for (std::size_t i = 1; i < links.size(); ++i) chain = factory_.joined_nodes(chain, factory_.make_node({links[i]}));
    const double time = factory_.time_of(chain);
    if (!std::isfinite(time) || !factory_.is_legal(chain, 0))
      return refusals_.refuse_chain(chain, "one pass cannot compute them as a chain");
    const double bytes = points_of(links[0].axes) * size_of(links[0].value->type);
    double apart = bytes / kRoundTripBytes + 2 * kLaunchMicroseconds;
    if (chaining != Chaining::Always && time > apart) {
      apart = 0;
      for (const Definition& link : links) {
        Node alone = factory_.make_node({link});
        apart += link.is_reduction() || &link == links.data() ? factory_.time_of(alone) : 0;
      }
      // Such a chain computes its scores several times, which is too much to pay for a little workspace.
      const bool is_wide = std::ranges::any_of(chain.definitions, [&](const Definition& link) {
        return link.is_reduction() && intersect(fusion::tensors_read_by(link), chain.writes) &&
               points_of(link.axes) > kMostColumns * points_of(chain.group.shared);
      });
      if (time > apart * (is_wide && bytes < 0x1p31 ? 1 : price_of_workspace(bytes)))
        return refusals_.refuse_chain(chain, fmt::format("as a chain, {:.1f} us against {:.1f}", time, apart));
    }
    links = std::move(chain.definitions);
    return true;
  }

  void merge_while_possible(std::optional<std::size_t> position) {
    while (position) position = merge_with_any(*position);
  }

  /// Tries the node's producers, then other recent nodes. Returns where the merged node is.
  std::optional<std::size_t> merge_with_any(std::size_t later) {
    if (nodes_[later].is_solitary()) return std::nullopt;
    int siblings = 0;
    for (const bool producers : {true, false}) {
      for (std::size_t earlier = later; earlier-- > 0 && later - earlier <= kWindow;) {
        const Node& partner = nodes_[earlier];
        if (partner.is_solitary() || intersect(nodes_[later].reads, partner.writes) != producers) continue;
        if (!producers) {
          const bool alike = extents_of(partner.group.shared) == extents_of(nodes_[later].group.shared);
          if (!alike && !intersect(nodes_[later].reads, partner.reads)) {
            refusals_.refuse(partner, nodes_[later], "they have neither a tensor nor a shape in common");
            continue;
          }
          if (++siblings > kMostSiblings) continue;
        }
        if (const auto position = try_merge(earlier, later)) return position;
      }
    }
    return std::nullopt;
  }

  std::optional<std::size_t> try_merge(std::size_t earlier, std::size_t later) {
    Node& first = nodes_[earlier];
    Node& second = nodes_[later];
    const std::size_t most = kMostDefinitions * (first.group.is_chain ? 2 : 1);
    if (first.definitions.size() + second.definitions.size() > most) {
      refusals_.refuse(first, second, "a kernel computes at most {} tensors", most);
      return std::nullopt;
    }
    // A few more operations are always taken in, since a kernel of their own would take longer to compile.
    const auto [fewer, more] = std::minmax(first.operations, second.operations);
    if (fewer + more > most_operations_ && fewer > most_operations_ / 16) {
      refusals_.refuse(first, second, "a kernel with over {} operations takes long to compile", most_operations_);
      return std::nullopt;
    }
    // What lies between and depends on `first` moves behind the merged node, so `second` must not need it.
    // A change to an inout depends on its earlier readers too.
    std::set<int> downstream, read_earlier = first.reads;
    std::vector<bool> moves;
    for (std::size_t i = earlier + 1; i < later; ++i) {
      const Node& node = nodes_[i];
      moves.push_back(intersect(node.reads, first.writes) || intersect(node.reads, downstream) ||
                      intersect(node.writes, read_earlier));
      if (!moves.back()) continue;
      downstream.insert(node.writes.begin(), node.writes.end());
      read_earlier.insert(node.reads.begin(), node.reads.end());
    }
    if (intersect(second.reads, downstream)) {
      refusals_.refuse(first, second, "another kernel has to run between them");
      return std::nullopt;
    }

    Node merged = factory_.joined_nodes(first, second);
    if (!have_readers_come_ && would_shut_out_readers(merged, first, second)) {
      second.is_tried_again = true;
      return std::nullopt;
    }
    if (!is_wanted(merged, first, second)) return std::nullopt;
    if (!factory_.is_legal(merged, first.definitions.size())) {
      refusals_.refuse(first, second, "a block would need what other blocks compute");
      return std::nullopt;
    }

    std::vector<Node> before, after;
    for (std::size_t i = earlier + 1; i < later; ++i)
      (moves[i - earlier - 1] ? after : before).push_back(std::move(nodes_[i]));
    for (Node& node : after) node.is_tried_again |= intersect(node.reads, first.writes);
    const std::size_t position = earlier + before.size();
    before.push_back(std::move(merged));
    std::ranges::move(after, std::back_inserter(before));
    std::ranges::move(before, nodes_.begin() + static_cast<std::ptrdiff_t>(earlier));
    nodes_.erase(nodes_.begin() + static_cast<std::ptrdiff_t>(later));
    return position;
  }

  /// Whether two nodes that do not read each other would both lose an axis, which they could share with a reader.
  bool would_shut_out_readers(const Node& merged, const Node& first, const Node& second) const {
    const auto is_temporary = [&](int tensor) { return flow_.tensors[tensor].role == Role::Temporary; };
    return !strategy_ && !merged.group.is_chain && !intersect(second.reads, first.writes) &&
           merged.group.shared.size() < std::min(first.group.shared.size(), second.group.shared.size()) &&
           std::ranges::any_of(merged.group.stored, is_temporary);
  }

  using Join = std::optional<Node> (Fuser::*)(const Node&, const Node&) const;

  /// Joins a node that goes along rows with one that reduces across them, in either order.
  std::optional<Node> across_rows(const Node& first, const Node& second) const {
    std::optional<Group> group = joined_across_rows(first.group, second.group);
    if (!group && !intersect(second.reads, first.writes)) group = joined_across_rows(second.group, first.group);
    if (!group) return std::nullopt;
    Node merged = factory_.make_node(group->definitions());
    group->stored = merged.group.stored;
    merged.group = std::move(*group);
    return merged;
  }

  /// Both nodes as parts of one, if the second reads the first.
  std::optional<Node> as_parts(const Node& first, const Node& second) const {
    if (!intersect(second.reads, first.writes) || !second.group.parts.empty()) return std::nullopt;
    std::vector<Definition> definitions = first.definitions;
    definitions.insert(definitions.end(), second.definitions.begin(), second.definitions.end());
    Node merged = factory_.make_node(std::move(definitions));
    merged.group.parts = first.group.parts.empty() ? std::vector{first.group} : first.group.parts;
    merged.group.parts.push_back(second.group);
    return merged;
  }

  std::optional<Node> as_row_epilogue(const Node& first, const Node& second) const {
    std::optional<Node> merged = as_parts(first, second);
    return merged && with_row_epilogue(merged->group) ? merged : std::nullopt;
  }

  bool fits_in_tiles(const Group& group) const {
    Tensors tensors = flow_.tensors;
    return with_halos(group, 1, 1, tensors).has_value();
  }

  /// The estimate for both in tiles with halos, were nothing else to read the first. Such nodes are joined last, when
  /// all their parts have come.
  double time_as_stencils(const Node& first, const Node& second) const {
    std::optional<Node> merged = may_tile_ ? as_parts(first, second) : std::nullopt;
    if (merged) merged->group.stored = second.group.stored;
    return merged && fits_in_tiles(merged->group) ? factory_.time_of(*merged) : INFINITY;
  }

  std::optional<Node> as_stencils(const Node& first, const Node& second) const {
    std::optional<Node> merged = as_parts(first, second);
    return merged && fits_in_tiles(merged->group) ? merged : std::nullopt;
  }

  /// Merges nodes that are near each other, where that leaves at most a `share` of their time.
  void merge_neighbours(Join join, double share) {
    for (std::size_t later = 1; later < nodes_.size(); ++later) {
      for (std::size_t earlier = later; earlier-- > 0 && later - earlier <= kMostSiblings;) {
        if (!merge_by(join, share, earlier, later)) continue;
        --later;
        break;
      }
    }
  }

  bool merge_by(Join join, double share, std::size_t earlier, std::size_t later) {
    Node& first = nodes_[earlier];
    Node& second = nodes_[later];
    bool moves_down = true, moves_up = true;
    for (std::size_t i = earlier + 1; i < later; ++i) {
      moves_down = moves_down && !intersect(nodes_[i].reads, first.writes);
      moves_up = moves_up && !intersect(second.reads, nodes_[i].writes);
    }
    std::optional<Node> merged = (this->*join)(first, second);
    if (!merged || (!moves_down && !moves_up) || changes_arguments() ||
        first.operations + second.operations > most_operations_)
      return false;
    const double apart = factory_.time_of(first) + factory_.time_of(second);
    // The gain may come only with the next node, which is the last to read what the first would store.
    const auto pays_with_next = [&] {
      std::optional<Node> all =
          later + 1 < nodes_.size() && moves_down ? (this->*join)(*merged, nodes_[later + 1]) : std::nullopt;
      return all && merged->operations + nodes_[later + 1].operations <= most_operations_ &&
             factory_.time_of(*all) < share * (apart + factory_.time_of(nodes_[later + 1]));
    };
    if (strategy_ != FusionStrategy::Max && factory_.time_of(*merged) > share * apart && !pays_with_next())
      return false;
    nodes_[moves_up ? earlier : later] = std::move(*merged);
    nodes_.erase(nodes_.begin() + static_cast<std::ptrdiff_t>(moves_up ? later : earlier));
    return true;
  }

  bool is_faster(Node& merged, Node& first, Node& second) {
    const double together = factory_.time_of(merged), apart = factory_.time_of(first) + factory_.time_of(second);
    if (together < apart) return true;
    if (!std::isfinite(together)) return refusals_.refuse(first, second, "no mapper can compute both in one kernel");
    return refusals_.refuse(first, second,
                            "estimated {:.1f} us as one kernel (parallelism {:.0f}), and {:.1f} us as two", together,
                            points_of(merged.group.shared), apart);
  }

  bool is_wanted(Node& merged, Node& first, Node& second) {
    for (const Node* node : {&first, &second}) {
      if (intersect(node->writes, on_chip_) && merged.group.shared.size() < node->group.shared.size())
        return refusals_.refuse(first, second, "one kernel would have to store the scores");
    }
    if (merged.group.is_chain || (merged.group.sorts() && !(strategy_ && std::isfinite(factory_.time_of(merged)))))
      return is_faster(merged, first, second);
    const std::size_t parallel = merged.group.shared.size();
    const bool loses_none = parallel >= std::max(first.group.shared.size(), second.group.shared.size());
    if (strategy_) {
      return loses_none || parallel >= (strategy_ == FusionStrategy::Max ? 1 : 3) ||
             refusals_.refuse(first, second, "one kernel would have {} parallel axes, too few for the fusion strategy",
                              parallel);
    }
    // A short epilogue always pays, however little that is beside the error of the estimates.
    double work = 0;
    for (const Definition& definition : second.definitions) work += instructions_for(definition);
    const bool is_epilogue = merged.group.stages.size() == 1 && second.group.stages[0].reductions.empty() &&
                             intersect(second.reads, first.writes) &&
                             (work <= kShortEpilogue || first.group.stages[0].reductions.empty() || !target_.is_gpu());
    if (is_epilogue || !is_faster(merged, first, second)) return is_epilogue;
    std::optional<Node> product = has_row_epilogues_ ? as_row_epilogue(first, second) : std::nullopt;
    if (product && factory_.time_of(*product) < kClearGain * factory_.time_of(merged))
      return refusals_.refuse(first, second, "a row epilogue would be faster");
    return factory_.time_of(merged) <= kClearGain * time_as_stencils(first, second) ||
           refusals_.refuse(first, second, "tiles with halos would be faster, but an earlier result is needed whole");
  }

  const Dataflow& flow_;
  std::optional<FusionStrategy> strategy_;
  bool may_tile_, has_row_epilogues_ = false, have_readers_come_ = false;
  int most_operations_;
  const Target& target_;
  fusion::NodeFactory factory_;
  fusion::Refusals refusals_;
  std::vector<Node> nodes_;
  std::set<int> on_chip_;
};

}  // namespace

std::vector<Group> fuse(Dataflow& flow, const Settings& settings, const Target& target,
                        std::vector<Separation>* separations) {
  const Chaining chaining = chaining_for(settings, target);
  const bool may_recompute = target.is_gpu() ? chaining != Chaining::Never : !settings.outer_schedule.fusion_strategy;
  std::optional<Recomputed> recomputed =
      may_recompute ? with_scores_recomputed(flow, chaining == Chaining::Always) : std::nullopt;
  Fuser storing(flow, settings, target, separations);
  if (!recomputed) return storing.run(chaining);

  std::vector<Separation> own_separations;
  Fuser recomputing(recomputed->flow, settings, target, separations != nullptr ? &own_separations : nullptr);
  std::vector<Group> groups = recomputing.run(chaining, recomputed->copies);
  if (std::ranges::any_of(groups, [&](const Group& group) { return intersect(group.stored, recomputed->copies); }))
    return storing.run(chaining);
  const double time = recomputing.microseconds() / price_of_workspace(recomputed->bytes);
  if (chaining != Chaining::Always && time > recomputed->bytes / kRoundTripBytes) {
    std::vector<Group> others = storing.run(chaining);
    if (storing.microseconds() < time) return others;
  }
  flow = std::move(recomputed->flow);
  if (separations != nullptr) *separations = std::move(own_separations);
  return groups;
}

}  // namespace tc
