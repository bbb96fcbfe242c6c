#include <fmt/format.h>

#include "tc/base/error.h"
#include "tc/cuda/printer.h"
#include "tc/cuda/tensor_maps.h"
#include "tc/exporter/interface.h"

namespace tc::exporter {
namespace {

constexpr std::string_view kLaunching = R"(#define TC_TRY(call) \
  if (const cudaError_t tc_error = (call)) return tc_error

)";

constexpr std::string_view kEncoding = R"(struct alignas(128) tc_encoded_map {
  unsigned long long opaque[16];
};

struct tc_map_recipe {
  int type;
  unsigned rank;
  uint64_t extents[5], pitches[4];
  unsigned box_dim[5], element_strides[5];
  int interleave, swizzle, promotion, fill;
};

// The runtime finds the driver's encoder, so that nothing has to be linked with the driver.
static void* tc_find_encoder() {
  void* encoder = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encoder, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &encoder, cudaEnableDefault);
#endif
  return encoder;
}

static cudaError_t tc_encode(tc_encoded_map* map, void* origin, const tc_map_recipe& r) {
  using Encoder = int (*)(tc_encoded_map*, int, unsigned, void*, const uint64_t*, const uint64_t*, const unsigned*,
                          const unsigned*, int, int, int, int);
  static const Encoder encode = (Encoder)tc_find_encoder();
  if (!encode) return cudaErrorNotSupported;
  const int result = encode(map, r.type, r.rank, origin, r.extents, r.pitches, r.box_dim, r.element_strides,
                            r.interleave, r.swizzle, r.promotion, r.fill);
  return result == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

)";

/// Each kernel brings its own helpers, so each gets a namespace; and other files may have kernels of its name.
std::string in_namespace(std::string source, std::size_t number) {
  constexpr std::string_view kLinkage = "extern \"C\"";
  const std::size_t head = source.rfind(fmt::format("{} __global__", kLinkage));
  ensure(head != std::string::npos, "a kernel's source has no entry point");
  source.replace(head, kLinkage.size(), "static");
  return fmt::format("namespace tc_kernel{0} {{\n\n{1}\n}}  // namespace tc_kernel{0}\n\n", number, source);
}

std::vector<std::string> converted(std::vector<std::string> numbers, std::string_view conversion) {
  for (std::string& number : numbers) number = fmt::format("{}({})", conversion, number);
  return numbers;
}

std::string encode_maps(const Interface& interface, const Launch& launch) {
  if (launch.maps.empty()) return {};
  std::string text = fmt::format("    tc_encoded_map tc_maps[{}];\n", launch.maps.size());
  for (std::size_t i = 0; i < launch.maps.size(); ++i) {
    const auto [type, rank, offset, extents, pitches, box_dim, element_strides, modes] =
        cuda::encoder_arguments(launch.maps[i]);
    const TensorMap& map = launch.maps[i];
    const std::vector<std::string> sizes = converted(interface.numbers(map.extents), "uint64_t");
    const std::vector<std::string> bytes = converted(interface.numbers(std::span(map.strides).subspan(1)),
                                                     fmt::format("{} * uint64_t", map.element_bytes));
    text += fmt::format(
        "    TC_TRY(tc_encode(&tc_maps[{}], {} + {}, {{{}, {}, {{{}}}, {{{}}}, {{{}}}, {{{}}}, {}}}));\n", i,
        interface.address(launch.arguments[launch.maps[i].array]), offset, type, rank, fmt::join(sizes, ", "),
        fmt::join(bytes, ", "), fmt::join(box_dim, ", "), fmt::join(element_strides, ", "), fmt::join(modes, ", "));
  }
  return text;
}

/// A kernel's code states its clusters, so their launch is an ordinary one.
std::string start(const Interface& interface, const Launch& launch, std::size_t number) {
  if (std::ranges::count(launch.grid, 0) > 0) return {};
  std::string text =
      fmt::format("  {{\n    const void* tc_kernel = (const void*)tc_kernel{}::{};\n", number, launch.name);
  // This also gives a new thread the context that the encoder needs.
  if (launch.shared_bytes > cuda::kSharedWithoutAsking || !launch.maps.empty())
    text +=
        fmt::format("    TC_TRY(cudaFuncSetAttribute(tc_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {}));\n",
                    launch.shared_bytes);
  std::vector<std::string> more;
  if (launch.can_fail) more.emplace_back("&status");
  for (std::size_t i = 0; i < launch.maps.size(); ++i) more.push_back(fmt::format("&tc_maps[{}]", i));
  text += encode_maps(interface, launch) + interface.parameters_of(launch, std::move(more));
  return text + fmt::format(
                    "    TC_TRY(cudaLaunch{}Kernel(tc_kernel, dim3({}), dim3({}), tc_parameters, {}, stream));\n  }}\n",
                    launch.cooperative ? "Cooperative" : "", fmt::join(interface.numbers(launch.grid), ", "),
                    fmt::join(launch.block, ", "), launch.shared_bytes);
}

std::string contract_of(const LaunchList& list, const Target& target) {
  std::string text =
      "// All addresses are in the memory of the current GPU. It puts its kernels on `stream`, a cudaStream_t, "
      "without\n"
      "// allocating or waiting, so a graph can capture it. It returns a cudaError_t.\n";
  text += std::ranges::any_of(list.launches, &Launch::can_fail)
              ? "// Subscripts are checked as it runs. Set `*status`, which the GPU must reach, to 0 before: if it is "
                "not 0 once\n"
                "// the kernels have finished, a subscript was out of bounds, and the outputs are wrong.\n"
              : "// No subscript needs a check as it runs, so `status` is not used, and may be null.\n";
  if (std::ranges::any_of(list.launches, &Launch::cooperative))
    text += fmt::format(
        "// Its blocks wait for each other, so it is refused on a GPU that cannot hold them all. It was made for {} "
        "multiprocessors.\n",
        target.processors);
  return text;
}

}  // namespace

Dialect as_cuda(const Interface& interface, const std::vector<std::string>& sources, const Target& target) {
  const LaunchList& list = interface.list();
  const int capability = target.compute_capability;
  // Hopper's tensor-core instructions exist only in the variant that promises nothing about later devices.
  const bool is_hopper_only = std::ranges::any_of(sources, [](const std::string& source) {
    return source.find("wgmma.fence") != std::string::npos || source.find("setmaxnreg.") != std::string::npos;
  });
  const std::string architecture =
      is_hopper_only ? "-gencode=arch=compute_90a,code=sm_90a" : fmt::format("-arch=sm_{}", capability);
  Dialect dialect{.extension = "cu",
                  .command = fmt::format("nvcc -std=c++17 {} --fmad=false -c {}.cu", architecture, interface.name()),
                  .preamble = (list.formulas ? ""
                                             : fmt::format("#define {} ((size_t){})\n\n", interface.workspace_size(),
                                                           list.workspace_bytes)) +
                              "struct CUstream_st;\n",
                  .more_parameters = ", int* status, struct CUstream_st* stream",
                  .contract = contract_of(list, target)};
  std::string& code = dialect.code;
  code = fmt::format(
      "#include <cuda_runtime.h>\n\n#if defined __CUDA_ARCH__ && {}\n#error \"compile this file with {}\"\n#endif\n\n"
      "// Generated code may define what it does not use.\n#pragma nv_diag_suppress 177, 550\n\n",
      is_hopper_only ? "!defined __CUDA_ARCH_FEAT_SM90_ALL" : fmt::format("__CUDA_ARCH__ < {}", 10 * capability),
      architecture);
  for (std::size_t k = 0; k < sources.size(); ++k) code += in_namespace(sources[k], k);
  code += fmt::format("#include \"{}.h\"\n\n{}", interface.name(), kLaunching);
  if (std::ranges::any_of(list.launches, [](const Launch& launch) { return !launch.maps.empty(); })) code += kEncoding;
  code += fmt::format("{}{} {{\n{}", interface.definitions(""), interface.declaration(dialect.more_parameters),
                      interface.checks("cudaErrorInvalidValue"));
  if (std::ranges::any_of(list.launches, &Launch::can_fail)) code += "  if (!status) return cudaErrorInvalidValue;\n";
  code += interface.in_loops([&](std::size_t k) { return start(interface, list.launches[k], k); });
  code += "  return cudaSuccess;\n}\n";
  return dialect;
}

}  // namespace tc::exporter
