#include "tc/cuda/loading.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory_resource>

#include "tc/cuda/nvrtc.h"
#include "tc/cuda/printer.h"
#include "tc/cuda/tensor_maps.h"
#include "tc/runtime/elf.h"

namespace tc::cuda {
namespace {

class CudaKernel final : public LoadedKernel {
 public:
  CudaKernel(CUcontext context, int processors, const Launch& launch, const std::string& binary) : context_(context) {
    const std::string action = fmt::format("load the kernel '{}'", launch.name);
    if (!is_whole_elf(binary) && !is_ptx(binary)) throw Error(fmt::format("cannot {}: it is not a cubin", action));
    const ResourceScope scope(context);
    CUmodule module = nullptr;
    check(driver().module_load(&module, binary.c_str()), action);
    // An error is ignored here: at the end of the process the driver may have shut down already.
    module_ = std::shared_ptr<CUmod_st>(module, [context](CUmodule loaded) {
      const ResourceScope unloading(context);
      driver().module_unload(loaded);
    });
    check(driver().module_function(&function_, module, launch.name.c_str()), action);
    if (launch.shared_bytes > kSharedWithoutAsking) {
      check(driver().function_set_attribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            static_cast<int>(launch.shared_bytes)),
            fmt::format("give {} bytes of shared memory to the kernel '{}'", launch.shared_bytes, launch.name));
    }
    if (!launch.cooperative) return;
    // GPUs of one name share a cache, but may differ in size. A kernel that is refused here is compiled anew.
    int resident = 0;
    const auto threads = static_cast<int>(launch.block[0] * launch.block[1] * launch.block[2]);
    check(driver().resident_blocks(&resident, function_, threads, launch.shared_bytes), action);
    if (launch.grid[0] > std::int64_t{resident} * processors) refuse_cooperative_launch(launch);
  }

  void launch(const Launch& launch, std::span<void*> parameters, Stream stream) const override {
    if (std::ranges::count(launch.grid, 0) > 0) return;
    const ContextScope scope(context_);
    if (launch.maps.empty()) return start(launch, parameters, as_cuda(stream));
    // The driver copies parameters as it launches or captures, so the maps can live on this thread's stack.
    std::array<CUtensorMap, kMostTensorMaps> maps;  // NOLINT(*-member-init)
    std::array<void*, 256> usual;                   // NOLINT(*-member-init)
    std::pmr::monotonic_buffer_resource memory(usual.data(), sizeof usual);
    std::pmr::vector<void*> all(parameters.size() + launch.maps.size(), &memory);
    auto next = std::ranges::copy(parameters, all.begin()).out;
    for (std::size_t i = 0; i < launch.maps.size(); ++i) {
      const TensorMap& map = launch.maps[i];
      encode(map, *static_cast<void**>(parameters[map.array]), launch.name, maps[i]);
      *next++ = &maps[i];
    }
    start(launch, all, as_cuda(stream));
  }

 private:
  void start(const Launch& launch, std::span<void*> parameters, CUstream stream) const {
    const auto& [grid, block] = std::tie(launch.grid, launch.block);
    const CUresult result = launch.cooperative
                                ? driver().launch_cooperative(function_, grid[0], grid[1], grid[2], block[0], block[1],
                                                              block[2], launch.shared_bytes, stream, parameters.data())
                                : driver().launch(function_, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                  launch.shared_bytes, stream, parameters.data(), nullptr);
    if (result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) refuse_cooperative_launch(launch);
    if (result != 0) throw_driver_error(result, fmt::format("launch the kernel '{}'", launch.name));
  }

  [[noreturn]] static void refuse_cooperative_launch(const Launch& launch) {
    throw Error(
        fmt::format("cannot launch the kernel '{}': its {} blocks wait for each other, and the GPU cannot hold them "
                    "all at once; a large enough option 'split' avoids such a kernel",
                    launch.name, launch.grid[0]));
  }

  CUcontext context_;
  std::shared_ptr<CUmod_st> module_;
  CUfunction function_ = nullptr;
};

}  // namespace

std::unique_ptr<LoadedKernel> load_kernel(CUcontext context, int processors, const Launch& launch,
                                          const std::string& binary) {
  return std::make_unique<CudaKernel>(context, processors, launch, binary);
}

}  // namespace tc::cuda
