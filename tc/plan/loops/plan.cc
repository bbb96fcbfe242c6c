#include "tc/group/expressions.h"
#include "tc/plan/loops/passes.h"
#include "tc/plan/passes.h"

namespace tc::loops {
namespace {

/// The tensors that a maximum or a minimum reaches.
std::set<int> extremes_in(const Block& block) {
  std::set<int> extremes;
  for (std::size_t known = 1; std::exchange(known, extremes.size()) != extremes.size();) {
    for_each_statement(block, [&](const Statement& statement) {
      const Expr value = without_casts(statement.value);
      if (statement.reducer >= ReduceOp::Min || (value->op == Op::Read && extremes.contains(value->id)))
        extremes.insert(statement.target);
    });
  }
  return extremes;
}

class Assembler {
 public:
  Assembler(const Program& program, const Block& block, Planning& planning, std::vector<Separation>* separations)
      : planning_(planning),
        tensors_(planning.tensors),
        separations_(separations),
        extremes_(extremes_in(block)),
        plan_{.name = program.name, .parameters = program.parameters, .guard = program.guard} {}

  Plan assemble(const Block& block, const Live& results) && {
    add(block, results);
    for (const int row : updated_) {
      Tensor tensor = tensors_[row];
      tensor.inout = true;
      tensors_.replace(row, std::move(tensor));
    }
    plan_.tensors = tensors_;
    return std::move(plan_);
  }

 private:
  void add(std::span<const Node> nodes, const Live& after) {
    for (auto first = nodes.begin(); first != nodes.end();) {
      const auto end =
          first->is_statement() ? std::find_if_not(first, nodes.end(), std::mem_fn(&Node::is_statement)) : first + 1;
      const Live live = live_before({end, nodes.end()}, after, tensors_);
      const auto is_loop = [](const Node& node) { return node.is_loop(); };
      if (first->is_statement()) {
        add_statements({first, end}, live);
      } else if (first->is_loop()) {
        add_host_loop(*first, live);
      } else if (std::ranges::any_of(first->body, is_loop)) {
        add_kernel(*first);
      } else {
        add_statements(first->body, live);
      }
      first = end;
    }
  }

  void add_host_loop(const Node& node, const Live& after) {
    const std::size_t position = plan_.loops.size();
    plan_.loops.push_back({static_cast<int>(plan_.groups.size()), 0, node.loop, node.swaps, node.schedule});
    add(node.body, live_at_end_of(node, after, tensors_));
    plan_.loops[position].end = static_cast<int>(plan_.groups.size());
  }

  void add_kernel(const Node& node) {
    Group& group = plan_.groups.emplace_back(group_of(node, planning_).value());
    Dataflow flow{tensors_, group.definitions(), true, extremes_};
    choose_arithmetic(flow, *planning_.target, planning_.settings->exact_math.value_or(false));
    auto chosen = flow.definitions.begin();
    for (Stage& stage : group.stages) {
      for (auto* definitions : {&stage.reductions, &stage.pointwise}) {
        for (Definition& definition : *definitions) definition = std::move(*chosen++);
      }
    }
  }

  /// To these statements, what others read is an output, or an inout if they leave or read some of its values.
  void add_statements(std::span<const Node> nodes, const Live& after) {
    Program part{.name = plan_.name, .parameters = plan_.parameters, .guard = plan_.guard};
    const std::set<int> written = written_by(nodes);
    std::set<int> replaced, kept;
    for (const Node& node : nodes) {
      Statement& statement = part.statements.emplace_back(node.statement);
      std::ranges::set_difference(read_by({&node, 1}), replaced, std::inserter(kept, kept.end()));
      if (!replaced.contains(statement.target) && !replaces_all(statement, tensors_)) kept.insert(statement.target);
      statement.resets = replaces_all(statement, tensors_);
      replaced.insert(statement.target);
    }
    for (int row = 0; row < std::ssize(tensors_); ++row) {
      Tensor& tensor = part.tensors.emplace_back(tensors_[row]);
      tensor.inout = written.contains(row) && kept.contains(row);
      tensor.role = !written.contains(row) || tensor.inout ? Role::Input
                    : after.contains(row)                  ? Role::Output
                                                           : Role::Temporary;
      tensor.accumulator = ReduceOp::None;
      if (tensor.inout) updated_.insert(row);
    }
    std::vector<Separation> separations;
    Plan planned = plan_statements(part, *planning_.settings, *planning_.target,
                                   separations_ != nullptr ? &separations : nullptr, &extremes_);
    while (tensors_.size() < planned.tensors.size()) {
      Tensor tensor = planned.tensors[tensors_.size()];
      tensor.role = Role::Temporary;
      tensors_.add(std::move(tensor));
    }
    const int first = static_cast<int>(plan_.groups.size());
    for (const auto& [earlier, later, reason] : separations)
      separations_->push_back({first + earlier, first + later, reason});
    std::ranges::move(planned.groups, std::back_inserter(plan_.groups));
  }

  Planning& planning_;
  Tensors& tensors_;
  std::vector<Separation>* separations_;
  std::set<int> extremes_;
  /// The tensors that some group updates in place.
  std::set<int> updated_;
  Plan plan_;
};

}  // namespace

bool has_loops(const Program& program) {
  return std::ranges::any_of(program.statements, [](const Statement& statement) {
    return !statement.loops.empty() || is_prefix_reduction(statement);
  });
}

Plan plan_with_loops(const Program& program, const Settings& settings, const Target& target,
                     std::vector<Separation>* separations) {
  poly::TimeBudget isl_time;
  Planning planning{.settings = &settings, .target = &target, .isl_time = &isl_time};
  Live results;
  for (const Tensor& tensor : program.tensors) {
    const int row = planning.tensors.add(tensor);
    if (tensor.is_result()) results.insert(row);
  }
  Block block = tree_of(program.statements, planning);
  const auto tidy = [&] { remove_dead_statements(block, results, planning.tensors); };
  tidy();
  parallelise(block, results, planning);
  loop_over_prefixes(block, planning);
  tidy();
  fuse_epilogues(block, results, planning);
  tidy();
  if (target.has_mma()) fuse_products(block, results, planning);
  choose_forms(block, results, planning);
  tidy();
  crop_temporaries(block, planning);
  return Assembler(program, block, planning, separations).assemble(block, results);
}

}  // namespace tc::loops
