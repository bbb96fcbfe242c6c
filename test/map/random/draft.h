#pragma once

#include <deque>
#include <string>
#include <vector>

#include "test/map/random/spelling.h"
#include "test/random.h"

namespace tc::test {

enum class Scale {
  Small,  ///< The evaluator takes moments.
  Large,  ///< Millions to trillions of points, as only a compiler can take.
};

/// A def that is being written.
class Draft {
 public:
  Draft(std::uint64_t seed, Scale scale);

  const std::uint64_t seed;
  Random random;

  /// The indices that statements share.
  const Axes& axes() const { return axes_; }
  /// Before the first statement.
  void set_axes(Axes axes) { axes_ = std::move(axes); }
  /// Some of `axes`, mostly in their order.
  Axes some_of(const Axes& axes);
  /// The indices for a new statement: at least one, and mostly all those of the newest tensor.
  Axes next_scope();
  /// Mostly the same type throughout a def.
  Type next_type();
  /// Never an 8-bit float, which no tolerance would suit.
  Type next_floating_type();
  Type any_type();
  /// A number, or a size symbol with that value.
  std::string size(std::int64_t extent) { return speller_.size(extent); }
  /// Returns `name`, once the program has that one of the functions in `spelling.cc`.
  std::string_view function(std::string_view name) { return speller_.function(name); }
  /// Whether to depart from the plainest form. Some defs never do, since those fuse and vectorise most.
  bool be_odd() { return oddness_ > 0 && random.one_in(oddness_); }

  /// What a guarded read gives elsewhere. It is 0 unless there are special values: the language leaves it open whether
  /// a term that a condition makes 0 is NaN if its other factor is.
  int filler() const { return has_outliers_ ? 1 : 0; }

  /// References stay valid.
  Array& add_input(Type type, Axes axes, Content content);
  Array& add_input(Type type, Axes axes);
  /// Later statements see it once `write` has written it.
  Array& add_tensor(Type type, Axes axes);
  /// Adds the statement `left assign right`, whose indices run over `scope`, in any of its spellings.
  void write(Array& target, const std::string& left, std::string_view assign, const std::string& right,
             const Axes& scope, std::vector<std::string> conditions = {});
  void write_verbatim(Array& target, const std::string& statement);

  /// The open inputs, and the open tensors in the order of their last writes.
  std::vector<Array*> inputs();
  std::vector<Array*> written() const;

  /// What no statement reads becomes an output, and so do some other tensors.
  Example finish();

 private:
  Layout random_layout(const Array& array);

  Axes axes_;
  Type usual_type_;
  std::int64_t oddness_;
  bool has_odd_layouts_, has_outliers_;
  std::deque<Array> arrays_;
  std::vector<Array*> written_;
  Speller speller_;
  std::string body_;
};

}  // namespace tc::test
