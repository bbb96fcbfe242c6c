#include "tc/group/expressions.h"
#include "tc/group/mask_bounds.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/writes.h"

namespace tc::loops {
namespace {

constexpr std::int64_t kMostSlices = 9;

/// In each iteration, a tensor is accessed at `lead`, and up to `length - 1` slices behind it, along one dimension.
struct Window {
  std::size_t dimension = 0;
  Expr lead;
  /// How far `lead` moves in an iteration.
  std::int64_t direction = 1;
  std::int64_t length = 1;
  /// How far behind it the last write is.
  std::int64_t last_written = 0;

  std::int64_t lag_of(const Expr& access) const { return direction * offset_from(lead, access[dimension]).value(); }
};

std::optional<Window> window_along(std::size_t d, std::span<const Expr> accesses, const Expr& index) {
  Window window{d, accesses[0][d], Linear::of(accesses[0][d]).coefficient_of(index)};
  const Expr rest = window.lead - index * window.direction;
  if (std::abs(window.direction) != 1 || rest->newest >= 0 || rest->has_reads) return std::nullopt;
  for (const Expr& access : accesses) {
    if (!offset_from(window.lead, access[d]) || (access->checked >> d & 1) != 0) return std::nullopt;
    if (window.lag_of(access) < 0) window.lead = access[d];
  }
  for (const Expr& access : accesses) window.length = std::max(window.length, window.lag_of(access) + 1);
  return window.length <= kMostSlices ? std::optional(window) : std::nullopt;
}

double points_written(std::span<const Node> nodes, int tensor) {
  double points = 0;
  for (const Node& node : nodes) {
    if (node.is_loop()) points += likely_trips(node.loop) * points_written(node.body, tensor);
    if (node.is_statement() && node.statement.target == tensor) points += points_of(axes_where(node.statement, true));
  }
  return points;
}

template <class Item>
std::vector<Item> without(std::vector<Item> items, std::size_t position) {
  items.erase(items.begin() + static_cast<std::ptrdiff_t>(position));
  return items;
}

/// Returns nothing unless whole slices are worth copying, and may be written.
std::optional<Window> window_of(const Node& loop, int tensor, const Tensors& tensors) {
  const std::vector<Expr> accesses = accesses_to(tensor, loop.body, tensors);
  const std::vector<Extent> shape = tensors[tensor].geometry().shape;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    std::optional<Window> window = window_along(d, accesses, loop.loop.index);
    if (!window || 4 * points_written(loop.body, tensor) * real(shape[d].likely()) < elements_of(tensors[tensor]))
      continue;
    bool suits = true;
    for_each_statement(loop.body, [&](const Statement& statement) {
      if (statement.target != tensor) return;
      window->last_written = std::max(window->last_written, window->lag_of(element_of(statement, tensors)));
      const bool has_slice =
          is_true(statement.condition) &&
          is_whole({.axes = statement.axes, .subscripts = without(statement.subscripts, d)}, without(shape, d));
      suits = suits && !statement.resets && (has_slice || !tensors[tensor].inout);
    });
    if (suits) return window;
  }
  return std::nullopt;
}

void slide(Node& node, int tensor, const Window& window, const FirstValues& first, Planning& planning, Block& before,
           Block& after) {
  const std::size_t d = window.dimension;
  const std::vector<Extent> shape = planning.tensors[tensor].geometry().shape;
  std::vector<int> slices;
  while (std::ssize(slices) < window.length) slices.push_back(planning.new_tensor(tensor, without(shape, d)));
  redirect(node, tensor, planning.tensors, [&](const Expr& access) {
    const std::uint32_t low = (1U << d) - 1;
    return make_read(slices[window.lag_of(access)], access->type, without(access->operands, d),
                     (access->checked & low) | (access->checked >> 1 & ~low));
  });
  const auto element_at = [&](std::vector<Expr> element, std::int64_t lag, const Expr& index) {
    element.insert(element.begin() + static_cast<std::ptrdiff_t>(d),
                   Rewriter(ExprMap<Expr>{{node.loop.index, index}})(window.lead) - lag * window.direction);
    return planning.read(tensor, std::move(element));
  };
  const auto load = [&](std::int64_t lag, const Expr& index) {
    return node_of(planning.fill(slices[lag], [&](const std::vector<Expr>& element) {
      const Expr source = element_at(element, lag, index);
      return select(within(source[d], shape[d]), first.of(source), identity_for(ReduceOp::None, source->type));
    }));
  };
  const auto store = [&](std::int64_t lag, const Expr& index) {
    const std::vector<Expr> element = planning.new_element(without(shape, d));
    const Expr place = element_at(element, lag, index);
    return node_of({.axes = without_units(element),
                    .target = tensor,
                    .subscripts = place->operands,
                    .value = planning.read(slices[lag], element),
                    .condition = within(place[d], shape[d])});
  };
  node.body.insert(node.body.begin(), load(0, node.loop.index));
  node.body.push_back(store(window.last_written, node.loop.index));
  for (std::int64_t lag = window.length - 1; lag > 0; --lag) {
    before.push_back(load(lag, node.loop.begin));
    node.body.push_back(node_of(planning.copy(slices[lag], slices[lag - 1])));
    if (lag <= window.last_written) after.push_back(store(lag, higher(node.loop.begin, node.loop.end)));
  }
}

}  // namespace

Block with_sliding_windows(Node loop, const FirstValues& first, Planning& planning) {
  Block before, after;
  const std::set<int> read = read_by(loop.body);
  for (const int tensor : written_by(loop.body)) {
    if (const std::optional<Window> window =
            read.contains(tensor) ? window_of(loop, tensor, planning.tensors) : std::nullopt)
      slide(loop, tensor, *window, first, planning, before, after);
  }
  before.push_back(std::move(loop));
  std::ranges::move(after, std::back_inserter(before));
  return before;
}

}  // namespace tc::loops
