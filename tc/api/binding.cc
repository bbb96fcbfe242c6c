#include "tc/api/binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "tc/base/arithmetic.h"
#include "tc/base/error.h"
#include "tc/cache/key.h"

namespace tc::api {
namespace {

Type type_of(const DLDataType& dtype, std::string_view name) {
  for (int i = 0; i < static_cast<int>(Type::Index); ++i) {
    const DLDataType candidate = to_dlpack(static_cast<Type>(i));
    if (dtype.code == candidate.code && dtype.bits == candidate.bits && dtype.lanes == 1) return static_cast<Type>(i);
  }
  throw Error(fmt::format("'{}' has a type that the language lacks (DLPack code {}, {} bits, {} lanes)", name,
                          dtype.code, dtype.bits, dtype.lanes));
}

DLDevice place_of(const DLTensor& tensor, std::string_view name) {
  switch (tensor.device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return kHost;
    case kDLCUDA:
    case kDLCUDAManaged: return {kDLCUDA, tensor.device.device_id};
    default:
      throw Error(fmt::format("'{}' is neither on the host nor on a CUDA GPU (DLPack device type {})", name,
                              static_cast<int>(tensor.device.device_type)));
  }
}

/// Keeps every later product of sizes, strides and bytes within 64 bits.
bool is_addressable(const DLTensor& tensor) {
  constexpr __int128 kLimit = __int128{1} << 56;
  const std::span shape(tensor.shape, tensor.ndim);
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) return false;
  if (std::ranges::count(shape, 0) > 0) return true;
  __int128 elements = 1, reach = 0;
  for (int d = 0; d < tensor.ndim; ++d) {
    elements *= shape[d];
    const __int128 stride = tensor.strides ? tensor.strides[d] : 0;
    reach += (stride < 0 ? -stride : stride) * (shape[d] - 1);
    if (elements > kLimit || reach > kLimit) return false;
  }
  return true;
}

/// Finds the one device on which a call's arrays lie.
class Placement {
 public:
  void add(const DLDevice& place, std::string_view name) {
    if (!place_) {
      place_ = place;
      first_ = name;
    } else if (*place_ != place) {
      throw Error(fmt::format("'{}' is on {}, but '{}' is on {}", name, to_string(place), first_, to_string(*place_)));
    }
  }
  const std::optional<DLDevice>& place() const { return place_; }

 private:
  std::optional<DLDevice> place_;
  std::string_view first_;
};

Argument argument_of(const DLTensor& tensor, const lang::Parameter& parameter, Placement& placement) {
  const std::string& name = parameter.name;
  Argument argument{layout_of(tensor, name)};
  const Type type = argument.layout.type;
  const DLDevice place = place_of(tensor, name);
  if (tensor.ndim > 0 || parameter.inout || (place != kHost && is_floating(type))) {
    placement.add(place, name);
    return argument;
  }
  if (place != kHost)
    throw Error(fmt::format("the scalar '{}' must be on the host, as its value is compiled in", name));
  argument.by_value = is_floating(type);
  if (argument.by_value) return argument;
  if (!tensor.data) throw Error(fmt::format("the scalar '{}' has no value", name));
  argument.constant = load_scalar(type, address_of(tensor));
  return argument;
}

}  // namespace

std::string to_string(const DLDevice& place) {
  return place == kHost ? "cpu" : fmt::format("cuda:{}", place.device_id);
}

DLDataType to_dlpack(Type type) {
  return {static_cast<std::uint8_t>(dlpack_code_of(type)), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

Layout layout_of(const DLTensor& tensor, std::string_view name) {
  const Type type = type_of(tensor.dtype, name);
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape) || !is_addressable(tensor)) {
    throw Error(fmt::format("'{}' has an impossible shape or impossible strides", name));
  }
  Layout layout = Layout::dense(type, {tensor.shape, tensor.shape + tensor.ndim});
  if (layout.elements() == 0) return layout;
  for (int d = 0; tensor.strides && d < tensor.ndim; ++d) {
    if (layout.shape[d] != 1) layout.strides[d] = tensor.strides[d];
  }
  layout.misalignment = static_cast<int>(reinterpret_cast<std::uintptr_t>(address_of(tensor)) % kVectorBytes);
  if (layout.misalignment % size_of(type) != 0) {
    throw Error(
        fmt::format("the data of '{}' is not aligned to its elements' {} bytes; pass a copy", name, size_of(type)));
  }
  // A single element is never accessed as part of a vector, so one kernel serves it wherever it lies.
  if (layout.elements() == 1) layout.misalignment = 0;
  return layout;
}

bool same(const Argument& a, const Argument& b) {
  return a.layout == b.layout && a.by_value == b.by_value &&
         a.constant.value_or(Scalar{}).integer == b.constant.value_or(Scalar{}).integer;
}

std::string describe(const Argument& argument) {
  if (argument.constant)
    return fmt::format("the {} {}", name_of(argument.layout.type), tc::to_string(*argument.constant));
  return tc::to_string(argument.layout) + (argument.by_value ? " on the host" : "");
}

bool Binding::operator==(const Binding& other) const {
  return place.value_or(DLDevice{}) == other.place.value_or(DLDevice{}) &&
         std::ranges::equal(signature.inputs, other.signature.inputs, same) &&
         signature.outputs == other.signature.outputs;
}

std::size_t BindingHash::operator()(const Binding& binding) const noexcept {
  std::size_t hash = 0;
  const auto add = [&](std::int64_t value) { hash = hash * 0x9e3779b97f4a7c15 + value; };
  for (const Argument& input : binding.signature.inputs) {
    std::ranges::for_each(input.layout.shape, add);
    std::ranges::for_each(input.layout.strides, add);
    if (input.constant) add(input.constant->integer);
  }
  return hash;
}

void check_count(const lang::Def& def, std::span<const lang::Declaration> parameters, std::string_view kind,
                 std::size_t given) {
  if (given == parameters.size()) return;
  std::vector<std::string_view> names;
  for (const lang::Declaration& parameter : parameters) names.push_back(parameter.name.text);
  throw Error(fmt::format("'{}' has the {} ({}), but got {}", def.name.text, kind, fmt::join(names, ", "), given));
}

lang::Actual actual_of(const DLTensor& tensor, std::string_view name) {
  return {lang::Typing{type_of(tensor.dtype, name)}, tensor.ndim};
}

std::shared_ptr<const lang::CheckedDef> instantiate(const lang::Entry& entry, Tensors inputs) {
  if (!entry.def().is_generic()) return entry.instantiate();
  check_count(entry.def(), entry.def().inputs, "inputs", inputs.size());
  std::vector<lang::Actual> actuals;
  for (const DLTensor& input : inputs)
    actuals.push_back(actual_of(input, entry.def().inputs[actuals.size()].name.text));
  return entry.instantiate(actuals);
}

Binding bind(const lang::CheckedDef& def, Tensors inputs, Tensors outputs) {
  check_count(def.syntax(), def.syntax().inputs, "inputs", inputs.size());
  if (!outputs.empty()) check_count(def.syntax(), def.syntax().outputs, "outputs", outputs.size());
  Signature signature;
  Placement placement;
  signature.inputs.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    signature.inputs.push_back(argument_of(inputs[i], def.inputs[i], placement));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = def.outputs[i].name;
    signature.outputs.push_back(layout_of(outputs[i], name));
    placement.add(place_of(outputs[i], name), name);
  }
  if (std::ranges::all_of(signature.outputs, is_dense)) signature.outputs.clear();
  return {std::move(signature), placement.place()};
}

void take_fingerprint(const lang::CheckedDef& def, Tensors inputs, Tensors outputs, std::string& bytes) {
  const auto add = [&](const void* from, std::size_t count) { bytes.append(static_cast<const char*>(from), count); };
  bytes.clear();
  for (const Tensors tensors : {inputs, outputs}) {
    for (const DLTensor& tensor : tensors) {
      const DLDataType& dtype = tensor.dtype;
      const bool on_host = tensor.device.device_type == kDLCPU || tensor.device.device_type == kDLCUDAHost;
      const bool is_integer = dtype.code == kDLInt || dtype.code == kDLUInt || dtype.code == kDLBool;
      const bool has_value = tensors.data() == inputs.data() && tensor.ndim == 0 && on_host && is_integer &&
                             tensor.data && !def.inputs[&tensor - inputs.data()].inout;
      const auto misalignment = static_cast<int>(reinterpret_cast<std::uintptr_t>(address_of(tensor)) % kVectorBytes);
      const std::array<int, 9> head{tensor.device.device_type,
                                    tensor.device.device_id,
                                    dtype.code,
                                    dtype.bits,
                                    dtype.lanes,
                                    tensor.ndim,
                                    misalignment,
                                    tensor.strides != nullptr,
                                    has_value};
      add(head.data(), sizeof head);
      if (tensor.ndim > 0 && tensor.shape) add(tensor.shape, tensor.ndim * sizeof *tensor.shape);
      if (tensor.ndim > 0 && tensor.strides) add(tensor.strides, tensor.ndim * sizeof *tensor.strides);
      if (has_value) add(address_of(tensor), dtype.bits / 8);
    }
  }
}

bool is_dense(const Layout& layout) {
  std::int64_t stride = layout.elements() == 0 ? 0 : 1;
  for (int d = layout.rank() - 1; d >= 0; --d) {
    if (layout.strides[d] != (layout.shape[d] == 1 ? 0 : stride)) return false;
    stride *= layout.shape[d];
  }
  return layout.misalignment == 0;
}

}  // namespace tc::api
