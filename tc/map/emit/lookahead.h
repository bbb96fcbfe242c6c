#pragma once

#include "tc/map/emit/emitter.h"

namespace tc::map {

/// Loads what an iteration of a loop reads first during the iteration before, and carries it over in registers.
/// All lists of reads have the same ones in the same order, each for its own iteration.
class Lookahead {
 public:
  /// This comes before the loop. `any` is for an iteration of which nothing is known, and tells which reads are the
  /// same.
  Lookahead(Emitter& emitter, std::span<const Expr> any, std::span<const Expr> first);

  /// Lets the emitter know the reads of the iteration that starts.
  void supply(std::span<const Expr> reads);
  /// Issues the loads for the next iteration. They are needed only by `carry`, which ends this one.
  void load(std::span<const Expr> next) { loaded_ = emitter_.resolved(distinct(next)); }
  void carry();

 private:
  std::vector<Expr> distinct(std::span<const Expr> reads) const;

  Emitter& emitter_;
  std::vector<std::size_t> positions_;
  std::vector<Expr> carried_, loaded_;
};

}  // namespace tc::map
