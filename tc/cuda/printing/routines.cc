#include "tc/cuda/printing/routines.h"

#include <map>

#include "tc/kernel/walk.h"

namespace tc::cuda {
namespace {

/// NVRTC takes about half a second for so many.
constexpr int kMostBranches = 192;
/// The assembler gives each floating division a slow path. Among selects it takes 10 s for 256, and a minute for 512.
constexpr std::size_t kMostDivisions = 224;

/// Roughly, as in the PTX of CUDA 13.
int branches_in(Builtin builtin, Type type) {
  const bool is_double = type == Type::Double;
  switch (builtin) {
    case Builtin::Ceil:
    case Builtin::Copysign:
    case Builtin::Fabs:
    case Builtin::FastExp2:
    case Builtin::FastReciprocal:
    case Builtin::FastTanh:
    case Builtin::Fdim:
    case Builtin::Fdivide:
    case Builtin::Floor:
    case Builtin::Fma:
    case Builtin::Fmax:
    case Builtin::Fmin:
    case Builtin::Rint:
    case Builtin::Round:
    case Builtin::Rsqrt:
    case Builtin::Sqrt:
    case Builtin::Trunc: return 0;
    case Builtin::Erf:
    case Builtin::Exp:
    case Builtin::Exp2:
    case Builtin::Tanh: return is_double ? 3 : 0;
    case Builtin::Cos:
    case Builtin::Nextafter:
    case Builtin::Pow:
    case Builtin::Sin:
    case Builtin::Tan: return 6;
    case Builtin::Fmod:
    case Builtin::Remainder: return is_double ? 16 : 8;
    case Builtin::J0:
    case Builtin::J1:
    case Builtin::Lgamma:
    case Builtin::Tgamma:
    case Builtin::Y0:
    case Builtin::Y1: return is_double ? 45 : 20;
    default: return is_double ? 4 : 1;
  }
}

std::map<Routine, int> branches_by_routine(const kernel::Kernel& kernel) {
  std::map<Routine, int> branches;
  ExprSet divisions;
  const auto note = [&](const Expr& node) {
    const Type type = node->type;
    if (node->op == Op::Call) branches[{name_of(node->builtin), type}] += branches_in(node->builtin, type);
    if (node->op != Op::Divide && node->op != Op::Modulo) return;
    const Routine routine{node->op == Op::Divide ? "div" : "mod",
                          is_signed(type) && size_of(type) < 4 ? Type::Int32 : type};
    if (is_floating(type) && node->op == Op::Divide && divisions.insert(node).second &&
        divisions.size() > kMostDivisions)
      branches[routine] = kMostBranches + 1;
    if (is_floating(type) && node->op == Op::Modulo) branches[routine] += branches_in(Builtin::Fmod, type);
    if (is_integer(type) && node[1]->op != Op::Constant) branches[routine] += size_of(type) == 8 ? 8 : 3;
  };
  kernel::for_each_statement(kernel.body, [&](const kernel::Stmt& stmt) {
    for (const Expr& operand : kernel::operands_of(stmt)) {
      if (operand) for_each_node(operand, note);
    }
  });
  return branches;
}

}  // namespace

std::set<Routine> routines_to_call(const kernel::Kernel& kernel) {
  std::multimap<int, Routine> cheapest_first;
  for (const auto& [routine, branches] : branches_by_routine(kernel)) cheapest_first.emplace(branches, routine);
  std::set<Routine> called;
  int total = 0;
  for (const auto& [branches, routine] : cheapest_first) {
    total += branches;
    if (total > kMostBranches) called.insert(routine);
  }
  return called;
}

}  // namespace tc::cuda
