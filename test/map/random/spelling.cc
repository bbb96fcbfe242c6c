#include "test/map/random/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <regex>

namespace tc::test {
namespace {

constexpr std::string_view kSymbol = "Size";

/// All are exact on small integers, and none gives more than the sum of its arguments' magnitudes.
const std::map<std::string_view, std::string_view> kFunctions{
    {"same", "def same<T>(T x) -> (T y) { y = x }"},
    {"gap", "def gap<T>(T a, T b) -> (y) { high = max(a, b)  low = min(a, b)  y = T(high - low) }"},
    {"either", "def either<T>(bool first, T a, T b) -> (T y) { y = b  y = first ? a : y }"},
    {"positive", "def positive(double x) -> (y) { y = x > 0 }"},
};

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

std::string_view Speller::function(std::string_view name) {
  const std::string_view def = kFunctions.at(name);
  if (callees_.find(def) == std::string::npos) callees_ = fmt::format("{}\n{}", def, callees_);
  return name;
}

std::string Speller::declaration(const Array& array, std::string_view variable) {
  const bool is_needed = array.is_input || array.is_declared;
  if (!is_needed && !(array.starts_at_zero && be_fancy())) return array.name;
  std::vector<std::string> sizes;
  for (const Axis& axis : array.axes) {
    if (array.is_input && !has_symbols_ && be_fancy()) {
      sizes.push_back(fmt::format("2 * Half{}_{} + {}", array.name, sizes.size(), axis.extent % 2));
      continue;
    }
    sizes.push_back(!is_needed                      ? fmt::format("{}_{}", array.name, sizes.size())
                    : !array.is_input && be_fancy() ? fmt::format("max({}, 0)", size(axis.extent))
                                                    : size(axis.extent));
  }
  const std::string_view type = !variable.empty() ? variable : be_fancy() ? alias_of(array.type) : name_of(array.type);
  return fmt::format("{}{}({}) {}", array.is_inout ? "inout " : "", type, fmt::join(sizes, ","), array.name);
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
    if (random_.one_in(4)) {
      const auto dimension = std::ranges::find(array->axes, axis) - array->axes.begin();
      return fmt::format("{} in 0:size({}, {})", axis.name, array->name, dimension);
    }
    if (!has_guards && statement.right.find(array->element()) != std::string::npos) return "";
    std::vector<std::string> subscripts;
    for (const Axis& own : array->axes) subscripts.push_back(own == axis ? own.name : "0");
    return "exists " + array->at(subscripts);
  }
  return fmt::format("{} in 0:{}", axis.name, size(axis.extent));
}

std::vector<const Array*> Speller::put_dots(PlainStatement& statement, std::size_t count) const {
  const Axes leading(statement.scope.begin(), statement.scope.begin() + static_cast<std::ptrdiff_t>(count));
  std::string text = statement.left + '\n' + statement.right;
  std::vector<const Array*> dotted;
  for (const Array* array : arrays_in(text)) {
    if (array->axes.size() < count || !std::equal(leading.begin(), leading.end(), array->axes.begin())) continue;
    const std::regex read(fmt::format(R"({}\({}(?=[,)]))", array->name, fmt::join(names_of(leading), ", ")));
    text = std::regex_replace(text, read, array->name + "(...");
    if (std::regex_search(text, std::regex(array->name + R"(\((?!\.))"))) return {};
    dotted.push_back(array);
  }
  const bool is_bound = std::ssize(dotted) > (statement.defines ? std::ranges::count(dotted, statement.target) : 0);
  if (!is_bound || std::regex_search(text, std::regex(fmt::format(R"(\b({})\b)", fmt::join(names_of(leading), "|")))))
    return {};
  statement.left = text.substr(0, text.find('\n'));
  statement.right = text.substr(text.find('\n') + 1);
  statement.scope = without(statement.scope, leading);
  return dotted;
}

std::string Speller::as_call(PlainStatement statement) {
  const std::string text = statement.left + ' ' + statement.right;
  if (text.find(kSymbol) != std::string::npos) return "";
  const Array& target = *statement.target;
  const std::size_t dots = std::min<std::size_t>(statement.scope.size(), random_.between(0, 2));
  const std::vector<const Array*> dotted = dots > 0 ? put_dots(statement, dots) : std::vector<const Array*>{};
  std::vector<std::string> variables, parameters, arguments, clauses;
  for (const Array* array : arrays_in(text)) {
    if (array == &target && statement.defines) continue;
    const bool is_constant = array->is_input && !array->is_inout;
    if (array->axes.empty() && array != &target && !is_constant && !is_floating(array->type)) return "";
    std::vector<std::string> sizes;
    for (const Axis& axis : array->axes) sizes.push_back(std::to_string(axis.extent));
    if (std::ranges::count(dotted, array) > 0) {
      sizes.erase(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(dots) - 1);
      sizes[0] = "...";
    }
    std::string type(name_of(array->type));
    if (!sizes.empty() && random_.one_in(3)) type = variables.emplace_back("Of" + array->name);
    parameters.push_back(
        fmt::format("{}{}({}) {}", array == &target ? "inout " : "", type, fmt::join(sizes, ","), array->name));
    arguments.push_back(array->name);
  }
  for (const Axis& axis : statement.scope) clauses.push_back(fmt::format("{} in 0:{}", axis.name, axis.extent));
  const std::string generics = variables.empty() ? "" : fmt::format("<{}>", fmt::join(variables, ", "));
  std::string body = line_of(statement, clauses);
  for (int level = random_.pick({0, 0, 1, 2}); level >= 0; --level) {
    std::vector<std::string> outputs(statement.defines ? 1 : 0, target.name);
    if (statement.defines && random_.one_in(3)) {
      Array copy = target;
      copy.name = fmt::format("Copy{}_{}", level, target.name);
      body += fmt::format("\n  {} = {}({})", copy.element(), name_of(target.type), target.element());
      outputs = random_.shuffled<std::string>({target.name, copy.name});
    }
    const std::string callee = fmt::format("make{}", callees_.size());
    callees_ += fmt::format("def {}{}({}) -> ({}) {{\n  {}\n}}\n", callee, generics, fmt::join(parameters, ", "),
                            fmt::join(outputs, ", "), body);
    // The caller may go on with either.
    body = fmt::format("{}{}{}({})", fmt::join(random_.shuffled(outputs), ", "), outputs.empty() ? "" : " = ", callee,
                       fmt::join(arguments, ", "));
  }
  return body;
}

std::string Speller::statement(PlainStatement statement) {
  if (!statement.conditions.empty()) {
    // Conditions change what inference sees, so all ranges are stated.
    std::vector<std::string> clauses = statement.conditions;
    for (const Axis& axis : statement.scope)
      clauses.insert(random_.one_in(4) ? clauses.end() : clauses.begin(),
                     fmt::format("{} in 0:{}", axis.name, size(axis.extent)));
    return line_of(statement, clauses);
  }
  if (statement.target != nullptr && be_fancy()) {
    if (std::string call = as_call(statement); !call.empty()) return call;
  }
  std::vector<std::string> clauses;
  for (const Axis& axis : statement.scope) {
    if (std::string clause = range_of(axis, statement); !clause.empty()) clauses.push_back(std::move(clause));
  }
  for (const Array* array : arrays_in(statement.right)) {
    if (statement.right.find(array->element()) == std::string::npos || !be_fancy()) continue;
    if (!array->axes.empty() && random_.one_in(3)) {
      replace_all(statement.right, array->element(), fmt::format("{}({})", function("same"), array->element()));
      continue;
    }
    const std::string name = array->axes.empty() ? array->name : fmt::format("value{}", clauses.size());
    replace_all(statement.right, array->element(), name);
    if (!array->axes.empty()) clauses.push_back(fmt::format("{} = {}", name, array->element()));
  }
  if (be_fancy() && random_.one_in(4)) statement.right += " <=> hint(a, 1)";
  return line_of(statement, clauses);
}

}  // namespace tc::test
