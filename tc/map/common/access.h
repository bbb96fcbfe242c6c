#pragma once

#include <span>
#include <vector>

#include "tc/group/group.h"

namespace tc::map {

/// The unit in which global memory is moved.
constexpr int kSectorBytes = 32;

/// Accesses to one tensor whose subscripts differ by constants, in the numbers that a cost model needs.
/// "For each loop" refers to the list that it was described for.
struct Access {
  struct Dimension {
    std::int64_t size = 1, stride = 1;
    /// The difference between the largest and the smallest constant.
    std::int64_t spread = 0;
    /// The most elements that the subscript spans, however long the loops are.
    std::int64_t reach = 1;
    /// For each loop, how far the subscript moves in one iteration.
    std::vector<double> slopes;
  };

  /// The reads themselves, or the element that is written.
  std::vector<Expr> sites;
  bool is_write = false;
  /// Whether it is an atomic that a thread can make for only one element at a time.
  bool is_scalar_atomic = false;
  /// Whether the subscripts are affine and need no check.
  bool is_regular = true;
  int bytes = 4;
  /// The dimensions along which the address moves, smallest stride first.
  std::vector<Dimension> dimensions;
  /// For each loop: whether the subscripts mention it, and how many elements its first iteration moves on.
  std::vector<bool> uses;
  std::vector<double> steps;
  /// For each loop that stands for several axes: after how many iterations the innermost wraps, and how far the address
  /// has moved by then. Both are 0 for other loops.
  std::vector<std::int64_t> periods;
  std::vector<double> jumps;
  /// The most lanes that a vector can have, whatever the loops do; and the first site's offset from such a vector.
  std::int64_t most_lanes = 1, offset = 0;

  int tensor() const { return sites[0]->id; }
  /// How many elements the address moves in the first iterations of a loop.
  double offset_along(std::size_t loop, std::int64_t iterations) const;
};

std::vector<Access> describe_reads(std::span<const Definition> definitions, std::span<const Expr> loops,
                                   const Tensors& tensors);
std::vector<Access> describe_reads(std::span<const Expr> exprs, std::span<const Expr> loops, const Tensors& tensors);
Access describe_write(const Definition& definition, std::span<const Expr> loops, const Tensors& tensors);

/// Leaves out the accesses to what these definitions compute, which is at hand.
std::vector<Access> without_results(std::vector<Access> accesses, std::span<const Definition> definitions);

/// What an access touches while each loop makes a given number of consecutive iterations.
struct Footprint {
  double elements = 1;
  /// The length of a contiguous stretch, and how many of its elements are touched.
  double stretch = 1, per_stretch = 1;

  /// The bytes of all the 32-byte sectors that it touches.
  double sector_bytes(const Access& access) const;
};

Footprint footprint_of(const Access& access, std::span<const std::int64_t> iterations);

/// How many elements the subscript of one dimension spans.
double span_of(const Access::Dimension& dimension, std::span<const std::int64_t> iterations);

}  // namespace tc::map
