#include "tc/map/emit/lookahead.h"

namespace tc::map {

Lookahead::Lookahead(Emitter& emitter, std::span<const Expr> any, std::span<const Expr> first) : emitter_(emitter) {
  ExprSet seen;
  for (std::size_t i = 0; i < any.size(); ++i) {
    if (seen.insert(any[i]).second) positions_.push_back(i);
  }
  for (const Expr& value : emitter.resolved(distinct(first)))
    carried_.push_back(emitter.builder().assignable("ahead", value));
}

std::vector<Expr> Lookahead::distinct(std::span<const Expr> reads) const {
  std::vector<Expr> own;
  own.reserve(positions_.size());
  for (const std::size_t position : positions_) own.push_back(reads[position]);
  return own;
}

void Lookahead::supply(std::span<const Expr> reads) {
  for (std::size_t i = 0; i < carried_.size(); ++i)
    emitter_.assume(reads[positions_[i]], emitter_.builder().let("loaded", carried_[i]));
}

void Lookahead::carry() {
  for (std::size_t i = 0; i < loaded_.size(); ++i) emitter_.builder().assign(carried_[i], loaded_[i]);
}

}  // namespace tc::map
