#pragma once

#include <array>

#include "tc/map/emit/emitter.h"

namespace tc::map {

/// Says which elements of a matrix each lane of a warp holds, in its *slots*. Four neighbouring lanes share a row, and
/// take turns along it in runs of `run` elements. A lane has every eighth row.
struct FragmentLayout {
  std::int64_t rows = 0, columns = 0, run = 0;

  std::int64_t slots() const { return rows * columns / kWarpSize; }
  /// A slot's row and column are the sums of these two.
  std::array<Expr, 2> origin_of(const Expr& lane) const { return {lane / 4, lane % 4 * run}; }
  std::array<std::int64_t, 2> offset_of(std::int64_t slot) const;
  /// The same layout, continued along the rows.
  FragmentLayout with_columns(std::int64_t count) const { return {rows, count, run}; }

  /// The lanes that have the same rows differ in these bits.
  static constexpr int kRowLaneBits = 3;
};

/// An instruction of the tensor cores as one warp sees it: C += A B, with 16 rows, 8 columns and mostly 32 bytes of K.
/// That is all of an `mma.sync`. A `wgmma` is four warps with 16 rows each, and has more columns in the same layout.
struct MmaAtom : kernel::Factors {
  static constexpr std::int64_t kM = 16, kN = 8, kKBytes = 32;
  /// The registers that hold a lane's part of A, and of B.
  static constexpr std::int64_t kRegistersOfA = 4, kRegistersOfB = 2;

  /// A has K along its rows, and so has B, which has a row for each of N.
  FragmentLayout a() const { return {kM, k(), k() / 8}; }
  FragmentLayout b() const { return {kN, k(), k() / 8}; }
  static constexpr FragmentLayout c() { return {kM, kN, 2}; }

  /// The issue slots for which one `mma.sync` keeps a tensor core busy.
  double slots() const;
  /// Whether the accumulators of one product can be the A of another without leaving their lanes.
  bool takes_accumulators() const { return a().run == c().run; }
  /// Returns the registers of A for values that are in the order of its slots.
  std::vector<Expr> packed(kernel::Builder& builder, std::span<const Expr> values) const;
};

/// An accumulator tile is the part of the result that a warp's accumulators hold: 16 rows of `columns` from `origin`
/// on.
struct AccumulatorTile {
  /// This binds the loops other than M and N.
  ExprMap<Expr> others;
  std::array<Expr, 2> origin;
  std::int64_t columns = 0;

  /// Returns the points of the accumulators that hold `count` columns from `first` on, in their order; or those of
  /// another layout's slots.
  std::vector<Point> points(const std::array<Expr, 2>& sides, const Expr& lane, std::int64_t first, std::int64_t count,
                            const FragmentLayout& layout = MmaAtom::c()) const;
};

}  // namespace tc::map
