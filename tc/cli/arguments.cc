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
std::optional<Scalar> parse_scalar(const lang::Parameter& parameter, const std::string& text) {
  char* end = nullptr;
  const double real = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0') return std::nullopt;
  if (is_floating(parameter.type)) return api::floating_argument(real, parameter.type);
  if (const auto integer = parse_integer(text)) {
    if (const auto scalar = api::integer_argument(*integer, parameter.type)) return scalar;
  }
  throw Error(fmt::format("'{}' has the type {}, which cannot hold {}", parameter.name, name_of(parameter.type), text));
}

/// Sizes as in "128x256"; nothing if the text has another form.
std::optional<Layout> parse_shape(const lang::Parameter& parameter, std::string_view text) {
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;
  if (text.find_first_not_of("0123456789x") != std::string_view::npos) return std::nullopt;
  std::vector<std::int64_t> shape;
  std::int64_t elements = 1;
  for (const char* at = text.begin();; ++at) {
    std::int64_t size = 0;
    const auto [end, failure] = std::from_chars(at, text.end(), size);
    if (failure == std::errc::invalid_argument) return std::nullopt;
    if (failure != std::errc() || __builtin_mul_overflow(elements, size, &elements) || elements > kMaxElements) {
      throw Error(fmt::format("'{}' does not fit in memory with the shape {}", parameter.name, text));
    }
    shape.push_back(size);
    if ((at = end) == text.end()) return Layout::dense(parameter.type, shape);
  }
}

/// The ways to give a value to `parameter`.
std::string forms_of(const lang::Parameter& parameter, Shapes shapes) {
  const std::string file = parameter.name + "=FILE.npy";
  if (parameter.rank == 0) {
    return fmt::format("{}, or as a number like {}={}", file, parameter.name,
                       is_floating(parameter.type) ? "0.5" : "1");
  }
  if (shapes == Shapes::Refused) return file;
  return fmt::format("{}, or as a shape like {}={}", file, parameter.name,
                     fmt::join(std::vector(parameter.rank, 64), "x"));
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

void add_input(const lang::Parameter& parameter, const std::string& text, Shapes shapes, Arguments& arguments) {
  if (shapes == Shapes::Accepted && parameter.rank > 0) {
    if (const auto layout = parse_shape(parameter, text)) {
      arguments.signature.inputs.push_back({*layout});
      arguments.inputs.emplace_back();
      return;
    }
  }
  const auto number = parameter.rank == 0 ? parse_scalar(parameter, text) : std::nullopt;
  HostArray array =
      number ? array_of(*number) : read_array(parameter.name, text, "give it as " + forms_of(parameter, shapes));
  if (!number) arguments.files.push_back(text);
  Argument argument{array.layout};
  if (array.layout.rank() == 0) {
    argument.by_value = is_floating(array.layout.type);
    if (!argument.by_value) argument.constant = load_scalar(array.layout.type, array.bytes.data());
  }
  arguments.signature.inputs.push_back(std::move(argument));
  arguments.inputs.emplace_back(std::move(array.bytes));
}

std::map<std::string, std::string> values_by_name(const lang::CheckedDef& def, std::span<const std::string> words) {
  std::map<std::string, std::string> values;
  for (const std::string& word : words) {
    const std::string name = word.substr(0, word.find('='));
    const auto output = std::ranges::find(def.outputs, name, &lang::Parameter::name);
    if (output == def.outputs.end() && std::ranges::count(def.inputs, name, &lang::Parameter::name) == 0) {
      throw Error(
          fmt::format("'{}' is no input of '{}', which takes ({})", name, def.name, lang::names_of(def.inputs)));
    }
    if (output != def.outputs.end() && output->accumulator == ReduceOp::None) {
      throw Error(fmt::format("'{}' is an output of '{}', and no accumulator, so it takes no value", name, def.name));
    }
    if (!values.emplace(name, word.substr(name.size() + 1)).second)
      throw Error(fmt::format("'{}' is given twice", name));
  }
  return values;
}

}  // namespace

Arguments read_arguments(const lang::CheckedDef& def, std::span<const std::string> words, Shapes shapes) {
  const std::map<std::string, std::string> values = values_by_name(def, words);
  Arguments arguments;
  for (const lang::Parameter& input : def.inputs) {
    if (!values.contains(input.name)) {
      throw Error(fmt::format("the input '{}' is missing; give it as {}", input.name, forms_of(input, shapes)));
    }
    add_input(input, values.at(input.name), shapes, arguments);
  }
  lang::check_signature(def, arguments.signature);
  for (const lang::Parameter& output : def.outputs) {
    auto& start = arguments.accumulators.emplace_back();
    if (!values.contains(output.name)) continue;
    start = to_row_major(read_array(output.name, values.at(output.name)));
    arguments.files.push_back(values.at(output.name));
  }
  return arguments;
}

}  // namespace tc::cli
