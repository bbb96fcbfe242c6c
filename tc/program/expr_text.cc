#include <fmt/core.h>

#include "tc/base/arithmetic.h"
#include "tc/program/expr.h"

namespace tc {
namespace {

constexpr std::size_t kLongestText = 4000;

using precedence::kPrimary;
using precedence::kUnary;
constexpr int kChoice = 0, kOr = 1;

struct Writer {
  const std::function<std::string(const Expr&)>& namer;
  std::string text;

  void write_list(std::string_view head, const Expr& expr) {
    text += fmt::format("{}(", head);
    if (expr->op == Op::Bitcast) text += fmt::format("{}, ", name_of(expr->type));
    for (std::size_t i = 0; i < expr->operands.size(); ++i) {
      if (i > 0) text += ", ";
      write(expr[i], kChoice);
    }
    text += ')';
  }

  void write_primary(const Expr& expr) {
    switch (expr->op) {
      case Op::Constant: text += to_string(expr->value); break;
      case Op::Parameter: text += expr->name; break;
      case Op::Variable: text += namer ? namer(expr) : expr->name; break;
      case Op::Read: write_list(namer ? namer(expr) : fmt::format("tensor{}", expr->id), expr); break;
      case Op::Cast: write_list(name_of(expr->type), expr); break;
      case Op::Call: write_list(name_of(expr->builtin), expr); break;
      default: write_list(symbol_of(expr->op), expr);
    }
  }

  void write(const Expr& expr, int context) {
    if (text.size() > kLongestText) return;
    const int own = precedence::of(expr->op);
    if (own < context) text += '(';
    if (own == kPrimary) {
      write_primary(expr);
    } else if (own == kUnary) {
      text += symbol_of(expr->op);
      write(expr[0], kPrimary);
    } else if (own == kChoice) {
      write(expr[0], kOr);
      text += " ? ";
      write(expr[1], kOr);
      text += " : ";
      write(expr[2], kChoice);
    } else {
      write(expr[0], own);
      text += fmt::format(" {} ", symbol_of(expr->op));
      write(expr[1], own + 1);
    }
    if (own < context) text += ')';
  }
};

}  // namespace

std::string to_string(const Expr& expr, const std::function<std::string(const Expr&)>& name_of) {
  Writer writer{name_of, {}};
  writer.write(expr, kChoice);
  if (writer.text.size() > kLongestText) writer.text.replace(kLongestText, std::string::npos, "...");
  return writer.text;
}

}  // namespace tc
