#pragma once

#include <array>
#include <span>
#include <unordered_map>
#include <vector>

#include "tc/program/program.h"
#include "tc/specialise/exact.h"

namespace tc::specialise {

/// The points of a statement at which something is evaluated, as two affine conditions.
struct Reach {
  /// Under affine guards alone.
  Expr sure = make_bool(true);
  /// Whatever the data.
  Expr possible = sure;
};

/// Decides which of a statement's subscripts are safe, which are wrong, and which need a check at run time.
class BoundsChecker {
 public:
  /// `roots` are evaluated at every point of `statement` that passes the `conditions`. Of the statement only the loops,
  /// the axes and their origins are used.
  BoundsChecker(ExactBuilder& exact, Solver& solver, const Statement& statement, std::span<const lang::NodeId> roots,
                std::span<const lang::NodeId> conditions = {});

  /// The points that pass the conditions.
  const Reach& points() const { return points_; }

  const Reach& reach_of(lang::NodeId read) const { return reaches_.at(read); }

  /// Whether `position`, the subscript `node` counted from the start of `valid`, needs a check at run time.
  /// Throws `SourceError` if it is certain to leave the range.
  bool needs_check(const lang::Name& tensor, std::size_t dimension, const Bounds& bounds, const lang::Node& node,
                   const Expr& position, const Reach& reach);

 private:
  void add_reach(lang::NodeId id, const Reach& reach);
  /// The part of `reach` where the bool `id` has the value `truth`.
  Reach reach_under(lang::NodeId id, bool truth, const Reach& reach);
  /// An affine condition that holds wherever the bool `id` can have the value `truth`.
  Expr implied_by(lang::NodeId id, bool truth);
  std::string describe(const Witness& witness) const;

  ExactBuilder& exact_;
  Solver& solver_;
  const Statement& statement_;
  Reach points_;
  std::unordered_map<lang::NodeId, Reach> reaches_;
  std::array<std::unordered_map<lang::NodeId, Expr>, 2> implied_;
};

bool has_points(const Statement& statement);

}  // namespace tc::specialise
