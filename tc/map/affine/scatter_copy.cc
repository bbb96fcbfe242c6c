#include "tc/map/affine/scatter_copy.h"

#include "tc/group/expressions.h"

namespace tc::map {
namespace {

constexpr double kMostBytes = 32 << 10;
/// Whole rows go to global memory as vectors, which is faster unless they are very few.
constexpr double kMostBytesOfRows = 4 << 10;
/// A block has at least so many points for each element that it clears and hands on.
constexpr double kLeastPointsForElement = 16;

double most_blocks(const Definition& scatter, const Tensors& tensors) {
  return points_of(scatter.axes) / (kLeastPointsForElement * elements_of(tensors[scatter.tensor]));
}

}  // namespace

std::int64_t bytes_of_scatter_copy(const Group& group, const Context& context) {
  if (group.stages[0].pointwise.empty()) return 0;
  const Definition& scatter = group.stages[0].pointwise[0];
  const double bytes = bytes_of(context.tensors[scatter.tensor]);
  const bool has_rows = std::ranges::any_of(
      scatter.subscripts, [](const Expr& subscript) { return is_affine(subscript) && subscript->range.size() >= 4; });
  if (!scatter.scatter || scatter.reducer == ReduceOp::None || bytes == 0 ||
      context.tensors[scatter.tensor].parametric || bytes > (has_rows ? kMostBytesOfRows : kMostBytes) ||
      most_blocks(scatter, context.tensors) < context.target.processors) {
    return 0;
  }
  return round_up(static_cast<std::int64_t>(bytes), kVectorBytes);
}

std::int64_t blocks_for_scatter_copy(const Definition& scatter, std::int64_t threads, const Context& context) {
  const Target& target = context.target;
  const double waves = std::min(most_blocks(scatter, context.tensors) / target.processors,
                                real(target.max_threads_per_processor / round_up(threads, kWarpSize)));
  return target.processors * static_cast<std::int64_t>(waves);
}

void with_scatter_copy(Emitter& emitter, const Definition& scatter, const Tensor& tensor,
                       const std::function<void(const Array&)>& body) {
  kernel::Builder& builder = emitter.builder();
  const Layout layout = Layout::dense(tensor.layout.type, tensor.layout.shape);
  const Array copy{.buffer = builder.add_shared(tensor.name + "_own", layout.type, layout.elements()),
                   .shape = Geometry::of(layout).shape,
                   .strides = Geometry::of(layout).strides};
  const ReduceOp reducer = reducer_on(layout.type, scatter.reducer);
  const Expr identity = identity_for(reducer, layout.type), always = make_bool(true);
  const auto for_each_element = [&](const std::function<void(const Expr&)>& action) {
    builder.loop("element", builder.thread_number(), make_index(layout.elements()), builder.thread_count(), action);
  };
  for_each_element([&](const Expr& element) { builder.store(copy.buffer, element, {identity}, always); });
  builder.barrier();
  body(copy);
  builder.barrier();
  for_each_element([&](const Expr& element) {
    const Expr value = builder.load(copy.buffer, element, 1, always)[0];
    const Write write{coordinates_of(element, layout.shape), value, negation(equal(value, identity))};
    emitter.memory().store(emitter.memory().global(scatter.tensor), {&write, 1}, reducer);
  });
}

}  // namespace tc::map
