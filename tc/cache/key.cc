#include "tc/cache/key.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/base/error.h"
#include "tc/base/hash.h"
#include "tc/options/cost_table.h"

namespace tc {

std::vector<KeyTensor> outputs_in_key(std::vector<KeyTensor> outputs) {
  const auto is_dense = [](const Layout& layout) { return layout == Layout::dense(layout.type, layout.shape); };
  if (std::ranges::all_of(outputs, is_dense, &KeyTensor::layout)) outputs.clear();
  return outputs;
}

// It names files, so the text must never change. A collision would only make two problems share a file.
std::string hash_of(const Problem& problem) {
  std::string text = problem.id + '\n' + problem.deviceStr;
  for (const std::vector<KeyTensor>* tensors : {&problem.inputs, &problem.outputs}) {
    text += '\n';
    for (const auto& [layout, by_value] : *tensors) {
      text += fmt::format("{}:{}:{}:{}:{:d};", name_of(layout.type), fmt::join(layout.shape, ","),
                          fmt::join(layout.strides, ","), layout.misalignment, by_value);
    }
  }
  return to_string(digest_of(text));
}

// Another cost table chooses other kernels.
const char* compiler_version() {
  static const std::string version = digest_of_sources() + digest_of_given_cost_table();
  return version.c_str();
}

std::uint32_t dlpack_code_of(Type type) {
  if (type == Type::Bool) return 6;
  if (type == Type::BFloat16) return 4;
  if (is_8_bit_float(type)) return type == Type::Float8E4M3 ? 10 : 12;
  if (is_floating(type)) return 2;
  return is_unsigned(type) ? 1 : 0;
}

Type type_from_dlpack(std::uint32_t code, std::uint32_t bits, std::uint32_t lanes) {
  for (int number = 0; number < static_cast<int>(Type::Index); ++number) {
    const auto type = static_cast<Type>(number);
    if (code == dlpack_code_of(type) && bits == 8U * size_of(type) && lanes == 1) return type;
  }
  throw Error("a cache entry has an unknown type");
}

Layout normal_layout(Layout layout) {
  const bool is_empty = std::ranges::count(layout.shape, 0) > 0;
  std::int64_t elements = 1;
  for (const std::int64_t size : layout.shape) {
    if (size < 0 || (!is_empty && __builtin_mul_overflow(elements, size, &elements))) {
      throw Error("a cache entry has an impossible shape");
    }
  }
  if (layout.strides.empty()) layout.strides = Layout::dense(layout.type, layout.shape).strides;
  if (layout.strides.size() != layout.shape.size()) throw Error("a cache entry has not as many strides as sizes");
  for (int d = 0; d < layout.rank(); ++d) {
    if (is_empty || layout.shape[d] == 1) layout.strides[d] = 0;
  }
  return layout;
}

}  // namespace tc
