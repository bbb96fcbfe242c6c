#include "tc/kernel/side_by_side.h"

#include "tc/kernel/walk.h"
#include "tc/options/target.h"
#include "tc/program/extent.h"

namespace tc::kernel {
namespace {

constexpr std::size_t kMostBuffers = 48;
constexpr std::int64_t kMostBlocks = 1 << 20;

std::int64_t common_block(const Kernel& first, const Kernel& second) {
  return round_up(std::max(first.block[0], second.block[0]), kWarpSize);
}

bool fits_in_block(const Kernel& kernel, std::int64_t threads) {
  bool has_barrier = false;
  for_each_statement(
      kernel.body, [&](const Stmt& stmt) { has_barrier = has_barrier || std::holds_alternative<Barrier>(stmt.form); });
  const bool is_linear = kernel.grid[1] * kernel.grid[2] == 1 && kernel.block[1] * kernel.block[2] == 1;
  return is_linear && kernel.cooperative_blocks == 1 && kernel.grid[0].bound() < kMostBlocks &&
         (!has_barrier || kernel.block[0] == threads);
}

/// Whether the kernel counts on the layout of its own launch: on its parameters, its shared-memory allocation or its
/// warpgroups.
bool needs_own_launch(const Kernel& kernel) {
  bool needs = !kernel.maps.empty() || !kernel.mbarriers.empty() || kernel.cluster > 1 ||
               std::ranges::any_of(kernel.buffers, &Buffer::swizzled);
  for_each_statement(kernel.body, [&](const Stmt& stmt) {
    needs = needs || std::holds_alternative<NamedBarrier>(stmt.form) || std::holds_alternative<SetRegisters>(stmt.form);
  });
  return needs;
}

bool is_same_parameter(const Buffer& a, const Buffer& b) {
  return a.space != Space::Shared && b.space != Space::Shared && a.tensor == b.tensor;
}

/// Moves one kernel's variables and buffers into another's numbering.
class Renumberer {
 public:
  Renumberer(Kernel& host, const Kernel& guest) : first_variable_(host.variable_count) {
    host.variable_count += guest.variable_count;
    for (const Buffer& buffer : guest.buffers) {
      const auto same =
          std::ranges::find_if(host.buffers, [&](const Buffer& other) { return is_same_parameter(buffer, other); });
      buffers_.push_back(static_cast<int>(same - host.buffers.begin()));
      if (same == host.buffers.end()) host.buffers.push_back(buffer);
    }
  }

  Expr moved(const Expr& expr) const {
    if (expr->op == Op::Variable) return make_variable(expr->id + first_variable_, expr->name, expr->type, expr->range);
    std::vector<Expr> operands = expr->operands;
    for (Expr& operand : operands) operand = moved(operand);
    return with_operands(expr, std::move(operands));
  }

  void move(Block& block) const {
    for (Stmt& stmt : block) {
      for (Expr* operand : operands_of(stmt)) *operand = moved(*operand);
      for (Block* nested : blocks_of(stmt)) move(*nested);
      std::visit([&](auto& form) { move_names(form); }, stmt.form);
    }
  }

 private:
  template <class Form>
  void move_names(Form& form) const {
    if constexpr (requires { form.variable; }) form.variable = moved(form.variable);
    if constexpr (requires { form.variables; }) {
      for (Expr& variable : form.variables) variable = moved(variable);
    }

    if constexpr (requires { form.buffer; }) form.buffer = buffers_[form.buffer];
    if constexpr (requires { form.to, form.from; })
      std::tie(form.to, form.from) = std::tie(buffers_[form.to], buffers_[form.from]);
  }

  int first_variable_;
  std::vector<int> buffers_;
};

/// The guest's body, for the host's blocks from `first_block` on.
Block hosted(Kernel& host, Kernel guest, const Extent& first_block) {
  const Renumberer renumberer(host, guest);
  renumberer.move(guest.body);
  Block body;
  for (int d = 0; d < 3; ++d) {
    const Expr block = make_operation(Op::Subtract, {host.block_index[d], d == 0 ? first_block.expr() : make_index(0)});
    body.push_back({Let{renumberer.moved(guest.block_index[d]), block}});
    body.push_back({Let{renumberer.moved(guest.thread_index[d]), host.thread_index[d]}});
  }
  std::ranges::move(guest.body, std::back_inserter(body));
  if (guest.block[0] == host.block[0]) return body;
  return {{If{make_operation(Op::Less, {host.thread_index[0], make_index(guest.block[0])}), std::move(body), {}}}};
}

}  // namespace

bool needs_same_resources(const Kernel& first, const Kernel& second) {
  return first.block == second.block && first.shared_bytes == second.shared_bytes &&
         first.min_blocks == second.min_blocks;
}

bool can_run_side_by_side(const Kernel& first, const Kernel& second) {
  if (needs_own_launch(first) || needs_own_launch(second)) return false;
  for (const Buffer& a : first.buffers) {
    for (const Buffer& b : second.buffers) {
      if (is_same_parameter(a, b) && (a.written || b.written)) return false;
    }
  }
  const std::int64_t threads = common_block(first, second);
  // A kernel in a far larger block than its own may no longer have the registers that it needs.
  const bool has_registers = threads <= 512 || first.block[0] == second.block[0];
  return has_registers && first.buffers.size() + second.buffers.size() <= kMostBuffers &&
         fits_in_block(first, threads) && fits_in_block(second, threads);
}

Kernel side_by_side(Kernel first, Kernel second) {
  Kernel both{.name = first.name,
              .grid = {first.grid[0] + second.grid[0], 1, 1},
              .block = {common_block(first, second), 1, 1},
              .shared_bytes = std::max(first.shared_bytes, second.shared_bytes),
              .min_blocks = needs_same_resources(first, second) ? first.min_blocks : 1,
              .can_fail = first.can_fail || second.can_fail};
  for (int d = 0; d < 3; ++d) {
    both.block_index[d] = make_axis(both.variable_count++, first.block_index[d]->name, both.grid[d]);
    both.thread_index[d] = make_axis(both.variable_count++, first.thread_index[d]->name, both.block[d]);
  }
  const Extent boundary = first.grid[0];
  Block then = hosted(both, std::move(first), 0);
  Block otherwise = hosted(both, std::move(second), boundary);
  both.body.push_back(
      {If{make_operation(Op::Less, {both.block_index[0], boundary.expr()}), std::move(then), std::move(otherwise)}});
  verify(both);
  return both;
}

}  // namespace tc::kernel
