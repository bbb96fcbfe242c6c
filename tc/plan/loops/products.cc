#include "tc/group/expressions.h"
#include "tc/group/mask.h"
#include "tc/group/narrow_factors.h"
#include "tc/plan/loops/neighbours.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/writes.h"

namespace tc::loops {
namespace {

/// So many statements on either side of a loop are looked at.
constexpr std::ptrdiff_t kMostNeighbours = 10;
/// A longer sum is no product of tiles that a block could hold.
constexpr double kMostTerms = 256;

bool is_narrow_product(const Node& node) {
  const Statement& statement = node.statement;
  const std::vector<Expr> reduced = axes_where(statement, false);
  return statement.reducer == ReduceOp::Sum && points_of(reduced) <= kMostTerms &&
         factors_of(Guarded(Rewriter({})(statement.value), ReduceOp::Sum).core, reduced).are_narrow();
}

/// Tries all neighbours, and then leaves out those from either end that do not pay.
class ProductFusion {
 public:
  ProductFusion(std::span<const Node> nodes, const Live& after, const Planning& planning)
      : nodes_(nodes), after_(after), given_(planning), best_{{nodes.begin(), nodes.end()}, planning} {}

  std::pair<Block, Planning> run(std::size_t loop) && {
    const bool takes_all = given_.settings->outer_schedule.fusion_strategy == FusionStrategy::Max;
    std::size_t first = 0, end = nodes_.size();
    for (std::size_t shorter = end; shorter > loop && !(takes_all && is_fused_); --shorter) {
      if (is_better(0, shorter, takes_all)) end = shorter;
    }
    while (first++ < loop && !(takes_all && is_fused_)) is_better(first, end, takes_all);
    return std::move(best_);
  }

 private:
  double time_of(Block block, Planning planning) const { return choose_forms(block, after_, planning); }

  bool is_better(std::size_t first, std::size_t end, bool whatever_the_time) {
    std::set<std::size_t> candidates;
    for (std::size_t i = first; i < end; ++i) {
      if (nodes_[i].is_statement() && points_of(axes_where(nodes_[i].statement, false)) <= kMostTerms)
        candidates.insert(i);
    }
    Planning planning = given_;
    std::optional<Block> block = with_neighbours_inside(nodes_, candidates, after_, planning);
    if (!block || std::ranges::none_of(std::ranges::find_if(*block, &Node::is_loop)->body, is_narrow_product))
      return false;
    if (!whatever_the_time) {
      if (!best_time_) best_time_ = time_of(best_.first, given_);
      const double time = time_of(*block, planning);
      if (time >= *best_time_) return false;
      best_time_ = time;
    }
    best_ = {std::move(*block), std::move(planning)};
    return is_fused_ = true;
  }

  std::span<const Node> nodes_;
  const Live& after_;
  const Planning& given_;
  std::pair<Block, Planning> best_;
  std::optional<double> best_time_;
  bool is_fused_ = false;
};

}  // namespace

void fuse_products(Block& block, const Live& after, Planning& planning) {
  if (planning.settings->outer_schedule.fusion_strategy == FusionStrategy::Min) return;
  for (auto loop = block.begin(); (loop = std::find_if(loop, block.end(), std::mem_fn(&Node::is_loop))) != block.end();
       ++loop) {
    if (!loop->is_flat_loop()) continue;
    auto first = loop, end = loop + 1;
    while (first != block.begin() && loop - first < kMostNeighbours && first[-1].is_statement()) --first;
    while (end != block.end() && end - loop <= kMostNeighbours && end->is_statement()) ++end;
    if (std::none_of(first, end, is_narrow_product) && std::ranges::none_of(loop->body, is_narrow_product)) continue;
    const Live live = live_before({end, block.end()}, after, planning.tensors);
    auto [nodes, chosen] = ProductFusion({first, end}, live, planning).run(loop - first);
    planning = std::move(chosen);
    first = block.insert(block.erase(first, end), nodes.begin(), nodes.end());
    loop = std::find_if(first, block.end(), std::mem_fn(&Node::is_loop));
  }
}

}  // namespace tc::loops
