#include "test/map/random/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace tc::test {
namespace {

constexpr std::string_view kSymbol = "Size";

bool mentions(std::string_view text, std::string_view name) {
  for (std::size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    if (at + name.size() == text.size() || std::isdigit(text[at + name.size()]) == 0) return true;
  }
  return false;
}

void replace_all(std::string& text, const std::string& from, const std::string& to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

std::string line_of(const PlainStatement& statement, const std::vector<std::string>& clauses) {
  return fmt::format("{} {} {}{}{}", statement.left, statement.assign, statement.right,
                     clauses.empty() ? "" : " where ", fmt::join(clauses, ", "));
}

}  // namespace

Speller::Speller(std::uint64_t seed, const std::deque<Array>& arrays)
    : random_(seed), arrays_(arrays), has_symbols_(random_.one_in(2)), rarity_(random_.pick({0, 0, 8, 3})) {}

std::string Speller::size(std::int64_t extent) const {
  std::vector<std::int64_t> known;
  for (const Array& array : arrays_) {
    for (const Axis& axis : has_symbols_&& array.is_input ? array.axes : Axes{}) {
      if (axis.extent == extent) return fmt::format("{}{}", kSymbol, known.size());
      if (std::ranges::count(known, axis.extent) == 0) known.push_back(axis.extent);
    }
  }
  return std::to_string(extent);
}

std::string Speller::declaration(const Array& array) {
  const bool is_needed = array.is_input || array.is_declared;
  if (!is_needed && !(array.starts_at_zero && be_fancy())) return array.name;
  std::vector<std::string> sizes;
  for (const Axis& axis : array.axes) {
    sizes.push_back(!is_needed                      ? fmt::format("{}_{}", array.name, sizes.size())
                    : !array.is_input && be_fancy() ? fmt::format("max({}, 0)", size(axis.extent))
                                                    : size(axis.extent));
  }
  std::string type(name_of(array.type));
  if (is_floating(array.type) && array.type != Type::BFloat16 && be_fancy())
    type = fmt::format("float{}", 8 * size_of(array.type));
  return fmt::format("{}({}) {}", type, fmt::join(sizes, ","), array.name);
}

std::vector<const Array*> Speller::arrays_in(const std::string& text) const {
  std::vector<const Array*> found;
  for (const Array& array : arrays_) {
    if (mentions(text, array.name)) found.push_back(&array);
  }
  return found;
}

std::string Speller::range_of(const Axis& axis, const PlainStatement& statement) {
  if (be_fancy() && random_.one_in(3)) {
    const std::int64_t start = random_.pick({-7, -1, 1, 4, 1000});
    return fmt::format("{0}_ in {1}:{1} + {2}, {0} = {0}_ - {1}", axis.name, start, size(axis.extent));
  }
  // Since the statement stays in bounds, its other subscripts leave an index at least the range that is meant.
  const bool has_guards = statement.right.find_first_of("?&|") != std::string::npos;
  const bool infers = rarity_ > 0 && points_in(statement.scope) > 0 && random_.one_in(2);
  for (const Array* array : infers ? arrays_in(statement.right) : std::vector<const Array*>{}) {
    if (std::ranges::count(array->axes, axis) == 0) continue;
    if (!has_guards && statement.right.find(array->element()) != std::string::npos) return "";
    std::vector<std::string> subscripts;
    for (const Axis& own : array->axes) subscripts.push_back(own == axis ? own.name : "0");
    return "exists " + array->at(subscripts);
  }
  return fmt::format("{} in 0:{}", axis.name, size(axis.extent));
}

std::string Speller::as_call(const PlainStatement& statement) {
  const std::string text = statement.left + ' ' + statement.right;
  if (text.find(kSymbol) != std::string::npos) return "";
  std::vector<std::string> parameters, arguments, clauses;
  for (const Array* array : arrays_in(text)) {
    if (array == statement.defined) continue;
    if (array->axes.empty() && !array->is_input && !is_floating(array->type)) return "";
    parameters.push_back(fmt::format("{}({}) {}", name_of(array->type), fmt::join(array->shape(), ","), array->name));
    arguments.push_back(array->name);
  }
  for (const Axis& axis : statement.scope) clauses.push_back(fmt::format("{} in 0:{}", axis.name, axis.extent));
  const std::string& name = statement.defined->name;
  std::string body = line_of(statement, clauses);
  for (int level = random_.pick({0, 0, 1, 2}); level >= 0; --level) {
    std::vector<std::string> outputs{name};
    if (random_.one_in(3)) {
      Array copy = *statement.defined;
      copy.name = fmt::format("Copy{}_{}", level, name);
      body += fmt::format("\n  {} = {}", copy.element(), statement.defined->element());
      outputs = random_.shuffled<std::string>({name, copy.name});
    }
    const std::string callee = fmt::format("make{}_{}", level, name);
    callees_ += fmt::format("def {}({}) -> ({}) {{\n  {}\n}}\n", callee, fmt::join(parameters, ", "),
                            fmt::join(outputs, ", "), body);
    // The caller may go on with either.
    body = fmt::format("{} = {}({})", fmt::join(random_.shuffled(outputs), ", "), callee, fmt::join(arguments, ", "));
  }
  return body;
}

std::string Speller::statement(PlainStatement statement) {
  if (statement.defined != nullptr && be_fancy()) {
    if (std::string call = as_call(statement); !call.empty()) return call;
  }
  std::vector<std::string> clauses;
  for (const Axis& axis : statement.scope) {
    if (std::string clause = range_of(axis, statement); !clause.empty()) clauses.push_back(std::move(clause));
  }
  for (const Array* array : arrays_in(statement.right)) {
    if (statement.right.find(array->element()) == std::string::npos || !be_fancy()) continue;
    const std::string name = array->axes.empty() ? array->name : fmt::format("value{}", clauses.size());
    replace_all(statement.right, array->element(), name);
    if (!array->axes.empty()) clauses.push_back(fmt::format("{} = {}", name, array->element()));
  }
  if (be_fancy() && random_.one_in(4)) statement.right += " <=> hint(a, 1)";
  return line_of(statement, clauses);
}

}  // namespace tc::test
