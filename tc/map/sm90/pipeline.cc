#include "tc/map/sm90/pipeline.h"

#include <cmath>
#include <tuple>

#include "tc/group/axis_ids.h"
#include "tc/group/expressions.h"
#include "tc/map/common/replacement.h"
#include "tc/map/sm90/transform.h"

namespace tc::map {
namespace {

using kernel::kSwizzleBytes;
using kernel::kWarpgroupSize;

/// Shorter vectors take so many instructions that a packed copy is faster.
constexpr int kShortestVector = 8;

}  // namespace

Route route_of(const Operand& operand, const Product& product, const Tensors& tensors) {
  const int bytes = size_of(operand.value->type);
  if (operand.transform) return {tma_tile_for_transform(operand, product, tensors)};
  // Tensor cores transpose only elements of 16 bits.
  if (!operand.read || tensors[operand.read->id].by_value || (bytes != 2 && !operand.k_major)) return {};
  const Expr& inner = product.inner_loop(operand);
  // TMA gives zeros beyond the end of a line.
  const std::int64_t end =
      operand.guard->op == Op::Less && operand.guard[0] == inner ? integer_value(operand.guard[1]).value_or(0) : 0;
  if (is_true(operand.guard) || end > 1) {
    const Expr along = end > 1 ? make_axis(axis_ids::kElement, "element", end) : inner;
    if (auto tma_tile = as_tma_tile(at(operand.read, inner, along), along, product.outer_loop(operand), tensors))
      return {tma_tile};
  }
  return {.lanes = widest_vector(operand, product, kShortestVector, tensors)};
}

StageLayout PipelineShape::stage_layout(const Operand& operand) const {
  const std::int64_t pitch = kSwizzleBytes / size_of(operand.value->type);
  const std::int64_t along_side = tile[operand.side] / operand.along_side.per_element,
                     along_k = tile_k / operand.along_k.per_element;
  return operand.k_major ? StageLayout{true, round_up(along_side, 8), along_k, pitch, true}
                         : StageLayout{false, round_up(along_k, 8), along_side, pitch, true};
}

std::int64_t PipelineShape::k_tile_bytes(const Operand& operand) const {
  return stage_layout(operand).size() * size_of(operand.value->type);
}

std::int64_t PipelineShape::stage_bytes(const Product& product, std::optional<int> side) const {
  std::int64_t bytes = 0;
  for (const Operand& operand : product.operands)
    bytes += side.value_or(operand.side) == operand.side ? k_tile_bytes(operand) : 0;
  return bytes;
}

Pipeline::Pipeline(Emitter& emitter, const Product& product, const PipelineShape& shape, const Tensors& tensors,
                   std::optional<int> side)
    : emitter_(emitter), builder_(emitter.builder()), product_(product), tensors_(tensors), shape_(shape) {
  const auto can_multicast = [&](const Operand& operand) {
    return operand.side == 1 && route_of(operand, product, tensors).tma_tile;
  };
  // Only a multicast keeps the blocks of a cluster within one pass over the stages of each other.
  if (std::ranges::none_of(product.operands, can_multicast)) shape_.cluster = 1;
  for (const Operand& operand : product.operands) {
    if (side.value_or(operand.side) != operand.side) continue;
    const StageLayout layout = shape.stage_layout(operand);
    Loader& loader = loaders_.emplace_back(OperandStages(emitter, product, operand, layout, shape.depth, tensors),
                                           route_of(operand, product, tensors));
    if (!loader.route.tma_tile) continue;
    loader.map = loader.route.tma_tile->add_map(emitter, layout.lines / multicast_blocks(loader));
    tma_tile_bytes_ += shape.k_tile_bytes(operand);
  }
  full_ =
      builder_.add_mbarrier("full", shape.depth, (tma_tile_bytes_ > 0 ? 1 : 0) + (has_copies() ? kWarpgroupSize : 0));
  empty_ = builder_.add_mbarrier("empty", shape.depth,
                                 static_cast<int>(shape.readers * shape_.cluster) * kWarpgroupSize / kWarpSize);
}

Pipeline::Pipeline(const Pipeline& owner, const Product& product, const PipelineShape& shape,
                   const std::map<std::size_t, std::size_t>& originals)
    : emitter_(owner.emitter_),
      builder_(owner.builder_),
      product_(product),
      tensors_(owner.tensors_),
      shape_(shape),
      full_(owner.full_),
      empty_(owner.empty_) {
  for (const auto& [own, original] : originals) {
    const Loader& loader = owner.loader_of(original);
    loaders_.emplace_back(OperandStages(loader.stages, product, product.operands[own]), loader.route);
  }
}

bool Pipeline::has_copies() const {
  return std::ranges::any_of(loaders_, [](const Loader& loader) { return !loader.route.tma_tile; });
}

void Pipeline::load_tma_tiles(const Loader& loader, const Expr& k_tile, const KTileOrigin& origin) {
  const Operand& operand = loader.operand();
  const Point point{{{product_.batch, origin.batch}}, make_bool(true)};
  const StageLayout& layout = loader.stages.layout();
  const Expr line = builder_.block_index() % multicast_blocks(loader) * (layout.lines / multicast_blocks(loader));
  Expr inner = origin.sides[operand.side] / operand.along_side.per_element,
       outer = origin.k / operand.along_k.per_element;
  if (operand.k_major) std::swap(inner, outer);
  for (std::int64_t element = 0; element < layout.length; element += layout.pitch) {
    builder_.tma_load(
        {.map = loader.map,
         .coordinates = loader.route.tma_tile->coordinates(emitter_, point, inner + element, outer + line),
         .to = loader.buffer(),
         .to_index = k_tile % shape_.depth * layout.size() + line * layout.pitch + element * layout.lines,
         .done = {full_, k_tile % shape_.depth},
         .to_cluster = multicast_blocks(loader) > 1});
  }
}

std::vector<OperandStages::Copy> Pipeline::copies(const Loader& loader, const Expr& k_tile,
                                                  const KTileOrigin& origin) const {
  const std::int64_t lanes = loader.route.lanes;
  return loader.stages.copies(
      {builder_.thread_number() % kWarpgroupSize, kWarpgroupSize, loader.stages.layout().pitch / lanes, lanes},
      {origin.batch, {{{origin.sides[0]}, {origin.sides[1]}}}}, origin.k, k_tile % shape_.depth);
}

Expr Pipeline::fails_at(const Loader& loader, const Point& point) {
  const Expr& read = loader.operand().read;
  if (read->checked == 0 || !is_floating(read->type)) return make_bool(false);
  const Expr outside = out_of_bounds(read, tensors_);
  return both(point.valid, emitter_.evaluate({&outside, 1}, {&point, 1})[0][0]);
}

/// Stores a vector of NaNs, or of zeros if the operand is not floating.
void Pipeline::store_nans(const Loader& loader, const Expr& index, std::int64_t lanes, const Expr& predicate) {
  const Type type = loader.operand().value->type;
  const Expr nan = is_floating(type) ? floating(type, NAN) : identity_for(ReduceOp::Sum, type);
  builder_.store(loader.buffer(), index, std::vector(lanes, nan), predicate);
}

/// Copies the vectors, and arrives. A copy that fails its check leaves zeros, which the thread then overwrites.
void Pipeline::copy_vectors(const Expr& k_tile, const KTileOrigin& origin) {
  std::vector<std::tuple<const Loader*, Expr, Expr>> failures;
  Expr any_fails = make_bool(false);
  for (const Loader& loader : loaders_) {
    if (loader.route.tma_tile) continue;
    const std::vector<OperandStages::Copy> own = copies(loader, k_tile, origin);
    loader.stages.copy_async(own, loader.route.lanes);
    const std::vector<Point> points = loader.stages.guarded_points(own);
    for (std::size_t i = 0; i < own.size(); ++i) {
      const Expr fails = fails_at(loader, points[i]);
      failures.emplace_back(&loader, own[i].to, fails);
      any_fails = either(any_fails, fails);
    }
  }
  const kernel::MbarrierAt full{full_, k_tile % shape_.depth};
  const auto overwrite = [&] {
    builder_.append({kernel::AsyncCommit{}});
    builder_.append({kernel::AsyncWait{0}});
    for (const auto& [loader, index, fails] : failures) store_nans(*loader, index, loader->route.lanes, fails);
    builder_.append({kernel::Arrive{.at = full}});
  };
  builder_.when(any_fails, overwrite, [&] { builder_.append({kernel::Arrive{.at = full, .after_copies = true}}); });
}

/// Loads the TMA tiles, and arrives. If the subscript of a gathered batch fails its check, it stores NaNs in their
/// place.
void Pipeline::load_all_tma_tiles(const Expr& k_tile, const KTileOrigin& origin) {
  std::vector<std::reference_wrapper<const Loader>> loaders;
  std::ranges::copy_if(loaders_, std::back_inserter(loaders),
                       [](const Loader& loader) { return loader.route.tma_tile.has_value(); });
  if (loaders.empty()) return;
  Expr any_fails = make_bool(false);
  for (const Loader& loader : loaders) any_fails = either(any_fails, fails_at(loader, corner_of(loader, origin)));
  const kernel::MbarrierAt full{full_, k_tile % shape_.depth};
  const auto overwrite = [&] {
    for (const Loader& loader : loaders) {
      const int bytes = size_of(loader.operand().value->type);
      const std::int64_t lanes = kVectorBytes / bytes, elements = shape_.k_tile_bytes(loader.operand()) / bytes;
      builder_.loop("vector", elements / lanes, [&](const Expr& vector) {
        store_nans(loader, full.index * elements + vector * lanes, lanes, make_bool(true));
      });
    }
    builder_.append({kernel::AsyncProxyFence{}});
    builder_.append({kernel::Arrive{.at = full}});
  };
  builder_.when(any_fails, overwrite, [&] {
    builder_.append({kernel::Arrive{.at = full, .bytes = tma_tile_bytes_}});
    for (const Loader& loader : loaders) load_tma_tiles(loader, k_tile, origin);
  });
}

Point Pipeline::corner_of(const Loader& loader, const KTileOrigin& origin) const {
  const Expr zero = make_index(0);
  return {{{product_.batch, origin.batch}, {product_.sides[loader.operand().side], zero}, {product_.k, zero}},
          make_bool(true)};
}

void Pipeline::prepare(const KTileOrigin& origin) {
  for (const Loader& loader : loaders_) {
    const Expr& read = loader.operand().read;
    if (loader.operand().guard->has_reads) {
      std::vector<Point> points;
      for (const OperandStages::Copy& copy : copies(loader, make_index(0), origin)) points.push_back(copy.point);
      emitter_.prefetch({&loader.operand().guard, 1}, points, product_.k);
    }
    if (loader.operand().is_plain()) continue;
    if (loader.route.tma_tile) {
      emitter_.locate(read, std::array{corner_of(loader, origin)});
    } else {
      emitter_.prefetch(read->operands, loader.stages.guarded_points(copies(loader, make_index(0), origin)),
                        product_.k);
    }
  }
}

void Pipeline::fill(const Expr& k_tile, const KTileOrigin& origin, const Expr& leader) {
  const Expr stage = k_tile % shape_.depth;
  builder_.when(has_copies() ? make_bool(true) : leader, [&] {
    builder_.append({kernel::AwaitPhase{{empty_, stage}, (k_tile / shape_.depth + 1) % 2}});
    builder_.when(has_copies() ? leader : make_bool(true), [&] { load_all_tma_tiles(k_tile, origin); });
    if (has_copies()) copy_vectors(k_tile, origin);
  });
}

void Pipeline::await(const Expr& k_tile) {
  builder_.append({kernel::AwaitPhase{{full_, k_tile % shape_.depth}, k_tile / shape_.depth % 2}});
  if (has_copies()) builder_.append({kernel::AsyncProxyFence{}});
}

void Pipeline::release(const Expr& k_tile) {
  const Expr lane = builder_.thread_number() % kWarpSize;
  builder_.when(less(lane, shape_.cluster), [&] {
    builder_.append(
        {kernel::Arrive{.at = {empty_, k_tile % shape_.depth}, .block = shape_.cluster > 1 ? lane : Expr()}});
  });
}

const Pipeline::Loader& Pipeline::loader_of(std::size_t operand) const {
  return *std::ranges::find(loaders_, &product_.operands[operand],
                            [](const Loader& loader) { return &loader.operand(); });
}

Expr Pipeline::element(std::size_t operand, const Expr& k_tile, const Expr& position, const Expr& k) const {
  const Loader& loader = loader_of(operand);
  const Expr index = loader.stages.index_of(k_tile % shape_.depth, k, position);
  return make_read(kFirstAlias + loader.buffer(), loader.operand().value->type, {index});
}

std::vector<Expr> Pipeline::load_fragments(std::size_t operand, const Expr& k_tile, const Expr& position,
                                           std::int64_t k) const {
  return loader_of(operand).stages.load_fragments(k_tile % shape_.depth, make_index(k), position);
}

kernel::SharedMatrix Pipeline::matrix(std::size_t operand, const Expr& k_tile, const Expr& position,
                                      std::int64_t k) const {
  const Loader& loader = loader_of(operand);
  const StageLayout& layout = loader.stages.layout();
  return {loader.buffer(), element(operand, k_tile, position, make_index(k))[0],
          layout.k_major ? 0 : layout.lines * layout.pitch};
}

}  // namespace tc::map
