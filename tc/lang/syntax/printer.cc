#include "tc/lang/syntax/printer.h"

#include <fmt/core.h>

namespace tc::lang {
namespace {

class Printer {
 public:
  template <class Syntax>
  static std::string text_of(const Syntax& syntax) {
    Printer printer;
    printer.write(syntax);
    return std::move(printer.text_);
  }

 private:
  template <class... Parts>
  void write_all(const Parts&... parts) {
    (write(parts), ...);
  }

  void write(std::string_view text) { text_ += text; }
  void write(const Name& name) { text_ += name.text; }

  template <class Item>
  void write(const std::vector<Item>& items) {
    for (const Item& item : items) write_all(&item == items.data() ? "" : ", ", item);
  }

  /// `context` is the loosest precedence that needs no parentheses.
  void write(const Term* term, int context = 0) {
    const bool parenthesised = precedence::of(term->op) < context;
    if (parenthesised) write("(");
    switch (term->form) {
      case Term::Form::Integer: write(std::to_string(term->integer)); break;
      case Term::Form::Real: write_real(term->real); break;
      case Term::Form::Dots:
      case Term::Form::Name: write(term->token); break;
      case Term::Form::Apply: write_all(term->token, "(", term->operands, ")"); break;
      case Term::Form::Operator: write_operator(*term); break;
    }
    if (parenthesised) write(")");
  }

  void write_real(double value) {
    const std::string digits = fmt::format("{}", value);
    write_all(digits, digits.find_first_of(".en") == std::string::npos ? ".0" : "");
  }

  void write_operator(const Term& term) {
    const int own = precedence::of(term.op);
    const std::string_view symbol = !term.mirrored ? symbol_of(term.op) : term.op == Op::Less ? ">" : ">=";
    if (own == precedence::kPrimary) {
      write_all(symbol, "(", term.operands, ")");
    } else if (own == precedence::kUnary) {
      write(symbol);
      write(term.operands[0], own);
    } else if (term.op == Op::Select) {
      write(term.operands[0], own + 1);
      write_all(" ? ", term.operands[1], " : ", term.operands[2]);
    } else {
      write(term.operands[0], own == precedence::kComparison ? own + 1 : own);
      write_all(" ", symbol, " ");
      write(term.operands[1], own + 1);
    }
  }

  void write(const Clause& clause) {
    switch (clause.form) {
      case Clause::Form::Range: write_all(clause.terms[0], " in ", clause.terms[1], ":", clause.terms[2]); break;
      case Clause::Form::Definition: write_all(clause.name, " = ", clause.terms[0]); break;
      case Clause::Form::Exists: write_all("exists ", clause.terms[0]); break;
      case Clause::Form::Condition: write(clause.terms[0]); break;
    }
  }

  void write(const Sentence& sentence) {
    write(sentence.targets);
    if (sentence.subscripts) write_all("(", *sentence.subscripts, ")");
    if (!sentence.targets.empty())
      write_all(" ", sentence.subtracts ? "-=" : symbol_of(sentence.reducer), sentence.resets ? "! " : " ");
    write(sentence.value);
    if (!sentence.clauses.empty()) write_all(" where ", sentence.clauses);
  }

  void write(const Declaration& declaration) {
    write_all(declaration.inout ? "inout " : "", declaration.type);
    if (!declaration.sizes.empty()) write_all("(", declaration.sizes, ")");
    write_all(declaration.type.empty() ? "" : " ", declaration.name);
  }

  void write(const Def& def) {
    write_all("def ", def.name);
    if (!def.type_variables.empty()) write_all("<", def.type_variables, ">");
    write_all("(", def.inputs, ")");
    if (!def.outputs.empty()) write_all(" -> (", def.outputs, ")");
    write(" {\n");
    std::vector<const Loop*> open;
    const auto indent = [&] { return std::string(2 * open.size() + 2, ' '); };
    const auto close_all_but = [&](const std::vector<const Loop*>& loops) {
      while (std::ranges::mismatch(open, loops).in1 != open.end()) {
        open.pop_back();
        write_all(indent(), "}\n");
      }
    };
    for (const Sentence& sentence : def.sentences) {
      close_all_but(sentence.loops);
      for (; open.size() < sentence.loops.size(); open.push_back(sentence.loops[open.size()]))
        write_all(indent(), *sentence.loops[open.size()], " {\n");
      write_all(indent(), sentence, "\n");
    }
    close_all_but({});
    write("}\n");
  }

  void write(const Loop& loop) {
    write_all("for ", loop.index, " in ", loop.low, ":", loop.high, loop.reversed ? " reversed" : "");
  }

  std::string text_;
};

}  // namespace

std::string to_string(const Term& term) { return Printer::text_of(&term); }

std::string to_string(const Sentence& sentence) { return Printer::text_of(sentence); }

std::string to_string(const Loop& loop) { return Printer::text_of(loop); }

std::string to_string(const Def& def) { return Printer::text_of(def); }

}  // namespace tc::lang
