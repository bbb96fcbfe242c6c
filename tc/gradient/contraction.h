#pragma once

#include "tc/gradient/analysis/products.h"
#include "tc/gradient/analysis/weights.h"
#include "tc/gradient/chain_rule.h"

namespace tc::gradient {

/// The gradient of one side of a contraction: the sum of `term` over the indices that the side lacks, times `scales`.
struct SideGradient {
  /// The side, or what is left of it beside factors that are now among the others.
  Formula side;
  /// A product of just two factors, which tensor cores can take if they could take the contraction's.
  Formula term;
  Factors scales;
  /// Whether the sum should be a tensor of its own, since the side is more than a read.
  bool is_named = false;
};

/// Writes the gradients of a contraction as contractions, whatever else its terms and its own gradient are multiplied
/// by.
class ReversedContraction {
 public:
  /// `narrow` is the type of the sides, if they have 16 bits.
  ReversedContraction(const Statement& statement, std::array<Factors, 2> sides, std::optional<Type> narrow,
                      const Weights& weights, const Sources& sources);

  /// Whether there is no more to it than the product of two reads, whose gradients need no thought.
  bool is_plain() const;

  /// Takes the result's gradient apart, if it is a read times factors that the weights can take on. It is then never
  /// stored. The read comes first. Else the result is empty.
  Factors factors_of_seed(const Formula& seed) const;

  /// Leaves out a side that nothing varies.
  std::vector<SideGradient> gradients(const Factors& seed) const;

 private:
  bool is_varied(const Factor& factor) const;
  bool is_named(const Factors& side, bool is_scaled) const;
  Formula operand_of(Factors factors) const;
  SideGradient gradient_of(const Factors& side, const Factors& other, const Factors& seed) const;

  const Statement& statement_;
  std::array<Factors, 2> sides_;
  std::optional<Type> narrow_;
  const Weights& weights_;
  const Sources& sources_;
  Type type_;
};

}  // namespace tc::gradient
