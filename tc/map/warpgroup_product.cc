#include "tc/map/warpgroup_product.h"

#include <cmath>

#include "tc/map/operand_packing.h"
#include "tc/plan/expressions.h"

namespace tc::map {
namespace {

void swap_sides(Product& product) {
  std::swap(product.sides[0], product.sides[1]);
  std::swap(product.side_axes[0], product.side_axes[1]);
  for (Operand& operand : product.operands) operand.side = 1 - operand.side;
}

PipedProduct describe(Product product, Tensors tensors, std::vector<Group> packing) {
  Exits exits(product.stage, product.sides, product.group.stored, tensors);
  PipedProduct piped{.product = std::move(product),
                     .tensors = std::move(tensors),
                     .packing = std::move(packing),
                     .exits = std::move(exits)};
  const Product& p = piped.product;
  for (const Operand& operand : p.operands) {
    piped.routes.push_back(route_of(operand, p, piped.tensors));
    const double most = real(extent_of(p.batch)) * real(p.extent(operand.side)) * real(extent_of(p.step));
    piped.operand_bytes.push_back(std::min(most, elements_of(piped.tensors[operand.read->id])) *
                                  size_of(operand.value->type));
    if (operand.transform) piped.transform_work += 1 + instructions_in(operand.transform);
  }
  for (const Definition& definition : p.stage.pointwise) piped.outer_work += instructions_for(definition);
  for (const Exits::Exit& exit : piped.exits.exits) piped.outer_bytes += size_of(exit.definition.value->type);
  return piped;
}

/// The product with the order of its steps that needs the least packing.
std::optional<PipedProduct> piped_product(const Group& group, const Context& context, bool swapped, Packing policy) {
  std::optional<PipedProduct> best;
  double least = INFINITY;
  std::vector<Expr> order = group.stages[0].reduced;
  for (std::size_t turns = 0; turns < order.size() && least > 0; ++turns, std::ranges::rotate(order, order.end() - 1)) {
    std::optional<Product> product = as_product(group, context.tensors, order);
    if (product) product = for_tensor_cores(std::move(*product), context.settings);
    if (!product) return std::nullopt;
    if (swapped) swap_sides(*product);
    Tensors tensors = context.tensors;
    std::optional<std::vector<Group>> packing = pack_for_pipes(*product, tensors, policy);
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

std::vector<PipedProduct> piped_forms(const Group& group, const Context& context, std::optional<bool> eagerly) {
  std::vector<PipedProduct> forms;
  for (const bool swapped : {false, true}) {
    std::optional<PipedProduct> lazy = piped_product(group, context, swapped, Packing::UnlessTransformed);
    if (!lazy) continue;
    const bool can_differ = (lazy->has_copies() || lazy->product.has_transforms()) && eagerly != false;
    std::optional<PipedProduct> eager =
        can_differ ? piped_product(group, context, swapped, Packing::Eagerly) : std::nullopt;
    const bool differs = eager && eager->packing.size() > lazy->packing.size();
    if (!differs || eagerly != true) forms.push_back(std::move(*lazy));
    if (differs) forms.push_back(std::move(*eager));
  }
  return forms;
}

bool PipedProduct::has_copies() const {
  return std::ranges::any_of(routes, [](const Route& route) { return !route.box; });
}

double WarpgroupTiling::jobs(const Product& product) const {
  const auto [down, across] = counts(product);
  return real(extent_of(product.batch)) * real(parts) * real(down) * real(across);
}

std::int64_t WarpgroupTiling::clusters(const Product& product, const Target& target) const {
  return static_cast<std::int64_t>(
      std::min(jobs(product), real(std::max<std::int64_t>(1, target.processors / cluster))));
}

std::int64_t WarpgroupTiling::shared_bytes(const PipedProduct& piped) const {
  const std::int64_t leaving = parts > 1 ? 0 : crew(piped).consumers * kWarpsInGroup * piped.exits.shared_bytes();
  return leaving + depth * pipe().slot_bytes(piped.product) + 2 * round_up(8 * depth, kVectorBytes);
}

std::int64_t WarpgroupTiling::held_registers(const PipedProduct& piped) const {
  std::int64_t registers = slabs * columns / 2 * std::ssize(piped.product.stage.reductions);
  for (const Operand& operand : piped.product.operands) registers += operand.transform ? slabs * steps / 4 : 0;
  return registers;
}

}  // namespace tc::map
