#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "test/random.h"

namespace tc::test {

/// Attention and its relatives, in many spellings, with parameters inside the scores.
class AttentionVariant {
 public:
  /// Q, K and V have the type `narrow`, and the other floating inputs the type `wide`.
  AttentionVariant(Random& random, std::string narrow, std::string wide)
      : random_(random), narrow_(std::move(narrow)), wide_(std::move(wide)), group_(random.pick({1, 1, 2, 2, 4})) {
    const std::string head =
        group_ == 1 ? "h" : random.pick<std::string>({"h / (H / G)", fmt::format("h / {}", group_)});
    heads_last_ = random.one_in(3);
    q_ = heads_last_ ? "Q(i,h,d)" : "Q(h,i,d)";
    k_ = fmt::format(fmt::runtime(heads_last_ ? "K(j,{},d)" : "K({},j,d)"), head);
    v_ = fmt::format(fmt::runtime(heads_last_ ? "V(j,{},c)" : "V({},j,c)"), head);
    write_scores();
    write_result();
  }

  std::string source() const {
    const std::string_view g = group_ == 1 ? "H" : "G";
    const std::string shapes = heads_last_ ? fmt::format("{0}(I,H,D) Q, {0}(J,{1},D) K, {0}(J,{1},C) V", narrow_, g)
                                           : fmt::format("{0}(H,I,D) Q, {0}({1},J,D) K, {0}({1},J,C) V", narrow_, g);
    return fmt::format(
        "def f({0}, {1}(H) Gain, {1}(J) Bias, int32(I) Owner, int32(J) Document) -> ({2}(H,I,C) O) {{\n{3}}}", shapes,
        wide_, narrow_, body_);
  }

  std::vector<std::vector<std::int64_t>> shapes(std::int64_t groups, std::int64_t rows, std::int64_t keys,
                                                std::int64_t head_size, std::int64_t columns) const {
    std::vector<std::vector<std::int64_t>> all{{groups * group_, rows, head_size},
                                               {groups, keys, head_size},
                                               {groups, keys, columns},
                                               {groups * group_},
                                               {keys},
                                               {rows},
                                               {keys}};
    for (int input = 0; heads_last_ && input < 3; ++input) std::swap(all[input][0], all[input][1]);
    return all;
  }

  std::int64_t group() const { return group_; }
  /// Whether a mask rules out tiles.
  bool is_masked() const { return !mask_.empty(); }
  /// Whether its scores are a product.
  bool has_dot() const { return has_dot_; }

 private:
  template <class... Arguments>
  void add(std::string_view statement, const Arguments&... arguments) {
    body_ += "  " + fmt::format(fmt::runtime(statement), arguments...) + "\n";
  }

  void write_scores() {
    has_dot_ = !random_.one_in(12);
    const std::string_view product =
        !has_dot_ ? "-({0}({1}) - {2}) * ({0}({1}) - {2}) / D"
                  : random_.pick({"{0}({1}) * {2}", "{0}({1}) * {2} * rsqrt({0}(D))", "0.25 * {0}({1}) * {2}",
                                  "{0}({1}) * {2} * Gain(h)", "{0}({1}) * {2} / sqrt({0}(D))"});
    add("Dot(h,i,j) +=! {} where i in 0:I", fmt::format(fmt::runtime(product), wide_, q_, k_));
    std::string score = random_.pick({"Dot(h,i,j)", "Dot(h,i,j) * 0.25", "Dot(h,i,j) * 0.25",
                                      "3 * tanh(Dot(h,i,j) / 3)", "Dot(h,i,j) / (2 + Gain(h))"});
    score += random_.pick({"", "", "", " + Bias(j)", " + Gain(h) * (j - i) / 64"});
    mask_ = random_.pick({"", "", "j <= i", "j <= i", "j <= i && i - j < 37", "Owner(i) == Document(j)",
                          "j <= i && Owner(i) == Document(j)", "i / 24 == j / 24"});
    const std::int64_t spelling = mask_.empty() ? -1 : random_.between(0, 3);
    if (spelling == 0) score = fmt::format("{} ? {} : -inf", mask_, score);
    if (spelling == 1) score += fmt::format(" + ({} ? 0 : -inf)", mask_);
    if (spelling >= 2) where_ = " where " + mask_;
    add("S(h,i,j) = {}", score);
  }

  void write_result() {
    const std::string rounded = random_.one_in(3) ? wide_ : narrow_;
    const std::string kept = random_.one_in(5) ? " * (random(7, h, i, j) < 0.75 ? 1.25 : 0)" : "";
    const auto mix = [&](std::string_view target, std::string_view weight, std::string_view condition = "") {
      add("{}(h,i,c) +=! {}({}({}{})) * {}{}", target, wide_, rounded, weight, kept, v_, condition);
    };
    const std::int64_t form = random_.between(0, 7);
    if (form >= 6) {
      // Only an exponential turns a score of -inf into a mask.
      if (form == 6 && where_.empty()) mask_.clear();
      add("P(h,i,j) = {}{}", form == 6 ? "sigmoid(S(h,i,j)) / 8" : "exp(S(h,i,j) / 8) / 8", where_);
      return mix("O", "P(h,i,j)");
    }
    add("Top(h,i) max=! S(h,i,j){}", where_);
    add("E(h,i,j) = exp(S(h,i,j) - Top(h,i)){}", where_);
    add("Z(h,i) +=! E(h,i,j)");
    if (form < 2) {
      mix("Mix", "E(h,i,j)");
      return add("O(h,i,c) = Mix(h,i,c) / Z(h,i)");
    }
    if (form == 2) return mix("O", "E(h,i,j) / Z(h,i)", random_.one_in(2) ? where_ : "");
    if (form == 3) add("P(h,i,j) = E(h,i,j) / Z(h,i)");
    if (form == 4) add("Inverse(h,i) = 1 / Z(h,i)  P(h,i,j) = E(h,i,j) * Inverse(h,i)");
    if (form == 5) add("L(h,i) = Top(h,i) + log(Z(h,i))  P(h,i,j) = exp(S(h,i,j) - L(h,i)){}", where_);
    mix("O", "P(h,i,j)");
  }

  Random& random_;
  std::string narrow_, wide_;
  std::int64_t group_;
  bool heads_last_ = false, has_dot_ = false;
  std::string q_, k_, v_, mask_, where_, body_;
};

}  // namespace tc::test
