#pragma once

#include <deque>
#include <string>

#include "test/map/random/array.h"
#include "test/random.h"

namespace tc::test {

/// `left assign right`, with indices that run over `scope`.
struct PlainStatement {
  /// The target, if this statement may stand in a def of its own.
  const Array* target = nullptr;
  /// Whether it fixes the target's type and shape.
  bool defines = false;
  std::string left;
  std::string_view assign;
  std::string right;
  Axes scope;
  std::vector<std::string> conditions;
};

/// Says the same in the language's other ways: by size symbols, inferred or shifted ranges, `exists`, names and calls.
class Speller {
 public:
  /// `arrays` are those of the def, as it grows.
  Speller(std::uint64_t seed, const std::deque<Array>& arrays);

  std::string size(std::int64_t extent) const;
  /// A `variable` takes the place of the type.
  std::string declaration(const Array& array, std::string_view variable = "");
  /// Adds that function to the callees, and returns its name.
  std::string_view function(std::string_view name);
  std::string statement(PlainStatement statement);
  /// The defs that the statements so far call.
  const std::string& callees() const { return callees_; }

 private:
  bool be_fancy() { return rarity_ > 0 && random_.one_in(rarity_); }
  std::vector<const Array*> arrays_in(const std::string& text) const;
  /// Empty if none is needed.
  std::string range_of(const Axis& axis, const PlainStatement& statement);
  /// Puts `...` for the leading indices if all tensors that have them have them there, and returns those tensors.
  std::vector<const Array*> put_dots(PlainStatement& statement, std::size_t count) const;
  /// Empty if no def can hold the statement.
  std::string as_call(PlainStatement statement);

  Random random_;
  const std::deque<Array>& arrays_;
  bool has_symbols_;
  int rarity_;
  std::string callees_;
};

}  // namespace tc::test
