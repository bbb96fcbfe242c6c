#pragma once

#include "tc/gradient/source/listing.h"
#include "tc/lang/body.h"

namespace tc::gradient {

struct Forward;
struct Tape;

/// The inouts of a def that are the entry def's, by their positions, with the names that they have there. No gradient
/// passes through them, and only their last values can be had.
using Frozen = std::map<int, std::string>;

/// One write of a def, which makes a tensor of its own.
struct Step {
  Line line;
  /// The tensor whose values the write starts from, or -1.
  int previous = -1;
  /// Of a call.
  const Forward* callee = nullptr;
  /// Of a whole loop. Its line is like a call's: it takes what the loop reads, and gives what it writes.
  std::shared_ptr<const Tape> tape;

  bool is_statement() const { return line.callee.empty(); }
  bool is_reduction() const;
  bool is_extreme() const { return line.statement.reducer == ReduceOp::Min || line.statement.reducer == ReduceOp::Max; }
  /// The tensors whose values it takes.
  std::set<int> sources() const;
};

/// A def in which no tensor is rewritten, and every range is spelt out. An accumulator starts from its identity.
///
/// An inout is an input, and one of rank 0 gets a dimension of size 1. If it is frozen, that input has its last values.
/// Else it has the first, and the last are one more output.
struct Forward {
  /// Of the def that computes it in the gradient's program.
  std::string name;
  /// Its first tensors are the inputs.
  Listing listing;
  int inputs = 0;
  std::vector<int> outputs;
  std::vector<Step> steps;
  /// The tensors that would need values which a frozen inout no longer has, each with that one's name.
  std::map<int, std::string> overwritten;
  /// For some extremes, the tensor that `record_choices` has added.
  std::map<int, int> choices;
  /// The exponentials that may be saved in 16 bits, each with the contraction that this would spare.
  std::map<int, int> exponentials;

  /// An input and a dimension of it that has this range.
  std::optional<std::pair<int, int>> input_with(const Range& range) const;
};

using ForwardOf = std::function<const Forward&(const lang::Body&, const Frozen&)>;

/// `callee` gives the same for the defs that `body` calls. `taken` are names to avoid.
Forward make_forward(const lang::Body& body, const Frozen& frozen, const std::set<std::string>& taken,
                     const ForwardOf& callee);

/// The name of an inout whose lost values the `results` in `listing` need, which continues that of `forward`.
std::optional<std::string> overwritten_for(const Forward& forward, const Listing& listing, std::set<int> results);

}  // namespace tc::gradient
