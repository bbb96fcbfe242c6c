#pragma once

#include "tc/group/group.h"

namespace tc::map {

/// Groups that do the work of one, in this order. The user's settings are for `main`.
struct Replacement {
  std::vector<Group> before;
  Group main;
  std::vector<Group> after;
};

/// The group that computes and stores these definitions.
Group group_of(std::span<const Definition> definitions);
inline Group group_of(const Definition& definition) { return group_of({&definition, 1}); }

/// Adds a temporary with a dimension for each of `axes`, and returns its definition. Axes of extent 1 are left out.
Definition define(Tensors& tensors, std::string name, std::vector<Expr> axes, const Expr& value,
                  ReduceOp reducer = ReduceOp::None, std::vector<Expr> reduced = {});

/// The group that sets a tensor of counters to 0.
Group clearing(int counters, const Tensors& tensors);

/// `expr` with `value` in place of `axis`.
inline Expr at(const Expr& expr, const Expr& axis, const Expr& value) {
  return Rewriter(ExprMap<Expr>{{axis, value}})(expr);
}

/// An `Index` as it is stored, and a stored one that is known to lie in a range.
inline Expr as_int32(const Expr& index) { return cast(Type::Int32, index); }
Expr stored_index(const Expr& element, const Extent& low, const Extent& high);

/// Those of `axes` that the expression mentions.
std::vector<Expr> axes_in(const Expr& expr, std::vector<Expr> axes);

/// Whether the expression reads a tensor that the group computes.
bool reads_from(const Group& group, const Expr& expr);

}  // namespace tc::map
