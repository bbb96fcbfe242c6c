#include "tc/kernel/factors.h"

namespace tc::kernel {

bool Factors::is_valid() const {
  if (left >= Type::Index || right >= Type::Index) return false;
  if (counts_bits()) return is_integer(left) && left == right;
  if (op != Op::Multiply) return false;
  if (is_8_bit_integer(left)) return is_8_bit_integer(right);
  return is_8_bit_float(left) ? is_8_bit_float(right) : is_floating(left) && left == right;
}

bool Factors::has_wgmma(std::int64_t n) const {
  return is_valid() && !counts_bits() && left != Type::Double && n > 0 && n <= 256 &&
         n % (is_integer(left) && n > 32 ? 16 : 8) == 0;
}

std::string Factors::name() const {
  std::string text = !counts_bits() ? "" : op == Op::BitAnd ? "and_" : op == Op::BitOr ? "or_" : "xor_";
  text += name_of(left);
  return left == right ? text : text + '_' + std::string(name_of(right));
}

}  // namespace tc::kernel
