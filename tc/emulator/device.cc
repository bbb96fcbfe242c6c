#include "tc/emulator/device.h"

#include <fmt/core.h>

#include <algorithm>

#include "tc/base/error.h"
#include "tc/emulator/instructions/assembler.h"
#include "tc/emulator/machine.h"
#include "tc/runtime/host_device.h"

namespace tc::emulator {
namespace {

/// Returns how many blocks can be resident, as far as threads and shared memory decide it. Registers may allow fewer.
std::int64_t most_resident_blocks(const Launch& launch, const Target& target) {
  const std::int64_t threads = round_up(launch.block[0] * launch.block[1] * launch.block[2], kWarpSize);
  // What a multiprocessor has beyond a block's limit is what the system reserves for each block.
  const std::int64_t shared = launch.shared_bytes + target.shared_per_processor - target.max_shared_per_block;
  return target.processors *
         std::min<std::int64_t>({target.max_blocks_per_processor, target.max_threads_per_processor / threads,
                                 target.shared_per_processor / std::max<std::int64_t>(shared, 1)});
}

bool overlap(const kernel::Buffer& buffer, const kernel::Mbarrier& mbarrier) {
  if (buffer.space != kernel::Space::Shared) return false;
  const std::int64_t bytes =
      round_up((buffer.span.high + 1) * size_of(buffer.type), buffer.swizzled ? kernel::kSwizzleBytes : 1);
  return mbarrier.offset < buffer.offset + bytes && buffer.offset < mbarrier.offset + 8 * mbarrier.count;
}

/// Refuses what the GPU would.
void check_limits(const Bytecode& code, const Launch& launch, const Target& target) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) internal_error(fmt::format("the kernel '{}' has {} for {}", launch.name, what, target.name));
  };

  constexpr kernel::Extents kLargestBlock{1024, 1024, 64};
  for (int d = 0; d < 3; ++d) {
    require(launch.grid[d] <= kLargestGrid[d], "too large a grid");
    require(launch.block[d] >= 1 && launch.block[d] <= kLargestBlock[d], "the wrong shape of block");
  }
  require(launch.block[0] * launch.block[1] * launch.block[2] <= target.max_threads_per_block, "too many threads");
  require(launch.shared_bytes >= 0 && launch.shared_bytes <= target.max_shared_per_block, "too much shared memory");
  if (code.cooperative_blocks > 1) {
    require(launch.cooperative && launch.grid[0] % code.cooperative_blocks == 0,
            "cooperative blocks, and the wrong launch");
    require(launch.grid[0] <= most_resident_blocks(launch, target),
            "cooperative blocks, and more blocks than can be resident");
  }
  require(code.cluster <= kLargestCluster && launch.grid[0] % code.cluster == 0, "the wrong size of cluster");
  const auto has = [&](Opcode first, Opcode last) {
    return std::ranges::any_of(code.instructions, [&](const Instruction& instruction) {
      return instruction.opcode >= first && instruction.opcode <= last;
    });
  };
  require(target.copies_asynchronously() || !has(Opcode::AsyncCopy, Opcode::AsyncWait),
          "asynchronous copies, which are too new");
  require(target.has_mma() || !has(Opcode::LoadMatrix, Opcode::MultiplyMatrices), "matrices, which are too new");
  const auto has_8_bit_floats = [](const Instruction& instruction) {
    return instruction.opcode == Opcode::MultiplyMatrices && is_8_bit_float(instruction.type);
  };
  require(target.has_fp8_mma() || std::ranges::none_of(code.instructions, has_8_bit_floats),
          "matrices of 8-bit floats, which are too new");
  require(target.compute_capability >= 90 || !(code.cluster > 1 || has(Opcode::Arrive, Opcode::TmaStore) ||
                                               has(Opcode::StoreMatrix, Opcode::StoreMatrix)),
          "statements of sm_90, which are too new");
  require(target.has_wgmma() ||
              !(has(Opcode::SetRegisters, Opcode::SetRegisters) || has(Opcode::Product, Opcode::AwaitProducts)),
          "statements of warpgroups, which are not");
  for (const kernel::Buffer& buffer : code.buffers) {
    require(buffer.space == kernel::Space::Value || buffer.span.bounded(), "a buffer with too large a span");
    require(std::ranges::none_of(code.mbarriers,
                                 [&](const kernel::Mbarrier& mbarrier) { return overlap(buffer, mbarrier); }),
            "a buffer on top of an mbarrier, which is not");
  }
}

/// The code with the launch's tensor maps, and with the bounds that its arrays have in it.
Bytecode fitted_to(const Launch& launch, Bytecode code) {
  ensure(code.maps.size() == launch.maps.size(), "a launch has other tensor maps than its kernel");
  for (std::size_t i = 0; i < code.maps.size(); ++i) {
    code.maps[i].extents = launch.maps[i].extents;
    code.maps[i].strides = launch.maps[i].strides;
  }
  auto span = launch.spans.begin();
  for (kernel::Buffer& buffer : code.buffers) {
    if (buffer.space != kernel::Space::Shared && span != launch.spans.end()) buffer.span = *span++;
  }
  return code;
}

class EmulatedKernel final : public LoadedKernel {
 public:
  EmulatedKernel(Bytecode code, Target target, std::shared_ptr<const Allocations> allocations)
      : code_(std::move(code)), target_(std::move(target)), allocations_(std::move(allocations)) {}

  void launch(const Launch& launch, std::span<void*> parameters, Stream /*stream*/) const override {
    check_limits(code_, launch, target_);
    run(fitted_to(launch, code_), launch, parameters, *allocations_);
  }

 private:
  Bytecode code_;
  Target target_;
  std::shared_ptr<const Allocations> allocations_;
};

class Emulator final : public HostDevice {
 public:
  using HostDevice::HostDevice;

  std::string identity() const override { return "emulator " + target().name; }
  std::string print(const kernel::Kernel& kernel) const override { return kernel::to_string(kernel); }

  std::string compile(const kernel::Kernel& kernel, const std::string& /*source*/) const override {
    return serialize(assemble(kernel));
  }

  std::unique_ptr<LoadedKernel> load(const Launch& launch, const std::string& binary) const override {
    Bytecode code = deserialize(binary);
    check_limits(code, launch, target());
    return std::make_unique<EmulatedKernel>(std::move(code), target(), allocations_);
  }

  Memory allocate(std::int64_t bytes) const override {
    Memory memory = HostDevice::allocate(bytes);
    if (!memory) return nullptr;
    char* begin = static_cast<char*>(memory.get());
    allocations_->add(begin, bytes);
    return {begin, [memory, allocations = allocations_](char* address) mutable {
              allocations->remove(address);
              memory.reset();
            }};
  }

  void upload(void* to, const void* from, std::int64_t bytes, Stream stream) const override {
    HostDevice::upload(to, from, bytes, stream);
    note_written(to, bytes);
  }

  void fill(void* to, const Scalar& value, std::int64_t elements, Stream stream) const override {
    HostDevice::fill(to, value, elements, stream);
    note_written(to, elements * size_of(value.type));
  }

 private:
  void note_written(void* address, std::int64_t bytes) const {
    const std::shared_ptr<Allocation> allocation = allocations_->find(address);
    if (allocation && bytes > 0) allocation->note_written(static_cast<char*>(address), bytes);
  }

  std::shared_ptr<Allocations> allocations_ = std::make_shared<Allocations>();
};

}  // namespace

std::shared_ptr<const Device> open_device(const Target& target) {
  if (!target.is_gpu())
    throw Error(fmt::format("the emulator runs a GPU's kernels, and the target {} is not a GPU", target.name));
  return std::make_shared<Emulator>(target);
}

}  // namespace tc::emulator
