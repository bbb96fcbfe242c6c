#pragma once

#include "tc/gradient/adjoints.h"
#include "tc/gradient/forward/tape.h"

namespace tc::gradient {

/// Writes the loop that carries gradients back through the iterations of another. It handles only those of the tensors
/// that the loop writes. The shares of all other tensors are summed after it, for all iterations at once.
class ReversedLoop {
 public:
  /// Appends a call of a callee's backward def, as `Differentiator::call_backward` does.
  using CallBackward = std::function<void(const Line&, const Forward&, const std::vector<int>&, Zeros,
                                          const std::function<void(int, int)>&)>;

  ReversedLoop(Listing& listing, Adjoints& adjoints, const Tape& tape, Sources& sources);

  /// Makes an entry the one whose shares come next. Returns the tensor that will have the gradient of its unrolled
  /// statement, or -1.
  int prepare(const Tape::Entry& entry);
  /// A share at each of the statement's points.
  void add(Share share, const Statement& statement);

  /// Appends the loop, and gives the adjoints all that leaves it.
  void append(const CallBackward& call_backward);

 private:
  struct Shares {
    int gradient = -1;
    /// The statements that add to the gradients which the loop carries.
    std::vector<Statement> inside;
  };

  /// Starts the gradient that the loop carries for a tensor.
  void carry(int tensor);
  void append_statement(const Tape::Entry& entry);
  void append_call(const Tape::Entry& entry, const CallBackward& call_backward);

  Listing& listing_;
  Adjoints& adjoints_;
  const Tape& tape_;
  Sources& sources_;
  std::map<int, int> carried_;
  std::map<const Tape::Entry*, Shares> shares_;
  const Tape::Entry* entry_ = nullptr;
  std::vector<std::pair<Share, Statement>> outside_;
};

}  // namespace tc::gradient
