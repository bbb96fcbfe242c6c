#pragma once

#include "tc/specialise/exact.h"

namespace tc::specialise {

/// Gives the numbers that inference finds their formulas in the sizes, by following sums, products and quotients. Where
/// that does not lead to the number, the number is its own formula.
class Formulas {
 public:
  /// `indices` has the bounds of the statement's indices, as far as they are resolved.
  explicit Formulas(ExactBuilder& exact, std::span<const Bounds> indices = {}) : exact_(exact), indices_(indices) {}

  Extent constant(lang::NodeId id);
  /// For `found`, the smallest range that holds every value of an affine subscript.
  Bounds range_of(lang::NodeId subscript, Range found);
  /// For `found`, the values of an index that keep an affine subscript in `valid`.
  Bounds values_that_fit(lang::NodeId subscript, int index, const Bounds& valid, Range found);
  /// The size symbol for which the constant `size`, which is linear in it, is `given`.
  Extent solution(lang::NodeId size, int symbol, Extent given);

 private:
  Extent extreme(lang::NodeId id, bool highest);
  Bounds solve(lang::NodeId id, int index, const Extent& first, const Extent& last);

  ExactBuilder& exact_;
  std::span<const Bounds> indices_;
};

}  // namespace tc::specialise
