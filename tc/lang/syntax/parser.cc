#include "tc/lang/syntax/parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "tc/base/system/log.h"
#include "tc/base/system/stack.h"
#include "tc/lang/syntax/lexer.h"
#include "tc/lang/syntax/limits.h"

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
    {"&", Op::BitAnd},
    {"|", Op::BitOr},
    {"<<", Op::ShiftLeft},
    {">>", Op::ShiftRight},
    {"&&", Op::And},
    {"||", Op::Or},
});

bool is_keyword(std::string_view word) {
  return word == "def" || word == "where" || word == "in" || word == "exists" || word == "min" || word == "max";
}

bool is_reserved_type(std::string_view word) {
  const std::optional<Type> type = type_named(word);
  return type && (!is_narrow_float(*type) || word == "float16");
}

class Parser {
 public:
  explicit Parser(Module& module) : module_(module), lexer_(module.source), token_(lexer_.next()) {}

  void parse_program() {
    std::unordered_set<std::string_view> names;
    do {
      expect("def");
      const Name name = parse_name("the def's name");
      if (!names.insert(name.text).second) fail(name.span, fmt::format("def '{}' is defined twice", name.text));
      module_.defs.push_back(parse_def(name));
    } while (token_.kind != Token::Kind::End);
    for (const auto& [callee, next] : bare_calls_) {
      if (!names.contains(callee.text)) fail_without_assignment(callee, next);
    }
  }

 private:
  [[noreturn]] void fail(Span span, std::string_view message, std::string_view help = {}) const {
    module_.source.fail(span, message, help);
  }

  static std::string describe(const Token& token) {
    return token.kind == Token::Kind::End ? "the end of the file" : fmt::format("'{}'", token.text);
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    fail(token_.span, fmt::format("expected {}, but found {}", what, describe(token_)));
  }

  [[noreturn]] void fail_without_assignment(const Name& target, const Token& next) const {
    // If the next token is on another line, the fault is rather a stray name, such as the 'f' of '1.0f'.
    const bool same_line = module_.source.text().find_first_of("\r\n", target.span.offset) > next.span.offset;
    fail(same_line ? next.span : target.span,
         fmt::format("expected an assignment to '{}', but found {}", target.text, describe(next)),
         "a statement has '=', '-=', 'argmin=!' or 'argmax=!', or one of '+=', '*=', 'min=' and 'max=', with or "
         "without '!'");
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
    if (is_keyword(token_.text) || is_reserved_type(token_.text))
      fail(token_.span, fmt::format("expected {}, but found '{}', which is a reserved word", role, token_.text));
    return advance();
  }

  Def parse_def(const Name& name) {
    Def def{name};
    if (accept("<")) parse_type_variables(def);
    parse_items([&] { def.inputs.push_back(parse_input(def)); });
    if (!at("{") && !at("->")) fail_expecting("'->' or '{'");
    const bool has_arrow = accept("->");
    const Span outputs = token_.span;
    if (has_arrow) parse_items([&] { def.outputs.push_back(parse_output(def)); });
    if (def.outputs.empty() && std::ranges::none_of(def.inputs, &Declaration::inout)) {
      fail(outputs, fmt::format("def '{}' has no output", name.text),
           "name its outputs, as in '-> (Y)', or mark the input that it updates as 'inout'");
    }
    parse_block(def, {});
    return def;
  }

  void parse_block(Def& def, const std::vector<const Loop*>& loops) {
    expect("{");
    while (!accept("}")) {
      if (!at("for") || Lexer(lexer_).next().kind != Token::Kind::Word) {
        def.sentences.emplace_back(parse_sentence()).loops = loops;
        continue;
      }
      if (loops.size() == kMaxLoopDepth)
        fail(token_.span, fmt::format("loops are nested more than {} deep", kMaxLoopDepth));
      std::vector<const Loop*> inner = loops;
      inner.push_back(parse_loop());
      parse_block(def, inner);
    }
  }

  const Loop* parse_loop() {
    advance();
    Loop loop{parse_name("the loop's index")};
    expect("in");
    loop.low = parse_outer_expression();
    expect(":");
    loop.high = parse_outer_expression();
    loop.reversed = accept("reversed");
    return &module_.loops.emplace_back(loop);
  }

  void parse_type_variables(Def& def) {
    do {
      const Name name = parse_name("a type variable");
      if (type_named(name.text)) fail(name.span, fmt::format("'{}' is a type, so it cannot be a variable", name.text));
      if (def.type_variable(name.text) >= 0) fail(name.span, fmt::format("'{}' is declared twice", name.text));
      if (def.type_variables.size() == kMaxTypeVariables)
        fail(name.span, fmt::format("def '{}' has more than {} type variables", def.name.text, kMaxTypeVariables));
      def.type_variables.push_back(name);
    } while (accept(","));
    if (!accept(">")) fail_expecting("',' or '>'");
  }

  /// `type [list]`
  void parse_form(const Def& def, Declaration& declaration) {
    if (token_.kind != Token::Kind::Word) fail_expecting("a type");
    const std::optional<Type> type = type_named(token_.text);
    if (!type && def.type_variable(token_.text) < 0) {
      fail(token_.span, fmt::format("unknown type '{}'", token_.text),
           "the types are bool, int8 to int64, uint8 to uint64, float8_e4m3, float8_e5m2, half, bfloat16, float and "
           "double; a type variable is declared as in 'def f<T>('");
    }
    declaration.type = type ? name_of(*type) : token_.text;
    advance();
    if (at("(")) declaration.sizes = parse_outer_list();
  }

  Declaration parse_input(const Def& def) {
    Declaration input{.inout = def.type_variable("inout") < 0 && accept("inout")};
    parse_form(def, input);
    input.name = parse_name("the input's name");
    return input;
  }

  Declaration parse_output(const Def& def) {
    Declaration output;
    const Token after = Lexer(lexer_).next();
    if (after.text == "(" || after.kind == Token::Kind::Word) parse_form(def, output);
    output.name = parse_name("the output's name");
    return output;
  }

  Sentence parse_sentence() {
    const Name first = parse_name("a statement or '}'");
    Sentence sentence{{first}};
    while (accept(",")) sentence.targets.push_back(parse_name("a name"));
    if (sentence.targets.size() > 1) {
      expect("=");
    } else {
      if (at("(")) sentence.subscripts = parse_outer_list();
      if (sentence.subscripts &&
          (at("}") || (token_.kind == Token::Kind::Word && !is_keyword(token_.text) && !at_selection()))) {
        bare_calls_.emplace_back(first, token_);
        return {.value = add({.form = Term::Form::Apply, .token = first, .operands = *sentence.subscripts})};
      }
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

  /// These operators are tokens only after a left side. Elsewhere `argmax` is a name.
  bool at_selection() const {
    return (at("argmax") || at("argmin")) &&
           module_.source.text().substr(token_.span.offset + token_.span.length, 2) == "=!";
  }

  void parse_assignment(Sentence& sentence) {
    if (at_selection()) {
      sentence.reducer = advance().text == "argmax" ? ReduceOp::ArgMax : ReduceOp::ArgMin;
      expect("=");
      expect("!");
      sentence.resets = true;
      return;
    }
    sentence.subtracts = accept("-=");
    sentence.reducer = ReduceOp::Sum;
    if (sentence.subtracts) return;
    for (const ReduceOp reducer : {ReduceOp::None, ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max}) {
      sentence.reducer = reducer;
      if (accept(symbol_of(reducer))) return;
      sentence.resets = accept(fmt::format("{}!", symbol_of(reducer)));
      if (sentence.resets) return;
    }
    fail_without_assignment(sentence.targets[0], token_);
  }

  Clause parse_clause() {
    if (at("exists")) return {Clause::Form::Exists, advance(), {parse_outer_expression()}};
    if (token_.kind == Token::Kind::Word && Lexer(lexer_).next().text == "=") {
      const Name name = parse_name("a where name");
      advance();
      return {Clause::Form::Definition, name, {parse_outer_expression()}};
    }
    if (at("}") || at(",") || token_.kind == Token::Kind::End) fail_expecting("a where clause");
    const Term* value = parse_outer_expression();
    if (!at("in")) return {Clause::Form::Condition, {}, {value}};
    const Name word = advance();
    const Term* low = parse_outer_expression();
    expect(":");
    Terms terms{value, low, parse_outer_expression()};
    return {Clause::Form::Range, {}, terms, add_operator(Op::And, word, terms)};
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

  Terms parse_list(bool starts_with_type = false) {
    return nested([&] {
      Terms terms;
      parse_items([&] {
        if (starts_with_type && terms.empty() && is_reserved_type(token_.text) && Lexer(lexer_).next().text != "(") {
          terms.push_back(add({.form = Term::Form::Name, .token = advance()}));
        } else if (at("...")) {
          if (std::ranges::count(terms, Term::Form::Dots, &Term::form) > 0)
            fail(token_.span, "a list can have only one '...'");
          terms.push_back(add({.form = Term::Form::Dots, .token = advance()}));
        } else {
          terms.push_back(parse_expression());
        }
      });
      return terms;
    });
  }

  const Term* parse_expression() {
    const Term* condition = parse_binary(precedence::of(Op::Or));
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
      if (binary == kBinaryOperators.end() || precedence::of(binary->op) < loosest) return left;
      const Token symbol = advance();
      const bool compares = precedence::of(binary->op) == precedence::kComparison;
      if (std::exchange(is_comparison, compares) && compares) {
        fail(symbol.span, fmt::format("'{}' would compare the result of another comparison", symbol.text),
             "join the two with '&&', as in '2 <= i && i < 5', or put the first in parentheses");
      }
      left = add_operator(binary->op, symbol, {left, parse_binary(precedence::of(binary->op) + 1)}, binary->mirrored);
    }
  }

  const Term* parse_unary() {
    if (!at("-") && !at("!") && !at("~")) return parse_primary();
    return nested([&] {
      const Token symbol = advance();
      const Op op = symbol.text == "-" ? Op::Negate : symbol.text == "~" ? Op::BitNot : Op::Not;
      return add_operator(op, symbol, {parse_unary()});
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
    if (at("(")) return add({.form = Term::Form::Apply, .token = name, .operands = parse_list(name.text == "bitcast")});
    if (is_reserved_type(name.text)) {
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
  /// The statements without an assignment, and what follows each. Only the whole file tells whether they name defs.
  std::vector<std::pair<Name, Token>> bare_calls_;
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
