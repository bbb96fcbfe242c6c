#pragma once

#include "tc/map/product/product.h"

// The reductions of a row epilogue, on the accumulators of tensor cores.
namespace tc::map {

/// Returns the least number of columns that holds whole runs of all of them, or 1 if there are none.
std::int64_t columns_for_runs(const Stage& stage);

/// Returns what keeps a warp from doing them, or null. It has `columns` along N, of which a thread has `neighbours`
/// next to each other.
const char* fault_in_row_reductions(const Product& product, std::int64_t columns, std::int64_t neighbours);

/// Does what `Emitter::compute` does, with those reductions. The points are a thread's for whole runs, and the first
/// has its first column.
void compute_along_rows(Emitter& emitter, std::span<const Definition> definitions, const std::array<Expr, 2>& sides,
                        std::span<const Point> points);

}  // namespace tc::map
