#include "tc/cli/arrays.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <random>

#include "tc/api/numbers.h"
#include "tc/base/error.h"
#include "tc/base/system/files.h"
#include "tc/base/system/stack.h"
#include "tc/specialise/specialise.h"

namespace tc::cli {
namespace {

bool has_run_time_checks(const lang::CheckedDef& def, const Signature& signature) {
  bool found = false;
  with_large_stack([&] {
    for (const Statement& statement : specialise::to_program(def, signature).statements) {
      found |= statement.checked != 0;
      for_each_node(statement.roots(), [&](const Expr& node) { found |= node->checked != 0; });
    }
  });
  return found;
}

/// Floating values lie between -1 and 1, and integers between 0 and 7.
Scalar random_scalar(Type type, std::mt19937& random) {
  if (is_floating(type)) return api::floating_argument(static_cast<double>(random()) * 0x1p-31 - 1, type);
  return {.type = type, .integer = static_cast<std::int64_t>(random() % (type == Type::Bool ? 2 : 8))};
}

/// The values repeat, since drawing billions would take long. The period is a prime, so that rows still differ.
void fill_randomly(const Device& device, void* address, const Layout& layout, std::uint32_t seed) {
  constexpr std::int64_t kPeriod = 1'000'003;
  const std::int64_t width = size_of(layout.type), bytes = layout.elements() * width;
  const std::int64_t block_bytes = std::min(bytes, kPeriod * width);
  std::string block(block_bytes, '\0');
  std::mt19937 random(seed);
  for (std::int64_t at = 0; at < block_bytes; at += width) store_scalar(random_scalar(layout.type, random), &block[at]);
  for (std::int64_t at = 0; at < bytes; at += block_bytes) {
    device.upload(static_cast<char*>(address) + at, block.data(), std::min(block_bytes, bytes - at), nullptr);
  }
}

void upload(const Device& device, void* address, const std::string& bytes) {
  if (!bytes.empty()) device.upload(address, bytes.data(), std::ssize(bytes), nullptr);
}

std::string file_content(const Device& device, const BufferSlot& slot, const void* address) {
  try {
    HostArray array{slot.layout, {}};
    const std::string header = npy_header(Layout::dense(slot.layout.type, slot.layout.shape));
    const std::size_t bytes = slot.layout.elements() * size_of(slot.layout.type);
    array.bytes.reserve(header.size() + bytes);
    array.bytes.resize(bytes);
    if (!array.bytes.empty()) device.download(array.bytes.data(), address, std::ssize(array.bytes), nullptr);
    return std::move(to_row_major(std::move(array)).bytes.insert(0, header));
  } catch (const std::bad_alloc&) {
    throw Error(fmt::format("'{}' does not fit in the host's memory", slot.name));
  }
}

}  // namespace

Placed<const void*> place_inputs(const lang::CheckedDef& def, const Arguments& arguments, const Device& device) {
  Placed<const void*> placed;
  // Integers that may become subscripts are 0, the one value that is likely to be in bounds.
  std::optional<bool> zero_integers;
  for (std::size_t i = 0; i < arguments.inputs.size(); ++i) {
    const Layout& layout = arguments.signature.inputs[i].layout;
    const std::optional<std::string>& bytes = arguments.inputs[i];
    if (def.inputs[i].is_scalar()) {
      placed.addresses.push_back(bytes->data());
      continue;
    }
    void* address = placed.memory.emplace_back(allocate_tensor(device, layout, def.inputs[i].name)).get();
    placed.addresses.push_back(address);
    if (bytes) {
      upload(device, address, *bytes);
    } else if (layout.elements() > 0) {
      const bool integer = !is_floating(layout.type);
      if (integer && !zero_integers) zero_integers = has_run_time_checks(def, arguments.signature);
      if (integer && *zero_integers) {
        device.fill(address, Scalar{layout.type}, layout.elements(), nullptr);
      } else {
        fill_randomly(device, address, layout, i);
      }
    }
  }
  return placed;
}

Placed<void*> place_outputs(const Arguments& arguments, const Executable& executable) {
  Placed<void*> placed;
  for (int i = 0; i < std::ssize(executable.outputs()); ++i) {
    const BufferSlot& slot = executable.outputs()[i];
    const std::optional<HostArray>& start = arguments.accumulators[i];
    if (start && start->layout != slot.layout) {
      throw Error(fmt::format("the accumulator '{}' is {}, but its file holds {}", slot.name, to_string(slot.layout),
                              to_string(start->layout)));
    }
    void* address = placed.memory.emplace_back(executable.allocate_output(i)).get();
    placed.addresses.push_back(address);
    if (start) {
      upload(*executable.device(), address, start->bytes);
    } else {
      executable.reset_accumulator(i, address, nullptr);
    }
  }
  return placed;
}

void save_results(const Executable& executable, const Placed<const void*>& inputs, const Placed<void*>& outputs,
                  std::span<const std::string> paths) {
  std::vector<const void*> addresses = inputs.addresses;
  addresses.insert(addresses.end(), outputs.addresses.begin(), outputs.addresses.end());
  // No file gets its name before all are complete.
  std::list<PendingFile> files;
  for (std::size_t row = 0; row < addresses.size(); ++row) {
    const BufferSlot& slot = executable.list().buffers[row];
    if (slot.is_result())
      files.emplace_back(paths[files.size()], file_content(*executable.device(), slot, addresses[row]));
  }
  for (PendingFile& file : files) file.commit();
}

}  // namespace tc::cli
