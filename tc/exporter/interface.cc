#include "tc/exporter/interface.h"

#include <fmt/format.h>

#include "tc/codegen/c_names.h"
#include "tc/core/executable.h"
#include "tc/core/overlap.h"

namespace tc::exporter {
namespace {

/// C has no narrow floats, so a scalar of one is its bits, and an array may be of any type.
std::string c_type_of(const BufferSlot& slot) {
  const Type type = slot.layout.type;
  const std::string element = is_narrow_float(type)
                                  ? (slot.by_value ? fmt::format("{}_t", name_of(unsigned_like(type))) : "void")
                              : type == Type::Bool ? "uint8_t"
                                                   : fmt::format("{}{}", name_of(type), is_integer(type) ? "_t" : "");
  return slot.by_value ? element : fmt::format("{}{}*", slot.is_result() ? "" : "const ", element);
}

}  // namespace

Interface::Interface(std::string name, const LaunchList& list) : name_(std::move(name)), list_(list) {
  CNames names;
  for (const char* own : {"workspace", "status", "stream", "errno", "omp_get_max_threads"}) names.claim(own);
  for (const BufferSlot& slot : list.buffers) {
    if (slot.role == Role::Temporary) break;
    // The headers' types end so.
    const std::string wish = slot.name.ends_with("_t") ? slot.name + '0' : slot.name;
    parameters_.push_back(is_compile_time(slot) ? "" : names.claim(wish));
  }
}

std::string Interface::macro(std::string_view suffix) const {
  std::string text = name_;
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return fmt::format("{}_{}", text, suffix);
}

std::string Interface::declaration(std::string_view more) const {
  std::string text = fmt::format("int {}_run(", name_);
  for (std::size_t row = 0; row < parameters_.size(); ++row) {
    if (!parameters_[row].empty()) text += fmt::format("{} {}, ", c_type_of(list_.buffers[row]), parameters_[row]);
  }
  return fmt::format("{}void* workspace{})", text, more);
}

std::string Interface::checks(std::string_view code) const {
  std::string text;
  const auto check = [&](std::string_view pointer, int alignment, int misalignment) {
    text +=
        fmt::format("  if (!{0} || (uintptr_t){0} % {1} != {2}) return {3};\n", pointer, alignment, misalignment, code);
  };
  for (std::size_t row = 0; row < parameters_.size(); ++row) {
    const Layout& layout = list_.buffers[row].layout;
    if (parameters_[row].empty() || list_.buffers[row].by_value || layout.elements() == 0) continue;
    const int alignment = layout.rank() == 0 ? size_of(layout.type) : kVectorBytes;
    check(parameters_[row], alignment, layout.misalignment % alignment);
  }
  return text + overlap_checks(code) +
         fmt::format("  if ({} > 0 && (!workspace || (uintptr_t)workspace % {} != 0)) return {};\n",
                     macro("WORKSPACE_BYTES"), kVectorBytes, code);
}

std::string Interface::overlap_checks(std::string_view code) const {
  const auto is_array = [&](int row) {
    return !parameters_[row].empty() && !list_.buffers[row].by_value && list_.buffers[row].layout.elements() > 0;
  };
  std::string text;
  for (int output = 0; output < std::ssize(parameters_); ++output) {
    if (!list_.buffers[output].is_result() || !is_array(output)) continue;
    for (int other = 0; other < std::ssize(parameters_); ++other) {
      if (!is_array(other) || (other >= output && list_.buffers[other].is_result())) continue;
      const Interval a = byte_span(list_.buffers[output].layout), b = byte_span(list_.buffers[other].layout);
      const bool may_be_same = std::ranges::count(list_.in_place, std::pair(other, output)) > 0;
      // They overlap if the distance between them lies in an interval, which one unsigned comparison tests.
      text += fmt::format(
          "  if ((uintptr_t){0} - (uintptr_t){1} + {2} < {3}u{4}) return {5};\n", parameters_[output],
          parameters_[other], a.high - b.low, a.size() + b.size() - 1,
          may_be_same ? fmt::format(" && (const void*){} != {}", parameters_[output], parameters_[other]) : "", code);
    }
  }
  return text;
}

std::string Interface::address(int row) const {
  if (row < std::ssize(parameters_)) return "(char*)" + parameters_[row];
  return fmt::format("(char*)workspace + {}", std::max<std::int64_t>(list_.buffers[row].workspace_offset, 0));
}

std::string Interface::parameters_of(const Launch& launch, std::vector<std::string> more) const {
  std::vector<std::string> addresses, pointers;
  for (const int row : launch.arguments) {
    const bool by_value = list_.buffers[row].by_value;
    pointers.push_back(by_value ? '&' + parameters_[row] : fmt::format("&tc_arrays[{}]", addresses.size()));
    if (!by_value) addresses.push_back(address(row));
  }
  std::ranges::move(more, std::back_inserter(pointers));
  return fmt::format("    void* tc_arrays[] = {{{}}};\n    void* tc_parameters[] = {{{}}};\n",
                     fmt::join(addresses, ", "), fmt::join(pointers, ", "));
}

}  // namespace tc::exporter
