#include "tc/runtime/device.h"

#include <algorithm>

#include "tc/program/parameters.h"

namespace tc {

Launch launch_of(const kernel::Kernel& kernel) {
  Launch launch{.name = kernel.name,
                .block = kernel.block,
                .shared_bytes = kernel.shared_bytes,
                .can_fail = kernel.can_fail,
                .cooperative = kernel.cooperative_blocks > 1};
  std::ranges::transform(kernel.grid, launch.grid.begin(), &Extent::likely);
  std::vector<int> positions;
  for (const kernel::Buffer& buffer : kernel.buffers) {
    positions.push_back(static_cast<int>(launch.arguments.size()));
    if (buffer.formula) {
      launch.values.push_back(value_of(buffer.formula));
    } else if (buffer.space != kernel::Space::Shared) {
      launch.arguments.push_back(buffer.tensor);
    }
  }
  launch.maps = kernel.maps;
  for (TensorMap& map : launch.maps) {
    map.element_bytes = size_of(kernel.buffers[map.array].type);
    map.array = positions[map.array];
  }
  launch.cluster = kernel.cluster;
  return launch;
}

}  // namespace tc
