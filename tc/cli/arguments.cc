#include "tc/cli/arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>

#include "tc/api/numbers.h"
#include "tc/base/error.h"
#include "tc/base/system/files.h"

namespace tc::cli {
namespace {

/// An optional sign, and then decimal or `0x` hexadecimal digits.
std::optional<__int128> parse_integer(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  if (hexadecimal) text.remove_prefix(2);
  std::uint64_t magnitude = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), magnitude, hexadecimal ? 16 : 10);
  if (failure != std::errc() || end != text.end()) return std::nullopt;
  return negative ? -__int128{magnitude} : __int128{magnitude};
}

/// Nothing if the text is no number at all.
std::optional<double> parse_real(const std::string& text) {
  char* end = nullptr;
  const double real = std::strtod(text.c_str(), &end);
  return text.empty() || *end != '\0' ? std::nullopt : std::optional(real);
}

Scalar scalar_of(const lang::Parameter& parameter, const std::string& number) {
  if (is_floating(parameter.type)) return api::floating_argument(parse_real(number).value(), parameter.type);
  if (const auto integer = parse_integer(number)) {
    if (const auto scalar = api::integer_argument(*integer, parameter.type)) return *scalar;
  }
  throw Error(
      fmt::format("'{}' has the type {}, which cannot hold {}", parameter.name, name_of(parameter.type), number));
}

/// Sizes as in "128x256"; nothing if the text has another form.
std::optional<std::vector<std::int64_t>> parse_shape(std::string_view name, std::string_view text) {
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;
  if (text.find_first_not_of("0123456789x") != std::string_view::npos) return std::nullopt;
  std::vector<std::int64_t> shape;
  std::int64_t elements = 1;
  for (const char* at = text.begin();; ++at) {
    std::int64_t size = 0;
    const auto [end, failure] = std::from_chars(at, text.end(), size);
    if (failure == std::errc::invalid_argument) return std::nullopt;
    if (failure != std::errc() || __builtin_mul_overflow(elements, size, &elements) || elements > kMaxElements) {
      throw Error(fmt::format("'{}' does not fit in memory with the shape {}", name, text));
    }
    shape.push_back(size);
    if ((at = end) == text.end()) return shape;
  }
}

/// The ways to give a value to `input`.
std::string forms_of(const lang::Declaration& input, Shapes shapes) {
  const std::string file = fmt::format("{}=FILE.npy", input.name.text);
  if (input.sizes.empty()) {
    const bool is_real = is_floating(type_named(input.type).value_or(Type::Float));
    return fmt::format("{}, or as a number like {}={}", file, input.name.text, is_real ? "0.5" : "1");
  }
  if (shapes == Shapes::Refused) return file;
  return fmt::format("{}, or as a shape like {}={}", file, input.name.text,
                     fmt::join(std::vector(input.sizes.size(), 64), "x"));
}

/// `help` goes with a path that cannot be read, which may not have been meant as one.
HostArray read_array(const std::string& name, const std::string& path, std::string_view help = {}) {
  const auto failure = [&](std::string_view cause) { return Error(fmt::format("'{}': {}", name, cause)); };
  std::string content;
  try {
    content = read_file(path, npy_length);
  } catch (const Error& error) {
    throw failure(help.empty() || path.ends_with(".npy") ? error.what() : fmt::format("{}; {}", error.what(), help));
  } catch (const std::bad_alloc&) {
    throw failure(fmt::format("'{}' does not fit in memory", path));
  }
  try {
    return parse_npy(std::move(content));
  } catch (const Error& error) {
    throw failure(fmt::format("cannot read '{}': {}", path, error.what()));
  }
}

HostArray array_of(const Scalar& value) {
  HostArray array{Layout::dense(value.type, {}), std::string(size_of(value.type), '\0')};
  store_scalar(value, array.bytes.data());
  return array;
}

/// An input as the command line has it, before its type is known: an array, a shape, or else a number.
struct Word {
  std::string text;
  std::optional<HostArray> array;
  std::optional<std::vector<std::int64_t>> shape;
};

Word read_word(const lang::Declaration& input, const std::string& text, Shapes shapes) {
  const std::string name(input.name.text);
  if (input.sizes.empty() && parse_real(text)) return {text};
  if (shapes == Shapes::Accepted && !input.sizes.empty()) {
    if (auto shape = parse_shape(name, text)) return {.shape = std::move(shape)};
  }
  return {text, read_array(name, text, "give it as " + forms_of(input, shapes))};
}

lang::Actual actual_of(const Word& word) {
  if (word.shape) return {.rank = static_cast<int>(word.shape->size())};
  if (!word.array) {
    const std::optional<__int128> integer = parse_integer(word.text);
    return {integer ? lang::typing_of_literal(static_cast<std::int64_t>(*integer)) : lang::Typing{Type::Float, true}};
  }
  const Layout& layout = word.array->layout;
  return {is_8_bit_float(layout.type) ? std::nullopt : std::optional(lang::Typing{layout.type}), layout.rank()};
}

void add_input(const lang::Parameter& parameter, Word word, Arguments& arguments) {
  if (word.shape) {
    arguments.signature.inputs.push_back({Layout::dense(parameter.type, *word.shape)});
    arguments.inputs.emplace_back();
    return;
  }
  if (word.array) arguments.files.push_back(word.text);
  HostArray array = word.array ? *std::move(word.array) : array_of(scalar_of(parameter, word.text));
  if (is_8_bit_float(array.layout.type) && is_8_bit_float(parameter.type)) array.layout.type = parameter.type;
  Argument argument{array.layout};
  if (array.layout.rank() == 0 && !parameter.inout) {
    argument.by_value = is_floating(array.layout.type);
    if (!argument.by_value) argument.constant = load_scalar(array.layout.type, array.bytes.data());
  }
  arguments.signature.inputs.push_back(std::move(argument));
  arguments.inputs.emplace_back(std::move(array.bytes));
}

std::map<std::string, std::string, std::less<>> values_by_name(const lang::Def& def,
                                                               std::span<const std::string> words) {
  std::vector<std::string_view> inputs;
  for (const lang::Declaration& input : def.inputs) inputs.push_back(input.name.text);
  std::map<std::string, std::string, std::less<>> values;
  for (const std::string& word : words) {
    const std::string name = word.substr(0, word.find('='));
    const auto is_it = [&](const lang::Declaration& declared) { return declared.name.text == name; };
    if (std::ranges::none_of(def.inputs, is_it) && std::ranges::none_of(def.outputs, is_it))
      throw Error(
          fmt::format("'{}' is no input of '{}', which takes ({})", name, def.name.text, fmt::join(inputs, ", ")));
    if (!values.emplace(name, word.substr(name.size() + 1)).second)
      throw Error(fmt::format("'{}' is given twice", name));
  }
  return values;
}

}  // namespace

std::pair<std::shared_ptr<const lang::CheckedDef>, Arguments> read_arguments(const lang::Entry& entry,
                                                                             std::span<const std::string> words,
                                                                             Shapes shapes) {
  const auto values = values_by_name(entry.def(), words);
  std::vector<Word> given;
  std::vector<lang::Actual> actuals;
  for (const lang::Declaration& input : entry.def().inputs) {
    const auto value = values.find(input.name.text);
    if (value == values.end())
      throw Error(fmt::format("the input '{}' is missing; give it as {}", input.name.text, forms_of(input, shapes)));
    actuals.push_back(actual_of(given.emplace_back(read_word(input, value->second, shapes))));
  }
  const std::shared_ptr<const lang::CheckedDef> instance = entry.instantiate(actuals);
  const lang::CheckedDef& def = *instance;
  Arguments arguments;
  for (std::size_t i = 0; i < given.size(); ++i) add_input(def.inputs[i], std::move(given[i]), arguments);
  lang::check_signature(def, arguments.signature);
  for (const lang::Parameter& output : def.outputs) {
    auto& start = arguments.accumulators.emplace_back();
    if (!values.contains(output.name)) continue;
    if (output.accumulator == ReduceOp::None)
      throw Error(
          fmt::format("'{}' is an output of '{}', and no accumulator, so it takes no value", output.name, def.name));
    start = to_row_major(read_array(output.name, values.at(output.name)));
    if (is_8_bit_float(start->layout.type) && is_8_bit_float(output.type)) start->layout.type = output.type;
    arguments.files.push_back(values.at(output.name));
  }
  return {instance, std::move(arguments)};
}

}  // namespace tc::cli
