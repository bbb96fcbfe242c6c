#include "tc/lang/sizes.h"

#include <fmt/format.h>

#include <set>

#include "tc/lang/syntax/limits.h"
#include "tc/lang/syntax/printer.h"

namespace tc::lang {
namespace {

NodeId size_node(const Body& body, int input, int dimension) {
  return body.tensors[input].sizes[dimension].value.value();
}

void collect_symbols(const Nodes& nodes, NodeId id, std::set<int>& symbols) {
  if (nodes[id].kind == Node::Kind::Size) symbols.insert(nodes[id].id);
  for (const NodeId operand : nodes[id].operands) collect_symbols(nodes, operand, symbols);
}

/// 0 if the constant lacks the symbol `N`, 1 if it is `a * N + b`, and more otherwise.
int degree_in(const Nodes& nodes, NodeId id, int symbol) {
  const Node& node = nodes[id];
  if (node.kind == Node::Kind::Size) return node.id == symbol ? 1 : 0;
  const bool adds = node.op == Op::Add || node.op == Op::Subtract || node.op == Op::Negate;
  int degree = 0;
  for (const NodeId operand : node.operands) {
    const int own = degree_in(nodes, operand, symbol);
    degree = adds ? std::max(degree, own) : std::min(2, degree + (node.op == Op::Multiply ? own : 2 * own));
  }
  return degree;
}

class Binder {
 public:
  Binder(const Body& body, std::span<const Given> inputs)
      : body_(body), inputs_(inputs), sizes_(body.size_names.size()) {}

  std::vector<std::int64_t> run() && {
    for (const Symbol& symbol : body_.symbols) solve(symbol);
    for (int input = 0; input < std::ssize(inputs_); ++input) {
      for (int d = 0; d < std::ssize(inputs_[input].shape); ++d) check(input, d);
    }
    return std::move(sizes_);
  }

 private:
  std::string_view name_of(int input) const { return body_.tensors[input].name.text; }
  const Term& term_of(int input, int dimension) const { return *body_.tensors[input].sizes[dimension].term; }

  Wide value_of(NodeId id, int input) const {
    const Node& node = body_.nodes[id];
    if (node.kind == Node::Kind::Integer) return node.integer;
    if (node.kind == Node::Kind::Size) return sizes_[node.id];
    if (node.kind == Node::Kind::Scalar) return inputs_[node.id].value;
    std::vector<Wide> operands;
    for (const NodeId operand : node.operands) operands.push_back(value_of(operand, input));
    if (const std::optional<Wide> value = apply_exactly(node.op, operands)) return *value;
    throw BindingError(fmt::format("a size of input '{}' is too large for int64", name_of(input)), input);
  }

  void solve(const Symbol& symbol) {
    const NodeId size = size_node(body_, symbol.input, symbol.dimension);
    const std::int64_t given = inputs_[symbol.input].shape[symbol.dimension];
    const Wide at_zero = value_of(size, symbol.input), rest = given - at_zero;
    sizes_[symbol.id] = 1;
    const Wide slope = value_of(size, symbol.input) - at_zero;
    if (slope == 0 || rest % slope != 0 || rest / slope < 0 || rest / slope > kMaxSize) {
      throw BindingError(fmt::format("dimension {} of input '{}' has size {}, which is not '{}' for exactly one '{}'",
                                     symbol.dimension, name_of(symbol.input), given,
                                     to_string(term_of(symbol.input, symbol.dimension)), body_.size_names[symbol.id]),
                         symbol.input);
    }
    sizes_[symbol.id] = static_cast<std::int64_t>(rest / slope);
  }

  void check(int input, int dimension) const {
    const NodeId id = size_node(body_, input, dimension);
    const Node& size = body_.nodes[id];
    const std::int64_t given = inputs_[input].shape[dimension];
    const Wide wanted = value_of(id, input);
    if (wanted == given) return;
    const std::string text = to_string(term_of(input, dimension));
    if (size.kind == Node::Kind::Size) {
      const Symbol& giver = *std::ranges::find(body_.symbols, size.id, &Symbol::id);
      throw BindingError(fmt::format("size '{}' is {} in dimension {} of input '{}', but {} in input '{}'", text, given,
                                     dimension, name_of(input), wanted, name_of(giver.input)),
                         input);
    }
    throw BindingError(fmt::format("dimension {} of input '{}' must have size {}{}, but has size {}", dimension,
                                   name_of(input), size.kind == Node::Kind::Integer ? "" : text + " = ", wanted, given),
                       input);
  }

  const Body& body_;
  std::span<const Given> inputs_;
  std::vector<std::int64_t> sizes_;
};

}  // namespace

std::vector<Symbol> order_symbols(const Source& source, const Body& body) {
  struct Equation {
    int input = 0, dimension = 0;
    std::set<int> unknown;
  };
  std::vector<Equation> equations;
  std::vector<std::vector<std::size_t>> uses(body.size_names.size());
  for (int input = 0; input < std::ssize(body.def->inputs); ++input) {
    for (int d = 0; d < body.tensors[input].rank; ++d) {
      collect_symbols(body.nodes, size_node(body, input, d), equations.emplace_back(input, d).unknown);
      for (const int symbol : equations.back().unknown) uses[symbol].push_back(equations.size() - 1);
    }
  }
  // Whole sizes come first, and then each equation whenever one of its symbols has been found.
  std::vector<std::size_t> queue;
  for (const bool whole : {true, false}) {
    for (std::size_t i = 0; i < equations.size(); ++i) {
      const Node& size = body.nodes[size_node(body, equations[i].input, equations[i].dimension)];
      if ((size.kind == Node::Kind::Size) == whole) queue.push_back(i);
    }
  }
  std::vector<Symbol> symbols;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const Equation& equation = equations[queue[next]];
    if (equation.unknown.size() != 1) continue;
    const int symbol = *equation.unknown.begin();
    if (degree_in(body.nodes, size_node(body, equation.input, equation.dimension), symbol) != 1) continue;
    symbols.push_back({symbol, equation.input, equation.dimension});
    for (const std::size_t use : uses[symbol]) equations[use].unknown.erase(symbol);
    queue.insert(queue.end(), uses[symbol].begin(), uses[symbol].end());
  }
  for (const auto& [input, dimension, unknown] : equations) {
    if (unknown.empty()) continue;
    const std::string_view name = body.size_names[*unknown.begin()];
    source.fail(body.tensors[input].sizes[dimension].term->token.span,
                fmt::format("no input gives the value of size '{}'", name),
                fmt::format("some input needs the size '{0}', or 'a * {0} + b' for known 'a' and 'b'", name));
  }
  return symbols;
}

std::vector<std::int64_t> bind_sizes(const Body& body, std::span<const Given> inputs) {
  return Binder(body, inputs).run();
}

}  // namespace tc::lang
