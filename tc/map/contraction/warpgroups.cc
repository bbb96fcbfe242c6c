#include "tc/map/contraction/warpgroups.h"

#include <cmath>

#include "tc/group/expressions.h"
#include "tc/map/sm90/operand_packing.h"

namespace tc::map {
namespace {

void swap_sides(Product& product) {
  std::swap(product.sides[0], product.sides[1]);
  std::swap(product.side_axes[0], product.side_axes[1]);
  for (Operand& operand : product.operands) operand.side = 1 - operand.side;
}

PipelinedProduct describe(Product product, Tensors tensors, std::vector<Group> packing) {
  EpiloguePlan epilogue(product.stage, product.sides, product.group.stored, tensors);
  const ProductMask mask(product);
  PipelinedProduct pipelined{.product = std::move(product),
                             .mask = mask,
                             .tensors = std::move(tensors),
                             .packing = std::move(packing),
                             .epilogue = std::move(epilogue)};
  const Product& p = pipelined.product;
  for (const Operand& operand : p.operands) {
    pipelined.routes.push_back(route_of(operand, p, pipelined.tensors));
    const double most =
        real(extent_of(p.batch).likely()) * real(p.extent(operand.side).likely()) * real(extent_of(p.k).likely());
    pipelined.operand_bytes.push_back(std::min(most, elements_of(pipelined.tensors[operand.read->id])) *
                                      size_of(operand.value->type));
    if (operand.transform) pipelined.transform_work += 1 + instructions_in(operand.transform);
  }
  for (const Definition& definition : p.stage.pointwise) pipelined.outer_work += instructions_for(definition);
  for (const EpiloguePlan::Output& output : pipelined.epilogue.outputs)
    pipelined.outer_bytes += size_of(output.definition.value->type);
  return pipelined;
}

/// Returns the product with the order of reduced axes in K that needs the least packing.
std::optional<PipelinedProduct> pipelined_product(const Group& group, const Context& context, bool swapped,
                                                  Packing policy) {
  std::optional<PipelinedProduct> best;
  double least = INFINITY;
  std::vector<Expr> order = group.stages[0].reduced;
  for (std::size_t turns = 0; turns < order.size() && least > 0; ++turns, std::ranges::rotate(order, order.end() - 1)) {
    std::optional<Product> product = as_product(group, context.tensors, order);
    if (product) product = for_tensor_cores(std::move(*product), context.settings);
    if (!product) return std::nullopt;
    if (swapped) swap_sides(*product);
    Tensors tensors = context.tensors;
    std::optional<std::vector<Group>> packing = pack_for_pipelines(*product, tensors, policy);
    const double time = packing ? packing_microseconds(*packing, tensors, context.target) : INFINITY;
    if (time >= least) continue;
    least = time;
    best = describe(std::move(*product), std::move(tensors), std::move(*packing));
    best->swapped = swapped;
    best->packed_eagerly = policy == Packing::Eagerly;
  }
  return best;
}

}  // namespace

std::vector<PipelinedProduct> pipelined_forms(const Group& group, const Context& context, std::optional<bool> eagerly) {
  std::vector<PipelinedProduct> forms;
  for (const bool swapped : {false, true}) {
    std::optional<PipelinedProduct> lazy = pipelined_product(group, context, swapped, Packing::UnlessTransformed);
    if (!lazy) continue;
    const bool can_differ = (lazy->has_copies() || lazy->product.has_transforms()) && eagerly != false;
    std::optional<PipelinedProduct> eager =
        can_differ ? pipelined_product(group, context, swapped, Packing::Eagerly) : std::nullopt;
    const bool differs = eager && eager->packing.size() > lazy->packing.size();
    if (!differs || eagerly != true) forms.push_back(std::move(*lazy));
    if (differs) forms.push_back(std::move(*eager));
  }
  return forms;
}

bool PipelinedProduct::has_uneven_tiles() const {
  return mask.condition && (mask.steps < real(extent_of(product.k).likely()) || mentions(mask.condition, product.k));
}

bool PipelinedProduct::has_copies() const {
  return std::ranges::any_of(routes, [](const Route& route) { return !route.tma_tile; });
}

Extent WarpgroupTiling::jobs(const Product& product) const {
  const auto [down, across] = counts(product);
  return extent_of(product.batch) * slices * down * across;
}

Extent WarpgroupTiling::clusters(const Product& product, const Target& target) const {
  return min(jobs(product), std::max<std::int64_t>(1, target.processors / cluster));
}

bool WarpgroupTiling::is_persistent(const PipelinedProduct& pipelined) const {
  constexpr double kTermsOfLongJob = 1 << 25;
  return !pipelined.has_uneven_tiles() || ping_pong || jobs(pipelined.product).bound() >= 1 << 30 ||
         pipelined.mask.steps / real(slices) * real(tile_m() * tile_n) < kTermsOfLongJob;
}

std::int64_t WarpgroupTiling::shared_bytes(const PipelinedProduct& pipelined) const {
  const std::int64_t epilogue_bytes =
      slices > 1 ? 0 : roles(pipelined).consumers * kWarpsInGroup * pipelined.epilogue.shared_bytes();
  return epilogue_bytes + depth * pipeline().stage_bytes(pipelined.product) + 2 * round_up(8 * depth, kVectorBytes);
}

std::int64_t WarpgroupTiling::held_registers(const PipelinedProduct& pipelined) const {
  std::int64_t registers = accumulator_tiles * tile_n / 2 * std::ssize(pipelined.product.stage.reductions);
  for (const Operand& operand : pipelined.product.operands)
    registers += operand.transform ? accumulator_tiles * tile_k / 4 : 0;
  return registers;
}

}  // namespace tc::map
