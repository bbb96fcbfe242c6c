#pragma once

#include "tc/map/common/mapping.h"

namespace tc::map {

/// Runs a group's loop with its states in registers, and as a scan where that is possible and pays. Returns null unless
/// the group is a `Recurrence`.
std::unique_ptr<Mapping> map_recurrence(const Group& group, const Context& context, const KernelSettings& settings);

}  // namespace tc::map
