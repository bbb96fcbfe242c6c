#include "tc/report/work.h"

#include <algorithm>
#include <optional>
#include <random>

#include "tc/group/expressions.h"
#include "tc/kernel/walk.h"
#include "tc/map/chain/chain.h"

namespace tc::report {
namespace {

int flops_of(const Expr& node) {
  if (!is_floating(node->type)) return 0;
  if (node->op == Op::Call) return node->builtin == Builtin::Fma ? 2 : 1;
  return node->op >= Op::Add && node->op <= Op::Max ? 1 : 0;
}

/// The part of all points at which a condition holds, from a sample. Nothing if that depends on data.
std::optional<double> share_where(const Expr& condition) {
  constexpr int kSamples = 1024;
  if (condition->has_reads) return {};
  std::vector<Expr> axes;
  for_each_node(condition, [&](const Expr& node) {
    if (node->op == Op::Variable) axes.push_back(node);
  });
  std::mt19937_64 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a report is the same every time
  int held = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    ExprMap<Expr> point;
    for (const Expr& axis : axes)
      point.emplace(axis, make_index(static_cast<std::int64_t>(random() % extent_of(axis).likely())));
    const std::optional<std::int64_t> value = integer_value(Rewriter(std::move(point))(condition));
    if (!value) return {};
    held += *value != 0 ? 1 : 0;
  }
  return static_cast<double>(held) / kSamples;
}

/// For each of `nodes`, which come after their operands, the part of its points at which `roots` surely need it.
ExprMap<double> needed_shares(std::span<const Expr> roots, std::span<const Expr> nodes) {
  ExprMap<double> shares;
  for (const Expr& root : roots) shares[root] = 1;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const bool is_choice = (*node)->op == Op::Select;
    const std::optional<double> taken = is_choice ? share_where((*node)[0]) : std::nullopt;
    for (std::size_t i = 0; i < (*node)->operands.size(); ++i) {
      const double part = !is_choice || i == 0 ? 1 : !taken ? 0 : i == 1 ? *taken : 1 - *taken;
      const double share = shares.at(*node) * part;
      shares[(*node)[i]] = std::max(shares[(*node)[i]], share);
    }
  }
  return shares;
}

/// How many elements the subscripts span. One that is read from an array may have the same value at all points.
double elements_spanned(std::span<const Expr> subscripts) {
  double elements = 1;
  for (const Expr& subscript : subscripts) {
    if (!subscript->has_reads) elements *= real(subscript->range.high) - real(subscript->range.low) + 1;
  }
  return elements;
}

void add_work(const Definition& definition, std::vector<Expr> indices, const Tensors& tensors, Count count,
              Work& work) {
  const bool is_least = count == Count::Unavoidable;
  const std::vector<Expr> axes = joined(joined(std::move(indices), definition.axes), definition.reduced);
  const std::vector<Expr> roots =
      joined({select(definition.condition, definition.value, identity_for(ReduceOp::None, definition.value->type))},
             definition.subscripts);
  std::vector<Expr> nodes;
  for_each_node(roots, [&](const Expr& node) { nodes.push_back(node); });
  const ExprMap<double> shares = is_least ? needed_shares(roots, nodes) : ExprMap<double>();
  const auto add_flops = [&](double flops, Type type) {
    work.flops += flops;
    if (type == Type::Double) work.double_flops += flops;
  };
  // Several accesses to one tensor may all be to the same elements.
  const auto add_access = [&](double& total, double points, std::span<const Expr> subscripts) {
    total = is_least ? std::max(total, std::min(points, elements_spanned(subscripts))) : total + points;
  };

  ExprMap<std::vector<bool>> dependences;
  for (const Expr& node : nodes) {
    std::vector<bool> depends(axes.size());
    double points = is_least ? shares.at(node) : 1;
    for (std::size_t a = 0; a < axes.size(); ++a) {
      depends[a] = node == axes[a] || std::ranges::any_of(node->operands, [&](const Expr& operand) -> bool {
                     return dependences.at(operand)[a];
                   });
      if (depends[a]) points *= static_cast<double>(extent_of(axes[a]).likely());
    }
    dependences.emplace(node, std::move(depends));
    add_flops(points * flops_of(node), node->type);
    if (node->op != Op::Read) continue;
    const int viewed = tensors[node->id].alias_of;
    add_access(work.elements_read[viewed >= 0 ? viewed : node->id], points, node->operands);
  }
  const Type type = definition.value->type;
  if (definition.reducer != ReduceOp::None && is_floating(type)) add_flops(points_of(axes), type);
  if (definition.scatter && (!is_least || is_true(definition.condition)))
    add_access(work.elements_scattered[definition.tensor], points_of(axes), definition.subscripts);
}

std::string_view arithmetic_of(const kernel::Factors& factors) {
  if (factors.counts_bits()) return "1-bit";
  const int bytes = size_of(factors.left);
  return bytes == 1 ? "8-bit" : bytes == 2 ? "16-bit" : bytes == 4 ? "tf32" : "64-bit";
}

}  // namespace

Work work_of(const Group& group, const Tensors& tensors, Count count) {
  Work work;
  for (const Stage& stage : group.stages) {
    std::vector<Expr> indices;
    for (const Loop& loop : stage.loops) indices.push_back(loop.index);
    for (const Definition& definition : stage.definitions()) add_work(definition, indices, tensors, count, work);
  }
  return work;
}

double unmasked_share(const Group& group, Tensors tensors, const Target& target, const Settings& settings) {
  const std::optional<map::Chain> chain = map::as_chain(group, {tensors, target, settings});
  return chain ? share_where(chain->mask).value_or(1) : 1;
}

std::string_view arithmetic_of(const kernel::Kernel& kernel) {
  const bool has_doubles = std::ranges::count(kernel.buffers, Type::Double, &kernel::Buffer::type) > 0;
  std::string_view arithmetic = has_doubles ? "double" : "float";
  const auto note = [&](const auto* product) {
    if (product != nullptr) arithmetic = arithmetic_of(product->factors);
  };
  kernel::for_each_statement(kernel.body, [&](const kernel::Stmt& stmt) {
    note(std::get_if<kernel::MultiplyMatrices>(&stmt.form));
    note(std::get_if<kernel::StartProducts>(&stmt.form));
  });
  return arithmetic;
}

}  // namespace tc::report
