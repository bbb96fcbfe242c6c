#include "tc/map/warp/warp_product.h"

namespace tc::map {

std::vector<Expr> load_fragments(kernel::Builder& builder, const OperandStages& stages, const Expr& stage,
                                 const Expr& k, const Expr& position) {
  const Operand& operand = stages.operand();
  const MmaAtom atom{operand.value->type};
  // These are the four matrices of an `ldmatrix.x4`. Those of A go along M first, and those of B along K first.
  const auto index_in = [&](const Expr& matrix, const Expr& along_k, const Expr& along_side) {
    const std::array half{matrix % 2, matrix / 2};
    return stages.index_of(stage, k + half[1 - operand.side] * (atom.k() / 2) + along_k,
                           position + half[operand.side] * 8 + along_side);
  };
  const Expr lane = builder.thread_number() % kWarpSize, zero = make_index(0);
  const int buffer = stages.array().buffer;
  if (stages.layout().k_major) return builder.load_matrices(buffer, index_in(lane / 8, zero, lane % 8), 4, false);
  if (is_16_bit_float(atom.type)) return builder.load_matrices(buffer, index_in(lane / 8, lane % 8, zero), 4, true);
  const auto [along_side, along_k] = atom.b().origin_of(lane);
  std::vector<Expr> fragments(4);
  for (int matrix = 0; matrix < 4; ++matrix)
    fragments[matrix] =
        builder.pack(builder.load(buffer, index_in(make_index(matrix), along_k, along_side), 1, make_bool(true)));
  return fragments;
}

WarpProduct::WarpProduct(kernel::Builder& builder, const Product& product, std::int64_t tiles, std::int64_t columns)
    : builder_(builder),
      product_(product),
      tiles_(tiles),
      columns_(columns),
      sums_(product.stage.reductions.size(), std::vector<Expr>(tiles * MmaAtom::c().with_columns(columns).slots())) {
  for (std::vector<Expr>& sums : sums_) {
    for (Expr& sum : sums) sum = builder.assignable("sum", floating(Type::Float, 0));
  }
}

void WarpProduct::add(std::int64_t length, const Supplier& a, const Loader& b, std::int64_t pieces) {
  const MmaAtom atom{product_.factor_type()};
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
          builder_.multiply_matrices(atom.type, {c, c + slots}, all_a[i / 2], {own_b, own_b + MmaAtom::kRegistersOfB});
        }
      }
    }
  }
}

}  // namespace tc::map
