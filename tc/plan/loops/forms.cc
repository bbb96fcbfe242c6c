#include <cmath>
#include <limits>

#include "tc/base/error.h"
#include "tc/base/system/interruption.h"
#include "tc/group/expressions.h"
#include "tc/map/mapper_choice.h"
#include "tc/map/selection.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/writes.h"
#include "tc/program/parameters.h"

namespace tc::loops {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

/// Nodes that take the place of a loop, with their tensors and their estimated time.
struct Form {
  Block nodes;
  Planning planning;
  double microseconds = kNever;
};

/// Foretells a statement that the planner is yet to fuse and to map.
double microseconds_for(const Statement& statement, bool starts_kernel, const Planning& planning) {
  const Target& target = *planning.target;
  double bytes = 0;
  bool is_narrow_product =
      target.has_mma() && statement.reducer == ReduceOp::Sum && statement.value->op == Op::Multiply;
  std::set<int> seen;
  for (const Expr& access : accesses_of(statement, planning.tensors)) {
    std::vector<Expr> axes = statement.axes;
    std::erase_if(axes, [&](const Expr& axis) { return !mentions(access, axis); });
    if (seen.insert(access->id).second)
      bytes += std::min(points_of(axes), elements_of(planning.tensors[access->id])) * size_of(access->type);
    is_narrow_product = is_narrow_product && (access->id == statement.target || is_16_bit_float(access->type));
  }
  const double lanes = target.is_gpu() ? (is_narrow_product ? 1000 : 80) : target.max_threads_per_block;
  const double instructions =
      points_of(statement.axes) * (instructions_in(statement.value) + (axes_where(statement, false).empty() ? 4 : 1));
  const double launch = !starts_kernel ? 0 : target.is_gpu() ? 2.4 : 0.1;
  return launch + std::max(instructions / (lanes * target.processors * target.cycles_per_microsecond),
                           2 * bytes / target.bytes_per_microsecond);
}

double microseconds_for(std::span<const Node> nodes, Planning planning) {
  double total = 0;
  for (const Node& node : nodes) {
    if (node.is_statement()) {
      const bool follows = &node != nodes.data() && (&node)[-1].is_statement();
      total += microseconds_for(node.statement, !follows || !axes_where(node.statement, false).empty(), planning);
    } else if (node.is_loop()) {
      total += likely_trips(node.loop) * microseconds_for(node.body, planning);
    } else if (const std::optional<Group> group = group_of(node, planning)) {
      try {
        total +=
            group->has_loops()
                ? map::map_group(*group, planning.tensors, *planning.target, *planning.settings, {}, {}).microseconds()
                : kNever;
      } catch (const OptionsError&) {
        return kNever;
      }
    } else {
      return kNever;
    }
  }
  return total;
}

/// Whether a statement reads other elements of the tensor than those that its own points write there.
bool reads_across(const Statement& statement, int tensor, const Tensors& tensors) {
  return std::ranges::any_of(reads_in(statement.roots()), [&](const Expr& read) {
    return read->id == tensor && (statement.target == tensor ? read != element_of(statement, tensors)
                                                             : !axes_where(statement, false).empty());
  });
}

/// Lets a loop of the host write a tensor that it reads across into a second one, and exchange the two after each
/// iteration. That saves the kernel that would copy it back. Returns the loop with what that takes.
Block with_double_buffers(Node loop, Planning& planning) {
  Block before, after;
  for (std::size_t position = 0; position < loop.body.size(); ++position) {
    const Statement statement = loop.body[position].statement;
    const int tensor = statement.target;
    const std::span earlier = std::span(loop.body).first(position);
    const auto is_across = [&](const Node& node) {
      return node.is_statement() && reads_across(node.statement, tensor, planning.tensors);
    };
    const auto is_second = [&](const std::pair<int, int>& pair) { return pair.second == tensor; };
    if (!loop.body[position].is_statement() || planning.tensors[tensor].inout || written_by(earlier).contains(tensor) ||
        std::ranges::any_of(loop.swaps, is_second) || !std::ranges::all_of(loop.body, &Node::is_statement) ||
        2 * points_of(axes_where(statement, true)) < elements_of(planning.tensors[tensor]) ||
        std::ranges::none_of(std::span(loop.body).first(position + 1), is_across) ||
        !live_before(loop.body, {}, planning.tensors).contains(tensor))
      continue;
    const std::vector<Extent> shape = planning.tensors[tensor].geometry().shape;
    const int old = planning.new_tensor(tensor, shape), next = planning.new_tensor(tensor, shape);
    for (std::size_t other = 0; other < loop.body.size(); ++other) {
      redirect(loop.body[other], tensor, planning.tensors, [&](const Expr& access) {
        return make_read(other <= position ? old : next, access->type, access->operands, access->checked);
      });
    }
    loop.body[position].statement.target = next;
    loop.body.insert(loop.body.begin() + static_cast<std::ptrdiff_t>(position), node_of(planning.copy(next, old)));
    loop.swaps.emplace_back(old, next);
    before.push_back(node_of(planning.copy(old, tensor)));
    after.push_back(node_of(planning.copy(tensor, old)));
  }
  before.push_back(std::move(loop));
  std::ranges::move(after, std::back_inserter(before));
  return before;
}

class Chooser {
 public:
  Chooser(std::span<const Node> before, const Live& after, const Planning& planning)
      : before_(before), after_(after), options_(planning.settings->outer_schedule), best_{.planning = planning} {}

  Form choose(const Node& loop) && {
    const Planning planning = best_.planning;
    consider_kernels(loop, planning, 1);
    Planning skewed = planning;
    if (const std::optional<Node> fronts =
            options_.allow_skewing != false ? as_wavefront(loop, after_, skewed) : std::nullopt) {
      consider_kernels(*fronts, skewed, weight_of_skewing());
      consider_host(*fronts, skewed, weight_of_skewing());
    }
    consider_host(loop, planning, 1);
    return std::move(best_);
  }

 private:
  /// Options that ask for a form get it wherever it is possible.
  static constexpr double kAskedFor = 1e-6;

  double weight_of_skewing() const { return options_.allow_skewing == true ? kAskedFor : 1; }

  void consider(Block nodes, const Planning& planning, double weight, std::optional<double> microseconds = {}) {
    check_interruption();
    remove_dead_statements(nodes, after_, planning.tensors);
    const double time = microseconds ? *microseconds : microseconds_for(nodes, planning);
    if (time * weight >= best_rank_) return;
    best_rank_ = time * weight;
    best_ = {std::move(nodes), planning, time};
  }

  void consider_kernels(const Node& loop, const Planning& given, double weight) {
    if (options_.fusion_strategy == FusionStrategy::Min) return;
    if (options_.fusion_strategy == FusionStrategy::Max) weight *= kAskedFor;
    Planning sliding = given;
    const Block windows = with_sliding_windows(loop, FirstValues(before_, loop, given.tensors), sliding);
    consider_kernel(windows, sliding, weight);
    if (sliding.tensors.size() > given.tensors.size()) consider_kernel({loop}, given, weight);
  }

  /// One of the nodes is the loop.
  void consider_kernel(const Block& nodes, const Planning& given, double weight) {
    const auto loop = std::ranges::find_if(nodes, &Node::is_loop);
    Block earlier(before_.end() - std::min<std::ptrdiff_t>(std::ssize(before_), kMostLookedBack), before_.end());
    earlier.insert(earlier.end(), nodes.begin(), loop);
    const FirstValues first(earlier, *loop, given.tensors);
    const auto consider_in_its_place = [&](const Block& kernels, const Planning& planning, double own_weight) {
      Block all = nodes;
      all.insert(all.erase(all.begin() + (loop - nodes.begin())), kernels.begin(), kernels.end());
      if (!kernels.empty()) consider(std::move(all), planning, own_weight);
    };
    Planning planning = given;
    const Node kernel = as_kernel(*loop, first, live_before({loop + 1, nodes.end()}, after_, given.tensors), planning);
    consider_in_its_place({kernel}, planning, weight);
    if (options_.allow_skewing == false) return;
    const Extent count = extent_of(loop->loop.index);
    std::set<std::int64_t> all_steps;
    for (const std::int64_t most : {2, 4, 6, 8, 12, 16, 32, 64})
      all_steps.insert(
          count.is_fixed() ? ceil_div(count.fixed(), std::max<std::int64_t>(2, ceil_div(count.fixed(), most))) : most);
    for (const std::int64_t elements :
         options_.allow_skewing == true ? std::vector{256, 2048} : std::vector{2048, 8192, 16384}) {
      for (const std::int64_t steps : all_steps) {
        planning = given;
        const Block tiles = in_time_tiles(*loop, {elements, steps}, first, planning);
        consider_in_its_place(tiles, planning, weight * weight_of_skewing());
      }
    }
  }

  void consider_host(Node loop, Planning planning, double weight) {
    const double trips = likely_trips(loop.loop);
    run_by_host(loop);
    const double time = trips * choose_forms(loop.body, live_at_end_of(loop, after_, planning.tensors), planning);
    Block nodes = with_double_buffers(std::move(loop), planning);
    consider(std::move(nodes), planning, weight, time);
  }

  static constexpr std::ptrdiff_t kMostLookedBack = 64;

  std::span<const Node> before_;
  const Live& after_;
  const SchedulerSettings& options_;
  Form best_;
  double best_rank_ = kNever;
};

}  // namespace

void run_by_host(Node& loop) {
  const Expr& index = loop.loop.index;
  loop.parameter =
      make_parameter(kFirstLaunchIndex + index->id, index->name, index->range, extent_of(index).likely() / 2);
  Rewriter as_parameter(ExprMap<Expr>{{index, simplified(loop.parameter, {})}});
  for (Node& inner : loop.body) rewrite(inner, as_parameter);
}

double choose_forms(Block& block, const Live& after, Planning& planning) {
  Live live = after;
  double total = 0;
  for (auto position = std::ssize(block); position-- > 0;) {
    const Node node = block[position];
    if (node.is_statement()) {
      total += microseconds_for(
          node.statement,
          position == 0 || !block[position - 1].is_statement() || !axes_where(node.statement, false).empty(), planning);
    } else {
      Form form = Chooser(std::span(block).first(position), live, planning).choose(node);
      block.insert(block.erase(block.begin() + position), form.nodes.begin(), form.nodes.end());
      planning = std::move(form.planning);
      total += form.microseconds;
      live = live_before(form.nodes, std::move(live), planning.tensors);
      continue;
    }
    live = live_before({&node, 1}, std::move(live), planning.tensors);
  }
  return total;
}

}  // namespace tc::loops
