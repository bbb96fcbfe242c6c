#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <type_traits>

namespace tc::poly {

/// Processor time for isl, which can take years over a short expression. Its own quota counts steps of any length.
/// One budget serves all of a def's questions of one kind. Its last second is kept for quick questions, so that a few
/// slow ones do not cost the others their answers.
class TimeBudget {
 public:
  /// Ordinary questions take about a twentieth of this.
  static constexpr std::chrono::milliseconds kQuick{20};

  explicit TimeBudget(std::chrono::milliseconds total = std::chrono::seconds(2)) : left_(total) {}

  /// The answer to a question that uses isl; nothing if it takes too long, or if its numbers grow too large.
  template <class Question>
  std::optional<std::invoke_result_t<Question>> ask(const Question& question, bool must_be_quick = false) {
    std::optional<std::invoke_result_t<Question>> answer;
    if (!finishes([&] { answer.emplace(question()); }, must_be_quick)) answer.reset();
    return answer;
  }

 private:
  bool finishes(const std::function<void()>& work, bool must_be_quick);

  std::chrono::nanoseconds left_;
};

}  // namespace tc::poly
