#include "tc/kernel/random.h"

#include "tc/base/philox.h"
#include "tc/kernel/walk.h"
#include "tc/program/simplify.h"

namespace tc::kernel {
namespace {

Expr word(std::uint32_t value) { return make_constant({Type::UInt32, value}); }
Expr low(const Expr& value) { return cast(Type::UInt32, value); }
Expr high(const Expr& value) { return low(simplified(Op::ShiftRight, {value, make_constant({Type::UInt64, 32})})); }
Expr mixed(const Expr& a, const Expr& b, const Expr& c) {
  return simplified(Op::BitXor, {a, simplified(Op::BitXor, {b, c})});
}

Expr drawn(std::span<const Expr> operands) {
  const Expr seed = cast(Type::UInt64, operands[0]);
  const Expr& last = operands[1];
  std::array words{low(last / 4), low(operands[2]), low(operands[3]), low(operands[4])};
  for (std::uint32_t round = 0; round < philox::kRounds; ++round) {
    const Expr p = cast(Type::UInt64, words[0]) * cast(Type::UInt64, word(philox::kMultipliers[0]));
    const Expr q = cast(Type::UInt64, words[2]) * cast(Type::UInt64, word(philox::kMultipliers[1]));
    words = {mixed(high(q), words[1], low(seed) + word(round * philox::kKeySteps[0])), low(q),
             mixed(high(p), words[3], high(seed) + word(round * philox::kKeySteps[1])), low(p)};
  }
  const Expr place = last % 4;
  const Expr chosen =
      select(less(place, 2), select(less(place, 1), words[0], words[1]), select(less(place, 3), words[2], words[3]));
  return cast(Type::Float, cast(Type::Int32, simplified(Op::ShiftRight, {chosen, word(8)}))) *
         floating(Type::Float, 0x1p-24);
}

Expr written_out(const Expr& expr, ExprMap<Expr>& done) {
  if (!expr->has_random) return expr;
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  std::vector<Expr> operands;
  for (const Expr& operand : expr->operands) operands.push_back(written_out(operand, done));
  const bool draws = expr->op == Op::Call && expr->builtin == Builtin::Random;
  return done[expr] = draws ? drawn(operands) : with_operands(expr, std::move(operands));
}

void write_out(Block& block, ExprMap<Expr>& done) {
  for (Stmt& stmt : block) {
    for (Expr* operand : operands_of(stmt)) *operand = written_out(*operand, done);
    for (Block* nested : blocks_of(stmt)) write_out(*nested, done);
  }
}

}  // namespace

void write_out_random_numbers(Kernel& kernel) {
  ExprMap<Expr> done;
  write_out(kernel.body, done);
}

}  // namespace tc::kernel
