#pragma once

#include <unordered_map>
#include <vector>

#include "tc/specialise/frame.h"

namespace tc::specialise {

/// Builds a statement's constant and affine expressions as subscripts and conditions need them: without wrapping.
class ExactBuilder {
 public:
  enum class Parameters : std::uint8_t { Kept, AtLikelyValues };

  /// `indices` has an expression for each index that is asked about. If all that a node depends on are bounded and
  /// its own values may not fit 64 bits, building it is an error.
  ExactBuilder(const Frame& frame, const lang::Nodes& nodes, std::vector<Expr> indices = {},
               Parameters parameters = Parameters::Kept);

  const Frame& frame() const { return frame_; }
  const lang::Nodes& nodes() const { return nodes_; }

  /// Whether a constant depends on parameters.
  bool is_parametric(lang::NodeId id);
  /// At their likely values.
  lang::Wide constant(lang::NodeId id);
  /// The constant, which must fit `int64`.
  std::int64_t small_constant(lang::NodeId id);

  /// Of type `Bool` if the node is, and else `Index`.
  Expr build(lang::NodeId id);
  Expr build_index(lang::NodeId id);

  [[noreturn]] void fail_too_large(const lang::Node& node) const;

 private:
  lang::Wide compute_constant(const lang::Node& node);
  /// Null unless the node is a size or a scalar that depends on parameters.
  Expr parametric_leaf(const lang::Node& node) const;
  Expr build_operator(const lang::Node& node);

  const Frame& frame_;
  const lang::Nodes& nodes_;
  std::vector<Expr> indices_;
  Parameters parameters_;
  lang::IndexSet unbounded_ = 0;
  std::unordered_map<lang::NodeId, bool> parametric_;
  std::unordered_map<lang::NodeId, lang::Wide> constants_;
  std::unordered_map<lang::NodeId, Expr> built_;
};

/// `index + by`, merged with a constant that `index` already adds.
Expr shifted(const Expr& index, const Extent& by);

/// The operation; or one of its operands, where a constant condition decides it.
Expr make_decided(Op op, std::vector<Expr> operands);

}  // namespace tc::specialise
