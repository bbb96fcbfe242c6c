#pragma once

#include "tc/plan/loops/tree.h"

namespace tc::loops {

/// The tensors whose present values may yet be read.
using Live = std::set<int>;

Live live_before(std::span<const Node> nodes, Live after, const Tensors& tensors);

/// What is live at the end of the body of a loop or a kernel.
Live live_at_end_of(const Node& node, Live after, const Tensors& tensors);

/// The tensors that pass no value into an iteration of the loop, or out of it.
std::set<int> private_to(const Node& loop, const Live& after, const Tensors& tensors);

void remove_dead_statements(Block& block, const Live& after, const Tensors& tensors);

/// Shrinks each temporary of which only a small box is ever read, such as the last cell of a table.
void crop_temporaries(Block& program, Planning& planning);

}  // namespace tc::loops
