#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "tc/group/group.h"
#include "tc/poly/dependences.h"

namespace tc::loops {

struct Node;
using Block = std::vector<Node>;

/// A statement, a loop, or a kernel, whose body is one loop with the statements that start and finish it.
struct Node {
  enum class Kind : std::uint8_t { Statement, Loop, Kernel };

  Kind kind = Kind::Statement;
  /// Its `loops` are empty.
  Statement statement;
  Loop loop;
  Block body;
  /// For people: why a loop is sequential.
  std::string schedule;

  /// Of a loop that the host runs: the parameter that stands for its index, and as in `PlanLoop`.
  Expr parameter;
  std::vector<std::pair<int, int>> swaps;

  /// Of a kernel: the axes that all its statements have and no dependence crosses, and the tensors that only it sees.
  std::vector<Expr> shared;
  std::set<int> on_chip;
  /// The tensors that its tiles together write whole.
  std::set<int> tiled;

  bool is_statement() const { return kind == Kind::Statement; }
  bool is_loop() const { return kind == Kind::Loop; }
  /// Whether it is a rectangular loop whose body has nothing but statements.
  bool is_flat_loop() const {
    return is_loop() && loop.is_rectangular() && std::ranges::all_of(body, &Node::is_statement);
  }
};

inline Node node_of(Statement statement) { return {.statement = std::move(statement)}; }

/// What the passes over a program's loops share.
struct Planning {
  Tensors tensors;
  const Settings* settings = nullptr;
  const Target* target = nullptr;
  poly::TimeBudget* isl_time = nullptr;
  int axes = 0;

  Expr new_axis(std::string name, const Extent& extent);
  /// An axis for each of the sizes, or 0 for one of 1.
  std::vector<Expr> new_element(std::span<const Extent> shape);
  /// A temporary with the name and the type of `like`.
  int new_tensor(int like, std::vector<Extent> shape);
  Expr read(int tensor, std::vector<Expr> subscripts) const;
  /// The statement that gives every element of the tensor its `value`.
  Statement fill(int tensor, const std::function<Expr(const std::vector<Expr>&)>& value, std::string text = {});
  Statement copy(int to, int from);
};

/// The program's statements, simplified, without axes of one point, and without those that do nothing.
Block tree_of(std::span<const Statement> statements, Planning& planning, std::size_t depth = 0);

void for_each_statement(std::span<const Node> nodes, const std::function<void(const Statement&)>& action);
void for_each_statement(Node& node, const std::function<void(Statement&)>& action);

/// The element that a point writes, as a read.
Expr element_of(const Statement& statement, const Tensors& tensors);
/// That element, and then all that the statement reads.
std::vector<Expr> accesses_of(const Statement& statement, const Tensors& tensors);
/// The distinct accesses to one tensor.
std::vector<Expr> accesses_to(int tensor, std::span<const Node> nodes, const Tensors& tensors);

std::set<int> written_by(std::span<const Node> nodes);
/// With the targets whose earlier values a reducer takes.
std::set<int> read_by(std::span<const Node> nodes);

/// Rewrites the expressions of statements, and the bounds of loops.
void rewrite(Statement& statement, Rewriter& rewriter);
void rewrite(Node& node, Rewriter& rewriter);
/// Replaces each access to the tensor, read or written, by what `change` makes of it.
void redirect(Node& node, int tensor, const Tensors& tensors, const std::function<Expr(const Expr&)>& change);

/// Whether the subscript goes through all of a dimension of this size as the axis runs, upwards or downwards.
bool runs_over(const Expr& subscript, const Expr& axis, const Extent& size);

/// Whether each subscript is one of the statement's own axes, and runs over all of its dimension.
bool is_whole(const Statement& statement, std::span<const Extent> shape);

/// Whether the statement gives every element a value that does not depend on its earlier one, unless it reads that.
bool replaces_all(const Statement& statement, const Tensors& tensors);

/// `subscript - axis`, if that is an integer.
std::optional<std::int64_t> offset_from(const Expr& subscript, const Expr& axis);

/// The accesses in a loop to all tensors but the `ignored`, for isl.
std::vector<poly::Access> accesses_in(const Node& loop, const std::set<int>& ignored);

/// What the tensors hold when a loop starts, as expressions that are valid all through it.
class FirstValues {
 public:
  FirstValues(std::span<const Node> before, const Node& loop, const Tensors& tensors);

  /// The value of a short pointwise statement that has set the tensor; or else the read itself.
  Expr of(const Expr& read) const;
  bool knows(int tensor) const { return known_.contains(tensor); }

 private:
  std::map<int, Statement> known_;
};

}  // namespace tc::loops
