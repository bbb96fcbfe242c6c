#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

namespace tc::gradient {

struct Forward;

/// Tells by a call's shapes which contractions cost less to compute again than to save: the short sums whose results
/// are far larger than all that is made of them, like the scores of attention without a softmax.
class Recomputation {
 public:
  explicit Recomputation(const Forward& forward);

  bool depends_on_shapes() const { return !candidates_.empty(); }
  /// Returns `Request::recomputed` for inputs of these shapes.
  std::vector<int> at(std::span<const std::vector<std::int64_t>> shapes) const;

 private:
  /// A product of numbers, and of sizes that are given as an input and one of its dimensions.
  using Count = std::vector<std::variant<std::int64_t, std::pair<int, int>>>;

  struct Candidate {
    int tensor = 0;
    Count elements, terms;
    /// The elements of its operands, and of the reductions of what follows from it.
    std::vector<Count> others;
  };

  std::vector<Candidate> candidates_;
};

}  // namespace tc::gradient
