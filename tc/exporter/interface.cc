#include "tc/exporter/interface.h"

#include <fmt/format.h>

#include <functional>

#include "tc/codegen/c_names.h"
#include "tc/core/executable.h"
#include "tc/core/overlap.h"
#include "tc/exporter/formulas.h"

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

std::string evaluation(const Formulas& formulas, std::span<const std::string> sizes, std::string_view code) {
  return fmt::format(
      "  const long long tc_values[] = {{{}}};\n  long long tc_n[{}];\n  if (!tc_evaluate(tc_n, tc_values)) return "
      "{};\n",
      fmt::join(sizes, ", "), formulas.nodes.size(), code);
}

}  // namespace

Interface::Interface(std::string name, LaunchList list) : name_(std::move(name)), list_(std::move(list)) {
  CNames names;
  for (const char* own : {"workspace", "status", "stream", "errno", "omp_get_max_threads"}) names.claim(own);
  // The headers' types end so.
  const auto claim = [&](const std::string& wish) { return names.claim(wish.ends_with("_t") ? wish + '0' : wish); };
  for (const BufferSlot& slot : list_.buffers) {
    if (slot.role != Role::Temporary) parameters_.push_back(is_compile_time(slot) ? "" : claim(slot.name));
  }
  if (!list_.formulas) return;
  for (const Parameter& parameter : list_.formulas->parameters) {
    std::string name = parameter.name;
    std::ranges::replace_if(name, std::not_fn(is_word_character), '_');
    sizes_.push_back(claim(name));
  }
  for (auto node = list_.formulas->results.begin(); const std::int64_t* const field : numbers_of(list_))
    nodes_[field] = *node++;
}

std::string Interface::number(const std::int64_t& field) const {
  return list_.formulas ? value_of(*list_.formulas, nodes_.at(&field)) : std::to_string(field);
}

std::vector<std::string> Interface::numbers(std::span<const std::int64_t> fields) const {
  std::vector<std::string> texts;
  for (const std::int64_t& field : fields) texts.push_back(number(field));
  return texts;
}

std::string Interface::workspace_size() const {
  return list_.formulas ? fmt::format("{}_workspace_bytes({})", name_, fmt::join(sizes_, ", "))
                        : macro("WORKSPACE_BYTES");
}

std::string Interface::workspace_declaration() const {
  return fmt::format("size_t {}_workspace_bytes(int64_t {})", name_, fmt::join(sizes_, ", int64_t "));
}

std::string Interface::definitions(std::string_view extra) const {
  const std::string text = !list_.formulas
                               ? ""
                               : fmt::format("{}{} {{\n{}  return (size_t){}{};\n}}\n\n", evaluator_of(*list_.formulas),
                                             workspace_declaration(), evaluation(*list_.formulas, sizes_, "0"),
                                             number(list_.workspace_bytes), extra);
  return quotient_for(text + in_loops([](std::size_t) { return ""; })) + text;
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
  for (const std::string& size : sizes_) text += fmt::format("int64_t {}, ", size);
  return fmt::format("{}void* workspace{})", text, more);
}

std::string Interface::checks(std::string_view code) const {
  std::string text = list_.formulas ? evaluation(*list_.formulas, sizes_, code) : "";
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
         fmt::format("  if ({} > 0 && (!workspace || (uintptr_t)workspace % {} != 0)) return {};\n", workspace_size(),
                     kVectorBytes, code);
}

std::array<std::string, 2> Interface::reach_of(int row) const {
  const Layout& layout = list_.buffers[row].layout;
  const Interval span = byte_span(layout);
  if (!list_.formulas) return {std::to_string(-span.low), std::to_string(span.high)};
  const int size = size_of(layout.type);
  std::array<std::string, 2> reach{"0", std::to_string(size - 1)};
  for (int d = 0; d < layout.rank(); ++d) {
    const bool is_down = layout.strides[d] < 0;
    reach[is_down ? 0 : 1] += fmt::format(" {} ({} - 1) * {} * {}", is_down ? '-' : '+', number(layout.shape[d]),
                                          number(layout.strides[d]), size);
  }
  return reach;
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
      const std::array a = reach_of(output), b = reach_of(other);
      const std::string shift = a[1] + " + " + b[0];
      const bool may_be_same = std::ranges::count(list_.in_place, std::pair(other, output)) > 0;
      // They overlap if the distance between them lies in an interval, which one unsigned comparison tests.
      text += fmt::format(
          "  if ((uintptr_t){0} - (uintptr_t){1} + ({2}) <= (uintptr_t){2} + {3}{4}) return {5};\n",
          parameters_[output], parameters_[other], shift, a[0] + " + " + b[1],
          may_be_same ? fmt::format(" && (const void*){} != {}", parameters_[output], parameters_[other]) : "", code);
    }
  }
  return text;
}

bool Interface::is_swapped(int row) const {
  return std::ranges::any_of(list_.loops, [&](const LaunchLoop& loop) {
    return std::ranges::any_of(loop.swaps, [&](const auto& pair) { return pair.first == row || pair.second == row; });
  });
}

std::string Interface::address(int row) const { return is_swapped(row) ? fmt::format("tc_row{}", row) : home_of(row); }

std::string Interface::in_loops(const std::function<std::string(std::size_t)>& start) const {
  std::string text;
  for (int row = 0; row < std::ssize(list_.buffers); ++row) {
    if (is_swapped(row)) text += fmt::format("  char* {} = {};\n", address(row), home_of(row));
  }
  std::vector<const LaunchLoop*> open;
  std::vector<std::string> indices;
  auto next = list_.loops.begin();
  for (int launch = 0; launch < std::ssize(list_.launches); ++launch) {
    for (; next != list_.loops.end() && next->first == launch; open.push_back(&*next++)) {
      std::vector<std::string> given = indices;
      std::ranges::move(numbers(next->values), std::back_inserter(given));
      text += fmt::format("  for (long long {0} = {1}; {0} < {2}; ++{0}) {{\n",
                          indices.emplace_back(fmt::format("tc_index{}", next - list_.loops.begin())),
                          spelled_out(next->bounds, next->bounds.results[0], given),
                          spelled_out(next->bounds, next->bounds.results[1], given));
    }
    text += start(launch);
    for (; !open.empty() && open.back()->end == launch + 1; open.pop_back(), indices.pop_back()) {
      for (const auto& [one, other] : open.back()->swaps)
        text += fmt::format("  {{ char* tc_old = {0}; {0} = {1}; {1} = tc_old; }}\n", address(one), address(other));
      text += "  }\n";
    }
  }
  return text;
}

std::string Interface::home_of(int row) const {
  if (row < std::ssize(parameters_)) return "(char*)" + parameters_[row];
  const std::int64_t& offset = list_.buffers[row].workspace_offset;
  return "(char*)workspace + " + (offset < 0 ? "0" : number(offset));
}

std::string Interface::parameters_of(const Launch& launch, std::vector<std::string> more) const {
  std::vector<std::string> addresses, pointers;
  for (const int row : launch.arguments) {
    const bool by_value = list_.buffers[row].by_value;
    pointers.push_back(by_value ? '&' + parameters_[row] : fmt::format("&tc_arrays[{}]", addresses.size()));
    if (!by_value) addresses.push_back(address(row));
  }
  std::vector<std::string> given = numbers(launch.values);
  for (std::size_t loop = 0; loop < list_.loops.size(); ++loop) {
    for (const auto& [user, position] : list_.loops[loop].uses) {
      if (&list_.launches[user] == &launch) given[position] = fmt::format("tc_index{}", loop);
    }
  }
  // A kernel may read only the low half of one.
  const std::string values =
      launch.values.empty() ? "" : fmt::format("    long long tc_given[] = {{{}}};\n", fmt::join(given, ", "));
  for (std::size_t i = 0; i < launch.values.size(); ++i) pointers.push_back(fmt::format("&tc_given[{}]", i));
  std::ranges::move(more, std::back_inserter(pointers));
  return values + fmt::format("    void* tc_arrays[] = {{{}}};\n    void* tc_parameters[] = {{{}}};\n",
                              fmt::join(addresses, ", "), fmt::join(pointers, ", "));
}

}  // namespace tc::exporter
