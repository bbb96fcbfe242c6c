#pragma once

#include <map>
#include <vector>

#include "tc/specialise/bounds.h"

namespace tc::specialise {

/// An expression with the type that the language gives it. `expr` may be of a wider type: `float` for the result of
/// 16-bit arithmetic, and `double` for a floating literal.
struct Value {
  Expr expr;
  lang::Typing typing;
};

struct Access {
  /// Counted from 0.
  std::vector<Expr> subscripts;
  std::uint32_t checked = 0;
};

/// Builds a statement's expressions in the language's types, with explicit casts and with constants folded.
class ValueBuilder {
 public:
  ValueBuilder(ExactBuilder& exact, BoundsChecker& bounds) : exact_(exact), bounds_(bounds) {}

  Value build(lang::NodeId id, lang::Promotion promotion);

  /// An access to a tensor whose ranges are fixed. Those of the dimensions in `fitted` were made to hold it.
  Access build_access(const lang::Name& name, const Binding& tensor, const std::vector<lang::NodeId>& subscripts,
                      lang::Promotion promotion, const Reach& reach, std::uint32_t fitted = 0);

 private:
  Value build_afresh(lang::NodeId id, lang::Promotion promotion);
  Value build_constant(lang::NodeId id, lang::Typing typing);
  /// Exact if it is affine.
  Expr build_index(lang::NodeId id, lang::Promotion promotion);
  Value build_store(const lang::Node& node);
  Value build_bitcast(const lang::Node& node, lang::Promotion promotion);
  Value build_random(const lang::Node& node, lang::Promotion promotion);
  Value build_operation(const lang::Node& node, lang::Promotion promotion);
  Value fold_integers(const lang::Node& node, const std::vector<Value>& operands, lang::Typing typing) const;

  ExactBuilder& exact_;
  BoundsChecker& bounds_;
  /// A where name may stand under several promotions, with different types.
  std::map<std::pair<lang::NodeId, lang::Promotion>, Value> built_;
};

/// The value in an expression of exactly that type, as a cast or a store has it.
Expr converted(const Value& value, Type type);

/// Throws `SourceError` unless an integer or bool parameter can hold the constant that is its argument.
void require_fitting(ExactBuilder& exact, lang::NodeId id, const lang::Name& argument, std::string_view parameter,
                     Type type);

}  // namespace tc::specialise
