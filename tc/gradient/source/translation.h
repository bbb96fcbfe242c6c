#pragma once

#include "tc/gradient/source/formula.h"
#include "tc/lang/body.h"

namespace tc::gradient {

/// Turns the nodes of one statement or signature into formulas, with functions pasted in and promotions stated.
class Translation {
 public:
  /// Gives the formula of a `Scalar`, a `Dimension` or a `Read`.
  using Access = std::function<Formula(const lang::Node&, Formulas subscripts)>;

  Translation(const lang::Body& body, const lang::Nodes& nodes, std::vector<std::string> indices, Access access)
      : body_(body), nodes_(nodes), indices_(std::move(indices)), access_(std::move(access)) {}

  Formula operator()(lang::NodeId id, lang::Promotion promotion = {});

 private:
  Formula translate(const lang::Node& node, lang::Promotion promotion);

  const lang::Body& body_;
  const lang::Nodes& nodes_;
  std::vector<std::string> indices_;
  Access access_;
  std::map<std::pair<lang::NodeId, lang::Promotion>, Formula> done_;
};

}  // namespace tc::gradient
