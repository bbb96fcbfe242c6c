// A kernel that was written by hand, as an `Executable`.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "tc/base/arithmetic.h"
#include "tc/cache/process_cache.h"
#include "tc/core/build.h"
#include "tc/core/compile.h"
#include "tc/cuda/nvrtc.h"

namespace tc {
namespace {

/// The value of a parameter that is known when compiling; nothing for one that comes with each call.
using Constant = std::optional<std::array<char, sizeof(std::int64_t)>>;

struct Parameters {
  void add_constant(const Scalar& value, const std::string& name) {
    store_scalar(value, constants.emplace_back(std::in_place)->data());
    sizes.push_back(size_of(value.type));
    texts.push_back(fmt::format("{} {}", name_of(value.type), name));
  }

  void add_tensor(const BufferSlot& slot, int row) {
    constants.emplace_back();
    rows.push_back(row);
    sizes.push_back(slot.by_value ? size_of(slot.layout.type) : -1);
    texts.push_back(fmt::format("{}{} {}", name_of(slot.layout.type), slot.by_value ? "" : "*", slot.name));
  }

  std::vector<Constant> constants;
  /// In bytes; -1 for a pointer.
  std::vector<int> sizes;
  std::vector<std::string> texts;
  /// Of those that come with each call.
  std::vector<int> rows;
};

class KernelWithConstants final : public LoadedKernel {
 public:
  KernelWithConstants(std::unique_ptr<LoadedKernel> kernel, std::vector<Constant> constants)
      : kernel_(std::move(kernel)), constants_(std::move(constants)) {}

  void launch(const Launch& launch, std::span<void*> parameters, Stream stream) const override {
    std::vector<void*> all;
    all.reserve(constants_.size());
    auto given = parameters.begin();
    for (const Constant& constant : constants_)
      all.push_back(constant ? const_cast<char*>(constant->data()) : *given++);
    kernel_->launch(launch, all, stream);
  }

 private:
  std::unique_ptr<LoadedKernel> kernel_;
  std::vector<Constant> constants_;
};

Parameters kernel_parameters(const SourceKernel& kernel, const LaunchList& list, const Signature& signature) {
  Parameters parameters;
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    parameters.add_constant({Type::Int32, kernel.parameters[i]}, fmt::format("parameter{}", i));
  }
  const auto inputs = static_cast<int>(signature.inputs.size());
  for (int row = inputs; row < std::ssize(list.buffers); ++row) parameters.add_tensor(list.buffers[row], row);
  for (int row = 0; row < inputs; ++row) {
    if (const std::optional<Scalar>& value = signature.inputs[row].constant) {
      parameters.add_constant(*value, list.buffers[row].name);
    } else {
      parameters.add_tensor(list.buffers[row], row);
    }
  }
  return parameters;
}

void check_launch(const SourceKernel& kernel, const Device& device) {
  const std::string& name = kernel.specializedName;
  if (device.on_host()) throw Error(fmt::format("the kernel '{}' is CUDA, and needs a GPU", name));
  if (name.empty() || !std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; })) {
    throw Error(fmt::format("'{}' is not the name of a kernel", name));
  }
  constexpr std::array<std::int64_t, 3> kLargestBlock{1024, 1024, 64};
  const auto& [grid, block] = std::tie(kernel.grid, kernel.block);
  bool fits = true;
  for (int d = 0; d < 3; ++d) {
    fits = fits && grid[d] >= 1 && grid[d] <= kLargestGrid[d] && block[d] >= 1 && block[d] <= kLargestBlock[d];
  }
  if (!fits || block[0] * block[1] * block[2] > device.target().max_threads_per_block) {
    throw Error(fmt::format("the kernel '{}' cannot be launched with a grid of ({}) and a block of ({})", name,
                            fmt::join(grid, ","), fmt::join(block, ",")));
  }
}

/// The driver trusts a launch to pass what the kernel takes, so the compiler is made to compare the two.
std::string with_check_of_parameters(const SourceKernel& kernel, const Parameters& parameters) {
  constexpr std::string_view kTemplates = R"(
#line 1 "the check of the parameters"
template <class T> struct tc_size { static constexpr int value = sizeof(T); };
template <class T> struct tc_size<T*> { static constexpr int value = -1; };
template <class T> struct tc_size<T* __restrict__> { static constexpr int value = -1; };
template <int...> struct tc_sizes {};
template <class... T> __device__ tc_sizes<tc_size<T>::value...> tc_sizes_of(void (*)(T...));
template <class A, class B> constexpr bool tc_same = false;
template <class A> constexpr bool tc_same<A, A> = true;
)";
  return fmt::format(
      R"x({0}{1}static_assert(tc_same<decltype(tc_sizes_of({2})), tc_sizes<{3}>>, "{2} must take ({4})");)x"
      "\n",
      kernel.source, kTemplates, kernel.specializedName, fmt::join(parameters.sizes, ", "),
      fmt::join(parameters.texts, ", "));
}

}  // namespace

std::shared_ptr<const Executable> compile_manual(const lang::CheckedDef& def, const Signature& signature,
                                                 const std::shared_ptr<const Device>& device,
                                                 const SourceKernel& kernel) {
  check_launch(kernel, *device);
  LaunchList list{.name = def.name, .buffers = parameters_of(def, signature)};
  Parameters parameters = kernel_parameters(kernel, list, signature);
  list.launches.push_back(
      {.name = kernel.specializedName, .grid = kernel.grid, .block = kernel.block, .arguments = parameters.rows});
  const std::string binary = device->compile({}, with_check_of_parameters(kernel, parameters));
  if (!cuda::has_kernel(binary, kernel.specializedName)) {
    throw Error(fmt::format(R"(the kernel '{}' must be declared extern "C" __global__)", kernel.specializedName));
  }
  std::vector<std::unique_ptr<LoadedKernel>> kernels;
  kernels.push_back(
      std::make_unique<KernelWithConstants>(device->load(list.launches[0], binary), std::move(parameters.constants)));
  return std::make_shared<const Executable>(device, std::move(list), std::move(kernels), std::vector{kernel.source});
}

}  // namespace tc
