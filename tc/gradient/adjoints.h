#pragma once

#include "tc/gradient/chain_rule.h"
#include "tc/gradient/source/listing.h"

namespace tc::gradient {

/// Collects what each tensor's readers give to its gradient, and writes the statements that add it up.
class Adjoints {
 public:
  explicit Adjoints(Listing& listing) : listing_(listing) {}

  /// A share at each point of `indices` that passes the conditions.
  void add(Share share, Indices indices, const Formulas& conditions);
  /// All of `gradient`, which has the ranges of `tensor`.
  void add_whole(int tensor, int gradient, Zeros zeros);

  bool has(int tensor) const { return sums_.contains(tensor); }
  Zeros zeros_of(int tensor) const { return sums_.at(tensor).zeros; }
  /// The sum at the indices of the tensor's dimensions, if it has just one term for each element; else null.
  Formula only_term(int tensor) const;
  /// A tensor that holds the sum. It is of `type`, or if that is `float`, perhaps of a narrower one that loses nothing.
  int total(int tensor, Type type);
  /// Writes the sum, which may have no terms, to `result`.
  void write_total(int tensor, int result);

 private:
  struct Sum {
    /// Each has a value for every element, at the indices of the tensor's dimensions.
    Formulas dense;
    /// Statements that add to the tensor.
    std::vector<Statement> others;
    Zeros zeros{.unused = true};
  };

  void note_zeros(int tensor, Zeros zeros);

  std::vector<std::size_t> unsafe_dimensions(const Formula& read, const Indices& indices) const;
  void account_for_unused_indices(Share& share, Indices& indices, const Formulas& conditions) const;
  void undo_shifts(Share& share, const Indices& indices) const;
  bool try_dense(const Share& share, const Indices& indices);
  void add_through_padding(const Statement& statement, const std::vector<std::size_t>& unsafe);
  Formula first_of(const Index& dimension);

  Listing& listing_;
  std::map<int, Sum> sums_;
};

}  // namespace tc::gradient
