#pragma once

#include "tc/gradient/listing.h"
#include "tc/lang/body.h"

namespace tc::gradient {

/// One write of a def, which makes a tensor of its own.
struct Step {
  Line line;
  /// The tensor whose values the write starts from, or -1.
  int previous = -1;
  /// Of a call.
  const lang::Body* callee = nullptr;

  bool is_reduction() const;
  bool is_extreme() const { return line.statement.reducer >= ReduceOp::Min; }
  /// The tensors whose values it takes.
  std::set<int> sources() const;
};

/// A def in which no tensor is rewritten, and every range is spelt out. An accumulator starts from its identity.
struct Forward {
  std::string name;
  /// Its first tensors are the inputs.
  Listing listing;
  int inputs = 0;
  std::vector<int> outputs;
  std::vector<Step> steps;

  /// An input and a dimension of it that has this range.
  std::optional<std::pair<int, int>> input_with(const Range& range) const;
};

/// `callee` gives the same for the defs that `body` calls. `taken` are names to avoid.
Forward make_forward(const lang::Body& body, const std::set<std::string>& taken,
                     const std::function<const Forward&(const lang::Body&)>& callee);

}  // namespace tc::gradient
