#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

namespace tc::gradient {

struct Forward;

/// Weighs saving a large contraction against computing it again, by a call's shapes. A short sum is computed again, as
/// in attention without a softmax. A long one is not even for a softmax, as in a wide linear layer into a loss.
class Recomputation {
 public:
  explicit Recomputation(const Forward& forward);

  bool depends_on_shapes() const { return !candidates_.empty(); }
  /// Returns `Request::overruled` for inputs of these shapes.
  std::vector<int> at(std::span<const std::vector<std::int64_t>> shapes) const;

 private:
  /// A product of numbers, and of sizes that are given as an input and one of its dimensions.
  using Count = std::vector<std::variant<std::int64_t, std::pair<int, int>>>;

  struct Candidate {
    int tensor = 0;
    /// Whether it gives the scores of a softmax.
    bool is_score = false;
    Count elements, terms;
    /// The elements of its operands, and of the reductions of what follows from it.
    std::vector<Count> others;
  };

  std::vector<Candidate> candidates_;
};

/// Gives a tensor of their own to the exponentials of the overruled scores, and lists it in `Forward::exponentials`.
void name_exponentials(Forward& forward, std::span<const int> overruled);

}  // namespace tc::gradient
