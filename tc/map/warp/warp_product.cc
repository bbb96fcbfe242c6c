#include "tc/map/warp/warp_product.h"

#include "tc/group/expressions.h"

namespace tc::map {

WarpProduct::WarpProduct(kernel::Builder& builder, const Product& product, std::int64_t tiles, std::int64_t columns)
    : builder_(builder),
      product_(product),
      tiles_(tiles),
      columns_(columns),
      sums_(product.stage.reductions.size(), std::vector<Expr>(tiles * MmaAtom::c().with_columns(columns).slots())) {
  for (std::vector<Expr>& sums : sums_) {
    for (Expr& sum : sums) sum = builder.assignable("sum", identity_for(ReduceOp::Sum, product.atom.sum()));
  }
}

void WarpProduct::add(std::int64_t length, const Supplier& a, const Loader& b, std::int64_t pieces) {
  const MmaAtom& atom = product_.atom;
  const std::int64_t slots = MmaAtom::c().slots();
  for (std::int64_t k = 0; k < length; k += atom.k()) {
    for (std::size_t r = 0; r < sums_.size(); ++r) {
      const auto [left, right] = product_.factors_of(r);
      std::vector<std::vector<Expr>> all_a;
      for (std::int64_t i = 0; i < pieces * tiles_; ++i) all_a.push_back(a(left, i % tiles_, i / tiles_ * length + k));
      for (std::int64_t column = 0; column < columns_; column += 2 * MmaAtom::kN) {
        const std::vector<Expr> two_b = b(right, column, k);
        for (std::int64_t i = 0; i < 2 * pieces * tiles_; ++i) {
          const auto c = sums_[r].begin() + ((i / 2 % tiles_ * columns_ + column) / MmaAtom::kN + i % 2) * slots;
          const auto own_b = two_b.begin() + i % 2 * MmaAtom::kRegistersOfB;
          builder_.multiply_matrices(atom, {c, c + slots}, all_a[i / 2], {own_b, own_b + MmaAtom::kRegistersOfB});
        }
      }
    }
  }
}

}  // namespace tc::map
