#pragma once

#include <array>
#include <optional>

#include "tc/group/group.h"

namespace tc {

// The backward def of a norm reduces its inputs along the rows for dX, and across them for the gradient of the gain.
// One group can do both: its last stage then has the shared axes as its reduced ones, and its pointwise definitions
// follow once all rows are done.

bool reduces_across_rows(const Group& group, const Stage& stage);
inline bool reduces_across_rows(const Group& group) { return reduces_across_rows(group, group.stages.back()); }

/// Returns `rows` with `columns` as its last stage, if that reduces across the rows something that both of them have.
std::optional<Group> joined_across_rows(const Group& rows, const Group& columns);

/// Returns the two groups that were joined.
std::array<Group, 2> rows_and_columns(const Group& group);

}  // namespace tc
