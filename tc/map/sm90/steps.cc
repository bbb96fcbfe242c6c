#include "tc/map/sm90/steps.h"

#include <numeric>

#include "tc/group/expressions.h"
#include "tc/group/narrow_factors.h"
#include "tc/map/sm90/transform.h"

namespace tc::map {

Steps::Steps(const Product& product)
    : atom_k_(product.atom.k()), run_(product.run), reductions_(std::ssize(product.stage.reductions)) {
  const auto add = [&](const Expr& value, std::vector<Expr>& along_k) {
    for (const Expr& read : reads_in(value)) {
      if (std::ranges::any_of(reads_in(read), [](const Expr& own) { return own->id >= kFirstPlaceholder; })) continue;
      // A thread has a quarter of the columns, and of K.
      const auto spacing = [&](const Expr& loop) {
        return mentions(read, loop) ? std::max<std::int64_t>(4, longest_run(read, loop)) : 0;
      };
      reads_.push_back(
          {registers_for(read), mentions(read, product.sides[0]), spacing(product.sides[1]), spacing(product.k)});
      if (mentions(read, product.k)) along_k.push_back(read);
    }
  };
  for (const Operand& operand : product.operands) {
    if (!operand.transform) continue;
    ++transforms_;
    add(transform_of(operand, product), transform_reads);
  }
  for (const Expr& promotion : product.promotions) add(promotion, promotion_reads);
}

std::int64_t Steps::loaded_registers(const Shape& shape, std::int64_t length) const {
  std::int64_t registers = 0;
  for (const Read& read : reads_) {
    registers += read.registers * (read.has_rows ? 2 * shape.accumulator_tiles : 1) *
                 (read.columns > 0 ? ceil_div(shape.tile_n, read.columns) : 1) *
                 (read.k > 0 ? ceil_div(length, read.k) : 1);
  }
  return registers;
}

std::int64_t Steps::length(const Shape& shape, std::int64_t spare) const {
  if (transforms_ == 0 && run_ == 0) return shape.tile_k;
  // Without promotions, two steps' fragments are in use together.
  const std::int64_t sets = run_ == 0 ? 2 : 1;
  for (std::int64_t length = shape.tile_k / sets / atom_k_ * atom_k_; length > 0; length -= atom_k_) {
    const std::int64_t fragments =
        sets * transforms_ * shape.accumulator_tiles * length / atom_k_ * MmaAtom::kRegistersOfA;
    const std::int64_t partial_sums = run_ == 0 ? 0 : length / std::gcd(length, run_) * reductions_ * shape.tile_n / 2;
    if (shape.tile_k % length == 0 && fragments + partial_sums + 2 * loaded_registers(shape, length) <= spare)
      return length;
  }
  return 0;
}

}  // namespace tc::map
