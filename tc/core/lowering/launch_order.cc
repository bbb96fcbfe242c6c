#include "tc/core/lowering/launch_order.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "tc/kernel/passes.h"
#include "tc/kernel/side_by_side.h"

namespace tc {

std::string share_launches(std::vector<kernel::Kernel>& kernels, std::span<const double> microseconds) {
  constexpr double kShort = 3, kShortIfAlike = 30;
  constexpr int kMostInLaunch = 8;
  std::vector<kernel::Kernel> launches;
  std::string text;
  int room = 0;
  double longest = 0;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    longest = std::max(longest, microseconds[i]);
    if (room > 0 && longest < (needs_same_resources(launches.back(), kernels[i]) ? kShortIfAlike : kShort) &&
        can_run_side_by_side(launches.back(), kernels[i])) {
      text += fmt::format("{} runs in the launch of {}\n", kernels[i].name, launches.back().name);
      launches.back() = side_by_side(std::move(launches.back()), std::move(kernels[i]));
      --room;
    } else {
      launches.push_back(std::move(kernels[i]));
      room = kMostInLaunch - 1;
      longest = microseconds[i];
    }
  }
  kernels = std::move(launches);
  return text;
}

void alternate_directions(std::vector<kernel::Kernel>& kernels, const Target& target) {
  std::map<int, bool> went_forwards;
  for (kernel::Kernel& kernel : kernels) {
    std::vector<int> large;
    for (const kernel::Buffer& buffer : kernel.buffers) {
      if (buffer.space == kernel::Space::Global &&
          buffer.span.size() * size_of(buffer.type) > target.last_level_cache / 2)
        large.push_back(buffer.tensor);
    }
    const bool backwards =
        kernel.cluster == 1 && std::ranges::any_of(large, [&](int tensor) { return went_forwards[tensor]; });
    if (backwards) reverse_blocks(kernel);
    for (const int tensor : large) went_forwards[tensor] = !backwards;
  }
}

}  // namespace tc
