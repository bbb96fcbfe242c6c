#include "tc/map/selection.h"

#include <fmt/core.h>

#include "tc/base/error.h"
#include "tc/group/halos.h"
#include "tc/group/reductions/across_rows.h"
#include "tc/group/reductions/row_epilogue.h"
#include "tc/map/long_scatter.h"
#include "tc/map/product/implicit_gemm.h"
#include "tc/map/ragged/chunks.h"
#include "tc/map/ragged/long_selections.h"
#include "tc/map/ragged/pieces.h"
#include "tc/map/ragged/search.h"

namespace tc::map {
namespace {

/// Settings that name only a tile operation, which the target has, are a preference for the groups that it suits.
bool is_preference(const KernelSettings& settings, const Target& target) {
  return (settings == KernelSettings{.tile_operation = TileOperation::Mma} && target.has_mma()) ||
         (settings == KernelSettings{.tile_operation = TileOperation::Wgmma} && target.has_wgmma());
}

/// What seldom has work should start few blocks, and be quick to compile.
KernelSettings idle_settings(const Group& group, const Target& target) {
  KernelSettings settings{.mapper = MapperKind::Affine,
                          .grid = {8 * target.processors},
                          .use_shared_memory = false,
                          .threads = {128},
                          .flatten = true};
  // A scatter waits for its subscripts, so a thread takes several points. They are no neighbours, since atomics on a
  // crowded row take turns for each line that an instruction touches.
  if (std::ranges::any_of(group.stages[0].pointwise, &Definition::scatter)) settings.tile = {512};
  return settings;
}

using Choose = Candidate (*)(const Group&, const Tensors&, const Request&);

Candidate map_replacement(const Replacement& groups, const Tensors& tensors, const Request& request,
                          Choose for_main = choose_mapper) {
  Candidate whole = for_main(groups.main, tensors, request);
  const auto helper = [&](const Group& group) {
    const bool is_idle = group.only_if && request.target.is_gpu();
    return choose_mapper(group, whole.tensors,
                         request.for_helper(is_idle ? idle_settings(group, request.target) : KernelSettings{}));
  };
  for (auto group = groups.before.rbegin(); group != groups.before.rend(); ++group) whole.prepend(helper(*group));
  for (const Group& group : groups.after) whole.append(helper(group));
  return whole;
}

/// Returns nothing unless the group is a long scatter. The settings play no part in the choice among the ways to keep
/// it accurate, so that those which are tuned for one way always get that way.
std::optional<Candidate> map_long_scatter(const Group& group, Tensors tensors, const Request& request) {
  const std::vector<Replacement> ways = accurate_scatters(group, tensors);
  if (ways.empty()) return std::nullopt;
  const auto time_of = [&](const Replacement& way) {
    return map_replacement(way, tensors, {request.target, request.settings, {}, {kQuickEffort}}).microseconds();
  };
  return map_replacement(*std::ranges::min_element(ways, {}, time_of), tensors, request);
}

std::optional<Candidate> map_implicit_gemm(const Group& group, const Tensors& tensors, const Request& request) {
  try {
    const Context context(tensors, request.target, request.settings);
    const std::optional<ImplicitGemm> gemm = as_implicit_gemm(group, context, request.own);
    if (!gemm) return std::nullopt;
    Request as_product = request;
    as_product.own.mapper = MapperKind::Contraction;
    if (request.own == KernelSettings{}) as_product.passed_over = nullptr;
    return map_replacement({gemm->before, gemm->product, gemm->after}, context.tensors, as_product);
  } catch (const OptionsError& error) {
    request.note("implicit GEMM", error.what());
    return std::nullopt;
  }
}

/// Maps the group as it is, or the groups that replace it: those of an accurate scatter or of an implicit GEMM.
Candidate choose_form(const Group& group, const Tensors& tensors, const Request& request) {
  if (std::optional<Candidate> scatter = map_long_scatter(group, tensors, request)) return std::move(*scatter);
  std::optional<Candidate> gemm = map_implicit_gemm(group, tensors, request);
  if (!gemm) return choose_mapper(group, tensors, request);
  if (request.own != KernelSettings{}) return std::move(*gemm);
  Candidate plain = choose_mapper(group, tensors, request);
  const bool is_product = plain.settings().mapper == MapperKind::Contraction;
  const double lost =
      is_product ? microseconds_for_piecemeal_writes(group, {tensors, request.target, request.settings}) : 0;
  double time = plain.microseconds() + lost;
  if (lost > 0) {
    Candidate affine = choose_mapper(
        group, tensors, {request.target, request.settings, {.mapper = MapperKind::Affine, .split = 1}, request.effort});
    if (affine.microseconds() < time) {
      time = affine.microseconds();
      plain = std::move(affine);
    }
  }
  if (time < gemm->microseconds()) {
    request.note("implicit GEMM", fmt::format("estimated {:.1f} us", gemm->microseconds()));
    return plain;
  }
  if (request.passed_over != nullptr) request.passed_over->clear();
  request.note(plain.title() + ", as it is written", fmt::format("estimated {:.1f} us", time));
  return std::move(*gemm);
}

/// Only the reduction mapper reduces across rows. Under settings that it cannot follow, that takes a kernel of its own.
Candidate map_across_rows(const Group& group, const Tensors& tensors, const Request& request) {
  if (request.own == KernelSettings{} ||
      (request.own.mapper == MapperKind::Reduction && request.own.split.value_or(1) == 1)) {
    Request by_rows = request;
    by_rows.own.mapper = MapperKind::Reduction;
    by_rows.passed_over = nullptr;
    try {
      Candidate candidate = choose_mapper(group, tensors, by_rows);
      request.note("others", "the kernel reduces both along its rows and across them");
      return candidate;
    } catch (const OptionsError& error) {
      request.note("one kernel for the rows and the columns", error.what());
    }
  }
  const auto [rows, columns] = rows_and_columns(group);
  return map_replacement({{}, rows, {columns}}, tensors, request);
}

Candidate choose_for_data(const Group& group, const Tensors& tensors, const Request& request);

/// Only products on tensor cores have row epilogues. Under settings that rule those out, each part has a kernel.
Candidate map_with_row_epilogue(const Group& group, const Tensors& tensors, const Request& request) {
  const KernelSettings& own = request.own;
  const bool is_open = own.mapper.value_or(MapperKind::Contraction) == MapperKind::Contraction &&
                       own.split.value_or(1) == 1 && (own.tile_operation || own == KernelSettings{});
  for (const TileOperation operation : {TileOperation::Wgmma, TileOperation::Mma}) {
    if (!is_open || own.tile_operation.value_or(operation) != operation) continue;
    Request as_product = request;
    std::tie(as_product.own.mapper, as_product.own.tile_operation, as_product.own.split) =
        std::tuple(MapperKind::Contraction, operation, 1);
    as_product.passed_over = nullptr;
    try {
      const Group product = with_row_epilogue(group).value();
      const Context context(tensors, request.target, request.settings);
      std::optional<ImplicitGemm> gemm = as_implicit_gemm(product, context, as_product.own, group.parts);
      return gemm ? map_replacement({gemm->before, gemm->product, gemm->after}, context.tensors, as_product)
                  : choose_mapper(product, tensors, as_product);
    } catch (const OptionsError& error) {
      request.note("one kernel for the product and its rows", error.what());
    }
  }
  return map_replacement({{}, group.parts[0], {group.parts.begin() + 1, group.parts.end()}}, tensors, request,
                         choose_for_data);
}

/// A block has one tile. On a GPU all stages get the same threads, which the estimates for single stages would not
/// give them: each has two neighbours in four rows. More neighbours would scatter the accesses to rows of odd length.
Candidate map_with_halos(const Group& group, Tensors tensors, Request request) {
  constexpr std::int64_t kRows = 32, kColumns = 128, kCpuColumns = 256, kLongestWindow = 64;
  constexpr std::int64_t kThreads = 256, kOwnRows = 4, kOwnColumns = 2, kThreadsInRow = kColumns / kOwnColumns;
  const bool is_gpu = request.target.is_gpu();
  const Group tiled = with_halos(group, kRows, is_gpu ? kColumns : kCpuColumns, tensors).value();
  KernelSettings& own = request.own;
  own.split = 1;
  if (const std::size_t free = tiled.stages.back().free.size(), loops = tiled.shared.size() + free;
      is_gpu && free > 0 && own.threads.empty() && own.block.empty()) {
    if (own.tile.empty()) own.tile.assign(tiled.shared.size(), 1);
    own.threads.assign(loops, 1);
    own.threads.back() = free > 1 ? kThreadsInRow : kThreads;
    own.thread_tile.assign(loops, 1);
    own.thread_tile.back() = kOwnColumns;
    if (free > 1)
      std::tie(own.threads[loops - 2], own.thread_tile[loops - 2]) = std::pair(kThreads / kThreadsInRow, kOwnRows);
    std::tie(own.unroll, own.use_private_memory) = std::pair(kLongestWindow, false);
  }
  return choose_mapper(tiled, tensors, request);
}

/// Maps the groups that take the place of one with ragged work, if there are such. Which they are depends neither on
/// settings nor on estimates, which know nothing of the data.
Candidate choose_for_data(const Group& group, const Tensors& tensors, const Request& request) {
  if (group.has_loops()) return choose_mapper(group, tensors, request);
  if (!group.parts.empty())
    return with_row_epilogue(group) ? map_with_row_epilogue(group, tensors, request)
                                    : map_with_halos(group, tensors, request);
  if (reduces_across_rows(group)) return map_across_rows(group, tensors, request);
  for (const auto replace : {with_short_selections, in_pieces, with_searched_ranges, in_chunks}) {
    Tensors extended = tensors;
    const std::optional<Replacement> groups = group.is_chain ? std::nullopt : replace(group, extended, request.target);
    if (groups)
      return map_replacement(*groups, extended, request,
                             group.stages[0].reductions.empty() ? choose_form : choose_mapper);
    if (group.sorts()) return choose_mapper(group, tensors, request);
  }
  return choose_form(group, tensors, request);
}

}  // namespace

Candidate map_group(const Group& group, const Tensors& tensors, const Target& target, const Settings& settings,
                    const KernelSettings& own, const Effort& effort, std::vector<PassedOver>* passed_over) {
  Request request{target, settings, own, effort, passed_over};
  if (is_preference(own, target)) {
    try {
      return choose_for_data(group, tensors, request);
    } catch (const OptionsError&) {
      request.note("the tile operation of the options", "it does not suit these operands");
      request.own = {};
    }
  }
  return choose_for_data(group, tensors, request);
}

}  // namespace tc::map
