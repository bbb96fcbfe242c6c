#include "tc/map/contraction/warpgroups.h"
#include "tc/map/sm90/pipeline_multiplier.h"

namespace tc::map {
namespace {

class WarpgroupProductEmitter {
 public:
  WarpgroupProductEmitter(std::string name, const PipelinedProduct& pipelined, const WarpgroupTiling& tiling,
                          const Group& group, const EpiloguePlan& epilogue, Expr slice, const Context& context,
                          const KernelSettings& settings)
      : product_(pipelined.product),
        tiling_(tiling),
        slice_(std::move(slice)),
        roles_(tiling.roles(pipelined)),
        jobs_(tiling.jobs(product_)),
        clusters_(tiling.clusters(product_, context.target).bound()),
        k_tiles_(tiling.k_tiles(product_)),
        builder_(std::move(name), {tiling.clusters(product_, context.target) * tiling.cluster, 1, 1},
                 {roles_.threads(), 1, 1}),
        emitter_(builder_, group, context, settings),
        epilogue_(emitter_, epilogue, roles_.consumers * kWarpsInGroup),
        pipeline_(emitter_, product_, tiling.pipeline(), context.tensors) {}

  kernel::Kernel emit() && {
    builder_.set_cluster(tiling_.cluster);
    emitter_.comment(product_.stage);
    emit_roles(
        builder_, roles_, [&](const Expr& leader) { produce(leader); }, [&](const Expr& warp) { consume(warp); });
    return std::move(builder_).finish(1);
  }

 private:
  struct Job {
    KTileOrigin origin;
    Expr slice;
    /// The job's first K tile has this number in the pipeline.
    Expr first_k_tile;
  };

  Expr first_job() const { return builder_.block_index() / tiling_.cluster; }

  Job job_numbered(const Expr& number) {
    const auto [down, across] = tiling_.counts(product_);
    const std::vector<Expr> digits =
        coordinates_of(number, std::array<Extent, 3>{extent_of(product_.batch), tiling_.slices, down * across});
    const std::int64_t band = std::min(tiling_.band, down.bound());
    const Expr top = digits[2] / (across * band) * band;
    const Expr in_band = digits[2] % (across * band);
    // The last band may be lower.
    const Expr is_whole = less(top, down / band * band);
    const Extent last = max(down % band, 1);
    const Expr row =
        builder_.let("m_tile", top + select(is_whole, in_band % band, in_band % last), {0, down.bound() - 1});
    const Expr column =
        builder_.let("n_tile", select(is_whole, in_band / band, in_band / last), {0, across.bound() - 1});
    return {{digits[0],
             {(row * tiling_.cluster + builder_.block_index() % tiling_.cluster) * tiling_.tile_m(),
              column * tiling_.tile_n},
             digits[1] * (k_tiles_ * tiling_.tile_k)},
            digits[1],
            number / clusters_ * k_tiles_};
  }

  void produce(const Expr& leader) {
    builder_.loop("job", first_job(), jobs_.expr(), clusters_, [&](const Expr& number) {
      const Job job = job_numbered(number);
      pipeline_.prepare(job.origin);
      builder_.loop("k_tile", k_tiles_, [&](const Expr& k_tile) {
        KTileOrigin origin = job.origin;
        origin.k = origin.k + k_tile * tiling_.tile_k;
        pipeline_.fill(builder_.let("count", job.first_k_tile + k_tile), origin, leader);
      });
    });
  }

  void consume(const Expr& warp) {
    const Expr own = warp / kWarpsInGroup;
    const bool ping_pong = tiling_.ping_pong;
    const Expr first_row = ping_pong ? make_index(0) : own * (tiling_.accumulator_tiles * kWgmmaM);
    const Expr begin = ping_pong ? first_job() + own * clusters_ : first_job();
    // An mbarrier wait sees only the parity of a phase, so the consumers have to go through the pipeline in order.
    const auto meet = [&](const Expr& condition, const Expr& member, bool waits) {
      builder_.when(both(make_bool(ping_pong), condition), [&] {
        builder_.append({kernel::NamedBarrier{member + 1, 2 * kernel::kWarpgroupSize, waits}});
      });
    };
    epilogue_.start(warp);
    builder_.loop("job", begin, jobs_.expr(), clusters_ * (ping_pong ? 2 : 1), [&](const Expr& number) {
      const Job job = job_numbered(number);
      const auto tile_numbered = [&](std::int64_t tile) {
        const Expr row = job.origin.sides[0] + first_row + warp % kWarpsInGroup * kAccumulatorTileRows + tile * kWgmmaM;
        return AccumulatorTile{
            {{product_.batch, job.origin.batch}, {slice_, job.slice}}, {row, job.origin.sides[1]}, tiling_.tile_n};
      };
      PipelineMultiplier multiplier(emitter_, product_, first_row, tiling_.accumulator_tiles, tiling_.tile_n);
      epilogue_.prefetch(tile_numbered(0));
      meet(negation(less(number, clusters_)), own, true);
      multiplier.add_k_tiles(pipeline_, job.first_k_tile, k_tiles_, job.origin,
                             [&] { meet(less(number + clusters_, jobs_), (own + 1) % 2, false); });
      for (std::int64_t tile = 0; tile < tiling_.accumulator_tiles; ++tile)
        epilogue_.write(tile_numbered(tile), multiplier.sums(tile));
    });
    epilogue_.finish();
  }

  const Product& product_;
  const WarpgroupTiling& tiling_;
  Expr slice_;
  WarpRoles roles_;
  Extent jobs_;
  /// The most that there are. With fewer, each has one job.
  std::int64_t clusters_;
  Extent k_tiles_;
  kernel::Builder builder_;
  Emitter emitter_;
  Epilogue epilogue_;
  Pipeline pipeline_;
};

}  // namespace

kernel::Kernel emit_warpgroup_product(std::string name, const PipelinedProduct& pipelined,
                                      const WarpgroupTiling& tiling, const Group& group, const EpiloguePlan& epilogue,
                                      const Expr& slice, const Context& context, const KernelSettings& settings) {
  return WarpgroupProductEmitter(std::move(name), pipelined, tiling, group, epilogue, slice, context, settings).emit();
}

}  // namespace tc::map
