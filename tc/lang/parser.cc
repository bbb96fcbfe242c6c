#include "tc/lang/parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "tc/base/system/log.h"
#include "tc/base/system/stack.h"
#include "tc/lang/lexer.h"
#include "tc/lang/limits.h"

namespace tc::lang {
namespace {

struct BinaryOperator {
  std::string_view symbol;
  Op op;
  bool mirrored = false;
};

constexpr auto kBinaryOperators = std::to_array<BinaryOperator>({
    {"+", Op::Add},
    {"-", Op::Subtract},
    {"*", Op::Multiply},
    {"/", Op::Divide},
    {"%", Op::Modulo},
    {"<", Op::Less},
    {"<=", Op::LessEqual},
    {">", Op::Less, true},
    {">=", Op::LessEqual, true},
    {"==", Op::Equal},
    {"!=", Op::NotEqual},
    {"&&", Op::And},
    {"||", Op::Or},
});

bool is_keyword(std::string_view word) {
  return word == "def" || word == "where" || word == "in" || word == "exists" || word == "min" || word == "max";
}

bool is_reserved_type(std::string_view word) { return type_named(word) && word != "half" && word != "bfloat16"; }

class Parser {
 public:
  explicit Parser(Module& module) : module_(module), lexer_(module.source), token_(lexer_.next()) {}

  void parse_program() {
    std::unordered_set<std::string_view> names;
    do {
      expect("def");
      // Defs have a namespace of their own, so one may be named after a builtin.
      const Name name = builtin_named(token_.text) ? advance() : parse_name("the def's name");
      if (!names.insert(name.text).second) fail(name.span, fmt::format("def '{}' is defined twice", name.text));
      module_.defs.push_back(parse_def(name));
    } while (token_.kind != Token::Kind::End);
  }

 private:
  [[noreturn]] void fail(Span span, std::string_view message, std::string_view help = {}) const {
    module_.source.fail(span, message, help);
  }

  std::string found() const {
    return token_.kind == Token::Kind::End ? "the end of the file" : fmt::format("'{}'", token_.text);
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    fail(token_.span, fmt::format("expected {}, but found {}", what, found()));
  }

  Token advance() { return std::exchange(token_, lexer_.next()); }
  bool at(std::string_view text) const { return token_.text == text; }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    advance();
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) fail_expecting(fmt::format("'{}'", text));
  }

  /// `( item, ... )`
  template <class ParseItem>
  void parse_items(const ParseItem& parse_item) {
    expect("(");
    if (accept(")")) return;
    do {
      parse_item();
    } while (accept(","));
    if (!accept(")")) fail_expecting("',' or ')'");
  }

  Name parse_name(std::string_view role) {
    if (token_.kind != Token::Kind::Word) fail_expecting(role);
    const bool builtin = builtin_named(token_.text).has_value();
    if (builtin || is_keyword(token_.text) || is_reserved_type(token_.text)) {
      fail(token_.span, fmt::format("expected {}, but found '{}', which is {}", role, token_.text,
                                    builtin ? "reserved for a builtin" : "a reserved word"));
    }
    return advance();
  }

  Def parse_def(const Name& name) {
    Def def{name};
    parse_items([&] { def.inputs.push_back(parse_input()); });
    expect("->");
    const Span outputs = token_.span;
    parse_items([&] { def.outputs.push_back(parse_output()); });
    if (def.outputs.empty()) fail(outputs, fmt::format("def '{}' has no output", name.text));
    expect("{");
    while (!accept("}")) def.sentences.push_back(parse_sentence());
    return def;
  }

  Type parse_type() {
    if (token_.kind != Token::Kind::Word) fail_expecting("a type");
    const std::optional<Type> type = type_named(token_.text);
    if (!type) {
      fail(token_.span, fmt::format("unknown type '{}'", token_.text),
           "the types are bool, int8 to int64, uint8 to uint64, half, bfloat16, float and double");
    }
    advance();
    return *type;
  }

  Declaration parse_input() {
    Declaration input{.type = parse_type()};
    if (at("(")) parse_items([&] { input.sizes.push_back(parse_size()); });
    input.name = parse_name("the input's name");
    return input;
  }

  const Term* parse_size() {
    terms_ = 0;
    if (token_.kind == Token::Kind::Integer) return parse_primary();
    return add({.form = Term::Form::Name, .token = parse_name("a size, which is a name or an integer")});
  }

  Declaration parse_output() {
    Declaration output;
    const Token after = Lexer(lexer_).next();
    if (after.text == "(" || after.kind == Token::Kind::Word) {
      output.type = parse_type();
      if (at("(")) output.sizes = parse_outer_list();
    }
    output.name = parse_name("the output's name");
    return output;
  }

  Sentence parse_sentence() {
    Sentence sentence{{parse_name("a statement or '}'")}};
    while (accept(",")) sentence.targets.push_back(parse_name("a name"));
    if (sentence.targets.size() > 1) {
      expect("=");
    } else {
      if (at("(")) sentence.subscripts = parse_outer_list();
      parse_assignment(sentence);
    }
    sentence.value = parse_outer_expression();
    if (accept("<=>")) {
      if (token_.kind != Token::Kind::Word) fail_expecting("a name");
      advance();
      parse_outer_list();
    }
    if (accept("where")) {
      do {
        sentence.clauses.push_back(parse_clause());
      } while (accept(","));
    }
    return sentence;
  }

  void parse_assignment(Sentence& sentence) {
    for (const ReduceOp reducer : {ReduceOp::None, ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max}) {
      sentence.reducer = reducer;
      if (accept(symbol_of(reducer))) return;
      sentence.resets = accept(fmt::format("{}!", symbol_of(reducer)));
      if (sentence.resets) return;
    }
    // If the next token is on another line, the fault is rather a stray name, such as the 'f' of '1.0f'.
    const Name& target = sentence.targets[0];
    const bool same_line = module_.source.text().find_first_of("\r\n", target.span.offset) > token_.span.offset;
    fail(same_line ? token_.span : target.span,
         fmt::format("expected an assignment to '{}', but found {}", target.text, found()),
         "a statement has '=', or one of '+=', '*=', 'min=' and 'max=', with or without '!'");
  }

  Clause parse_clause() {
    if (at("exists")) return {Clause::Form::Exists, advance(), {parse_outer_expression()}};
    const Name name = parse_name("a where clause");
    if (accept("=")) return {Clause::Form::Definition, name, {parse_outer_expression()}};
    if (!accept("in")) fail_expecting("'in' or '='");
    const Term* low = parse_outer_expression();
    expect(":");
    return {Clause::Form::Range, name, {low, parse_outer_expression()}};
  }

  /// The checker counts a whole statement's terms. Counting each expression's here bounds the depth of any tree.
  const Term* add(Term term) {
    if (++terms_ > kMaxTerms) {
      fail(term.token.span, fmt::format("the statement has more than {} operators and operands", kMaxTerms));
    }
    if (module_.terms.size() == kMaxTotalTerms) {
      fail(term.token.span, fmt::format("the file has more than {} operators and operands", kMaxTotalTerms));
    }
    return &module_.terms.emplace_back(std::move(term));
  }

  const Term* add_operator(Op op, const Name& token, Terms operands, bool mirrored = false) {
    return add({Term::Form::Operator, op, mirrored, token, 0, 0, std::move(operands)});
  }

  template <class Parse>
  auto nested(const Parse& parse) {
    if (++depth_ > kMaxNesting)
      fail(token_.span, fmt::format("the expression is nested more than {} deep", kMaxNesting));
    auto result = parse();
    --depth_;
    return result;
  }

  Terms parse_outer_list() {
    terms_ = 0;
    return parse_list();
  }

  const Term* parse_outer_expression() {
    terms_ = 0;
    return parse_expression();
  }

  Terms parse_list() {
    return nested([&] {
      Terms terms;
      parse_items([&] { terms.push_back(parse_expression()); });
      return terms;
    });
  }

  const Term* parse_expression() {
    const Term* condition = parse_binary(precedence_of(Op::Or));
    if (!at("?")) return condition;
    return nested([&] {
      const Token mark = advance();
      const Term* if_true = parse_expression();
      expect(":");
      return add_operator(Op::Select, mark, {condition, if_true, parse_expression()});
    });
  }

  const Term* parse_binary(int loosest) {
    const Term* left = parse_unary();
    for (bool is_comparison = false;;) {
      const auto* binary = std::ranges::find(kBinaryOperators, token_.text, &BinaryOperator::symbol);
      if (binary == kBinaryOperators.end() || precedence_of(binary->op) < loosest) return left;
      const Token symbol = advance();
      const bool compares = precedence_of(binary->op) == kComparison;
      if (std::exchange(is_comparison, compares) && compares) {
        fail(symbol.span, fmt::format("'{}' would compare the result of another comparison", symbol.text),
             "join the two with '&&', as in '2 <= i && i < 5', or put the first in parentheses");
      }
      left = add_operator(binary->op, symbol, {left, parse_binary(precedence_of(binary->op) + 1)}, binary->mirrored);
    }
  }

  const Term* parse_unary() {
    if (!at("-") && !at("!")) return parse_primary();
    return nested([&] {
      const Token symbol = advance();
      return add_operator(symbol.text == "-" ? Op::Negate : Op::Not, symbol, {parse_unary()});
    });
  }

  const Term* parse_primary() {
    if (token_.kind == Token::Kind::Integer || token_.kind == Token::Kind::Real) {
      const Token number = advance();
      const Term::Form form = number.kind == Token::Kind::Real ? Term::Form::Real : Term::Form::Integer;
      return add({.form = form, .token = number, .integer = number.integer, .real = number.real});
    }
    if (at("(")) return nested([&] { return parse_parenthesised(); });
    if (at("min") || at("max")) return parse_extreme();
    if (token_.kind != Token::Kind::Word || is_keyword(token_.text)) fail_expecting("an expression");
    const Name name = advance();
    if (at("(")) return add({.form = Term::Form::Apply, .token = name, .operands = parse_list()});
    if (builtin_named(name.text) || is_reserved_type(name.text)) {
      fail(name.span, fmt::format("'{}' is reserved, and needs operands in parentheses", name.text));
    }
    return add({.form = Term::Form::Name, .token = name});
  }

  const Term* parse_parenthesised() {
    expect("(");
    const Term* inner = parse_expression();
    expect(")");
    return inner;
  }

  const Term* parse_extreme() {
    const Name name = advance();
    Terms operands = at("(") ? parse_list() : Terms{};
    if (operands.size() != 2) fail(name.span, fmt::format("'{}' takes 2 operands, not {}", name.text, operands.size()));
    return add_operator(name.text == "min" ? Op::Min : Op::Max, name, std::move(operands));
  }

  Module& module_;
  Lexer lexer_;
  Token token_;
  int depth_ = 0;
  int terms_ = 0;
};

}  // namespace

std::shared_ptr<const Module> parse(std::string_view bytes, const std::string& file_name) {
  const LoggedStage logged("parse", file_name);
  const auto module = std::make_shared<Module>(bytes, file_name);
  with_large_stack([&] { Parser(*module).parse_program(); });
  return module;
}

std::vector<std::string> def_names(const Module& module) {
  std::vector<std::string> names;
  names.reserve(module.defs.size());
  for (const Def& def : module.defs) names.emplace_back(def.name.text);
  return names;
}

}  // namespace tc::lang
