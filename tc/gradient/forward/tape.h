#pragma once

#include "tc/gradient/forward/forward.h"

namespace tc::gradient {

/// A loop, as its gradient needs it. Each read of a tensor that the loop writes is *recorded*: copied, in every
/// iteration, into a tensor that has a dimension for each loop. In terms of those records, a statement can be repeated
/// after the loop for all iterations at once, and differentiated like any other.
struct Tape {
  struct Entry {
    /// In terms of the records. A call takes a record as a read without subscripts.
    Line line;
    const Forward* callee = nullptr;
    /// The statement for all iterations. Its target has an element for each that the left side can name in each of
    /// them.
    Step unrolled;
    /// Those elements of the statement's own target: `named`, at the indices and under the conditions of `naming`.
    Statement naming;
    Formula named;
    /// Whether the indices that are not on the left have any values.
    Formulas has_points;
  };

  std::vector<Entry> entries;
  /// Each tensor that the loop writes, with the one whose values it starts from, or -1.
  std::map<int, int> written;
  /// Each record, with the read that it copies.
  std::map<int, Formula> records;
  /// The tensors that are not in the source: the records, and those of the unrolled statements.
  std::set<int> own;
};

/// Collects the lines of an outermost loop. Whatever gives its tensors their ranges goes to the listing meanwhile.
class Recorder {
 public:
  explicit Recorder(Listing& listing) : listing_(listing) {}

  /// The loops around the lines to come.
  Loops loops;

  Indices loop_indices() const;
  /// Appends a line that is only there for the range that it gives, to loops like those.
  void append_for_ranges(Line line);

  /// Notes that the loop writes the tensor, which has its first values from `previous`, or else by the listing's last
  /// lines.
  void add_tensor(int tensor, int previous) { tape_.written.emplace(tensor, previous); }
  bool writes(int tensor) const { return tape_.written.contains(tensor); }

  void add(const Statement& statement);
  /// The results must be tensors of the loop.
  void add(const Line& call, const Forward& callee);

  /// Appends the loop to the listing, and then its unrolled statements.
  Step finish() &&;

 private:
  /// Returns the formula in terms of records. It is evaluated at the points of `indices` that pass the conditions.
  Formula recorded(const Formula& formula, const Indices& indices, const Formulas& conditions);
  /// Adds that no index has an empty range, but for those that are `kept`. An access need not be in bounds otherwise.
  Formulas unless_empty(Formulas conditions, const Indices& indices, const Indices& kept);
  int add_record(const Formula& read, const Formula& value, const Indices& indices, const Formulas& conditions);
  void name_elements(Tape::Entry& entry, Formulas& subscripts);

  Listing& listing_;
  Tape tape_;
  std::vector<Line> lines_;
};

/// The conditions under which the indices, each in its range, are those of an iteration.
Formulas iterations_of(const Loops& loops);

}  // namespace tc::gradient
