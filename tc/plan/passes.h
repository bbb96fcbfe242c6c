#pragma once

#include "tc/plan/plan.h"

// The passes from a program to a plan, in their order.
namespace tc {

/// Definitions in an order in which they can run. No two have an axis in common, unless one is pinned.
struct Dataflow {
  Tensors tensors;
  std::vector<Definition> definitions;
  /// Whether other statements run before or after these, as they do around a loop. Then `extremes` has the tensors that
  /// those may have made a maximum or a minimum.
  bool is_part = false;
  std::set<int> extremes;
};

/// Gives axes of their own to the definitions that a pass adds to a dataflow.
class AxisRenamer {
 public:
  explicit AxisRenamer(const Dataflow& flow);

  Definition with_fresh_axes(const Definition& definition);

 private:
  int next_axis_ = 0;
};

/// Rewrites each `argmin=!` and `argmax=!` as the maximum or the `Largest` of packed keys, and a statement that unpacks
/// those.
Program with_selections_by_keys(Program program, const Target& target);

/// Rewrites the statements that write a part of an inout, so that they can do so in place, at a cost that follows the
/// part. Those that come after a write of the whole are left alone.
Program with_updates_in_place(Program program);

/// Gives every other write a tensor of its own, and turns affine writes around, so that each element gathers its value.
/// A part of a program keeps all its rows.
Dataflow to_single_assignment(const Program& program, bool is_part = false);

void remove_dead_definitions(Dataflow& flow);

/// Drops the checks of subscripts that are computed from indices in floating point, as in resampling, where the ends of
/// the indices' ranges show them to be in bounds.
void prove_computed_subscripts(Dataflow& flow);

/// Brings products whose matrices are chosen by data into the forms that the mappers take on tensor cores. A sum over
/// several choices for each row becomes a product for each choice, and their sum. A product that is scattered into
/// the chosen matrices, as their gradient is, becomes a sum over the rows of each, which are sorted first.
void expose_grouped_products(Dataflow& flow);

/// Where a scatter adds to few rows of a large temporary, as for the gradient of a 16-bit embedding, adds to a compact
/// one instead. The large one is then computed where it is read, and need never be stored.
void compact_sparse_scatters(Dataflow& flow, const Target& target);

/// An operand whose subscripts are checked cannot be loaded for a whole tile, if a mask may keep some rows from reading
/// it, as with paged keys under a causal mask. What any row reads of it is then copied first.
void copy_gathered_operands(Dataflow& flow);

/// Moves out of a sum of products the conditions that are the same for all its terms, which leaves a plain product.
void hoist_conditions(Dataflow& flow);

/// Fuses multiplications with additions, takes digits of indices as indices and, unless `exact`, takes the short cuts
/// that the language permits.
void choose_arithmetic(Dataflow& flow, const Target& target, bool exact);

/// The loads and arithmetic in a definition's value, which decide how long it takes to compile.
int operations_in(const Definition& definition);
/// The most operations that a kernel should have. Compilers take more than linear time for longer stretches of code.
int most_operations(const Target& target);

/// Cuts each definition that has more operations into pieces, which pass their values on in temporaries.
void cut_long_definitions(Dataflow& flow, const Target& target);

/// Replaces the reads of a pointwise temporary by its value, where recomputing costs less than storing.
void inline_pointwise(Dataflow& flow, const Target& target);

/// Makes a reduction of fixed sizes pointwise, by writing its terms out.
void write_out(Definition& reduction);

/// Unrolls the short axes along which reductions read what they gather, such as the coordinates of a neighbour, so that
/// one thread makes each gather once. Returns whether it has changed anything.
bool unroll_along_gathers(Dataflow& flow);

/// Where only a box of a temporary reduction is read, computes just that, so that its reader can be its epilogue. On a
/// GPU there may be a few boxes, such as the gates of a recurrent cell, and each gets a reduction of its own.
void crop_reductions(Dataflow& flow, const Target& target);

/// Moves out of a sum the factors that all its terms have, where that leaves two which are exact in 16 bits. With
/// `exact`, only for halves, whose sums cannot overflow for want of those factors.
void hoist_common_factors(Dataflow& flow, bool exact);

/// Where a sum only scales and adds the results of a narrow product, as for groups along K, makes one sum of both.
void merge_nested_sums(Dataflow& flow);

/// Multiplies out a large product of 8-bit integers from which zero points are taken away. That leaves the product of
/// the integers as they are stored, and sums along their rows.
void expand_zero_points(Dataflow& flow);

/// Puts last the reduced axis along which the reads move least.
void order_reduced_axes(Dataflow& flow);

/// Where the much-used operands of a reduction are contiguous along different reduced axes, no order of the K loops
/// reads them all in whole cache lines. They are then copied first, in the order in which they are used.
/// So is the smaller operand of a large `float` product, if both are contiguous along K.
void pack_operands(Dataflow& flow, bool allows_tf32);
/// Whether the definition is one of those copies.
bool is_packed_copy(const Definition& definition);

/// Returns the definitions in an order in which they can run, each by itself but for *chains*: a large intermediate
/// with all that reads it. `accept` has the last word on each chain, and may rename its axes.
std::vector<std::vector<Definition>> find_chains(const Dataflow& flow, bool whatever_the_size,
                                                 const std::function<bool(std::vector<Definition>&)>& accept);

/// Returns the tensors that each chain would keep on chip, whether or not one pass can compute it. None is in two sets.
std::vector<std::set<int>> large_intermediates(const Dataflow& flow, bool whatever_the_size);

/// A dataflow in which each chain has scores of its own.
struct Recomputed {
  Dataflow flow;
  std::set<int> copies;
  /// Of the scores that the copies replace.
  double bytes = 0;
};

/// A large intermediate may be reduced along different axes, or in several passes, as in attention's backward def. No
/// kernel can then keep it on chip, but several can that each compute it again. Returns nothing if there is no such
/// case.
std::optional<Recomputed> with_scores_recomputed(const Dataflow& flow, bool whatever_the_size);

/// Returns the groups in an order in which they can run. Without a strategy, two merge if that is estimated to be
/// faster. Where recomputing scores pays, the flow is changed to do so.
std::vector<Group> fuse(Dataflow& flow, const Settings& settings, const Target& target,
                        std::vector<Separation>* separations);

/// Lets the kernel that computes a tensor also copy it into a slice of an inout, such as a step's row of a history.
void fuse_slice_writes(std::vector<Group>& groups, const Tensors& tensors, std::vector<Separation>* separations);

/// Lets a chain store its results in another order, where the next group would do little more than that: attention
/// over windows then writes each window back into its image.
void reorder_in_chains(std::vector<Group>& groups, Tensors& tensors, const Settings& settings, const Target& target,
                       std::vector<Separation>* separations);

/// Removes a group whose work an earlier one has taken over.
void remove_group(std::vector<Group>& groups, int group, std::vector<Separation>* separations);

/// All of the passes, for a program without loops. A part of a program has its `extremes`.
Plan plan_statements(const Program& program, const Settings& settings, const Target& target,
                     std::vector<Separation>* separations, const std::set<int>* extremes = nullptr);

/// Lets a kernel write an inout's last values where they belong if nothing could then see them too early. Else they go
/// to a temporary, and a last kernel copies them.
void place_inouts(Plan& plan);

namespace loops {

/// Whether the program has a loop, or a statement that is better as one.
bool has_loops(const Program& program);

/// A loop becomes axes of its statements, a kernel, or a loop of the host. The statements between those go through the
/// passes above as programs of their own.
Plan plan_with_loops(const Program& program, const Settings& settings, const Target& target,
                     std::vector<Separation>* separations);

}  // namespace loops

}  // namespace tc
